use marline_model::{Action, Answers, Cache, Key, Kind, Object, Question, View, Write, names};
use serde_json::{Value, json};

use super::{handback, removal};

type Objects = Vec<(Key, Value)>;

fn cache(objects: Objects) -> Cache {
    let mut cache = Cache::default();
    objects.into_iter().for_each(|(key, body)| drop(cache.insert(Object::at(key, body))));
    cache
}

fn hand_back(objects: Objects) -> handback::Handback {
    handback::plan("olm", &View::new(&cache(objects), &Answers::new()))
}

fn described(writes: &[Write]) -> Vec<String> {
    writes.iter().map(Write::to_string).collect()
}

fn annotated(key: &str) -> Value {
    let labels = json!({ names::OWNER: "op.v1", names::OWNER_KIND: Kind::CSV.name, names::OWNER_NAMESPACE: "ns" });
    let drain = json!({
        "step": "Hold", "since": "2027-01-01T00:00:00Z", "isCommented": false, "oldPorts": [], "oldCallers": [],
    });
    json!({ "metadata": { "labels": labels, "annotations": { key: drain.to_string() } } })
}

fn install_plan(is_approved: bool, status: Value) -> (Key, Value) {
    let metadata = json!({ "annotations": { "marline/terms": "{}" } });
    let body = json!({ "metadata": metadata, "spec": { "approved": is_approved }, "status": status });
    (Kind::INSTALL_PLAN.key("ns", "install-2"), body)
}

#[test]
fn a_handback_waits_for_all_that_marline_has_begun() {
    let (service, deployment) = (Kind::SERVICE.key("ns", "op-service"), Kind::DEPLOYMENT.key("ns", "op"));
    let (next, secret) = (Kind::CSV.key("ns", "op.v2"), Kind::SECRET.key("ns", "op-service-cert"));
    let stuck = json!({ "phase": "Failed", "conditions": [{ "type": "Installed", "status": "False" }] });
    let cases = [
        ((service.clone(), annotated(names::RECONNECTED)), ""),
        ((service.clone(), annotated(names::DRAIN)), "Service ns/op-service is in a rollout"),
        ((service, annotated(names::UNREGISTERED_SINCE)), "Service ns/op-service is in a rollout"),
        ((deployment.clone(), annotated(names::HELD)), "Deployment ns/op is in a rollout"),
        ((deployment, annotated(names::UNUSED_SINCE)), "Deployment ns/op is in a rollout"),
        ((secret.clone(), annotated("olmcahash")), "Secret ns/op-service-cert is in a rotation"),
        // A bundle's own Secret, and one of no operator.
        ((secret.clone(), annotated("other")), ""),
        ((secret, json!({ "metadata": { "annotations": { "olmcahash": "1" } } })), ""),
        (
            (next.clone(), json!({ "spec": { "replaces": "op.v1" } })),
            "ClusterServiceVersion ns/op.v1 is being replaced by op.v2",
        ),
        (
            (next, json!({ "metadata": { "deletionTimestamp": "2027-01-01T00:00:00Z" } })),
            "ClusterServiceVersion ns/op.v2 is being removed",
        ),
        (install_plan(true, json!({ "phase": "Installing" })), "InstallPlan ns/install-2 is being carried out"),
        (install_plan(true, stuck), ""),
        (install_plan(false, json!({ "phase": "RequiresApproval" })), ""),
    ];
    for (object, expected) in cases {
        let plan = hand_back(vec![(Kind::CSV.key("ns", "op.v1"), json!({})), object]);
        assert_eq!(plan.under_way.iter().map(|problem| problem.statement()).collect::<String>(), expected);
    }
}

#[test]
fn a_subscription_is_left_as_if_its_open_plan_had_never_been_made() {
    let reference = json!({ "name": "install-2" });
    let conditions = |types: &[&str]| types.iter().map(|type_| json!({ "type": type_ })).collect::<Value>();
    let healthy = conditions(&["CatalogSourcesUnhealthy"]);
    let at_latest = json!({ "state": "AtLatestKnown", "currentCSV": "op.v1", "installedCSV": "op.v1" });
    let mut generated = at_latest.clone();
    generated["installPlanRef"] = reference.clone();
    let cases = [
        (json!("op.v1"), json!({}), at_latest),
        (json!("op.v1"), json!({ "olm.generated-by": "install-1" }), generated),
        (Value::Null, json!({}), json!({ "installedCSV": null })),
    ];
    for (installed, annotations, mut expected) in cases {
        let status = json!({
            "state": "UpgradePending", "currentCSV": "op.v2", "installedCSV": installed, "installPlanRef": reference,
            "conditions": conditions(&["CatalogSourcesUnhealthy", "InstallPlanPending", "UpgradeWithheld", "Ready"]),
        });
        let spec = json!({ "installPlanApproval": "Manual" });
        let mut body = json!({ "metadata": { "annotations": annotations }, "spec": spec, "status": status });
        let key = Kind::SUBSCRIPTION.key("ns", "op");
        let writes = hand_back(vec![(key.clone(), body.clone()), install_plan(false, json!({}))]).writes;
        assert_eq!(described(&writes), ["update the status of Subscription ns/op", "delete InstallPlan ns/install-2"]);
        expected["conditions"] = healthy.clone();
        assert!(writes[0].action == Action::Status(expected.clone()), "{expected}");

        body["status"] = expected;
        assert_eq!(described(&hand_back(vec![(key, body)]).writes), [""; 0]);
    }
}

