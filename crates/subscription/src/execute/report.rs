//! An InstallPlan's status and Events.

use std::collections::BTreeMap;

use marline_model::json::{self, Json};
use marline_model::typed::{Condition, InstallPlanPhase};
use marline_model::{Action, ConditionType, Problem, Reason, Write, status};
use serde::Deserialize;
use serde_json::{Value, json};

use super::execution::Execution;
use crate::parsed_plan::PREVIEWED;

const MAX_MESSAGE: usize = 4096;

pub struct Progress {
    /// The fields of the status that are to change.
    pub changes: Value,
    /// Each is in the condition whose type is its reason, and has an Event.
    pub findings: Vec<Problem>,
}

pub fn held_up(execution: &Execution, phase: InstallPlanPhase, reason: Reason, message: &str) -> Progress {
    let Execution { plan, now, .. } = execution;
    let message = status::shorten(message, MAX_MESSAGE);
    let installed = status::condition(plan, ConditionType::Installed, false, reason, &message, *now);
    let previewed = Some(plan.condition(PREVIEWED)).filter(|kept| kept.exists()).map(Condition::json);
    let conditions: Vec<_> = [&installed].into_iter().chain(previewed).collect();
    Progress { changes: json!({ "phase": phase, "message": message, "conditions": conditions }), findings: Vec::new() }
}

pub fn ignored(execution: &Execution, why: &Problem) -> Progress {
    let mut progress = held_up(execution, InstallPlanPhase::Failed, why.reason, &why.to_string());
    // The CRD requires this field, and an InstallPlan that was made by hand has no status yet.
    progress.changes["catalogSources"] = execution.plan.status()["catalogSources"].items().into();
    progress
}

pub fn write(execution: &Execution, Progress { mut changes, findings }: Progress) -> Option<Write> {
    let (plan, now) = (execution.plan.object, execution.now);
    let mut by_reason = BTreeMap::<&str, Vec<_>>::new();
    for finding in &findings {
        by_reason.entry(finding.reason.as_ref()).or_default().push(finding.to_string());
    }
    changes["conditions"].list().extend(by_reason.iter().map(|(reason, sentences)| {
        status::condition(plan, reason, true, reason, &status::shorten(&sentences.join("; "), MAX_MESSAGE), now)
    }));
    if plan.status().includes(&changes) {
        return None;
    }
    let mut status = plan.status().clone();
    status.extend(&changes);
    if plan.is_approved() && plan.start_time().is_none() {
        status["startTime"] = json::time(now);
    }
    json::drop_nulls(&mut status);
    let has_just_failed = changes["phase"] == json!(InstallPlanPhase::Failed) && !plan.has_failed();
    let reason = Reason::deserialize(&changes["conditions"][0]["reason"]).ok().filter(|_| has_just_failed);
    let failure = reason.map(|reason| status::event(plan, true, reason, status["message"].text(), now));
    let said: String = by_reason.keys().map(|reason| plan.condition(reason).message()).collect();
    let found = status::finding_events(plan, &findings, &said, now);
    Some(Write::to(plan, Action::Status(status)).with_events(failure.into_iter().chain(found)))
}
