use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::macros::{kind, objects};

kind! {
    /// The objects to create for a set of operators, and the approval to do so.
    pub struct InstallPlan { spec: InstallPlanSpec, status: InstallPlanStatus }
    kind = "InstallPlan", version = "v1alpha1", plural = "installplans", scope = NamespaceResourceScope
}

objects! {
    /// What to install.
    pub struct InstallPlanSpec {
        required {
            /// Automatic or Manual.
            approval: String,
            approved: bool,
            cluster_service_version_names: Vec<String>,
        }
        optional {
            /// Orders the plans of a namespace.
            generation: i64,
            source: String,
            source_namespace: String,
        }
    }

    /// The steps, and how far they have come.
    pub struct InstallPlanStatus {
        required {
            catalog_sources: Vec<String>,
            phase: String,
        }
        optional {
            /// The account whose rights the plan is carried out with.
            attenuated_service_account_ref: Option<ObjectReference>,
            bundle_lookups: Vec<BundleLookup>,
            conditions: Vec<InstallPlanCondition>,
            message: String,
            plan: Vec<Step>,
            start_time: Option<Time>,
        }
    }

    /// A bundle to fetch.
    pub struct BundleLookup {
        required {
            catalog_source_ref: ObjectReference,
            /// The name of the bundle's ClusterServiceVersion.
            identifier: String,
            /// The bundle's image.
            path: String,
            replaces: String,
        }
        optional {
            conditions: Vec<BundleLookupCondition>,
            /// The bundle's properties, as JSON.
            properties: String,
        }
    }

    /// The state of a fetch.
    pub struct BundleLookupCondition {
        required {
            status: String,
            #[serde(rename = "type")]
            type_: String,
        }
        optional {
            last_transition_time: Option<Time>,
            last_update_time: Option<Time>,
            message: String,
            reason: String,
        }
    }

    /// The state of a plan.
    pub struct InstallPlanCondition {
        optional {
            last_transition_time: Option<Time>,
            last_update_time: Option<Time>,
            message: String,
            reason: String,
            status: String,
            #[serde(rename = "type")]
            type_: String,
        }
    }

    /// The creation of one object.
    pub struct Step {
        required {
            /// The ClusterServiceVersion that the object belongs to.
            resolving: String,
            resource: StepResource,
            status: String,
        }
        optional {
            /// Whether the plan goes on when the cluster lacks the object's API.
            optional: bool,
        }
    }

    /// The object of a step.
    pub struct StepResource {
        required {
            group: String,
            kind: String,
            name: String,
            source_name: String,
            source_namespace: String,
            version: String,
        }
        optional {
            manifest: String,
        }
    }
}