#[test]
fn what_only_marline_holds_back_needs_an_approval_under_olm() {
    let manual = (Kind::SUBSCRIPTION.key("ns", "other"), json!({ "spec": { "installPlanApproval": "Manual" } }));
    let pinned = json!({ names::VERSION_RANGE: "1.x" });
    let cases = [
        (json!({}), vec![], false),
        (pinned, vec![], true),
        (json!({}), vec![install_plan(false, json!({}))], true),
        (json!({}), vec![install_plan(false, json!({})), manual], false),
        (json!({}), vec![install_plan(true, json!({ "phase": "Failed" }))], false),
    ];
    for (annotations, mut objects, expected) in cases {
        let status = json!({ "installPlanRef": { "name": "install-2" }, "conditions": [{ "type": "Ready" }] });
        let body = json!({ "metadata": { "annotations": annotations }, "status": status });
        objects.push((Kind::SUBSCRIPTION.key("ns", "op"), body));
        let write = hand_back(objects).writes.remove(0);
        assert_eq!(write.action == Action::Merge(json!({ "spec": { "installPlanApproval": "Manual" } })), expected);
        assert!(matches!(write.then.unwrap_or(write.action), Action::Status(_)));
    }
}

#[test]
fn only_what_olm_cannot_use_is_deleted_before_it_starts() {
    let api = |name: &str, namespace: &str| {
        (Kind::API_SERVICE.named(name), json!({ "spec": { "service": { "namespace": namespace, "name": "a" } } }))
    };
    let olms = |name: &str, conditions: Value| {
        (Kind::INSTALL_PLAN.key("ns", name), json!({ "status": { "conditions": conditions } }))
    };
    let plan = hand_back(vec![
        api("v1.packages.operators.coreos.com", names::SYSTEM_NAMESPACE),
        api("v1.metrics.k8s.io", "kube-system"),
        install_plan(true, json!({ "phase": "Complete" })),
        olms("untouched", json!([])),
        olms("previewed", json!([{ "type": "Previewed" }])),
        (Kind::DEPLOYMENT.key("olm", "olm-operator"), json!({ "spec": { "replicas": 0 } })),
        (Kind::DEPLOYMENT.key("olm", "catalog-operator"), json!({ "spec": { "replicas": 2 } })),
        (Kind::DEPLOYMENT.key("tenant", "olm-operator"), json!({ "spec": { "replicas": 0 } })),
    ]);
    let expected = [
        "delete InstallPlan ns/previewed",
        "delete APIService v1.packages.operators.coreos.com",
        "update Deployment olm/olm-operator (replicas: 1)",
    ];
    assert_eq!(described(&plan.writes), expected);
    assert!(!plan.is_olm_installed);
}

#[test]
fn removing_olm_deletes_nothing_that_others_use() {
    const ROLE: &str = "system:controller:operator-lifecycle-manager";
    let binding = |name: &str, accounts: &[&str]| {
        let subject = |name| json!({ "kind": "ServiceAccount", "namespace": "olm", "name": name });
        let subjects: Value = accounts.iter().map(subject).collect();
        let body = json!({ "roleRef": { "kind": "ClusterRole", "name": ROLE }, "subjects": subjects });
        (Kind::CLUSTER_ROLE_BINDING.named(name), body)
    };
    let owned = |kind: &str, name: &str| json!({ "metadata": { "ownerReferences": [{ "kind": kind, "name": name }] } });
    let jobs = [("unpack", "a1f".repeat(21)), ("backup", "settings".into())];
    let jobs = jobs.map(|(name, owner)| Object::at(removal::JOB.key("olm", name), owned("ConfigMap", &owner)).value);
    let answers = Answers::from_iter([(Question::List(removal::JOB, "olm".into()), json!(jobs))]);
    let remove = |replicas: i64, more: Objects| {
        let objects = vec![
            (Kind::DEPLOYMENT.key("olm", "olm-operator"), json!({ "spec": { "replicas": replicas } })),
            (Kind::CSV.key("olm", "packageserver"), json!({})),
            (Kind::CSV.key("olm", "other.v1"), json!({})),
            (Kind::SERVICE_ACCOUNT.key("olm", "olm-operator-serviceaccount"), json!({})),
            (Kind::CLUSTER_ROLE.named(ROLE), json!({})),
            binding("olm", &["olm-operator-serviceaccount"]),
            (Kind::CATALOG_SOURCE.key("olm", "main"), json!({})),
            (Kind::POD.key("olm", "main-1"), owned("CatalogSource", "main")),
            (Kind::POD.key("olm", "other-1"), owned("ReplicaSet", "other")),
        ];
        let mut cache = cache([objects, more].concat());
        cache.learn_pods("olm");
        let writes = removal::plan("olm", &View::new(&cache, &answers)).map_err(|problem| problem.statement())?;
        Ok::<_, String>(writes.into_iter().map(|write| write.key.name).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(remove(1, vec![]), Err("Deployment olm/olm-operator still runs".into()));
    let all = format!("packageserver olm-operator olm {ROLE} olm-operator-serviceaccount main-1 unpack");
    assert_eq!(remove(0, vec![]), Ok(all));
    let users = vec![
        binding("shared", &["olm-operator-serviceaccount", "another"]),
        (Kind::CATALOG_SOURCE.key("olm", "alias"), json!({ "spec": { "address": "main.olm.svc:50051" } })),
    ];
    assert_eq!(remove(0, users), Ok("packageserver olm-operator olm olm-operator-serviceaccount unpack".into()));
}
