use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};

use super::macros::{kind, objects};

kind! {
    /// Lists the objects that make up one installed operator.
    pub struct Operator { spec: OperatorSpec, status: OperatorStatus }
    kind = "Operator", version = "v1", plural = "operators", scope = ClusterResourceScope
}

objects! {
    /// An Operator has no settings.
    pub struct OperatorSpec {}

    /// What was found.
    pub struct OperatorStatus {
        optional {
            components: Option<Components>,
        }
    }

    /// The operator's objects.
    pub struct Components {
        required {
            label_selector: LabelSelector,
        }
        optional {
            refs: Vec<RichReference>,
        }
    }

    /// An object and its conditions.
    pub struct RichReference {
        optional {
            api_version: String,
            conditions: Vec<ComponentCondition>,
            field_path: String,
            kind: String,
            name: String,
            namespace: String,
            resource_version: String,
            uid: String,
        }
    }

    /// A condition copied from an object.
    pub struct ComponentCondition {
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
}
