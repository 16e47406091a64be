//! The writes that bring an operator's Deployments to the active release.

use marline_model::json::Json;
use marline_model::typed::{Deployment, PodTemplate};
use marline_model::{Action, Kind, Object, Question, Write, drift, names};
use marline_pki::store::HASH_ANNOTATION;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::observed::Observed;
use super::rollout::{DeploymentRollout, Progress, Rollout};
use super::step::Step;

/// The writes that start this release's pods, or make way for them.
pub fn starts(observed: &Observed, rollout: &Rollout, certificates: &Certificates) -> Vec<Write> {
    let outdated = rollout.deployments.iter().filter(|own| own.progress == Progress::Outdated);
    outdated.flat_map(|own| writes(observed, own, rollout, certificates)).collect()
}

/// Repairs the Deployments that have this release, and makes the `starts` if they `may_start`.
pub fn step(
    observed: &Observed,
    rollout: &Rollout,
    certificates: &Certificates,
    mut starts: Vec<Write>,
    may_start: bool,
) -> Step {
    let current = rollout.deployments.iter().filter(|own| own.progress != Progress::Outdated);
    let repairs = current.flat_map(|own| writes(observed, own, rollout, certificates));
    // Adopting a Deployment's fields starts no pod, so it never waits.
    starts.retain(|write| may_start || write.action == Action::MergeManagers);
    // A rollback has brought back one that was about to be deleted.
    let returned = rollout
        .deployments
        .iter()
        .filter_map(|own| own.live)
        .filter(|live| live.annotation(names::UNUSED_SINCE).is_some());
    let is_own = |patch: &Write| rollout.deployments.iter().any(|own| own.wanted.key == patch.key);
    Step::of(repairs.chain(starts))
        .or(returned.map(|live| Write::annotate(live, names::UNUSED_SINCE, Value::Null)))
        .with_rotation(certificates.template_patches(observed).into_iter().filter(is_own))
}

fn writes(observed: &Observed, own: &DeploymentRollout, rollout: &Rollout, certificates: &Certificates) -> Vec<Write> {
    if let Some(live) = own.with_other_selector() {
        let is_safe = own.adopters(observed, &rollout.adopters).is_empty();
        return if is_safe { make_way(observed, live, &own.wanted) } else { Vec::new() };
    }
    // `leftovers::workloads` takes the labels off such a ReplicaSet first.
    if rollout.outgoing.iter().any(|old| own.would_adopt(old)) {
        return Vec::new();
    }
    Vec::from_iter(apply(own, certificates))
}

fn apply(own: &DeploymentRollout, certificates: &Certificates) -> Option<Write> {
    let live = own.live.map(|live| &**live);
    // Neither an autoscaler nor a rotation is a change of intent, so their fields are set after the hash is taken.
    let mut wanted = Object::clone(&own.wanted);
    let replicas = wanted.value["spec"].remove("replicas");
    let mut wanted = drift::stamp(wanted);
    drift::keep_olms_hash(&mut wanted, live, names::DEPLOYMENT_HASH);
    if !replicas.is_null() && live.is_none_or(|live| !live.managers.scaled_by_other) {
        wanted.value["spec"]["replicas"] = replicas;
    }
    let service = names::service(wanted.name());
    if own.wanted.template().serves(&service) {
        let template = &mut wanted.value["spec"]["template"];
        template["metadata"]["annotations"][HASH_ANNOTATION] = certificates.pod_hash(&service)?.into();
        if own.live.is_none_or(|live| takes_service_label(live.template(), PodTemplate::of(template))) {
            template["metadata"]["labels"][names::SERVICE_LABEL] = service.into();
        }
    }
    // A field that is not marline's can exclude one that is: two kinds of probe, or a default rollingUpdate beside
    // Recreate. Then the spec is written whole.
    let fallback = own.live.map(|live| {
        let mut spec = wanted["spec"].clone();
        if spec["replicas"].is_null() {
            spec["replicas"] = json!(live.spec().replicas());
        }
        Action::Patch(vec![Action::set("/spec", spec)])
    });
    drift::ensure(wanted, live).map(|write| Write { fallback, ..write })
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

/// The label alone is no reason to replace pods, so those that run without it get it with their next rollout.
fn takes_service_label(live: &PodTemplate, wanted: &PodTemplate) -> bool {
    live.labels()[names::SERVICE_LABEL].is_string()
        || live.csv_name() != wanted.csv_name()
        || (live.service(), live.ca_hash()) != (wanted.service(), wanted.ca_hash())
}
