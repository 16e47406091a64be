use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::{Kind, Object, names};
use serde_json::{Value, json};

use super::Survey;
use super::operator::Operator;
use super::report::{self, Detail, Row};
use crate::inspect::{Controller, Observed};
use crate::operators;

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

    fn has_no_pods(&mut self) {
        (self.deployment["spec"]["replicas"], self.deployment["status"], self.pod) = (0.into(), json!({}), Value::Null);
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
        Detail::of(&Operator::named("mine", &observed)[0], &observed, &self.controller)
    }
}

#[track_caller]
fn check(expected: &str, change: impl FnOnce(&mut Scene)) {
    let mut scene = Scene::new();
    change(&mut scene);
    let cause = scene.detail().row.cause.map(|cause| format!("{:?} {}", cause.severity, cause.reason));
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
    check("Waiting InstallWaiting", |scene| scene.reports("Installing", "InstallWaiting"));
}

#[test]
fn a_csv_that_has_succeeded_hides_no_fault() {
    check("Fault RegistryServerError", Scene::catalog_is_down);
    check("Fault NoCatalogSource", |scene| scene.catalog = Value::Null);
    check("Fault ControllerNotRunning", |scene| scene.controller = Controller::Stopped(NOW));
    check("Fault ScaledToZero", Scene::has_no_pods);
    check("Fault RequirementsNotMet", |scene| {
        let need = json!({ "type": "olm.package.required", "value": { "packageName": "a", "versionRange": ">1.0.0" } });
        scene.csv["metadata"]["annotations"][names::PROPERTIES] = json!({ "properties": [need] }).to_string().into();
    });
}

#[test]
fn what_someone_chose_is_no_fault() {
    check("Warning RequiresApproval", Scene::awaits_approval);
    check("", |scene| scene.controller = Controller::Absent);
    check("", |scene| {
        scene.has_no_pods();
        scene.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["replicas"] = 0.into();
    });
}

#[test]
fn a_survey_names_each_problem_once() {
    let survey = |change: fn(&mut Scene)| {
        let mut scene = Scene::new();
        change(&mut scene);
        let problems = Survey::of(&scene.observed(), &scene.controller, "").problems();
        problems.iter().map(|problem| format!("{:?} {}", problem.severity, problem.reason)).collect::<Vec<_>>()
    };
    assert_eq!(survey(|_| {}), [""; 0]);
    assert_eq!(survey(Scene::awaits_approval), [""; 0]);
    assert_eq!(survey(Scene::catalog_is_down), ["Fault RegistryServerError"]);
    assert_eq!(survey(|scene| scene.controller = Controller::Absent), ["Warning ControllerNotRunning"]);
    let unsubscribed = survey(|scene| {
        scene.catalog_is_down();
        scene.has_no_pods();
        (scene.subscription, scene.controller) = (Value::Null, Controller::Stopped(NOW));
    });
    assert_eq!(unsubscribed, ["Fault ControllerNotRunning", "Fault RegistryServerError", "Fault ScaledToZero"]);
}

#[test]
fn advice_does_not_repeat_a_misspelt_package() {
    for is_installed in [false, true] {
        let (mut scene, failure) = (Scene::new(), [condition("ResolutionFailed", "True", "ConstraintsNotSatisfiable")]);
        scene.subscription["spec"]["name"] = "po".into();
        scene.subscription["status"]["conditions"] = json!(failure);
        if !is_installed {
            scene.is_not_installed(&failure);
        }
        let fix = scene.detail().row.cause.unwrap().fix;
        assert!(!fix.contains(" po") && fix.contains(if is_installed { "show op" } else { "marline search" }), "{fix}");
    }
    let known = || ["gadgets", "widgets"].map(String::from).into();
    assert_eq!(operators::advice("widgts", known(), "ls"), "near names are widgets");
    assert_eq!(operators::advice("etcd", known(), "ls"), "ls lists them");
}

#[test]
fn without_a_controller_the_objects_speak_for_themselves() {
    let stopped = |expected, change: fn(&mut Scene)| {
        check(expected, |scene| {
            scene.controller = Controller::Stopped(NOW);
            change(scene);
        });
    };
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
    assert_eq!(Controller::holding(None, NOW), Controller::Absent);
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
    let operators = Survey::of(&observed, &scene.controller, "").operators;
    let rows: Vec<_> = operators.into_iter().map(|(operator, cause)| Row::of(&operator, cause, &observed)).collect();
    let expected = "\
NAME   VERSION   PHASE       UPGRADE                 CERT-EXPIRES   PROBLEM
op     1.0.0     Succeeded   1.1.0 (NeedsApproval)   -              RequiresApproval
";
    assert_eq!(report::table(&rows, false, false).unwrap(), expected);
    for (name, count) in [("op", 1), ("mine", 1), ("op.v1.0.0", 1), ("op.v1.1.0", 1), ("o", 0)] {
        assert_eq!(Operator::named(name, &observed).len(), count, "{name}");
    }
}
