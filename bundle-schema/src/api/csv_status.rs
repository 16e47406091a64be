//! The status of a ClusterServiceVersion.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::macros::objects;

objects! {
    /// How far the install has come.
    pub struct ClusterServiceVersionStatus {
        optional {
            /// When the serving certificates were last issued.
            certs_last_updated: Option<Time>,
            /// When the next rotation starts.
            certs_rotate_at: Option<Time>,
            cleanup: CleanupStatus,
            /// Recent phases, oldest first.
            conditions: Vec<ClusterServiceVersionCondition>,
            /// When the phase last changed.
            last_transition_time: Option<Time>,
            last_update_time: Option<Time>,
            message: String,
            /// The metadata.generation that this status is about.
            observed_generation: i64,
            /// Pending, InstallReady, Installing, Succeeded, Failed, Replacing or Deleting.
            phase: String,
            reason: String,
            requirement_status: Vec<RequirementStatus>,
        }
    }

    /// One entry in the history of phases.
    pub struct ClusterServiceVersionCondition {
        optional {
            last_transition_time: Option<Time>,
            last_update_time: Option<Time>,
            message: String,
            phase: String,
            reason: String,
        }
    }

    /// Whether something that the operator needs is there.
    pub struct RequirementStatus {
        required {
            group: String,
            kind: String,
            message: String,
            name: String,
            status: String,
            version: String,
        }
        optional {
            dependents: Vec<DependentStatus>,
            uuid: String,
        }
    }

    /// Whether a part of a requirement, such as one RBAC rule, is met.
    pub struct DependentStatus {
        required {
            group: String,
            kind: String,
            status: String,
            version: String,
        }
        optional {
            message: String,
            uuid: String,
        }
    }

    /// Custom resources that await deletion.
    pub struct CleanupStatus {
        optional {
            pending_deletion: Vec<ResourceList>,
        }
    }

    /// Objects of one kind.
    pub struct ResourceList {
        required {
            group: String,
            instances: Vec<ResourceInstance>,
            kind: String,
        }
    }

    /// Names an object.
    pub struct ResourceInstance {
        required {
            name: String,
        }
        optional {
            namespace: String,
        }
    }
}
