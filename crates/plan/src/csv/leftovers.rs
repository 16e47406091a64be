//! Removes what only another release wanted, once nothing depends on it.

use std::collections::BTreeSet;

use marline_model::json::Json;
use marline_model::typed::{Binding, Service, Typed, Workload};
use marline_model::{Kind, Object, Phase, Write, names};
use marline_render::Owner;
use marline_render::backend::Parts;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::observed::Observed;
use super::rollout::{Progress, Rollout};
use super::services::final_service;
use super::step::Step;
use super::wanted::Wanted;
use super::{disposal, narrowing};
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

/// The Services that the CSV has bindings for outside its namespace. A deleted CSV's reconcile may hand these over
/// after the Service's other parts have gone.
fn bound_services<'a>(observed: &'a Observed) -> impl Iterator<Item = String> + 'a {
    let bindings = Binding::KINDS.iter().flat_map(|kind| observed.view.labelled(*kind, &observed.csv.key));
    bindings.filter_map(|binding| {
        let name = binding.name().strip_suffix(observed.namespace())?;
        Some(name.strip_suffix("-system:auth-delegator:").or(name.strip_suffix("-auth-reader:"))?.to_owned())
    })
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
pub fn workloads(observed: &Observed, wanted: &Wanted, rollout: &Rollout, certificates: &Certificates) -> Step {
    let outgoing =
        rollout.outgoing.iter().filter_map(|old| hide(old, rollout).or_else(|| retire(observed, wanted, rollout, old)));
    // After a rollback, a Deployment adopts the ReplicaSet that was orphaned from the one before it.
    let current =
        || rollout.deployments.iter().filter(|own| own.progress != Progress::Outdated).filter_map(|own| own.live);
    let sets = observed.lineage.objects(Kind::REPLICA_SET, observed.view).into_iter();
    let adopted = sets.filter(|set| current().any(|live| set.is_controlled_by(live))).map(|set| disown(observed, set));
    let is_outgoing = |patch: &Write| rollout.outgoing.iter().any(|old| old.key == patch.key);
    Step::of(outgoing.chain(adopted))
        .with_rotation(certificates.template_patches(observed).into_iter().filter(is_outgoing))
}

/// Takes its pods' labels off an orphaned ReplicaSet that a new Deployment would adopt.
fn hide(old: &Workload, rollout: &Rollout) -> Option<Write> {
    let keys = old.template().labels().entries().map(|(key, _)| key).filter(|key| !key.starts_with("olm."));
    let is_exposed = old.key.kind == Kind::REPLICA_SET && rollout.deployments.iter().any(|own| own.would_adopt(old));
    is_exposed.then(|| {
        Write::merge(old, json!({ "metadata": { "labels": keys.map(|key| (key, Value::Null)).collect::<Value>() } }))
    })
}

/// Old pods go `--settle` after the last request could have been routed to them.
fn retire(observed: &Observed, wanted: &Wanted, rollout: &Rollout, old: &Workload) -> Option<Write> {
    let since = old.time_annotation(names::UNUSED_SINCE).filter(|since| *since <= observed.now());
    let may_go = rollout.traffic.may_reach_new_pods() || rollout.adopters.iter().any(|adopter| adopter.key == old.key);
    let is_needed = !may_go || old.is_serving() && is_routed_to(observed, wanted, old);
    match since {
        Some(_) if is_needed => Some(Write::annotate(old, names::UNUSED_SINCE, Value::Null)),
        None if is_needed => None,
        _ if !old.is_serving() => Write::delete(old),
        None => Some(Write::annotate(old, names::UNUSED_SINCE, observed.now().to_string())),
        Some(since) => {
            observed.clock.has_passed(since + observed.policy.settle()).then(|| Write::delete(old)).flatten()
        }
    }
}

fn is_routed_to(observed: &Observed, wanted: &Wanted, old: &Workload) -> bool {
    let Some(service) = old.template().service() else { return false };
    let Some(backend) = wanted.backend(service) else {
        // A conversion that the release drops waits for the old pods to go, so it is no reason to keep them.
        let is_kept = |crd: &Object| wanted.release.conversions().iter().any(|(name, _)| *name == crd.name());
        return observed
            .callers(service)
            .iter()
            .any(|caller| caller.object.key.kind != Kind::CRD || is_kept(caller.object));
    };
    observed.local::<Service>(service).is_none_or(|live| {
        let (selector, narrowed) = narrowing::split(live.selector());
        selector != *final_service(observed, backend).selector()
            || narrowing::is_pinned(observed, service) && old.template().labels().includes(&narrowed)
    })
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
