//! The writes that bring an operator's Deployments to the active release.

use marline_pki::store::HASH_ANNOTATION;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::rollout::{Rollout, Workload};
use super::{Pass, pods};
use crate::json::Json;
use crate::model::{Action, Kind, Object, Question, Write};
use crate::{drift, names};

impl<'a> Pass<'a, '_> {
    pub(super) fn deployment_writes(
        &self,
        workload: &Workload,
        rollout: &Rollout<'a>,
        certificates: &Certificates,
    ) -> Vec<Write> {
        let mut wanted = workload.wanted.clone();
        match workload.live {
            Some(live) if has_same_selector(live, &wanted) => {}
            Some(_) if !self.obstacles(workload, &rollout.obstacles).is_empty() => return Vec::new(),
            Some(live) => return self.make_way(live, &wanted),
            None => {
                let exposed: Vec<_> = rollout.outgoing.iter().filter(|old| would_adopt(&wanted, old)).collect();
                if !exposed.is_empty() {
                    return exposed.into_iter().filter_map(|old| hide(old)).collect();
                }
            }
        }

        // Neither an autoscaler nor a rotation is a change of intent.
        let replicas = wanted.value["spec"].remove("replicas");
        let mut wanted = drift::stamp(wanted);
        drift::keep_olms_hash(&mut wanted, workload.live, names::DEPLOYMENT_HASH);
        let scaled = workload.live.filter(|live| live.managers.scaled_by_other);
        if !replicas.is_null() && scaled.is_none() {
            wanted.value["spec"]["replicas"] = replicas;
        }
        let service = names::service(wanted.name());
        if pods::serves(&wanted["spec"]["template"], &service) {
            let Some(published) = certificates.get(&service).and_then(|certificate| certificate.published.as_ref())
            else {
                return Vec::new();
            };
            let template = &mut wanted.value["spec"]["template"];
            template["metadata"]["annotations"][HASH_ANNOTATION] = json!(published.pod_hash);
            if workload.live.is_none_or(|live| takes_service_label(&live["spec"]["template"], template)) {
                template["metadata"]["labels"][names::SERVICE_LABEL] = service.into();
            }
        }

        // A field that is not marline's can exclude one that is: two kinds of probe, or a default rollingUpdate beside
        // Recreate. Then the spec is written whole.
        let fallback = workload.live.map(|live| {
            let mut spec = wanted["spec"].clone();
            if spec["replicas"].is_null() {
                spec["replicas"] = live["spec"]["replicas"].clone();
            }
            Action::Patch(vec![Action::set("/spec", spec)])
        });
        drift::ensure(wanted, workload.live).map(|write| Write { fallback, ..write }).into_iter().collect()
    }

    /// Those of `others` that would adopt the pods of a workload whose selector changes, while they are called.
    pub(super) fn obstacles(&self, workload: &Workload, others: &[&'a Object]) -> Vec<&'a Object> {
        let Some(live) =
            workload.live.filter(|live| !workload.is_current && !has_same_selector(live, &workload.wanted))
        else {
            return Vec::new();
        };
        let template = &live["spec"]["template"];
        let is_called = || pods::service_of(template).is_some_and(|service| !self.client_configs(service).is_empty());
        let adopts = |other: &&Object| other["spec"]["selector"].selects(&template["metadata"]["labels"]);
        others.iter().copied().filter(|other| adopts(other) && is_called()).collect()
    }

    /// A selector cannot change, so the Deployment is deleted and made again. Its ReplicaSets are marked as ours and
    /// left running, to serve until the new pods can.
    fn make_way(&self, live: &Object, wanted: &Object) -> Vec<Write> {
        if live.is_deleting() {
            return Vec::new();
        }
        if wanted["spec"]["strategy"]["type"] == "Recreate" {
            return vec![Write::to(live, Action::Delete)];
        }
        // A ReplicaSet that was made after the list would be orphaned with no mark, and run for ever.
        if live["status"]["observedGeneration"].number() < live.generation() {
            return Vec::new();
        }
        let listed = self.view.ask(Question::List(Kind::REPLICA_SET, self.namespace().into()));
        let sets = listed.items().iter().map(|set| Object::new(Kind::REPLICA_SET, set.clone()));
        let unmarked = sets
            .filter(|set| set.controller().is_some_and(|owner| owner["uid"] == live.uid()) && !self.lineage.owns(set));
        let marks: Vec<_> = unmarked
            .map(|set| {
                let marked = self.owner.own(set.key.clone(), json!({}));
                let references = [set.owner_references(), marked.owner_references()].concat();
                Write::merge(&set, json!({ "metadata": { "labels": marked.labels(), "ownerReferences": references } }))
            })
            .collect();
        if marks.is_empty() { vec![Write::to(live, Action::Orphan).about("spec.selector")] } else { marks }
    }
}

/// The label alone is no reason to replace pods, so those that run without it get it with their next rollout.
fn takes_service_label(live: &Value, wanted: &Value) -> bool {
    live["metadata"]["labels"][names::SERVICE_LABEL].is_string()
        || pods::release_of(live) != pods::release_of(wanted)
        || pods::certificate_of(live) != pods::certificate_of(wanted)
}

/// Whether a new Deployment would take, and scale down, pods that serve another Service: those of an orphaned
/// ReplicaSet, or of a Deployment that is orphaning its own.
fn would_adopt(wanted: &Object, old: &Object) -> bool {
    let template = &old["spec"]["template"];
    let labels = &template["metadata"]["labels"];
    let is_exposed = if old.key.kind == Kind::REPLICA_SET { old.labels().includes(labels) } else { old.is_deleting() };
    is_exposed
        && pods::service_of(template).is_some_and(|service| !pods::serves(&wanted["spec"]["template"], service))
        && wanted["spec"]["selector"].selects(labels)
}

/// Takes its pods' labels off an orphaned ReplicaSet, so that no selector finds it.
fn hide(old: &Object) -> Option<Write> {
    let labels = old["spec"]["template"]["metadata"]["labels"].entries();
    let labels: Value = labels.filter(|(key, _)| !key.starts_with("olm.")).map(|(key, _)| (key, Value::Null)).collect();
    (old.key.kind == Kind::REPLICA_SET).then(|| Write::merge(old, json!({ "metadata": { "labels": labels } })))
}

fn has_same_selector(live: &Object, wanted: &Object) -> bool {
    let selector =
        |deployment: &Object| Object::at(deployment.key.clone(), json!({ "selector": deployment["spec"]["selector"] }));
    live["spec"]["selector"] == wanted["spec"]["selector"]
        || drift::difference(&selector(wanted), &selector(live)).is_none()
}
