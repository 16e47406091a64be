use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::macros::{kind, objects};

kind! {
    /// Cluster-wide settings. Only the object named `cluster` counts.
    pub struct OlmConfig { spec: OlmConfigSpec, status: OlmConfigStatus }
    kind = "OLMConfig", version = "v1", plural = "olmconfigs", scope = ClusterResourceScope
}

objects! {
    /// The wanted settings.
    pub struct OlmConfigSpec {
        optional {
            features: Features,
        }
    }

    /// Optional behaviour.
    pub struct Features {
        optional {
            /// Stops copying the ClusterServiceVersions of all-namespace operators into every namespace.
            #[serde(rename = "disableCopiedCSVs")]
            disable_copied_csvs: bool,
            /// How often PackageManifests are refreshed, such as `1h30m`.
            #[schemars(pattern(r"^([0-9]+(\.[0-9]+)?(s|m|h))+$"))]
            package_server_sync_interval: String,
        }
    }

    /// The settings in force.
    pub struct OlmConfigStatus {
        optional {
            conditions: Vec<Condition>,
        }
    }
}
