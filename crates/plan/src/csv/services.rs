//! The Service in front of a webhook, and the bindings that come with its certificate.

use serde_json::{Value, json};

use super::rollout::{self, Rollout};
use super::{Pass, lineage, narrowing, ownership, pods};
use crate::json::Json;
use crate::model::{Action, Key, Object, Write};
use crate::render::backend::Parts;
use crate::render::{Backend, Release, deployment};
use crate::{drift, names};

impl<'a> Pass<'a, '_> {
    /// True once every part exists, and no outgoing Service would select the new pods.
    pub(super) fn ensure_backend(&mut self, backend: &Backend, older: Option<&Release>, rollout: &Rollout) -> bool {
        let mut exists = self.ensure_service(backend, older, rollout);
        let olms = self.olm_bindings(&backend.service_name);
        for mut wanted in backend.bindings() {
            if let Some(adopted) = olms.iter().find(|live| live["roleRef"] == wanted["roleRef"]) {
                wanted = Object::at(adopted.key.clone(), wanted.value);
            }
            for account in self.other_accounts(backend).into_iter().filter(|_| !rollout.are_old_pods_gone) {
                let subject = json!({ "kind": "ServiceAccount", "name": account, "namespace": self.namespace() });
                if let Some(Value::Array(subjects)) = wanted.value.get_mut("subjects")
                    && !subjects.contains(&subject)
                {
                    subjects.push(subject);
                }
            }
            let live = self.view.get(&wanted.key);
            exists &= live.is_some();
            self.write(drift::ensure(wanted, live));
        }
        self.narrow_outgoing_services(backend, rollout) && exists
    }

    /// The accounts that the same Deployment runs as in each release of the lineage. A newer one that never began is
    /// only a CSV's word, and must not get the key.
    fn other_accounts(&self, backend: &Backend) -> Vec<&'a str> {
        let has_pods = |csv: &Object| {
            pods::running(self.namespace(), self.view)
                .is_some_and(|all| all.iter().any(|pod| pods::release_of(pod) == csv.name()))
        };
        let may_run = |csv: &&&Object| {
            !self.lineage.is_newer(csv, self.csv) || lineage::has_started(csv, self.view) || has_pods(csv)
        };
        let members = self.lineage.members.iter().filter(may_run);
        let entries =
            members.map(|csv| csv["spec"]["install"]["spec"]["deployments"].find("name", &backend.deployment.name));
        entries.filter(|entry| !entry.is_null()).map(|entry| deployment::account(&entry["spec"])).collect()
    }

    /// The bindings under OLM's names, which another install of the same operator may have taken.
    pub(super) fn olm_bindings(&self, service: &str) -> Vec<&'a Object> {
        let is_ours = |live: &&Object| {
            let subjects = live["subjects"].items();
            live.label(names::MANAGED).is_some()
                && !subjects.is_empty()
                && subjects.iter().all(|subject| subject["namespace"] == self.namespace())
                && ownership::foreign_owner(live, &self.lineage, self.view).is_none()
        };
        Parts::olm_bindings(service).iter().filter_map(|key| self.view.get(key)).filter(is_ours).collect()
    }

    /// The Service as this release wants it in the end.
    pub(super) fn final_service(&self, backend: &Backend) -> Object {
        let key: Key = backend.parts().service;
        let plain = backend.service(&Value::Null);
        let adopted = match self.view.get(&key) {
            Some(live) if live.annotation(names::INTENT).is_none() => {
                let ports = live["spec"]["ports"].items().iter().cloned().map(|mut port| {
                    port.remove("nodePort");
                    port
                });
                // A Service of ours that was stripped of its marks is drift; one that was there first is merged.
                let was_first = self.mounting_workloads(live.name()).is_empty()
                    || live.managers.unmerged
                    || self.lineage.owns(live);
                if was_first {
                    let spec = &live["spec"];
                    json!({ "ports": ports.collect::<Vec<_>>(), "selector": spec["selector"], "type": spec["type"] })
                } else {
                    Value::Null
                }
            }
            Some(live) => live
                .annotation(names::ADOPTED_SPEC)
                .and_then(|spec| serde_json::from_str(spec).ok())
                .unwrap_or_default(),
            None => Value::Null,
        };
        let mut merged = backend.service(&adopted);
        if merged["spec"] != plain["spec"] {
            merged.value["metadata"]["annotations"][names::ADOPTED_SPEC] = adopted.to_string().into();
        }
        if self.view.get(&key).is_some_and(|live| self.is_users_own(live)) {
            merged.value["metadata"]["annotations"][names::USERS_OWN] = "true".into();
        }
        merged
    }

    fn is_users_own(&self, service: &Object) -> bool {
        let is_unmarked = service.annotation(names::INTENT).is_none() && service.label(names::MANAGED).is_none();
        service.annotation(names::USERS_OWN).is_some()
            || is_unmarked && !self.lineage.owns(service) && self.mounting_workloads(service.name()).is_empty()
    }

    fn ensure_service(&mut self, backend: &Backend, older: Option<&Release>, rollout: &Rollout) -> bool {
        let mut wanted = self.final_service(backend);
        let live = self.view.get(&wanted.key);
        let live_spec = live.map_or(&Value::Null, |live| &live["spec"]);
        let (live_selector, _) = narrowing::split(&live_spec["selector"]);
        let selector = &mut wanted.value["spec"]["selector"];
        if !rollout.can_switch {
            if let Some(of_old_pods) = selector_of_old_pods(backend, selector, &live_selector, rollout) {
                *selector = of_old_pods;
            } else if rollout.is_changing_release
                && self.would_lose_pods(&backend.service_name, &live_selector, selector)
            {
                *selector = live_selector;
            }
        }
        selector.extend(&self.narrowing(&backend.service_name, selector, &live_spec["selector"], rollout));

        if rollout.is_changing_release {
            self.keep_old_ports(&backend.service_name, older, live_spec, wanted.value["spec"]["ports"].list());
        }

        if live_spec["clusterIP"] == "None" {
            // The field is immutable, and the API server cannot call a headless Service.
            self.write(live.and_then(Write::delete));
            return false;
        }
        let overwrite = ["ports", "selector", "type"]
            .map(|field| Action::set(&format!("/spec/{field}"), wanted["spec"][field].clone()));
        let fallback = live.map(|_| Action::Patch(overwrite.into()));
        self.write(drift::ensure(wanted, live).map(|write| Write { fallback, ..write }));
        live.is_some()
    }

    /// A port stays while it is called. So does one of a dropped webhook, which comes back if the rollout stalls.
    fn keep_old_ports(&self, service: &str, older: Option<&Release>, live_spec: &Value, ports: &mut Vec<Value>) {
        let client_configs = self.client_configs(service);
        let is_called = |port: &&Value| {
            client_configs.iter().any(|client_config| client_config.config["service"]["port"] == port["port"])
        };
        for port in live_spec["ports"].items().iter().filter(is_called) {
            match ports.iter_mut().find(|wanted| wanted["port"] == port["port"]) {
                None => ports.push(port.clone()),
                Some(wanted) if wanted["targetPort"] != port["targetPort"] && !self.has_ready_pod(service) => {
                    wanted["targetPort"] = port["targetPort"].clone();
                }
                Some(_) => {}
            }
        }
        for old in older.iter().flat_map(|older| older.backends()).filter(|old| old.service_name == service) {
            for port in old.service(&Value::Null)["spec"]["ports"].items().iter().filter(|port| old.is_called_on(port))
            {
                if ports.iter().all(|other| other["port"] != port["port"] && other["name"] != port["name"]) {
                    ports.push(port.clone());
                }
            }
        }
    }

    /// Whether calls must go on to the Service that answers them, since `next` cannot yet: a rollback, or a further
    /// upgrade, may come when the oldest release's pods are gone already.
    pub(super) fn must_stay_with(&self, called: &str, next: &str, rollout: &Rollout) -> bool {
        let answers = |service| !self.ready_behind(service).is_empty();
        let is_called =
            |old: &&Object| pods::serves(&old["spec"]["template"], next) && !self.client_configs(next).is_empty();
        let may_move = rollout.can_switch || rollout.obstacles.iter().any(is_called);
        called != next && rollout.is_changing_release && answers(called) && !(may_move && answers(next))
    }

    /// Pods tell this even while the cache lacks the ReplicaSet that they were orphaned with.
    fn would_lose_pods(&self, service: &str, live: &Value, wanted: &Value) -> bool {
        let is_lost = |pod: &&Object| pod.labels().includes(live) && !pod.labels().includes(wanted);
        !live.is_zero() && live != wanted && self.ready_behind(service).iter().any(is_lost)
    }

    fn has_ready_pod(&self, service: &str) -> bool {
        self.ready_behind(service).iter().any(|pod| pods::release_of(pod) == self.csv.name())
    }
}

/// Where the wanted selector would miss the pods that serve now, the one that finds them.
fn selector_of_old_pods(backend: &Backend, wanted: &Value, live: &Value, rollout: &Rollout) -> Option<Value> {
    if live == wanted {
        return None;
    }
    let replaced =
        rollout.workloads.iter().filter(|workload| !workload.is_current).filter_map(|workload| workload.live);
    let labels = |old: &Object| old["spec"]["template"]["metadata"]["labels"].clone();
    let serving: Vec<&Object> = replaced
        .chain(rollout.outgoing.iter().copied())
        .filter(|old| {
            rollout::is_serving(old)
                && pods::serves(&old["spec"]["template"], &backend.service_name)
                && !labels(old).includes(wanted)
        })
        .collect();
    if !live.is_zero() && serving.iter().any(|old| labels(old).includes(live)) {
        return Some(live.clone());
    }
    serving.first().map(|old| old["spec"]["selector"]["matchLabels"].clone())
}
