//! The writes that bring an operator's Deployments to the active release.

use marline_pki::store::HASH_ANNOTATION;
use serde_json::json;

use super::certificates::Certificates;
use super::rollout::Workload;
use super::{Pass, pods};
use crate::json::Json;
use crate::model::{Action, Kind, Object, Question, Write};
use crate::{drift, names};

impl Pass<'_, '_> {
    pub(super) fn deployment_writes(&self, workload: &Workload, certificates: &Certificates) -> Vec<Write> {
        let mut wanted = workload.wanted.clone();
        if let Some(live) = workload.live.filter(|live| !has_same_selector(live, &wanted)) {
            return self.make_way(live, &wanted);
        }

        // Neither an autoscaler nor a rotation is a change of intent.
        let replicas = wanted.value["spec"].remove("replicas");
        let mut wanted = drift::stamp(wanted);
        drift::keep_olms_hash(&mut wanted, workload.live, names::DEPLOYMENT_HASH);
        let scaled = workload.live.filter(|live| live.managers.scaled_by_other);
        if !replicas.is_null() && scaled.is_none() {
            wanted.value["spec"]["replicas"] = replicas;
        }
        let secret = pods::certificate_of(&wanted["spec"]["template"]).map(|(secret, _)| secret);
        if let Some(certificate) = secret
            .and_then(names::service_of_secret)
            .filter(|service| *service == names::service(wanted.name()))
            .map(|service| certificates.get(service))
        {
            let Some(published) = certificate.and_then(|certificate| certificate.published.as_ref()) else {
                return Vec::new();
            };
            wanted.value["spec"]["template"]["metadata"]["annotations"][HASH_ANNOTATION] = json!(published.pod_hash);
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

    /// A selector cannot change, so the Deployment is deleted and made again. Its ReplicaSets are marked as ours and
    /// left running, to serve until the new pods can.
    fn make_way(&self, live: &Object, wanted: &Object) -> Vec<Write> {
        if live.is_deleting() {
            return Vec::new();
        }
        if wanted["spec"]["strategy"]["type"] == "Recreate" {
            return vec![Write::to(live, Action::Delete)];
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

fn has_same_selector(live: &Object, wanted: &Object) -> bool {
    let selector =
        |deployment: &Object| Object::at(deployment.key.clone(), json!({ "selector": deployment["spec"]["selector"] }));
    drift::difference(&selector(wanted), &selector(live)).is_none()
}
