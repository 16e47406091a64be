//! The writes that bring an operator's Deployments to the active release.

use marline_model::json::Json;
use marline_model::typed::Deployment;
use marline_model::{Action, DryRun, Kind, Object, Question, Write, drift, names};
use marline_pki::store::HASH_ANNOTATION;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::drain::{Decision, Drains, Start, hold};
use super::observed::Observed;
use super::rollout::{DeploymentRollout, Progress, Rollout};
use super::step::Step;
use crate::group;

/// The writes that start this release's pods, or make way for them. `None` while a drain is not ready for one of them.
pub fn starts(
    observed: &Observed,
    rollout: &Rollout,
    certificates: &Certificates,
    drains: &Drains,
) -> Option<Vec<Write>> {
    let outdated = || rollout.deployments.iter().filter(|own| own.progress == Progress::Outdated);
    let is_waiting = |own| decision(own, drains).is_some_and(|it| it.is_outdated && matches!(it.start, Start::Wait));
    (!outdated().any(is_waiting))
        .then(|| outdated().flat_map(|own| writes(observed, own, rollout, certificates, drains)).collect())
}

/// Repairs the Deployments that have this release. The others get it once the CSV `is_prepared`, and the webhooks that
/// it drops `are_deleted`.
pub fn step(
    observed: &Observed,
    rollout: &Rollout,
    certificates: &Certificates,
    drains: &Drains,
    (is_prepared, are_deleted): (bool, bool),
) -> Step {
    let due = |own: &DeploymentRollout| {
        let is_start = own.progress == Progress::Outdated;
        // Held pods are not called before API servers have seen that, and other pods are.
        let decision = own.live.and_then(|live| drains.of(live.template().service()?));
        let is_seen = decision.is_none_or(|it| it.is_unregistered || matches!(it.start, Start::Held));
        let mut writes =
            if is_start && !is_prepared { Vec::new() } else { writes(observed, own, rollout, certificates, drains) };
        // Adopting a Deployment's fields starts no pod, so it never waits.
        writes.retain(|write| !is_start || are_deleted && is_seen || write.action == Action::MergeManagers);
        writes
    };
    // A rollback has brought back one that was about to be deleted.
    let returned = rollout
        .deployments
        .iter()
        .filter_map(|own| own.live)
        .filter(|live| live.annotation(names::UNUSED_SINCE).is_some());
    let is_own = |patch: &Write| rollout.deployments.iter().any(|own| own.wanted.key == patch.key);
    Step::of(drains.deployment_patches().into_iter().filter(is_own))
        .or(rollout.deployments.iter().flat_map(due))
        .or(returned.map(|live| Write::annotate(live, names::UNUSED_SINCE, Value::Null)))
        .with_rotation(drains.template_patches(observed, certificates).into_iter().filter(is_own))
}

/// Whether bringing a Deployment to its release would give it other pods.
pub fn replaces_pods(observed: &Observed, own: &DeploymentRollout, certificates: &Certificates) -> bool {
    let Some(live) = own.live.filter(|live| !live.is_deleting() && own.with_other_selector().is_none()) else {
        return true;
    };
    let is_edited = live.annotation(names::RELEASE).is_some() && own.progress == Progress::Outdated;
    match apply(own, certificates, live.is_held()).map(|write| write.action) {
        // Only the API server knows what it drops, fills in and has mutated.
        Some(Action::Apply(body)) => {
            let account = group::scoped_user(observed.namespace(), observed.view);
            let dry_run = DryRun { key: live.key.clone(), body: body.to_string(), account };
            observed.view.ask(Question::TemplateAfter(dry_run.into())) != live.template().json()
        }
        // No apply comes of this plan, so a wrong guess lasts only until the next.
        _ => is_edited || certificates.roll(live).is_some(),
    }
}

fn decision<'a>(own: &DeploymentRollout, drains: &'a Drains) -> Option<&'a Decision> {
    drains.of(own.wanted.template().service()?)
}

fn writes(
    observed: &Observed,
    own: &DeploymentRollout,
    rollout: &Rollout,
    certificates: &Certificates,
    drains: &Drains,
) -> Vec<Write> {
    let decision = decision(own, drains);
    let start = decision.filter(|decision| decision.is_outdated).map(|decision| &decision.start);
    let is_held = match start {
        Some(start) => matches!(start, Start::Held),
        None => decision.is_some() && own.live.is_some_and(Deployment::is_held),
    };
    let mut writes = match own.with_other_selector() {
        Some(live) if own.adopters(observed, &rollout.adopters).is_empty() => make_way(observed, live, &own.wanted),
        Some(_) => Vec::new(),
        // `leftovers::workloads` takes the labels off such a ReplicaSet first.
        None if rollout.outgoing.iter().any(|old| own.would_adopt(old)) => Vec::new(),
        None => Vec::from_iter(apply(own, certificates, is_held).map(|write| keep_paused(write, own, start.is_none()))),
    };
    writes.retain(|write| !matches!(start, Some(Start::Wait)) || write.action == Action::MergeManagers);
    let starting = writes.iter_mut().find(|write| write.action != Action::MergeManagers);
    starting.into_iter().for_each(|write| write.events.extend(start.and_then(Start::event)));
    writes
}

