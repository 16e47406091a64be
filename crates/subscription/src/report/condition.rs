//! A Subscription's condition, before it is given a time.

use marline_model::{ConditionType, Problem, Reason};

pub struct Stated {
    pub type_: ConditionType,
    pub holds: bool,
    /// Text, since it may be that of a CSV or an InstallPlan which OLM wrote.
    pub reason: String,
    pub message: String,
}

impl Stated {
    pub fn holding(type_: ConditionType, reason: impl AsRef<str>, message: impl Into<String>) -> Self {
        Self { type_, holds: true, reason: reason.as_ref().into(), message: message.into() }
    }

    pub fn not_holding(type_: ConditionType, reason: impl AsRef<str>, message: impl Into<String>) -> Self {
        Self { holds: false, ..Self::holding(type_, reason, message) }
    }

    pub fn of(type_: ConditionType, problem: &Problem) -> Self {
        Self::holding(type_, problem.reason, problem.to_string())
    }

    pub fn pending(reason: Reason, message: impl Into<String>) -> Self {
        Self::holding(ConditionType::InstallPlanPending, reason, message)
    }

    /// Argo CD takes a Subscription with no pending InstallPlan for healthy, so this lasts until the operator serves.
    pub fn not_serving_yet() -> Self {
        Self::pending(Reason::Installing, "the operator does not serve yet")
    }
}
