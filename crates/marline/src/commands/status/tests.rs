use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::{Kind, Object};
use serde_json::{Value, json};

use super::controller::Controller;
use super::operator::Operator;
use super::report::{self, Detail, Row};
use crate::inspect::Observed;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A subscribed operator that runs. An object that is set to null does not exist.
struct Scene {
    subscription: Value,
    catalog: Value,
    plan: Value,
    group: Value,
    crd: Value,
    csv: Value,
    deployment: Value,
    pod: Value,
    controller: Controller,
    hidden: Vec<Kind>,
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({ "type": type_, "status": status, "reason": reason, "message": "so it says" })
}

impl Scene {
    fn new() -> Self {
        let owner =
            json!({ "olm.owner": "op.v1.0.0", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "ns" });
        let replica_set = json!({ "kind": "ReplicaSet", "name": "op-1", "controller": true });
        Self {
            subscription: json!({
                "spec": { "name": "op", "source": "shop", "sourceNamespace": "olm", "channel": "stable" },
                "status": {
                    "state": "AtLatestKnown", "installedCSV": "op.v1.0.0", "currentCSV": "op.v1.0.0",
                    "installPlanRef": { "name": "install-1" }, "conditions": [condition("Ready", "True", "")],
                },
            }),
            catalog: json!({ "status": { "connectionState": { "lastObservedState": "READY" } } }),
            plan: json!({ "status": { "phase": "Complete" } }),
            group: json!({}),
            crd: json!({}),
            csv: json!({
                "metadata": { "uid": "1" },
                "spec": {
                    "version": "1.0.0", "installModes": [{ "type": "AllNamespaces", "supported": true }],
                    "customresourcedefinitions": { "owned": [{ "name": "as.example.com" }] },
                    "install": { "spec": { "deployments": [{ "name": "op" }] } },
                },
                "status": {
                    "phase": "Succeeded", "reason": "InstallSucceeded",
                    "message": "install strategy completed with no errors",
                },
            }),
            deployment: json!({
                "metadata": { "labels": owner }, "spec": { "replicas": 1 }, "status": { "readyReplicas": 1 },
            }),
            pod: json!({
                "metadata": { "ownerReferences": [replica_set] },
                "status": { "phase": "Running", "conditions": [condition("Ready", "True", "")] },
            }),
            controller: Controller::Running,
            hidden: Vec::new(),
        }
    }

    fn reports(&mut self, phase: &str, reason: &str) {
        self.csv["status"] = json!({ "phase": phase, "reason": reason, "message": "so it says" });
    }

    fn pod_waits(&mut self, reason: &str) {
        let container = json!({ "name": "main", "state": { "waiting": { "reason": reason, "message": "m" } } });
        self.pod["status"] = json!({ "containerStatuses": [container] });
        self.deployment["status"] = json!({});
    }

    fn catalog_is_down(&mut self) {
        self.catalog["status"]["connectionState"]["lastObservedState"] = "TRANSIENT_FAILURE".into();
        self.catalog["status"]["reason"] = "RegistryServerError".into();
    }

    fn is_not_installed(&mut self, conditions: &[Value]) {
        (self.csv, self.deployment, self.pod) = Default::default();
        self.subscription["status"] = json!({ "conditions": conditions });
    }

    fn awaits_approval(&mut self) {
        self.subscription["status"]["currentCSV"] = "op.v1.1.0".into();
        self.plan["status"]["phase"] = "RequiresApproval".into();
    }

    fn observed(&self) -> Observed {
        let objects = [
            (Kind::SUBSCRIPTION.key("ns", "mine"), &self.subscription),
            (Kind::CATALOG_SOURCE.key("olm", "shop"), &self.catalog),
            (Kind::INSTALL_PLAN.key("ns", "install-1"), &self.plan),
            (Kind::OPERATOR_GROUP.key("ns", "group"), &self.group),
            (Kind::CRD.named("as.example.com"), &self.crd),
            (Kind::CSV.key("ns", "op.v1.0.0"), &self.csv),
            (Kind::DEPLOYMENT.key("ns", "op"), &self.deployment),
            (Kind::POD.key("ns", "op-1-a"), &self.pod),
        ];
        let seen = objects.into_iter().filter(|(key, body)| !body.is_null() && !self.hidden.contains(&key.kind));
        let mut observed = Observed::of(seen.map(|(key, body)| Object::at(key, body.clone())), NOW);
        self.hidden.iter().for_each(|kind| observed.hide(*kind, ""));
        observed
    }

    fn detail(&self) -> Detail {
        let observed = self.observed();
        Detail::of(&Operator::named("op", &observed)[0], &observed, &self.controller)
    }
}

#[track_caller]
fn check(expected: &str, change: impl FnOnce(&mut Scene)) {
    let mut scene = Scene::new();
    change(&mut scene);
    let cause = scene.detail().cause.map(|cause| format!("{:?} {}", cause.severity, cause.reason));
    assert_eq!(cause.unwrap_or_default(), expected);
}

