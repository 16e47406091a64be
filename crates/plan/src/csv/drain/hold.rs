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

/// A rollout to another number of replicas. The Deployment controller would scale the pods that are being called. So
/// the rollout begins with the old `replicas` and the new number as `maxSurge`, and later the two change places: their
/// sum is all that it scales by, once there are two ReplicaSets.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Rescaling {
    from: i64,
    to: i64,
}

const RESCALING: &str = "rescaling";

impl Rescaling {
    fn of(live: &Deployment) -> Option<Self> {
        Self::deserialize(&live.json_annotation(names::HELD)[RESCALING]).ok()
    }

    fn to(to: i64, live: &Deployment) -> Option<Self> {
        live.spec().replicas().filter(|from| *from != to && *from > 0 && to > 0).map(|from| Self { from, to })
    }

    /// `None` once it is done.
    fn swap(self, live: &Deployment) -> Option<Write> {
        let spec = json!({ "replicas": self.to, "strategy": { "rollingUpdate": { "maxSurge": self.from } } });
        (live.spec().replicas() == Some(self.from)).then(|| Write::merge(live, json!({ "spec": spec })))
    }
}

/// Adds the hold to the body of an apply or a merge patch. `own` has the values to go back to.
pub fn add(body: &mut Value, own: &DeploymentSpec, live: Option<&Deployment>) {
    let mut saved: Value = FIELDS.into_iter().map(|field| (field, own.json()[field].clone())).collect();
    let mut surge = json!("100%");
    let is_chosen_anew =
        |live: &&Deployment| body["metadata"]["annotations"][names::REPLICAS] != live.annotations()[names::REPLICAS];
    let rescaling = match live.filter(is_chosen_anew) {
        Some(live) => body["spec"]["replicas"].as_i64().and_then(|to| Rescaling::to(to, live)),
        None => live.and_then(Rescaling::of),
    };
    if let Some((rescaling, live)) = rescaling.zip(live) {
        saved[RESCALING] = json!(rescaling);
        surge = if live.spec().replicas() == Some(rescaling.to) { rescaling.from } else { rescaling.to }.into();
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
    own["replicas"] = json!(Rescaling::of(live).filter(|it| current == Some(it.from)).map(|it| it.to).or(current));
    own
}

/// Further pods go to the largest ReplicaSet and, of two alike, to the newer. So they are added once it has caught up.
pub fn add_pods(live: &Deployment) -> Option<Write> {
    let has_caught_up = |it: &Rescaling| live.is_observed() && live.updated_replicas() >= it.from;
    Rescaling::of(live).filter(|it| it.to > it.from).filter(has_caught_up)?.swap(live)
}

/// Another template would have the held pods scaled down at once, since they are not available.
pub fn pause(live: &Deployment) -> Option<Write> {
    (live.is_held() && !live.spec().is_paused()).then(|| Write::merge(live, json!({ "spec": { "paused": true } })))
}

/// A null brings the API server's default back.
pub fn release(live: &Deployment) -> Option<Write> {
    if let Some(rescaling) = Rescaling::of(live) {
        let swap = rescaling.swap(live);
        if swap.is_some() || !live.is_observed() {
            return swap;
        }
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
