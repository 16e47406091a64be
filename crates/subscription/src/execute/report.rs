//! An InstallPlan's status and Events.

use std::collections::BTreeMap;

use marline_compat::Finding;
use marline_plan::json::{self, Json};
use marline_plan::model::{Action, Write};
use marline_plan::status;
use serde_json::{Value, json};

use super::{COMPONENT_FAILED, Run};
use crate::install_plan::{FAILED, PREVIEWED};

const MAX_MESSAGE: usize = 4096;

pub struct Progress {
    /// The fields of the status that are to change.
    pub changes: Value,
    /// Each is in the condition whose type is its reason, and has an Event.
    pub findings: Vec<Finding>,
}

impl Run<'_, '_> {
    pub(super) fn held_up(&self, phase: &str, reason: &str, message: &str) -> Progress {
        let message = status::shorten(message, MAX_MESSAGE);
        let condition = status::condition(self.plan.object, "Installed", false, reason, &message, self.now);
        let previewed = Some(self.plan.object.condition(PREVIEWED).clone()).filter(|kept| !kept.is_null());
        let conditions: Value = [condition].into_iter().chain(previewed).collect();
        Progress {
            changes: json!({ "phase": phase, "message": message, "conditions": conditions }),
            findings: Vec::new(),
        }
    }

    pub(super) fn report(&self, Progress { mut changes, findings }: Progress) -> Option<Write> {
        let (object, old) = (self.plan.object, &self.plan.object["status"]);
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for finding in &findings {
            by_reason.entry(finding.reason.to_string()).or_default().push(finding.to_string());
        }
        changes["conditions"].list().extend(by_reason.iter().map(|(reason, sentences)| {
            let message = status::shorten(&sentences.join("; "), MAX_MESSAGE);
            status::condition(object, reason, true, reason, &message, self.now)
        }));
        if old.includes(&changes) {
            return None;
        }

        let mut status = old.clone();
        status.extend(&changes);
        if self.plan.is_approved() && status["startTime"].is_null() {
            status["startTime"] = json::time(self.now);
        }
        json::drop_nulls(&mut status);
        let has_failed = status["phase"] == FAILED && old["phase"] != FAILED;
        let failure =
            has_failed.then(|| status::event(object, true, COMPONENT_FAILED, status["message"].text(), self.now));
        let said: String = by_reason.keys().map(|reason| object.condition(reason)["message"].text()).collect();
        let found = status::finding_events(object, &findings, &said, self.now);
        Some(Write::to(object, Action::Status(status)).with_events(failure.into_iter().chain(found)))
    }
}
