//! What a drain makes of a Service: its selector, its ports, and the annotations that hold the drain's state.

use marline_model::json::Json;
use marline_model::typed::{Service, ServicePort};
use marline_model::{Action, Drain, Object, Write, names};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Route {
    pub drain: Option<Drain>,
    /// In place of the release's own.
    pub selector: Option<Value>,
    /// The ports of pods that are not the release's. They win over the release's own.
    pub ports: Vec<Value>,
    pub reconnected: Option<String>,
    pub unregistered_since: Option<String>,
    /// To be recorded with the write that begins this step.
    pub event: Option<Object>,
}

/// A live selector without what pins it to one ReplicaSet, or what format 1 narrowed it by.
pub fn plain_selector(selector: &Value) -> Value {
    let mut plain = selector.clone();
    plain.remove(names::TEMPLATE_HASH);
    plain.remove(names::SERVICE_LABEL);
    plain
}

impl Route {
    fn annotations(&self) -> [(&'static str, Option<String>); 3] {
        [
            (names::DRAIN, self.drain.as_ref().map(|drain| json!(drain).to_string())),
            (names::RECONNECTED, self.reconnected.clone()),
            (names::UNREGISTERED_SINCE, self.unregistered_since.clone()),
        ]
    }

    pub fn apply_to(&self, service: &mut Value) {
        for (key, value) in self.annotations() {
            if let Some(value) = value {
                service["metadata"]["annotations"][key] = value.into();
            }
        }
        if let Some(selector) = &self.selector {
            service["spec"]["selector"] = selector.clone();
        }
        let ports = service["spec"]["ports"].list();
        for port in self.ports.iter().filter(|port| port.is_object()).map(ServicePort::of) {
            match ports.iter_mut().find(|other| ServicePort::of(other).number() == port.number()) {
                Some(same) => same["targetPort"] = port.target().clone(),
                None => add_port(ports, port),
            }
        }
    }

    /// The same as a patch, if `live` differs.
    pub(super) fn patch(&self, live: &Service) -> Option<Write> {
        let mut routed =
            json!({ "spec": { "selector": plain_selector(live.selector()), "ports": live["spec"]["ports"] } });
        self.apply_to(&mut routed);
        let changed = ["selector", "ports"].into_iter().filter(|field| routed["spec"][field] != live["spec"][field]);
        let mut operations: Vec<_> =
            changed.map(|field| Action::set(&format!("/spec/{field}"), routed["spec"][field].clone())).collect();
        let annotations = self.annotations();
        let mut changes: Vec<_> = annotations.iter().map(|(key, value)| (*key, value.as_deref())).collect();
        changes.retain(|(key, value)| live.annotation(key) != *value);
        if !changes.is_empty() {
            operations.extend(Action::set_annotations(live, &changes));
        }
        (!operations.is_empty()).then(|| Write::to(live, Action::Patch(operations)).with_events(self.event.clone()))
    }
}

/// Under its number, if another port has its name.
pub fn add_port(ports: &mut Vec<Value>, port: &ServicePort) {
    let mut added = port.json().clone();
    if ports.iter().any(|other| ServicePort::of(other).name() == port.name()) {
        added["name"] = port.number().to_string().into();
    }
    ports.push(added);
}
