//! Keeps a Service from selecting another Deployment's pods. A renamed Deployment often keeps its labels, but its pods
//! have no certificate for the old Service, nor the old pods for the new one.
//!
//! Until the old pods are gone, each Service also selects by [`names::SERVICE_LABEL`], which holds through any rollout.
//! Pods that were started without that label are *pinned* instead: the Service selects their one ReplicaSet.

use k8s_openapi::jiff::Timestamp;
use marline_model::json::Json;
use marline_model::typed::{Csv, Deployment, Pod, PodTemplate, Service, Typed, Workload};
use marline_model::{Kind, Write, names};
use marline_render::Backend;
use serde_json::{Value, json};

use super::observed::Observed;
use super::rollout::{INSTALL_TIMEOUT, Rollout};
use super::step::Step;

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

pub fn is_pinned(observed: &Observed, service: &str) -> bool {
    observed.local::<Service>(service).is_some_and(|live| live.selector()[TEMPLATE_HASH].is_string())
}

/// Narrows the outgoing Services that would select a backend's pods, and waits until they are.
pub fn outgoing_services(observed: &Observed, backend: &Backend, rollout: &Rollout) -> Step {
    let narrow = |old: &&Workload| {
        let service = old.template().service().filter(|service| !rollout.has_service(service))?;
        let live = observed.local::<Service>(service).filter(|live| observed.lineage.owns(live))?;
        let (selector, held) = split(live.selector());
        if !backend.template().labels().includes(&selector) {
            return None;
        }
        let wanted = match observed.pods() {
            Some(pods) => Some(only_its_own(&pods, service, &selector)).filter(|wanted| *wanted != held)?,
            None => return Some(Step::default().waiting_for(Some(&live.key))),
        };
        // The end of a rollout would scale down the very ReplicaSet that the Service was pinned to.
        let is_too_early = held.is_null() && wanted[TEMPLATE_HASH].is_string() && is_rolling(observed, old);
        let mut selector = json!({ TEMPLATE_HASH: null, names::SERVICE_LABEL: null });
        selector.extend(&wanted);
        let write = Write::merge(live, json!({ "spec": { "selector": selector } })).about("spec.selector");
        Some(Step::of((!is_too_early).then_some(write)).waiting_for(Some(&live.key)))
    };
    Step::all(rollout.outgoing.iter().filter_map(narrow))
}

/// What a Service must select by besides `selector`, or null. `live` is its selector now.
pub fn extra_selector(observed: &Observed, service: &str, selector: &Value, live: &Value, rollout: &Rollout) -> Value {
    let (_, held) = split(live);
    if !rollout.traffic.is_between_releases() && held.is_null() {
        return Value::Null;
    }
    let Some(pods) = observed.pods() else { return held };
    let wanted = only_its_own(&pods, service, selector);
    let lacks_certificate = |pod: &PodTemplate| pod.labels().includes(selector) && !pod.serves(service);
    if !rollout.has_service(service) {
        // An outgoing Service stays narrowed. It is not pinned here: `outgoing_services` does that, once no rollout is
        // about to replace the ReplicaSet.
        let mut templates =
            rollout.deployments.iter().map(|own| own.wanted.template()).chain(pods.iter().map(|pod| pod.template()));
        let is_needed = !held.is_null() || templates.any(lacks_certificate);
        return if is_needed && wanted[TEMPLATE_HASH].is_null() { wanted } else { held };
    }
    // An old release's pods may outlast their Deployment and their CSV. The pods of another operator, whose CSV still
    // exists, will never go, and are no reason to stay narrowed.
    let is_of_another_operator = |pod: &Pod| {
        let csv = observed.local::<Csv>(pod.csv_name());
        !rollout.traffic.is_between_releases() && csv.is_some_and(|csv| csv.key != observed.csv.key)
    };
    let is_old = |pod: &&Pod| {
        lacks_certificate(pod.template())
            && !is_of_another_operator(pod)
            && rollout.deployments.iter().all(|own| !own.wanted.has_pod(pod))
    };
    let may_start_old = |old: &&Workload| lacks_certificate(old.template()) && old.template().service().is_some();
    let is_needed = pods.iter().any(is_old) || rollout.outgoing.iter().any(may_start_old);
    if !is_needed && !held.is_null() {
        observed.view.confirm_pods(observed.namespace());
    }
    if is_needed { wanted } else { Value::Null }
}

/// Whether a Deployment's pods are being replaced, by a rollout that may still end.
fn is_rolling(observed: &Observed, workload: &Workload) -> bool {
    let live = Deployment::of(workload);
    let is_recent = |since: Timestamp| !observed.clock.has_passed(since + INSTALL_TIMEOUT);
    live.key.kind == Kind::DEPLOYMENT
        && (!live.is_observed() || live.has_old_pods() && live.progressing().last_update_time().is_some_and(is_recent))
}

/// The label that finds the pods which a Service selects and which have its certificate. A pin goes to the newest, a
/// ready one if there is any: in a rollout, that ReplicaSet is the one that stays.
fn only_its_own(pods: &[&Pod], service: &str, selector: &Value) -> Value {
    let own = || pods.iter().filter(|pod| pod.labels().includes(selector) && !pod.is_deleting() && pod.serves(service));
    let newest = own().max_by_key(|pod| (pod.is_ready(), pod.created()));
    match newest.and_then(|pod| pod.label(TEMPLATE_HASH)) {
        Some(hash) if own().any(|pod| pod.label(names::SERVICE_LABEL) != Some(service)) => {
            json!({ TEMPLATE_HASH: hash })
        }
        _ => json!({ names::SERVICE_LABEL: service }),
    }
}
