//! The Service in front of a webhook, and the RBAC that comes with its certificate.

use std::collections::BTreeSet;

use marline_model::json::Json;
use marline_model::typed::{Csv, Service, ServicePort, Typed};
use marline_model::{Action, Object, Write, drift, names};
use marline_render::Backend;
use serde_json::{Value, json};

use super::drain::{self, Drains};
use super::observed::Observed;
use super::rollout::Rollout;
use super::step::Step;
use super::wanted::Wanted;
use crate::lineage;

/// Waits until every part exists, and no outgoing Service would select the new pods. `outgoing` are the Services that
/// the release does not have and that are still in use, such as that of a renamed Deployment.
pub fn step(
    observed: &Observed,
    wanted: &Wanted,
    rollout: &Rollout,
    drains: &Drains,
    outgoing: &BTreeSet<String>,
) -> Step {
    let older = wanted.older_backends();
    let backend_step = |backend: &Backend, older: Option<&Backend>| {
        service(observed, backend, older, rollout, drains).and(rbac(observed, backend, rollout))
    };
    let old = older.iter().filter(|old| outgoing.contains(&old.service_name));
    let own = wanted
        .backends
        .iter()
        .map(|backend| backend_step(backend, older.iter().find(|old| old.service_name == backend.service_name)));
    // The new pods do not wait for the parts of an outgoing Service.
    Step::of(old.flat_map(|backend| backend_step(backend, None).writes))
        .and(Step::all(own))
        .with_rotation(drains.service_patches(observed))
        .and(drains.pins(wanted))
}

fn rbac(observed: &Observed, backend: &Backend, rollout: &Rollout) -> Step {
    let olms = observed.olm_bindings(&backend.service_name);
    let accounts =
        if rollout.traffic.are_old_pods_gone() { Vec::new() } else { accounts_of_all_releases(observed, backend) };
    Step::all(backend.bindings().map(|mut wanted| {
        if let Some(adopted) = olms.iter().find(|live| !drift::needs_new_binding(&wanted, live)) {
            wanted = Object::at(adopted.key.clone(), wanted.value);
        }
        for account in &accounts {
            let subject = json!({ "kind": "ServiceAccount", "name": account, "namespace": observed.namespace() });
            if let Some(Value::Array(subjects)) = wanted.value.get_mut("subjects")
                && !subjects.contains(&subject)
            {
                subjects.push(subject);
            }
        }
        let live = observed.view.get(&wanted.key);
        let missing = live.is_none().then(|| wanted.key.clone());
        Step::of(drift::ensure(wanted, live)).waiting_for(missing.as_ref())
    }))
}

/// The ServiceAccounts that the same Deployment runs as in each release. A newer CSV that never started is left out:
/// anyone who may write a CSV could otherwise name a ServiceAccount and have it read the private key.
fn accounts_of_all_releases<'a>(observed: &Observed<'a>, backend: &Backend) -> Vec<&'a str> {
    let has_pods = |csv: &Csv| observed.pods().is_some_and(|all| all.iter().any(|pod| pod.csv_name() == csv.name()));
    let may_run = |csv: &&&Csv| {
        !observed.lineage.is_newer(csv, observed.csv) || lineage::has_started(csv, observed.view) || has_pods(csv)
    };
    let deployments =
        observed.lineage.members.iter().filter(may_run).filter_map(|csv| csv.deployment(&backend.deployment.name));
    deployments.map(|deployment| deployment.spec().template().service_account()).collect()
}

/// The Service as this release wants it once any upgrade is over.
pub fn final_service(observed: &Observed, backend: &Backend) -> Service {
    let live = observed.local::<Service>(&backend.service_name);
    let adopted = live.map(|live| adopted_spec(observed, live)).unwrap_or_default();
    let mut merged = backend.service(&adopted);
    if merged["spec"] != backend.service(&Value::Null)["spec"] {
        merged.value["metadata"]["annotations"][names::ADOPTED_SPEC] = adopted.to_string().into();
    }
    if live.is_some_and(|live| is_users_own(observed, live)) {
        merged.value["metadata"]["annotations"][names::USERS_OWN] = "true".into();
    }
    merged.into()
}

