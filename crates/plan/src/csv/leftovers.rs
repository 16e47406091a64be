//! Removes what only another release wanted, once nothing depends on it.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::rollout::{self, Rollout};
use super::{Pass, disposal, narrowing, pods};
use crate::json::Json;
use crate::model::{Kind, Object, Write};
use crate::render::backend::Parts;
use crate::render::{Owner, Release};
use crate::{names, record};

impl<'a> Pass<'a, '_> {
    /// Old pods go `--settle` after the last request could have been routed to them.
    pub(super) fn retire_workloads(&mut self, release: &Release, rollout: &Rollout) {
        for old in &rollout.outgoing {
            let since = old
                .annotation(names::UNUSED_SINCE)
                .and_then(|time| time.parse::<Timestamp>().ok())
                .filter(|since| *since <= self.now);
            let may_go = rollout.can_switch || rollout.obstacles.iter().any(|obstacle| obstacle.key == old.key);
            let is_needed = !may_go || rollout::is_serving(old) && self.is_routed_to(old, release);
            let write = match since {
                Some(_) if is_needed => Some(Write::annotate(old, names::UNUSED_SINCE, Value::Null)),
                None if is_needed => None,
                _ if !rollout::is_serving(old) => Write::delete(old),
                None => Some(Write::annotate(old, names::UNUSED_SINCE, self.now.to_string())),
                Some(since) => {
                    self.plan.has_come(since + self.policy.settle(), self.now).then(|| Write::delete(old)).flatten()
                }
            };
            self.write(write);
        }

        for live in rollout.workloads.iter().filter_map(|workload| workload.live) {
            if live.annotation(names::UNUSED_SINCE).is_some() && !self.plan.touches(&live.key) {
                self.write([Write::annotate(live, names::UNUSED_SINCE, Value::Null)]);
            }
        }

        // After a rollback, a Deployment adopts the ReplicaSet that was orphaned from its namesake.
        let is_adopted = |set: &&Object| {
            let mut current =
                rollout.workloads.iter().filter(|workload| workload.is_current).filter_map(|workload| workload.live);
            set.controller().is_some_and(|owner| current.any(|live| owner["uid"] == live.uid()))
        };
        for set in self.lineage.objects(Kind::REPLICA_SET, self.view).into_iter().filter(is_adopted) {
            let mut labels = Owner::labels_naming(&self.csv.key);
            labels.extend(&self.owner.operator_labels());
            let labels: serde_json::Map<_, _> =
                labels.entries().map(|(key, _)| (key.to_owned(), Value::Null)).collect();
            let metadata = json!({
                "labels": labels, "annotations": { names::UNUSED_SINCE: null }, "ownerReferences": [set.controller()],
            });
            self.write([Write::merge(set, json!({ "metadata": metadata }))]);
        }
    }

    fn is_routed_to(&self, old: &Object, release: &Release) -> bool {
        let Some(service) = pods::service_of(&old["spec"]["template"]) else { return false };
        match release.backends().iter().find(|backend| backend.service_name == service) {
            Some(backend) => {
                let wanted = self.final_service(backend);
                self.view.get(&wanted.key).is_none_or(|live| {
                    let (selector, narrowed) = narrowing::split(&live["spec"]["selector"]);
                    let labels = &old["spec"]["template"]["metadata"]["labels"];
                    selector != wanted["spec"]["selector"] || self.is_pinned(service) && labels.includes(&narrowed)
                })
            }
            // A conversion that the release drops waits for the old pods to go, so it cannot keep them.
            None => self.client_configs(service).iter().any(|client_config| {
                client_config.object.key.kind != Kind::CRD
                    || release.conversions().iter().any(|(crd, _)| *crd == client_config.object.name())
            }),
        }
    }

    /// Whether anything calls a Service that the release does not have, or mounts its certificate.
    pub(super) fn is_in_use(&self, service: &str) -> bool {
        !self.client_configs(service).is_empty()
            || !self.mounting_workloads(service).is_empty()
            || self.pod_hashes(service).is_none_or(|pods| !pods.is_empty())
    }

    /// The Secret goes last, since it is how the other parts are found.
    pub(super) fn remove_backend(&mut self, service: &str) {
        let Parts { service: service_key, secret, role, role_binding, delegator, reader } =
            Parts::of(self.namespace(), service);
        let owned = |key| self.view.get(key).filter(|live| self.lineage.owns(live));
        let mut parts: Vec<_> =
            [&service_key, &role, &role_binding, &delegator, &reader].into_iter().filter_map(owned).collect();
        parts.extend(self.olm_bindings(service));
        parts.retain(|part| {
            !part.is_deleting()
                && !record::objects(self.csv, self.view).is_some_and(|listed| listed.contains(&part.key))
        });
        if parts.is_empty() {
            parts.extend(owned(&secret));
        }
        self.write(parts.into_iter().filter_map(disposal::remove));
    }
}
