//! Removes what only another release wanted, once nothing depends on it.

use std::collections::BTreeSet;

use marline_model::json::Json;
use marline_model::typed::{Binding, Caller, Typed, Workload};
use marline_model::{Kind, Object, Phase, Write, names};
use marline_render::Owner;
use marline_render::backend::Parts;
use serde_json::{Value, json};

use super::disposal;
use super::observed::Observed;
use super::rollout::{DeploymentRollout, Progress, Rollout};

use super::situation::Situation;
use super::step::Step;
use super::wanted::Wanted;

use crate::install::rollback;
use crate::record::Record;

/// Deletes the Services that the release does not have and nothing uses. Also returns those that are still in use.
pub fn services(observed: &Observed, wanted: &Wanted) -> (Step, BTreeSet<String>) {
    let is_in_use = |service: &String| {
        !observed.callers(service).is_empty()
            || !observed.workloads_behind(service).is_empty()
            || observed.pod_hashes(service).is_none_or(|pods| !pods.is_empty())
    };
    let unwanted = observed.services().into_iter().filter(|service| wanted.backend(service).is_none());
    let (in_use, mut unused): (BTreeSet<_>, BTreeSet<_>) = unwanted.partition(is_in_use);
    unused.extend(bound_services(observed).filter(|service| wanted.backend(service).is_none() && !is_in_use(service)));
    (Step::of(unused.iter().flat_map(|service| remove_service(observed, service))), in_use)
}

/// The Services that the CSV has bindings for. A deleted CSV's reconcile may make these, or hand them over, after the
/// Service's other parts have gone.
fn bound_services<'a>(observed: &'a Observed) -> impl Iterator<Item = String> + 'a {
    let bindings = Binding::KINDS.iter().flat_map(|kind| observed.view.labelled(*kind, &observed.csv.key));
    let local = observed.lineage.objects(Kind::ROLE_BINDING, observed.view).into_iter();
    let local = local
        .filter_map(|binding| names::service_of_secret(binding.name()).filter(|_| !observed.is_bundled(&binding.key)));
    bindings
        .filter_map(|binding| Parts::service_of_binding(binding.name(), observed.namespace()))
        .chain(local)
        .map(String::from)
}

/// The Secret goes last, since it is how the other parts are found.
fn remove_service(observed: &Observed, name: &str) -> Vec<Write> {
    let Parts { service, secret, role, role_binding, delegator, reader } = Parts::of(observed.namespace(), name);
    let owned = |key| observed.view.get(key).filter(|live| observed.lineage.owns(live));
    let mut parts: Vec<_> =
        [&service, &role, &role_binding, &delegator, &reader].into_iter().filter_map(owned).collect();
    parts.extend(observed.olm_bindings(name).into_iter().map(|binding| &**binding));
    parts.retain(|part| !part.is_deleting() && !observed.is_bundled(&part.key));
    if parts.is_empty() {
        parts.extend(owned(&secret));
    }
    parts.into_iter().filter_map(disposal::remove).collect()
}

/// The outgoing Deployments and ReplicaSets. Their certificates go on rotating until they are deleted.
pub fn workloads(situation: Situation) -> Step {
    let Situation { observed, rollout, certificates, drains, .. } = situation;
    let outgoing = rollout.outgoing.iter().filter_map(|old| hide(old, rollout).or_else(|| retire(situation, old)));
    // After a rollback, a Deployment adopts the ReplicaSet that was orphaned from the one before it.
    let current =
        || rollout.deployments.iter().filter(|own| own.progress != Progress::Outdated).filter_map(|own| own.live);
    let sets = observed.lineage.objects(Kind::REPLICA_SET, observed.view).into_iter();
    let adopted = sets.filter(|set| current().any(|live| set.is_controlled_by(live))).map(|set| disown(observed, set));
    let is_outgoing = |patch: &Write| rollout.outgoing.iter().any(|old| old.key == patch.key);
    Step::of(outgoing.chain(adopted))
        .or(drains.deployment_patches().into_iter().filter(is_outgoing))
        .with_rotation(drains.template_patches(observed, certificates).into_iter().filter(is_outgoing))
}

