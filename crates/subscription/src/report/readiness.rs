//! The condition `Ready`.

use bundle_schema::parse_version;
use marline_plan::json::Json;
use marline_plan::names;

use super::{Condition, holding};
use crate::install_plan::{INSTALLING, InstallPlan};
use crate::subscriber::Subscriber;

/// An operator that serves stays ready while its catalog is down or its next version awaits approval.
pub(super) fn readiness(subscriber: &Subscriber, open: Option<&InstallPlan>, trouble: Option<&Condition>) -> Condition {
    let not_ready = |reason: &str, message: String| Condition { holds: false, ..holding("Ready", reason, message) };
    let blame = || match trouble {
        Some(trouble) => not_ready(&trouble.reason, trouble.message.clone()),
        None => not_ready("InstallPlanNotYetReconciled", "no version has been chosen yet".into()),
    };
    let Some(csv) = subscriber.installed() else { return blame() };
    let is_as_pinned = subscriber.range.as_ref().is_ok_and(|range| {
        let version = parse_version(csv["spec"]["version"].text());
        range.as_ref().is_none_or(|range| version.is_ok_and(|version| range.contains(&version)))
    });
    let is_moving = open.is_some_and(|plan| {
        plan.is_approved() && plan.item(subscriber.package()).is_some_and(|item| item.csv != csv.name())
    });
    let [phase, reason, message] = ["phase", "reason", "message"].map(|field| csv["status"][field].text());
    match phase {
        _ if csv.is_deleting() => not_ready("Deleting", format!("{} is being deleted", csv.name())),
        _ if is_moving => blame(),
        "" => not_ready(INSTALLING, format!("{} is Installing", csv.name())),
        // The reason and message of a healthy install change often, and the CSV has them.
        "Installing" if reason == "InstallWaiting" => not_ready(INSTALLING, format!("{} is Installing", csv.name())),
        "Succeeded" if is_as_pinned => holding("Ready", "InstallSucceeded", format!("{} has Succeeded", csv.name())),
        "Succeeded" if trouble.is_some() => blame(),
        "Succeeded" => not_ready("OutOfRange", format!("{} is outside {}", csv.name(), names::VERSION_RANGE)),
        _ => not_ready(reason, format!("{} is {phase}: {message}", csv.name())),
    }
}
