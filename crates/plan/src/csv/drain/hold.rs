//! Keeps a Deployment's old pods running beside the new ones.
//!
//! The Deployment controller stops an old pod once a new one is *available*, which with this `minReadySeconds` is
//! never. Only the ReplicaSet with the present template gets that value, so it is always written with the template.

use marline_model::json::Json;
use marline_model::typed::{Deployment, DeploymentSpec};
use marline_model::{Write, names};
use serde_json::{Value, json};

/// Over 30 years.
const NEVER: i64 = 1_000_000_000;
const FIELDS: [&str; 3] = ["strategy", "minReadySeconds", "progressDeadlineSeconds"];

/// Adds the hold to the body of an apply or a merge patch. `own` has the values to go back to.
pub fn add(body: &mut Value, own: &DeploymentSpec) {
    let saved: Value = FIELDS.into_iter().map(|field| (field, own.json()[field].clone())).collect();
    body["metadata"]["annotations"][names::HELD] = saved.to_string().into();
    body["spec"].extend(&json!({
        "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": "100%", "maxUnavailable": 0 } },
        "minReadySeconds": NEVER,
        // The API server requires it to be the greater.
        "progressDeadlineSeconds": NEVER + 1,
    }));
}

/// The Deployment's own values for the fields of a hold, with its `replicas`.
pub fn own_spec(live: &Deployment) -> Value {
    let mut own = if live.is_held() { live.json_annotation(names::HELD) } else { live.spec().json().clone() };
    own.keep(&FIELDS);
    if !own.is_object() {
        own = json!({});
    }
    own["replicas"] = json!(live.spec().replicas());
    own
}

/// Another template would have the held pods scaled down at once, since they are not available.
pub fn pause(live: &Deployment) -> Option<Write> {
    (live.is_held() && !live.spec().is_paused()).then(|| Write::merge(live, json!({ "spec": { "paused": true } })))
}

/// A null brings the API server's default back.
pub fn release(live: &Deployment) -> Option<Write> {
    let own = own_spec(live);
    let mut spec: Value = FIELDS.into_iter().map(|field| (field, own[field].clone())).collect();
    spec["paused"] = Value::Null;
    if spec["strategy"].is_object() {
        let (own, strategy) = (DeploymentSpec::of(&own), &mut spec["strategy"]);
        let limits = json!({ "maxSurge": own.max_surge(), "maxUnavailable": own.max_unavailable() });
        *strategy =
            json!({ "type": strategy["type"], "rollingUpdate": strategy["rollingUpdate"].as_object().map(|_| limits) });
    }
    live.is_held()
        .then(|| Write::merge(live, json!({ "metadata": { "annotations": { names::HELD: null } }, "spec": spec })))
}