/// Takes its pods' labels off an orphaned ReplicaSet that a new Deployment would adopt.
fn hide(old: &Workload, rollout: &Rollout) -> Option<Write> {
    let keys = old.template().labels().entries().map(|(key, _)| key).filter(|key| !key.starts_with("olm."));
    let is_exposed = old.key.kind == Kind::REPLICA_SET && rollout.deployments.iter().any(|own| own.would_adopt(old));
    is_exposed.then(|| {
        Write::merge(old, json!({ "metadata": { "labels": keys.map(|key| (key, Value::Null)).collect::<Value>() } }))
    })
}

/// The pods of a changed selector go when their drain releases them, and those behind another Service when that has
/// not been called for `--settle`.
fn retire(Situation { observed, wanted, rollout, drains, .. }: Situation, old: &Workload) -> Option<Write> {
    let service = old.template().service();
    if let Some(service) = service.filter(|service| wanted.backend(service).is_some()) {
        return drains.are_old_pods_free(observed, rollout, service).then(|| Write::delete(old)).flatten();
    }
    let has_taken_over = |own: &DeploymentRollout| {
        own.is_up()
            || own.wanted.template().service().is_some_and(|own| drains.are_new_pods_called(observed, rollout, own))
    };
    let may_go = rollout.deployments.iter().all(has_taken_over) || rollout.adopters.iter().any(|it| it.key == old.key);
    // A conversion that the release drops waits for the old pods to go, so it is no reason to keep them.
    let is_kept = |caller: &Caller| {
        caller.object.key.kind != Kind::CRD || wanted.release.conversions().iter().any(|(crd, _)| *crd == caller.name())
    };
    let is_called = || service.is_some_and(|service| observed.callers(service).iter().any(is_kept));
    if may_go && !(old.is_serving() && is_called()) {
        return delete_once_unused(observed, old);
    }
    old.annotation(names::UNUSED_SINCE).map(|_| Write::annotate(old, names::UNUSED_SINCE, Value::Null))
}

/// For pods that nothing calls any more. API servers get `--settle` to see that, from a time kept on the workload.
pub fn delete_once_unused(observed: &Observed, old: &Workload) -> Option<Write> {
    match old.time_annotation(names::UNUSED_SINCE).filter(|since| *since <= observed.now()) {
        _ if !old.is_serving() || old.is_deleting() => Write::delete(old),
        None => Some(Write::annotate(old, names::UNUSED_SINCE, observed.now().to_string())),
        Some(since) => {
            observed.clock.has_passed(since + observed.policy.settle()).then(|| Write::delete(old)).flatten()
        }
    }
}

/// Leaves a ReplicaSet to its Deployment alone.
fn disown(observed: &Observed, set: &Object) -> Write {
    let mut labels = Owner::labels_naming(&observed.csv.key);
    labels.extend(&observed.owner.operator_labels());
    let labels: Value = labels.entries().map(|(key, _)| (key, Value::Null)).collect();
    let metadata = json!({
        "labels": labels, "annotations": { names::UNUSED_SINCE: null }, "ownerReferences": [set.controller()],
    });
    Write::merge(set, json!({ "metadata": metadata }))
}

/// The old CSVs go, oldest first, only after this one's success is in its status. After them go the backups of what the
/// upgrade overwrote.
pub fn older_csvs(observed: &Observed, record: &Record) -> Step {
    let Observed { view, csv, lineage, .. } = observed;
    if !csv.is_in(Phase::Succeeded) {
        return Step::default();
    }
    if let Some(oldest) = lineage.members.first().filter(|oldest| oldest.key != csv.key) {
        return Step::of(Write::delete(oldest));
    }
    let backups = record.backups.iter().filter_map(|backup| view.get(&rollback::secret_key(&csv.key, backup)));
    Step::of(backups.filter(|secret| lineage.owns(secret)).filter_map(Write::delete))
}
