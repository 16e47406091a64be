use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};

use super::Embedded;
use super::macros::{kind, objects};

kind! {
    /// Keeps an operator installed and up to date from a channel of a catalog.
    pub struct Subscription { spec: SubscriptionSpec, status: SubscriptionStatus }
    kind = "Subscription", version = "v1alpha1", plural = "subscriptions", scope = NamespaceResourceScope
}

objects! {
    /// What to follow.
    pub struct SubscriptionSpec {
        required {
            /// The package's name.
            name: String,
            /// The CatalogSource's name.
            source: String,
            source_namespace: String,
        }
        optional {
            /// The package's default channel when absent.
            channel: String,
            config: SubscriptionConfig,
            /// Automatic or Manual.
            install_plan_approval: String,
            /// The version to install first, in place of the channel's latest.
            #[serde(rename = "startingCSV")]
            starting_csv: String,
        }
    }

    /// Changes to the operator's pods.
    pub struct SubscriptionConfig {
        optional {
            /// A core/v1 Affinity.
            affinity: Option<Embedded>,
            annotations: BTreeMap<String, String>,
            /// core/v1 EnvVars.
            env: Vec<Embedded>,
            /// core/v1 EnvFromSources.
            env_from: Vec<Embedded>,
            /// An empty one clears the pods' own.
            node_selector: Option<BTreeMap<String, String>>,
            /// A core/v1 ResourceRequirements.
            resources: Option<Embedded>,
            selector: Option<LabelSelector>,
            /// core/v1 Tolerations.
            tolerations: Vec<Embedded>,
            /// core/v1 VolumeMounts.
            volume_mounts: Vec<Embedded>,
            /// core/v1 Volumes.
            volumes: Vec<Embedded>,
        }
    }

    /// What is installed, and what comes next.
    pub struct SubscriptionStatus {
        required {
            last_updated: Option<Time>,
        }
        optional {
            catalog_health: Vec<SubscriptionCatalogHealth>,
            conditions: Vec<SubscriptionCondition>,
            /// The version that the Subscription is moving to.
            #[serde(rename = "currentCSV")]
            current_csv: String,
            install_plan_generation: i64,
            install_plan_ref: Option<ObjectReference>,
            #[serde(rename = "installedCSV")]
            installed_csv: String,
            /// The older form of installPlanRef.
            installplan: Option<InstallPlanReference>,
            /// The metadata.generation that this status is about.
            observed_generation: i64,
            reason: String,
            state: String,
        }
    }

    /// Whether one catalog can be read.
    pub struct SubscriptionCatalogHealth {
        required {
            catalog_source_ref: ObjectReference,
            healthy: bool,
            last_updated: Option<Time>,
        }
    }

    /// The state of a Subscription.
    pub struct SubscriptionCondition {
        required {
            status: String,
            #[serde(rename = "type")]
            type_: String,
        }
        optional {
            last_heartbeat_time: Option<Time>,
            last_transition_time: Option<Time>,
            message: String,
            reason: String,
        }
    }

    /// Names an InstallPlan.
    pub struct InstallPlanReference {
        required {
            api_version: String,
            kind: String,
            name: String,
            uuid: String,
        }
    }
}
