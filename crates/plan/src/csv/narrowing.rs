//! Keeps a Service from selecting another Deployment's pods. A renamed Deployment often keeps its labels, but its pods
//! have no certificate for the old Service, nor the old pods for the new one.
//!
//! Until the old pods are gone, each Service also selects by [`names::SERVICE_LABEL`], which holds through any rollout.
//! Pods that were started without that label are *pinned* instead: the Service selects their one ReplicaSet.

use serde_json::{Value, json};

use super::rollout::Rollout;
use super::{Pass, pods};
use crate::json::Json;
use crate::model::{Kind, Object, Write};
use crate::names;
use crate::render::Backend;

/// The label that tells the pods of one ReplicaSet from all others.
const TEMPLATE_HASH: &str = "pod-template-hash";

/// A live selector without what narrows it, and that entry alone or null.
pub fn split(selector: &Value) -> (Value, Value) {
    let (mut plain, mut narrowing) = (selector.clone(), Value::Null);
    for label in [TEMPLATE_HASH, names::SERVICE_LABEL] {
        if let value @ Value::String(_) = plain.remove(label) {
            narrowing[label] = value;
        }
    }
    (plain, narrowing)
}

impl Pass<'_, '_> {
    /// Narrows the outgoing Services that would select a backend's pods. True once they are, and the pods may start.
    pub(super) fn narrow_outgoing_services(&mut self, backend: &Backend, rollout: &Rollout) -> bool {
        let labels = &backend.deployment.spec["template"]["metadata"]["labels"];
        let services = rollout.outgoing.iter().filter_map(|old| {
            Some((*old, pods::service_of(&old["spec"]["template"]).filter(|service| !rollout.has_service(service))?))
        });
        let mut is_narrowed = true;
        for (old, service) in services {
            let key = Kind::SERVICE.key(self.namespace(), service);
            let Some(live) = self.view.get(&key).filter(|live| self.lineage.owns(live)) else { continue };
            let (selector, held) = split(&live["spec"]["selector"]);
            if !labels.includes(&selector) {
                continue;
            }
            let Some(pods) = pods::running(self.namespace(), self.view) else { return false };
            let wanted = only_its_own(&pods, service, &selector);
            if held == wanted {
                continue;
            }
            is_narrowed = false;
            // The end of a rollout would take away the very pods that the Service was pinned to.
            let is_too_early = held.is_null() && wanted[TEMPLATE_HASH].is_string() && self.is_about_to_roll(old);
            if !is_too_early && !self.plan.touches(&key) {
                let mut selector = json!({ TEMPLATE_HASH: null, names::SERVICE_LABEL: null });
                selector.extend(&wanted);
                self.write([Write::merge(live, json!({ "spec": { "selector": selector } })).about("spec.selector")]);
            }
        }
        is_narrowed
    }

    /// What a Service must select by besides `selector`, or null. `live` is its selector now.
    pub(super) fn narrowing(&self, service: &str, selector: &Value, live: &Value, rollout: &Rollout) -> Value {
        let (_, held) = split(live);
        if !rollout.is_changing_release && held.is_null() {
            return Value::Null;
        }
        let Some(pods) = pods::running(self.namespace(), self.view) else { return held };
        let wanted = only_its_own(&pods, service, selector);
        let is_others = |pod: &Value| pod["metadata"]["labels"].includes(selector) && !pods::serves(pod, service);
        let mut templates = rollout.workloads.iter().map(|workload| &workload.wanted["spec"]["template"]);
        if !rollout.has_service(service) {
            // A pin has to wait for its moment, and an outgoing Service stays narrowed.
            let is_needed = !held.is_null() || templates.any(is_others) || pods.iter().any(|pod| is_others(pod));
            return if is_needed && wanted[TEMPLATE_HASH].is_null() { wanted } else { held };
        }
        // Pods may outlast their Deployment and their CSV, and with those the change of release. A neighbour's stay.
        let is_neighbours = |pod: &Object| {
            let csv = self.view.get(&Kind::CSV.key(self.namespace(), pods::release_of(pod)));
            !rollout.is_changing_release && csv.is_some_and(|csv| csv.key != self.csv.key)
        };
        let is_stranger = |pod: &&Object| {
            is_others(pod)
                && !is_neighbours(pod)
                && rollout.workloads.iter().all(|workload| !pods::belongs_to(pod, &workload.wanted))
        };
        let may_start_strangers = |old: &&Object| {
            let template = &old["spec"]["template"];
            is_others(template) && pods::service_of(template).is_some()
        };
        let is_needed = pods.iter().any(is_stranger) || rollout.outgoing.iter().any(may_start_strangers);
        if !is_needed && !held.is_null() {
            self.confirm_pods();
        }
        if is_needed { wanted } else { Value::Null }
    }

    pub(super) fn is_pinned(&self, service: &str) -> bool {
        let live = self.view.get(&Kind::SERVICE.key(self.namespace(), service));
        live.is_some_and(|live| live["spec"]["selector"][TEMPLATE_HASH].is_string())
    }
}

/// The label that finds the pods which a Service selects and which have its certificate. A pin goes to the newest, a
/// ready one if there is any: in a rollout, that ReplicaSet is the one that stays.
fn only_its_own(pods: &[&Object], service: &str, selector: &Value) -> Value {
    let is_own = |pod: &&&Object| pod.labels().includes(selector) && !pod.is_deleting() && pods::serves(pod, service);
    let own = || pods.iter().filter(is_own);
    let newest = own().max_by_key(|pod| (pods::is_ready(pod), pod.created()));
    match newest.and_then(|pod| pod.label(TEMPLATE_HASH)) {
        Some(hash) if own().any(|pod| pod.label(names::SERVICE_LABEL) != Some(service)) => {
            json!({ TEMPLATE_HASH: hash })
        }
        _ => json!({ names::SERVICE_LABEL: service }),
    }
}
