//! The Deployment controller's rolling update, with the order and the limits that a drain depends on.

use marline_model::json::{self, Json};
use marline_model::{Kind, Object, status};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::kubernetes::{Change, change, controlled, controller_reference, report, size};

const REVISION: &str = "deployment.kubernetes.io/revision";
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

pub fn roll(deployment: &Object, cluster: &Cluster) -> Option<Change> {
    let spec = &deployment["spec"];
    let is_stray = |set: &&Object| set.controller().is_none() && spec["selector"].selects(set.labels());
    if let Some(set) = cluster.all(Kind::REPLICA_SET).find(is_stray) {
        let owner = controller_reference(deployment);
        return Some(change("is adopted", set, |set| set["metadata"]["ownerReferences"].list().push(owner)));
    }

    let mut old = controlled(Kind::REPLICA_SET, deployment, cluster);
    old.sort_by_key(|set| set.uid());
    let new = old.iter().position(|set| makes_the_same_pods(&set["spec"]["template"], &spec["template"]));
    let (new, is_paused) = (new.map(|index| old.remove(index)), spec["paused"] == true);
    let Some(new) = new else {
        if is_paused {
            return report_on(deployment, None, &old, cluster);
        }
        // A real hash would depend on random keys, and so would the order of objects and the course of a seed.
        return Some((
            "is created",
            replica_set(deployment, spec["template"].clone(), &format!("{:04}", cluster.creations)),
        ));
    };
    let latest = old.iter().map(|set| revision(set)).max().unwrap_or_default();
    if revision(new) <= latest || new["spec"]["minReadySeconds"] != spec["minReadySeconds"] {
        return Some(change("is brought up to date", new, |set| {
            set["metadata"]["annotations"][REVISION] = revision(new).max(latest + 1).to_string().into();
            set["spec"]["minReadySeconds"] = spec["minReadySeconds"].clone();
        }));
    }
    let scaled = if is_paused { None } else { scale(deployment, new, &old) };
    scaled.or_else(|| report_on(deployment, Some(new), &old, cluster))
}

/// With no pod unavailable, and a surge of one unless it is a number or 100%. `old` has the oldest first.
fn scale(deployment: &Object, new: &Object, old: &[&Object]) -> Option<Change> {
    let resize =
        |set: &Object, by: i64| change("is scaled", set, |body| body["spec"]["replicas"] = json!(size(set) + by));
    let (wanted, all) = (size(deployment), || old.iter().copied().chain([new]));
    let surge = &deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"];
    let surge = if surge == "100%" { wanted } else { surge.as_i64().unwrap_or(1) };
    let total: i64 = all().map(size).sum();
    if size(new) > wanted {
        return Some(resize(new, -1));
    }
    if size(new) < wanted && total < wanted + surge {
        return Some(resize(new, 1));
    }
    if total - wanted - (size(new) - available(new)) <= 0 {
        return None;
    }
    let is_spare = all().map(available).sum::<i64>() > wanted;
    let unhealthy = old.iter().find(|set| available(set) < size(set));
    unhealthy.or(old.iter().find(|set| is_spare && size(set) > 0)).map(|set| resize(set, -1))
}

fn report_on(deployment: &Object, new: Option<&Object>, old: &[&Object], cluster: &Cluster) -> Option<Change> {
    let sum = |count: fn(&Object) -> i64| old.iter().copied().chain(new).map(count).sum::<i64>();
    let (wanted, total, up) = (size(deployment), sum(size), sum(available));
    let mut status = json!({
        "observedGeneration": deployment.generation(), "replicas": total, "updatedReplicas": new.map_or(0, size),
        "readyReplicas": sum(|set| set["status"]["readyReplicas"].number()), "availableReplicas": up,
    });
    let reason = match new {
        _ if deployment["spec"]["paused"] == true => "DeploymentPaused",
        Some(new) if total == wanted && available(new) == wanted => "NewReplicaSetAvailable",
        _ => "ReplicaSetUpdated",
    };
    let mut progressing =
        json!({ "type": "Progressing", "status": "True", "message": new.map(Object::name), "reason": reason });
    let last = deployment.condition("Progressing").json();
    let is_same = |count: &&str| deployment["status"][count] == status[count];
    let is_still = last.includes(&progressing) && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(is_same);
    progressing["lastUpdateTime"] = if is_still { last["lastUpdateTime"].clone() } else { json::time(cluster.now) };
    let is_available = status::condition(deployment, "Available", up >= wanted, "", "", cluster.now);
    status["conditions"] = json!([is_available, progressing]);
    report(deployment, status)
}

fn available(set: &Object) -> i64 {
    set["status"]["availableReplicas"].number().min(size(set))
}

fn revision(set: &Object) -> i64 {
    set.annotation(REVISION).map_or(0, |text| text.parse().unwrap())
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

pub fn makes_the_same_pods(one: &Value, other: &Value) -> bool {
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
