//! What Kubernetes does by itself: garbage collection, rolling updates (surge 1, unavailable 0), and running pods.

use std::collections::HashSet;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::{self, Json};
use marline_model::{Key, Kind, Object};
use marline_render::Owner;
use serde_json::{Value, json};

use crate::cluster::{Cluster, ORPHAN_FINALIZER};

pub const BROKEN_IMAGE: &str = "example.com/operators/never-ready";
pub const STARTUP: SignedDuration = SignedDuration::from_secs(5);
const SHUTDOWN: SignedDuration = SignedDuration::from_secs(10);
const TEMPLATE_HASH: &str = "pod-template-hash";
/// What the API server fills into a pod template. An apply that leaves these out rolls no pod.
const DEFAULTED: [&str; 11] = [
    "defaultMode",
    "dnsPolicy",
    "imagePullPolicy",
    "resources",
    "restartPolicy",
    "schedulerName",
    "securityContext",
    "serviceAccount",
    "terminationGracePeriodSeconds",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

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
    cluster.all(Kind::POD).filter_map(|pod| due_at(pod, cluster)).min()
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

pub fn certificate_secret(pod: &Object) -> Key {
    Kind::SECRET
        .key(pod.namespace(), pod["spec"]["volumes"].find("name", "webhook-cert")["secret"]["secretName"].text())
}

/// What happens to an object, and the object after it.
type Change = (&'static str, Object);

fn change(what: &'static str, object: &Object, edit: impl FnOnce(&mut Value)) -> Change {
    let mut object = object.clone();
    edit(&mut object.value);
    (what, object)
}

fn delete(object: &Object, cluster: &Cluster) -> Change {
    change("is deleted", object, |object| object["metadata"]["deletionTimestamp"] = json::time(cluster.now))
}

fn report(object: &Object, status: Value) -> Option<Change> {
    (object["status"] != status).then(|| change("has a new status", object, |object| object["status"] = status))
}

fn controller_reference(owner: &Object) -> Value {
    let mut reference = Owner::reference(owner);
    reference["controller"] = true.into();
    reference
}

fn controlled<'a>(kind: Kind, owner: &Object, cluster: &'a Cluster) -> Vec<&'a Object> {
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
        json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] })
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
    let is_reported = set["status"]["replicas"] == pods.len() && set["status"]["readyReplicas"] == ready;
    if is_reported { None } else { report(set, json!({ "replicas": pods.len(), "readyReplicas": ready })) }
}

fn size(workload: &Object) -> i64 {
    workload["spec"]["replicas"].number()
}

fn ready(set: &Object) -> i64 {
    set["status"]["readyReplicas"].number()
}

fn roll(deployment: &Object, cluster: &Cluster) -> Option<Change> {
    let is_stray = |set: &&Object| set.controller().is_none() && deployment["spec"]["selector"].selects(set.labels());
    if let Some(set) = cluster.all(Kind::REPLICA_SET).find(is_stray) {
        let owner = controller_reference(deployment);
        return Some(change("is adopted", set, |set| set["metadata"]["ownerReferences"].list().push(owner)));
    }

    let template = &deployment["spec"]["template"];
    let sets = controlled(Kind::REPLICA_SET, deployment, cluster);
    let Some(new) = sets.iter().find(|set| makes_the_same_pods(&set["spec"]["template"], template)) else {
        // A real hash would depend on random keys, and so would the order of objects and the course of a seed.
        return Some(("is created", replica_set(deployment, template.clone(), &format!("{:04}", cluster.creations))));
    };

    let resize =
        |set: &Object, by: i64| change("is scaled", set, |body| body["spec"]["replicas"] = json!(size(set) + by));
    let (wanted, total) = (size(deployment), sets.iter().map(|set| size(set)).sum::<i64>());
    let available: i64 = sets.iter().map(|set| ready(set)).sum();
    if size(new) < wanted && total <= wanted {
        return Some(resize(new, 1));
    }
    let old = || sets.iter().filter(|set| set.key != new.key && size(set) > 0);
    if let Some(spare) = old().find(|set| ready(set) < size(set)).or(old().find(|_| available > wanted)) {
        return Some(resize(spare, -1));
    }

    let mut status = json!({
        "observedGeneration": deployment.generation(), "replicas": total, "updatedReplicas": size(new),
        "readyReplicas": available, "availableReplicas": available,
    });
    let is_complete = total == wanted && ready(new) == wanted;
    let mut progressing = json!({
        "type": "Progressing", "status": "True", "message": new.name(),
        "reason": if is_complete { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" },
    });
    let last = deployment.condition("Progressing").json();
    let is_same = |count: &&str| deployment["status"][count] == status[count];
    let is_still = last.includes(&progressing) && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(is_same);
    progressing["lastUpdateTime"] = if is_still { last["lastUpdateTime"].clone() } else { json::time(cluster.now) };
    let is_available = if available >= wanted { "True" } else { "False" };
    status["conditions"] = json!([{ "type": "Available", "status": is_available }, progressing]);
    report(deployment, status)
}

fn replica_set(deployment: &Object, mut template: Value, hash: &str) -> Object {
    let mut selector = deployment["spec"]["selector"].clone();
    selector["matchLabels"][TEMPLATE_HASH] = hash.into();
    template["metadata"]["labels"][TEMPLATE_HASH] = hash.into();
    let body = json!({
        "metadata": { "labels": template["metadata"]["labels"], "ownerReferences": [controller_reference(deployment)] },
        "spec": { "replicas": 0, "selector": selector, "template": template },
    });
    Object::at(Kind::REPLICA_SET.key(deployment.namespace(), &format!("{}-{hash}", deployment.name())), body)
}

fn makes_the_same_pods(one: &Value, other: &Value) -> bool {
    fn fields(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
        map.entries().filter(|(field, _)| *field != TEMPLATE_HASH && !DEFAULTED.contains(field))
    }
    match (one, other) {
        (Value::Object(_), Value::Object(_)) => {
            fields(one).all(|(field, value)| makes_the_same_pods(value, &other[field]))
                && fields(one).count() == fields(other).count()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| makes_the_same_pods(one, other))
        }
        _ => one == other,
    }
}