/// A repair must not take back the pause of a drain.
fn keep_paused(mut write: Write, own: &DeploymentRollout, is_repair: bool) -> Write {
    if let Action::Apply(body) = &mut write.action
        && is_repair
        && own.live.is_some_and(|live| live.is_held() && live.spec().is_paused() && live.updated_replicas() > 0)
    {
        body["spec"]["paused"] = true.into();
    }
    write
}

fn apply(own: &DeploymentRollout, certificates: &Certificates, is_held: bool) -> Option<Write> {
    let live = own.live.map(|live| &**live);
    // Neither an autoscaler, a rotation nor a drain is a change of intent, so their fields are set after the hash is
    // taken.
    let mut wanted = Object::clone(&own.wanted);
    wanted.value["spec"].remove("replicas");
    let mut wanted = drift::stamp(wanted);
    drift::keep_olms_hash(&mut wanted, live, names::DEPLOYMENT_HASH);
    let stated = own.wanted.spec().replicas().unwrap_or(1);
    wanted.value["metadata"]["annotations"][names::REPLICAS] = stated.to_string().into();
    if let Some(replicas) = replicas(stated, own.live) {
        wanted.value["spec"]["replicas"] = replicas.into();
    }
    let service = names::service(wanted.name());
    if own.wanted.template().serves(&service) {
        let metadata = &mut wanted.value["spec"]["template"]["metadata"];
        metadata["annotations"][HASH_ANNOTATION] = certificates.pod_hash(&service)?.into();
        // To take the label off would restart the pods.
        if own.live.is_some_and(|live| live.template().labels()[names::SERVICE_LABEL].is_string()) {
            metadata["labels"][names::SERVICE_LABEL] = service.into();
        }
    }
    // OLM copies a CSV's `marline/` annotations into the pod template. To take them off would restart the pods.
    let copied = live.into_iter().flat_map(|live| live["spec"]["template"]["metadata"]["annotations"].entries());
    for (key, value) in copied.filter(|(key, _)| key.starts_with("marline/")) {
        if wanted["spec"]["template"]["metadata"]["annotations"][key].is_null() {
            wanted.value["spec"]["template"]["metadata"]["annotations"][key] = value.clone();
        }
    }
    if is_held {
        hold::add(&mut wanted.value, own.wanted.spec(), own.live);
    }
    // A field that is not marline's can exclude one that is: two kinds of probe, or a default rollingUpdate beside
    // Recreate. Then the spec is written whole.
    let fallback = own.live.map(|live| {
        let mut spec = wanted["spec"].clone();
        if spec["replicas"].is_null() {
            spec["replicas"] = json!(live.spec().replicas());
        }
        let held = Action::set_annotations(live, &[(names::HELD, wanted.annotation(names::HELD))]);
        Action::Patch([vec![Action::set("/spec", spec)], held].concat())
    });
    drift::ensure(wanted, live).map(|write| Write { fallback, ..write })
}

/// The latest choice holds, be it the CSV's or someone else's. `None` leaves the field to the manager that has it.
fn replicas(stated: i64, live: Option<&Deployment>) -> Option<i64> {
    let Some(live) = live else { return Some(stated) };
    // A scale to 0 through the subresource leaves the field with no manager.
    let (current, is_others) = (hold::own_spec(live)["replicas"].as_i64(), live.managers.scaled_by_other);
    let is_new = match live.annotation(names::REPLICAS) {
        Some(before) => before != stated.to_string(),
        None => !is_others && current != Some(0),
    };
    if is_new { Some(stated) } else { current.filter(|_| !is_others) }
}

/// A selector cannot change, so the Deployment is deleted and made again. Its ReplicaSets get the CSV as an owner and
/// are orphaned, so that they serve until the new pods can.
fn make_way(observed: &Observed, live: &Deployment, wanted: &Deployment) -> Vec<Write> {
    if live.is_deleting() {
        return Vec::new();
    }
    if wanted.spec().is_recreate() {
        return vec![Write::to(live, Action::Delete)];
    }
    // A ReplicaSet that was made after the list below would be orphaned with no owner, and run for ever.
    if !live.is_observed() {
        return Vec::new();
    }
    let listed = observed.view.ask(Question::List(Kind::REPLICA_SET, observed.namespace().into()));
    let sets = listed.items().iter().map(|set| Object::new(Kind::REPLICA_SET, set.clone()));
    let own = |set: Object| {
        let owned = observed.owner.own(set.key.clone(), json!({}));
        let references = [set.owner_references(), owned.owner_references()].concat();
        Write::merge(&set, json!({ "metadata": { "labels": owned.labels(), "ownerReferences": references } }))
    };
    let claims: Vec<_> =
        sets.filter(|set| set.is_controlled_by(live) && !observed.lineage.owns(set)).map(own).collect();
    if claims.is_empty() { vec![Write::to(live, Action::Orphan).about("spec.selector")] } else { claims }
}
