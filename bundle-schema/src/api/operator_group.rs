use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};

use super::macros::{kind, objects};

kind! {
    /// Chooses the namespaces that the operators of its own namespace work on.
    pub struct OperatorGroup { spec: OperatorGroupSpec, status: OperatorGroupStatus }
    kind = "OperatorGroup", version = "v1", plural = "operatorgroups", scope = NamespaceResourceScope
}

objects! {
    /// The targets. With neither a list nor a selector, they are all namespaces.
    #[schemars(extend("default" = { "upgradeStrategy": "Default" }))]
    pub struct OperatorGroupSpec {
        optional {
            /// Selects the target namespaces, unless they are listed.
            selector: Option<LabelSelector>,
            /// The account whose rights limit what may be installed.
            service_account_name: String,
            /// Keeps the `olm.providedAPIs` annotation as written.
            #[serde(rename = "staticProvidedAPIs")]
            static_provided_apis: bool,
            #[schemars(extend("x-kubernetes-list-type" = "set"))]
            target_namespaces: Vec<String>,
            /// Whether an upgrade may go on from a failed one.
            #[schemars(extend("default" = "Default", "enum" = ["Default", "TechPreviewUnsafeFailForward"]))]
            upgrade_strategy: String,
        }
    }

    /// The targets that were found.
    pub struct OperatorGroupStatus {
        required {
            last_updated: Option<Time>,
        }
        optional {
            conditions: Vec<Condition>,
            /// The target namespaces; one empty name stands for all.
            #[schemars(extend("x-kubernetes-list-type" = "set"))]
            namespaces: Vec<String>,
            /// The metadata.generation that this status is about.
            observed_generation: i64,
            service_account_ref: Option<ObjectReference>,
        }
    }
}
