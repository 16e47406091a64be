//! The condition `Ready`.

use marline_model::{ConditionType, Phase, Reason, names};

use super::condition::Stated;
use crate::parsed_plan::ParsedPlan;
use crate::subscriber::Subscriber;

/// An operator that serves stays ready while its catalog is down or its next version awaits approval.
pub fn readiness(subscriber: &Subscriber, open: Option<&ParsedPlan>, trouble: Option<&Stated>) -> Stated {
    let not_ready = |reason: Reason, message: String| Stated::not_holding(ConditionType::Ready, reason, message);
    let as_trouble_says = || match trouble {
        Some(trouble) => Stated::not_holding(ConditionType::Ready, &trouble.reason, &trouble.message),
        None => not_ready(Reason::InstallPlanNotYetReconciled, "no version has been chosen yet".into()),
    };
    let Some(csv) = subscriber.installed() else { return as_trouble_says() };
    let name = csv.name();
    let is_in_range = subscriber.range.as_ref().is_ok_and(|range| {
        range.as_ref().is_none_or(|range| csv.version().is_some_and(|version| range.contains(&version)))
    });
    let is_moving = open
        .is_some_and(|plan| plan.is_approved() && plan.item(subscriber.package()).is_some_and(|item| item.csv != name));
    match (csv.phase(), csv.reason()) {
        _ if csv.is_deleting() => not_ready(Reason::Deleting, format!("{name} is being deleted")),
        _ if is_moving => as_trouble_says(),
        // The message of a healthy install changes often, and the CSV has it.
        (None, _) | (Some(Phase::Installing), Some(Reason::InstallWaiting)) => {
            not_ready(Reason::Installing, format!("{name} is Installing"))
        }
        (Some(Phase::Succeeded), _) if subscriber.is_changing_package() => as_trouble_says(),
        (Some(Phase::Succeeded), _) if is_in_range => {
            let notices = marline_model::status::notices(csv).map(|notices| format!("; {notices}")).unwrap_or_default();
            Stated::holding(ConditionType::Ready, Reason::InstallSucceeded, format!("{name} has Succeeded{notices}"))
        }
        (Some(Phase::Succeeded), _) if trouble.is_some() => as_trouble_says(),
        (Some(Phase::Succeeded), _) => {
            not_ready(Reason::OutOfRange, format!("{name} is outside {}", names::VERSION_RANGE))
        }
        _ => Stated::not_holding(
            ConditionType::Ready,
            csv.reason_text(),
            format!("{name} is {}: {}", csv.phase_text(), csv.message()),
        ),
    }
}
