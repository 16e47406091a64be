//! The CSV's own metadata: marline's finalizer, and the annotations that name its OperatorGroup.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::Json;
use marline_model::typed::{Csv, Pod, WebhookDefinition};
use marline_model::{Kind, Object, Phase, Reason, Write, names};
use marline_render::{Membership, Targets, permissions};
use serde_json::json;

use super::observed::Observed;
use super::preconditions::{self, Preconditions};
use super::recording;
use super::step::Step;
use crate::record;

/// Pods keep their permissions while they shut down, but one on a dead node must not hold the CSV for ever.
pub const SHUTDOWN_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub fn add(observed: &Observed, preconditions: &Preconditions) -> Step {
    let (csv, mut metadata) = (observed.csv, json!({}));
    let annotations = preconditions.membership.as_ref().map(Membership::annotations);
    if let Some(annotations) = annotations.filter(|wanted| !csv.annotations().includes(wanted)) {
        metadata["annotations"] = annotations;
    }
    let is_new = !csv.has_finalizer(names::FINALIZER) || csv.annotation(names::OPERATOR_GROUP).is_none();
    if !csv.has_finalizer(names::FINALIZER) {
        metadata["finalizers"] = csv.finalizers().chain([names::FINALIZER]).collect();
    }
    // An admin's choices outlast an upgrade. They are passed on once, when the CSV joins its OperatorGroup.
    if let Some(older) = observed.lineage.before(csv).last().filter(|_| is_new) {
        for key in [names::NAMESPACE_SELECTOR, names::ALWAYS_RESTART] {
            if let Some(choice) = older.annotation(key).filter(|_| csv.annotation(key).is_none()) {
                metadata["annotations"][key] = choice.into();
            }
        }
    }
    Step::of((metadata != json!({})).then(|| Write::merge(csv, json!({ "metadata": metadata })).about("metadata")))
}

/// The last step of a deletion: the release record goes, and then the finalizer.
pub fn remove(observed: &Observed, event: Option<Object>) -> Step {
    confirm_installed_objects(observed);
    recording::end(observed).then(|| {
        let others: Vec<_> = observed.csv.finalizers().filter(|finalizer| *finalizer != names::FINALIZER).collect();
        Step::of([Write::merge(observed.csv, json!({ "metadata": { "finalizers": others } }))
            .about("finalizer")
            .with_events(event)])
    })
}

/// If a CSV is deleted soon after it was made, watches may not have reported all its RBAC and CRDs. The CSV's age does
/// not tell, since clocks jump.
fn confirm_installed_objects(observed: &Observed) {
    let Observed { view, csv, owner, .. } = observed;
    csv.webhooks().flat_map(WebhookDefinition::conversion_crds).for_each(|crd| view.confirm(&Kind::CRD.named(crd)));
    // The OperatorGroup may be unreported too, so these are the roles that the widest one would call for.
    let mut keys = record::objects(csv, view).unwrap_or_default();
    if let Ok(csv) = preconditions::read(csv, view) {
        keys.extend(permissions::render(&csv, owner, &Targets::All).into_iter().map(|object| object.key));
    }
    keys.iter().filter(|key| Kind::RBAC.contains(&key.kind) && !key.kind.namespaced).for_each(|key| view.confirm(key));
}

/// When marline reported this stage of the deletion. Waits count from then, so an outage of marline uses none up.
pub fn reported_at(observed: &Observed, reason: Reason) -> Timestamp {
    let latest = observed
        .csv
        .history()
        .next_back()
        .filter(|entry| entry.is_in(Phase::Deleting) && entry.reason() == reason.as_ref());
    latest.and_then(|entry| entry.last_update_time()).unwrap_or(observed.now())
}

/// Waits while these CSVs have pods. One that has not been told to stop is waited for until `deadline`, if there is
/// one.
pub fn await_pods(observed: &Observed, csvs: &[&Csv], deadline: Option<Timestamp>) -> Step {
    let Some(pods) = observed.pods() else { return Step::default().waiting_for(Some(&observed.csv.key)) };
    let is_awaited = |pod: &&Pod| {
        let deadline = pod.deleted().map(|at| at + SHUTDOWN_PATIENCE).or(deadline);
        pod.controller().is_some()
            && csvs.iter().any(|csv| csv.name() == pod.csv_name())
            && deadline.is_none_or(|at| !observed.clock.has_passed(at))
    };
    let awaited = pods.into_iter().find(is_awaited);
    if awaited.is_none() {
        observed.view.confirm_pods(observed.namespace());
    }
    Step::default().waiting_for(awaited.map(|pod| &pod.key))
}
