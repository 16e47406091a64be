//! The Operator object, which lists all that carries one operator's label.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::json::{self, Json};
use crate::model::{Action, Index, Key, Kind, Object, Plan, View, Write};
use crate::names;

/// In the order of their names, as `status.components.refs` is.
const COMPONENT_KINDS: [Kind; 17] = [
    Kind::API_SERVICE,
    Kind::CLUSTER_ROLE,
    Kind::CLUSTER_ROLE_BINDING,
    Kind::CSV,
    Kind::CONFIG_MAP,
    Kind::CRD,
    Kind::DEPLOYMENT,
    Kind::INSTALL_PLAN,
    Kind::NAMESPACE,
    Kind::OPERATOR_CONDITION,
    Kind::OPERATOR_GROUP,
    Kind::ROLE,
    Kind::ROLE_BINDING,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::SERVICE_ACCOUNT,
    Kind::SUBSCRIPTION,
];

/// An install changes its components many times in its first seconds. The list is written once they are over.
const INSTALL_TIME: SignedDuration = SignedDuration::from_secs(10);
/// A Subscription reports its CSV's success a moment later.
const LEAST_INSTALL_TIME: SignedDuration = SignedDuration::from_secs(2);

pub fn plan(key: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let components: Vec<_> =
        COMPONENT_KINDS.iter().flat_map(|kind| view.by_index(*kind, Index::Component(key.name.clone()))).collect();
    let live = view.get(key);
    // CRDs outlive their operator, and an installer creates the other parts before the CSV.
    let is_installed = components.iter().any(|component| matches!(component.key.kind, Kind::CSV | Kind::SUBSCRIPTION));
    if !is_installed {
        plan.writes.extend(live.and_then(Write::delete));
        return plan;
    }
    let time = |csv: &Object| if csv["status"]["phase"] == "Succeeded" { LEAST_INSTALL_TIME } else { INSTALL_TIME };
    let csvs = components.iter().filter(|component| component.key.kind == Kind::CSV);
    if csvs.map(|csv| csv.created() + time(csv)).max().is_some_and(|until| !plan.has_come(until, now)) {
        return plan;
    }

    let label = format!("{}{}", names::OPERATOR_PREFIX, key.name);
    let status = json!({ "components": {
        "labelSelector": { "matchExpressions": [{ "key": label, "operator": "Exists" }] },
        "refs": components.into_iter().map(reference).collect::<Vec<_>>(),
    } });
    match live {
        None => plan.writes.push(Write::create(Object::at(key.clone(), json!({ "spec": {} })))),
        Some(live) if live["status"] != status => plan.writes.push(Write::to(live, Action::Status(status))),
        Some(_) => {}
    }
    plan
}

fn reference(component: &Object) -> Value {
    let status = &component["status"];
    let mut conditions = match component.key.kind {
        Kind::CSV if status["phase"].is_null() => Vec::new(),
        Kind::CSV => vec![json!({
            "type": status["phase"], "status": "True", "reason": status["reason"], "message": status["message"],
            "lastTransitionTime": status["lastTransitionTime"],
        })],
        _ => status["conditions"].items().iter().filter(|condition| !condition["type"].is_null()).cloned().collect(),
    };
    for condition in &mut conditions {
        condition.keep(&["type", "status", "reason", "message", "lastTransitionTime"]);
    }
    let mut reference = json!({
        "apiVersion": component.key.kind.api_version, "kind": component.key.kind.name, "name": component.name(),
        "namespace": component.key.kind.namespaced.then(|| component.namespace()),
        "conditions": (!conditions.is_empty()).then_some(conditions),
    });
    json::drop_nulls(&mut reference);
    reference
}
