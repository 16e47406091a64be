//! What Kubernetes does by itself: garbage collection, ReplicaSets, and running pods.

use std::collections::HashSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::{self, Json};
use marline_model::{Key, Kind, Object};
use marline_render::Owner;
use serde_json::{Value, json};

use crate::cluster::{Cluster, ORPHAN_FINALIZER};
use crate::deployments::roll;

pub const BROKEN_IMAGE: &str = "example.com/operators/never-ready";
/// From Ready until its webhooks listen.
pub const LISTEN_DELAY: SignedDuration = SignedDuration::from_millis(500);
pub const STARTUP: SignedDuration = SignedDuration::from_secs(5);
const SHUTDOWN: SignedDuration = SignedDuration::from_secs(10);

/// Makes one change, if any is due, and says which.
pub fn step(cluster: &mut Cluster) -> Option<(Key, &'static str)> {
    let has_stopped = |pod: &&Object| pod.is_deleting() && due_at(pod, cluster) <= Some(cluster.now);
    let stopped = cluster.all(Kind::POD).find(has_stopped).map(|pod| pod.key.clone());
    if let Some(pod) = stopped {
        cluster.remove(&pod);
        return Some((pod, "has stopped"));
    }
    let live = |kind| cluster.all(kind).filter(|object| !object.is_deleting());
    let (what, object) = live(Kind::POD)
        .find_map(|pod| start(pod, cluster))
        .or_else(|| live(Kind::REPLICA_SET).find_map(|set| replicate(set, cluster)))
        .or_else(|| live(Kind::DEPLOYMENT).find_map(|deployment| roll(deployment, cluster)))
        .or_else(|| collect_garbage(cluster))?;
    let key = object.key.clone();
    cluster.put(object);
    Some((key, what))
}

/// When the next pod is up or down.
pub fn next_change(cluster: &Cluster) -> Option<Timestamp> {
    let listens_at = |pod| Some(cluster.on_the_wall(cluster.life(pod).ready? + LISTEN_DELAY));
    let next = |pod| due_at(pod, cluster).or_else(|| listens_at(pod).filter(|at| *at > cluster.now));
    cluster.all(Kind::POD).filter_map(next).min()
}

/// `None` for a pod that has started, or has no certificate to start with.
fn due_at(pod: &Object, cluster: &Cluster) -> Option<Timestamp> {
    let can_start = || cluster.get(&certificate_secret(pod)).is_some_and(|secret| cluster.mounts.is_usable(secret));
    let life = cluster.life(pod);
    let starts = || (pod["status"].is_null() && can_start()).then(|| life.created + STARTUP);
    life.deleted.map(|at| at + SHUTDOWN).or_else(starts).map(|at| cluster.on_the_wall(at))
}

pub fn is_ready(pod: &Object) -> bool {
    pod.holds("Ready") && !pod.is_deleting()
}

pub fn listens(pod: &Object, cluster: &Cluster) -> bool {
    cluster.life(pod).ready.is_some_and(|at| at + LISTEN_DELAY <= cluster.steady())
}

pub fn certificate_secret(pod: &Object) -> Key {
    Kind::SECRET
        .key(pod.namespace(), pod["spec"]["volumes"].find("name", "webhook-cert")["secret"]["secretName"].text())
}

/// What happens to an object, and the object after it.
pub type Change = (&'static str, Object);

pub fn change(what: &'static str, object: &Object, edit: impl FnOnce(&mut Value)) -> Change {
    let mut object = object.clone();
    edit(&mut object.value);
    (what, object)
}

fn delete(object: &Object, cluster: &Cluster) -> Change {
    change("is deleted", object, |object| object["metadata"]["deletionTimestamp"] = json::time(cluster.now))
}

pub fn report(object: &Object, status: Value) -> Option<Change> {
    (object["status"] != status).then(|| change("has a new status", object, |object| object["status"] = status))
}

pub fn controller_reference(owner: &Object) -> Value {
    let mut reference = Owner::reference(owner);
    reference["controller"] = true.into();
    reference
}

pub fn controlled<'a>(kind: Kind, owner: &Object, cluster: &'a Cluster) -> Vec<&'a Object> {
    let is_controlled = |object: &&Object| object.is_controlled_by(owner);
    cluster.all(kind).filter(is_controlled).filter(|object| !object.is_deleting()).collect()
}

fn collect_garbage(cluster: &Cluster) -> Option<Change> {
    let disown = |object: &Object, uid: &str| {
        change("loses an owner", object, |object| {
            object["metadata"]["ownerReferences"].list().retain(|owner| owner["uid"] != uid);
        })
    };
    if let Some(owner) = cluster.all(Kind::DEPLOYMENT).find(|owner| owner.has_finalizer(ORPHAN_FINALIZER)) {
        return Some(match controlled(Kind::REPLICA_SET, owner, cluster).first() {
            Some(set) => disown(set, owner.uid()),
            None => change("has orphaned its dependents", owner, |owner| owner["metadata"]["finalizers"] = json!([])),
        });
    }
    let uids: HashSet<&str> = cluster.objects().map(Object::uid).collect();
    cluster.objects().find_map(|object| {
        let owners = || object.owner_references().iter().map(|owner| owner["uid"].text());
        let gone = owners().find(|uid| !uids.contains(uid)).filter(|_| !object.is_deleting())?;
        Some(if owners().any(|uid| uids.contains(uid)) { disown(object, gone) } else { delete(object, cluster) })
    })
}

fn start(pod: &Object, cluster: &Cluster) -> Option<Change> {
    due_at(pod, cluster).filter(|at| *at <= cluster.now)?;
    let container = &pod["spec"]["containers"][0];
    let status = if container["image"] == BROKEN_IMAGE {
        let state = json!({ "waiting": { "reason": "ImagePullBackOff" } });
        json!({ "phase": "Pending", "containerStatuses": [{ "name": container["name"], "state": state }] })
    } else {
        let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": json::time(cluster.now) });
        json!({ "phase": "Running", "conditions": [ready] })
    };
    report(pod, status)
}

fn replicate(set: &Object, cluster: &Cluster) -> Option<Change> {
    let pods = controlled(Kind::POD, set, cluster);
    let wanted = usize::try_from(size(set)).unwrap();
    if pods.len() > wanted {
        return pods.iter().min_by_key(|pod| is_ready(pod)).map(|pod| delete(pod, cluster));
    }
    if pods.len() < wanted {
        let mut keys = (0..).map(|index| Kind::POD.key(set.namespace(), &format!("{}-{index}", set.name())));
        let mut pod = set["spec"]["template"].clone();
        pod["metadata"]["ownerReferences"] = json!([controller_reference(set)]);
        return Some(("is created", Object::at(keys.find(|key| cluster.get(key).is_none())?, pod)));
    }
    let ready = pods.iter().filter(|pod| is_ready(pod)).count();
    // The model knows only a `minReadySeconds` that never passes.
    let available = if set["spec"]["minReadySeconds"].is_zero() { ready } else { 0 };
    report(set, json!({ "replicas": pods.len(), "readyReplicas": ready, "availableReplicas": available }))
}

pub fn size(workload: &Object) -> i64 {
    workload["spec"]["replicas"].number()
}
