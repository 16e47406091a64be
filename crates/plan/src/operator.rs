//! The Operator object, which lists all that carries one operator's label.

use k8s_openapi::jiff::SignedDuration;
use marline_model::json::{self, Json};
use marline_model::typed::{Csv, Typed};
use marline_model::{Action, Clock, Index, Key, Kind, Object, Plan, View, Write, names};
use serde_json::{Value, json};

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

/// The kinds that make an operator installed.
const INSTALLS: [Kind; 2] = [Kind::CSV, Kind::SUBSCRIPTION];

/// An install creates and changes some twenty components in a row. The list is written once that has paused.
const DEBOUNCE: SignedDuration = SignedDuration::from_secs(2);

pub fn plan(key: &Key, view: &View, clock: &Clock) -> Plan {
    let mut plan = Plan::default();
    let components: Vec<_> =
        COMPONENT_KINDS.iter().flat_map(|kind| view.by_index(*kind, Index::Component(key.name.clone()))).collect();
    let live = view.get(key);
    // CRDs outlive their operator, and an installer creates the other parts before the CSV.
    let is_installed = components.iter().any(|component| INSTALLS.contains(&component.key.kind));
    if !is_installed && live.is_none_or(is_of_an_install) {
        plan.writes.extend(live.and_then(Write::delete));
        return plan;
    }

    let newest = components.iter().map(|component| component.created()).max().unwrap_or_default();
    if newest <= clock.now() && !clock.has_passed(newest + DEBOUNCE) {
        return plan;
    }
    let label = format!("{}{}", names::OPERATOR_PREFIX, key.name);
    let status = json!({ "components": {
        "labelSelector": { "matchExpressions": [{ "key": label, "operator": "Exists" }] },
        "refs": components.into_iter().map(reference).collect::<Vec<_>>(),
    } });
    match live {
        None => {
            let body = json!({ "metadata": { "labels": { names::MANAGED: "true" } }, "spec": {} });
            plan.writes.push(Write::create(Object::at(key.clone(), body)));
        }
        Some(live) if *live.status() != status => plan.writes.push(Write::to(live, Action::Status(status))),
        Some(_) => {}
    }
    plan
}

/// Whether marline made it, or it has listed an install. Any other is a user's, who picks its components by label.
fn is_of_an_install(operator: &Object) -> bool {
    let listed = &operator.status()["components"]["refs"];
    operator.label(names::MANAGED).is_some() || INSTALLS.iter().any(|kind| !listed.find("kind", kind.name).is_null())
}

fn reference(component: &Object) -> Value {
    let mut conditions: Vec<Value> = match component.key.kind {
        Kind::CSV => {
            let csv = Csv::of(component);
            let condition = json!({
                "type": csv.phase_text(), "status": "True", "reason": csv.reason_text(), "message": csv.message(),
                "lastTransitionTime": csv.last_transition_time().map(json::time),
            });
            Vec::from_iter(csv.phase().map(|_| condition))
        }
        _ => component
            .conditions()
            .filter(|condition| !condition.type_().is_empty())
            .map(|condition| condition.json().clone())
            .collect(),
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

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use marline_model::{Answers, Cache};

    use super::*;

    #[test]
    fn an_operator_goes_with_its_install_and_a_users_own_stays() {
        let listing = |kind: &str| json!({ "status": { "components": { "refs": [{ "kind": kind }] } } });
        let cases = [
            (json!({}), "update the status of"),
            (listing("ConfigMap"), "update the status of"),
            (listing("ClusterServiceVersion"), "delete"),
            (listing("Subscription"), "delete"),
            (json!({ "metadata": { "labels": { names::MANAGED: "true" } } }), "delete"),
        ];
        for (body, verb) in cases {
            let (mut cache, key) = (Cache::default(), Kind::OPERATOR.named("mine"));
            cache.insert(Object::at(key.clone(), body.clone()));
            let plan = plan(&key, &View::new(&cache, &Answers::new()), &Clock::at(Timestamp::MAX));
            assert_eq!(plan.writes.iter().map(Write::verb).collect::<Vec<_>>(), [verb], "{body}");
        }
    }
}
