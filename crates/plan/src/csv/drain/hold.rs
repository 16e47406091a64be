//! Keeps a Deployment's old pods running beside the new ones.
//!
//! The Deployment controller stops an old pod once a new one is *available*, which with this `minReadySeconds` is
//! never. Only the ReplicaSet with the present template gets that value, so it is always written with the template.

use marline_model::json::Json;
use marline_model::typed::{Deployment, DeploymentSpec};
use marline_model::{Write, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Over 30 years.
const NEVER: i64 = 1_000_000_000;
const FIELDS: [&str; 3] = ["strategy", "minReadySeconds", "progressDeadlineSeconds"];

/// A rollout to fewer replicas. The Deployment controller would stop old pods at once for a lower `replicas`, and at
/// Release it would take the difference from the old and the new ones alike. So the sum of `replicas` and `maxSurge`
/// stays the number of all pods until the drain is over, and only the two change places.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Lowering {
    from: i64,
    to: i64,
}

const LOWERING: &str = "lowering";

impl Lowering {
    fn of(live: &Deployment) -> Option<Self> {
        Self::deserialize(&live.json_annotation(names::HELD)[LOWERING]).ok()
    }

    fn to(to: i64, live: &Deployment) -> Option<Self> {
        live.spec().replicas().filter(|from| (1..*from).contains(&to)).map(|from| Self { from, to })
    }
}

/// Adds the hold to the body of an apply or a merge patch. `own` has the values to go back to.
pub fn add(body: &mut Value, own: &DeploymentSpec, live: Option<&Deployment>) {
    let mut saved: Value = FIELDS.into_iter().map(|field| (field, own.json()[field].clone())).collect();
    let mut surge = json!("100%");
    let is_chosen_anew =
        |live: &&Deployment| body["metadata"]["annotations"][names::REPLICAS] != live.annotations()[names::REPLICAS];
    let lowering = match live.filter(is_chosen_anew) {
        Some(live) => body["spec"]["replicas"].as_i64().and_then(|to| Lowering::to(to, live)),
        None => live.and_then(Lowering::of),
    };
    if let Some((lowering, live)) = lowering.zip(live) {
        saved[LOWERING] = json!(lowering);
        surge = if live.spec().replicas() == Some(lowering.to) { lowering.from } else { lowering.to }.into();
        if body["spec"]["replicas"].is_number() {
            body["spec"]["replicas"] = json!(live.spec().replicas());
        }
    }
    body["metadata"]["annotations"][names::HELD] = saved.to_string().into();
    body["spec"].extend(&json!({
        "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": surge, "maxUnavailable": 0 } },
        "minReadySeconds": NEVER,
        // The API server requires it to be the greater.
        "progressDeadlineSeconds": NEVER + 1,
    }));
}

/// The Deployment's own values for the fields of a hold, with the `replicas` that it is to have.
pub fn own_spec(live: &Deployment) -> Value {
    let mut own = if live.is_held() { live.json_annotation(names::HELD) } else { live.spec().json().clone() };
    own.keep(&FIELDS);
    if !own.is_object() {
        own = json!({});
    }
    let current = live.spec().replicas();
    own["replicas"] = json!(Lowering::of(live).filter(|it| current == Some(it.from)).map(|it| it.to).or(current));
    own
}

/// Another template would have the held pods scaled down at once, since they are not available.
pub fn pause(live: &Deployment) -> Option<Write> {
    (live.is_held() && !live.spec().is_paused()).then(|| Write::merge(live, json!({ "spec": { "paused": true } })))
}

/// A null brings the API server's default back.
pub fn release(live: &Deployment) -> Option<Write> {
    match Lowering::of(live) {
        Some(Lowering { from, to }) if live.spec().replicas() == Some(from) => {
            let spec = json!({ "replicas": to, "strategy": { "rollingUpdate": { "maxSurge": from } } });
            return Some(Write::merge(live, json!({ "spec": spec })));
        }
        Some(_) if !live.is_observed() => return None,
        _ => {}
    }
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
