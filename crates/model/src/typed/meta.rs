//! Parts that objects of any kind have.

use k8s_openapi::jiff::Timestamp;

use super::field::part;
use crate::Reason;

part! {
    Condition {
        type_: &str = type;
        status: &str = status;
        reason: &str = reason;
        message: &str = message;
        last_transition_time: Option<Timestamp> = lastTransitionTime;
        last_update_time: Option<Timestamp> = lastUpdateTime;
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status() == "True"
    }

    pub fn is_false(&self) -> bool {
        self.status() == "False"
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason() == reason.as_ref()
    }
}

part! {
    OwnerReference {
        api_version: &str = apiVersion;
        kind: &str = kind;
        name: &str = name;
        uid: &str = uid;
        is_controller: bool = controller;
    }
}