#[test]
fn a_cause_wins_over_its_effects() {
    check("", |_| {});
    check("", |scene| scene.plan = Value::Null);
    check("Fault ImagePullBackOff", |scene| {
        scene.reports("Failed", "InstallCheckFailed");
        scene.pod_waits("ErrImagePull");
    });
    check("Fault RequirementsNotMet", |scene| {
        scene.crd = Value::Null;
        scene.pod_waits("CrashLoopBackOff");
    });
    check("Fault NoOperatorGroup", |scene| {
        scene.is_not_installed(&[condition("ResolutionFailed", "True", "ErrorPreventedResolution")]);
        scene.group = Value::Null;
    });
    check("Fault RegistryServerError", |scene| {
        scene.is_not_installed(&[condition("ResolutionFailed", "True", "ErrorPreventedResolution")]);
        scene.catalog_is_down();
    });
    check("Fault ConstraintsNotSatisfiable", |scene| {
        scene.is_not_installed(&[condition("ResolutionFailed", "True", "ConstraintsNotSatisfiable")]);
        scene.catalog_is_down();
    });
    check("Waiting InstallWaiting", |scene| {
        scene.reports("Installing", "InstallWaiting");
        scene.catalog_is_down();
    });
}

#[test]
fn what_only_holds_up_an_upgrade_is_a_warning() {
    check("Warning RegistryServerError", Scene::catalog_is_down);
    check("Warning NoCatalogSource", |scene| scene.catalog = Value::Null);
    check("Warning RequiresApproval", Scene::awaits_approval);
}

#[test]
fn without_a_controller_the_objects_speak_for_themselves() {
    let stopped = |expected, change: fn(&mut Scene)| {
        check(expected, |scene| {
            scene.controller = Controller::Stopped(NOW);
            change(scene);
        });
    };
    stopped("", |_| {});
    stopped("Fault CrashLoopBackOff", |scene| scene.pod_waits("CrashLoopBackOff"));
    stopped("Fault UnsupportedOperatorGroup", |scene| scene.group = json!({ "spec": { "targetNamespaces": ["ns"] } }));
    stopped("Fault ControllerNotRunning", |scene| scene.deployment = Value::Null);
    stopped("Fault ControllerNotRunning", |scene| scene.reports("Failed", "NoOperatorGroup"));
    stopped("Fault ControllerNotRunning", |scene| scene.is_not_installed(&[]));
    check("Fault ControllerNotRunning", |scene| {
        (scene.controller, scene.csv["status"]) = (Controller::Unknown, Value::Null)
    });
}

#[test]
fn what_may_not_be_read_is_not_taken_for_missing() {
    let hidden = [Kind::CATALOG_SOURCE, Kind::OPERATOR_GROUP, Kind::CRD, Kind::DEPLOYMENT, Kind::POD];
    check("", |scene| scene.hidden = hidden.into());
    check("Fault NoOperatorGroup", |scene| {
        scene.hidden = hidden.into();
        scene.reports("Failed", "NoOperatorGroup");
    });
}

#[test]
fn a_lease_tells_whether_the_controller_runs() {
    let state = |holder: &str, age: i64| {
        let renewed = NOW - SignedDuration::from_secs(age);
        let spec = json!({ "holderIdentity": holder, "renewTime": format!("{renewed:.6}") });
        Controller::holding(Some(&Object::at(Kind::LEASE.key("ns", "l"), json!({ "spec": spec }))), NOW)
    };
    assert_eq!(state("a", 14), Controller::Running);
    assert_eq!(state("a", -60), Controller::Running);
    assert_eq!(state("", 0), Controller::Stopped(NOW));
    assert!(matches!(state("a", 31), Controller::Stopped(_)));
    assert_eq!(Controller::holding(None, NOW), Controller::Unknown);
}

#[test]
fn the_tree_ends_in_the_cause_and_holds_no_escape_of_the_clusters() {
    let mut scene = Scene::new();
    scene.awaits_approval();
    scene.subscription["spec"]["channel"] = "a\u{1b}[2J".into();
    let text = scene.detail().text();
    assert!(!text.contains("\u{1b}[2J"));
    let expected = "\
ok    Subscription ns/mine: AtLatestKnown, package op, channel a\\u{1b}[2J
ok    ├─ CatalogSource olm/shop: READY
ok    ├─ OperatorGroup group: targets all namespaces
warn  ├─ InstallPlan install-1: RequiresApproval
ok    ├─ ClusterServiceVersion op.v1.0.0: Succeeded (InstallSucceeded)
ok    │  └─ Deployment op: 1 of 1 ready
ok    │     └─ Pod op-1-a: ready
wait  └─ ClusterServiceVersion op.v1.1.0: not created yet

Cause: InstallPlan ns/install-1, which installs op.v1.1.0, waits for approval (RequiresApproval)
Fix:   marline approve mine -n ns
";
    assert_eq!(anstream::adapter::strip_str(&text).to_string(), expected);
}

#[test]
fn an_operator_has_one_row_and_answers_to_each_of_its_names() {
    let mut scene = Scene::new();
    scene.awaits_approval();
    let observed = scene.observed();
    let rows: Vec<_> = Operator::all(&observed).iter().map(|operator| Row::of(operator, &observed)).collect();
    let expected = "\
NAME   VERSION   PHASE       UPGRADE                 CERT-EXPIRES
op     1.0.0     Succeeded   1.1.0 (NeedsApproval)   -
";
    assert_eq!(report::table(&rows, false, false).unwrap(), expected);
    for (name, count) in [("op", 1), ("mine", 1), ("op.v1.0.0", 1), ("op.v1.1.0", 1), ("o", 0)] {
        assert_eq!(Operator::named(name, &observed).len(), count, "{name}");
    }
}