/// What is kept of a Service that was there before marline's, or null.
fn adopted_spec(observed: &Observed, live: &Service) -> Value {
    if live.annotation(names::INTENT).is_some() {
        return live.json_annotation(names::ADOPTED_SPEC);
    }
    // Otherwise it is marline's own, which someone has stripped of its labels and annotations. That is drift.
    let was_first =
        observed.workloads_behind(live.name()).is_empty() || live.managers.unmerged || observed.lineage.owns(live);
    if !was_first {
        return Value::Null;
    }
    json!({ "ports": live.written_ports(), "selector": live.selector(), "type": live.type_() })
}

fn is_users_own(observed: &Observed, service: &Service) -> bool {
    let is_unmarked = service.annotation(names::INTENT).is_none() && service.label(names::MANAGED).is_none();
    service.annotation(names::USERS_OWN).is_some()
        || is_unmarked && !observed.lineage.owns(service) && observed.workloads_behind(service.name()).is_empty()
}

/// `older` is the same Service in the release that is being replaced.
fn service(
    observed: &Observed,
    backend: &Backend,
    older: Option<&Backend>,
    rollout: &Rollout,
    drains: &Drains,
) -> Step {
    let last = final_service(observed, backend);
    let live = observed.view.find::<Service>(&last.key);
    if let Some(live) = live.filter(|live| live.is_headless()) {
        // The field is immutable, and the API server cannot call a headless Service.
        return Step::of(Write::delete(live)).waiting_for(Some(&last.key));
    }
    let mut wanted = Object::clone(&last);
    let route = drains.of(last.name()).map(|decision| &decision.route);
    let is_changing = route.is_some_and(|route| route.drain.is_some() || route.unregistered_since.is_some());
    if rollout.traffic.is_between_releases() || is_changing {
        keep_old_ports(observed, live, older, wanted.value["spec"]["ports"].list());
    }
    route.into_iter().for_each(|route| route.apply_to(&mut wanted.value));
    let spec = &wanted["spec"];
    let overwrite =
        ["ports", "selector", "type"].map(|field| Action::set(&format!("/spec/{field}"), spec[field].clone()));
    let fallback = live.map(|_| Action::Patch(overwrite.into()));
    let write = drift::ensure(wanted, live.map(|live| &**live)).map(|write| {
        let is_apply = matches!(write.action, Action::Apply(_));
        Write { fallback, ..write }.with_events(route.filter(|_| is_apply).and_then(|route| route.event.clone()))
    });
    Step::of(write).waiting_for(live.is_none().then_some(&last.key))
}

/// A port stays while it is called. So does that of a dropped webhook, which comes back if the rollout stalls.
fn keep_old_ports(observed: &Observed, live: Option<&Service>, older: Option<&Backend>, ports: &mut Vec<Value>) {
    if let Some(live) = live {
        let callers = observed.callers(live.name());
        let has_new_pod = || observed.ready_pods(live.name()).iter().any(|pod| pod.csv_name() == observed.csv.name());
        for port in live.ports().filter(|port| callers.iter().any(|caller| caller.config.port() == Some(port.number())))
        {
            match ports.iter_mut().find(|wanted| ServicePort::of(wanted).number() == port.number()) {
                None => drain::add_port(ports, port),
                Some(wanted) if ServicePort::of(wanted).target() != port.target() && !has_new_pod() => {
                    wanted["targetPort"] = port.target().clone()
                }
                Some(_) => {}
            }
        }
    }
    let Some(older) = older else { return };
    for port in Service::of(&older.service(&Value::Null)).ports().filter(|port| older.is_called_on(port)) {
        if ports.iter().map(ServicePort::of).all(|other| other.number() != port.number() && other.name() != port.name())
        {
            ports.push(port.json().clone());
        }
    }
}
