use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::macros::{kind, objects};

kind! {
    /// What an operator says about itself, such as whether it can be upgraded.
    pub struct OperatorCondition { spec: OperatorConditionSpec, status: OperatorConditionStatus }
    kind = "OperatorCondition", version = "v2", plural = "operatorconditions", scope = NamespaceResourceScope
}

objects! {
    /// The conditions, and who may write them.
    pub struct OperatorConditionSpec {
        optional {
            /// Written by the operator.
            conditions: Vec<Condition>,
            deployments: Vec<String>,
            /// Written by an administrator; they win over the operator's.
            overrides: Vec<ConditionOverride>,
            service_accounts: Vec<String>,
        }
    }

    /// A condition that needs no time.
    pub struct ConditionOverride {
        required {
            message: String,
            reason: String,
            status: String,
            #[serde(rename = "type")]
            type_: String,
        }
        optional {
            last_transition_time: Option<Time>,
            observed_generation: i64,
        }
    }

    /// The conditions that were seen.
    pub struct OperatorConditionStatus {
        optional {
            conditions: Vec<Condition>,
        }
    }
}
