//! `marline status` on a cluster full of broken installs, each in a namespace of its name.

use std::process::Stdio;

use anyhow::ensure;
use e2e::{Cluster, MISSING_IMAGE, PATIENCE, SampleBundle, SampleCatalog, eventually, kind};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::doctor;
use crate::support::*;

/// The namespace, the reason, and words that are in this cause and in no other.
const BROKEN: [(&str, &str, &str); 16] = [
    ("no-group", "NoOperatorGroup", "has no OperatorGroup"),
    ("two-groups", "TooManyOperatorGroups", "has the OperatorGroups own and second"),
    ("no-catalog", "NoCatalogSource", "CatalogSource no-catalog/absent does not exist"),
    ("closed-port", "RegistryServerError", "127.0.0.1:"),
    ("no-package", "ConstraintsNotSatisfiable", "no-package-operator"),
    ("no-channel", "ConstraintsNotSatisfiable", "nightly"),
    ("no-dependency", "ConstraintsNotSatisfiable", "nowhere-operator"),
    ("unapproved", "RequiresApproval", "waits for approval"),
    ("refused-mode", "IncompatibleVersion", "SingleNamespace InstallModeType not supported"),
    ("wrong-mode", "UnsupportedOperatorGroup", "OwnNamespace InstallModeType not supported"),
    ("no-crd", "RequirementsNotMet", "CRD gears.example.com is not present"),
    ("no-account", "RequirementsNotMet", "ServiceAccount no-account/no-account-operator does not exist"),
    ("bad-image", "ImagePullBackOff", MISSING_IMAGE),
    ("crashing", "CrashLoopBackOff", "CrashLoopBackOff"),
    ("restricted", "PodsRefused", "violates PodSecurity"),
    ("no-volume", "InstallWaiting", "mounts Secret no-volume/licence, which does not exist"),
];
/// These can be told from the objects alone.
const PLAIN_TO_SEE: [&str; 8] =
    ["no-group", "two-groups", "no-catalog", "wrong-mode", "no-crd", "bad-image", "crashing", "restricted"];

pub fn olm_object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({ "name": name, "namespace": namespace });
    json!({ "apiVersion": "operators.coreos.com/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec })
}

/// Makes this the content of the global catalog `shop`.
pub async fn stock_shop(cluster: &Cluster, catalog: &SampleCatalog) {
    cluster.create_namespace("olm").await.unwrap();
    let mut content = core_object("ConfigMap", "olm", "shop");
    content["data"] = json!({ "catalog.json": catalog.to_json() });
    cluster.apply(&content).await.unwrap();
    let spec = json!({ "sourceType": "configmap", "configMap": "shop" });
    cluster.apply(&olm_object("CatalogSource", "olm", "shop", spec)).await.unwrap();
}

/// The Subscription `wanted`, to the package that is named after the namespace.
pub async fn subscribe_to_shop(cluster: &Cluster, namespace: &str, changes: Value) {
    let package = format!("{namespace}-operator");
    let mut spec = json!({ "name": package, "source": "shop", "sourceNamespace": "olm", "channel": "stable" });
    json_patch::merge(&mut spec, &changes);
    cluster.apply(&olm_object("Subscription", namespace, "wanted", spec)).await.unwrap();
}

pub fn plain(name: &str) -> SampleBundle {
    without_permissions(without_webhooks(for_any_targets(name)))
}

async fn break_installs(cluster: &Cluster, closed_port: u16) {
    for (namespace, ..) in BROKEN {
        let target = if namespace == "refused-mode" { "default" } else { namespace };
        match namespace {
            "no-group" => drop(cluster.create_namespace(namespace).await.unwrap()),
            _ => create_group(cluster, namespace, "own", json!({ "targetNamespaces": [target] })).await,
        }
    }
    create_group(cluster, "two-groups", "second", json!({})).await;
    let labels = json!({ "metadata": { "labels": { "pod-security.kubernetes.io/enforce": "restricted" } } });
    cluster.all(kind::NAMESPACE).patch("restricted", &labels).await.unwrap();
    let address = json!({ "sourceType": "grpc", "address": format!("127.0.0.1:{closed_port}") });
    cluster.apply(&olm_object("CatalogSource", "closed-port", "far", address)).await.unwrap();

    let global_only =
        |csv: &mut Value| csv["spec"]["installModes"] = json!([{ "type": "AllNamespaces", "supported": true }]);
    let listed = [
        plain("no-group"),
        plain("two-groups"),
        plain("no-channel"),
        plain("unapproved"),
        plain("restricted"),
        plain("refused-mode").edit_csv(global_only),
        plain("bad-image").image(MISSING_IMAGE),
        for_any_targets("crashing").edit_container(|container| container["args"] = json!(["--no-such-flag"])),
        plain("no-volume").edit_deployment(|deployment| {
            let pod = &mut deployment["spec"]["template"]["spec"];
            pod["volumes"] = json!([{ "name": "licence", "secret": { "secretName": "licence" } }]);
            pod["containers"][0]["volumeMounts"] = json!([{ "name": "licence", "mountPath": "/licence" }]);
        }),
    ];
    let catalog = listed.iter().fold(SampleCatalog::new(), SampleCatalog::inline);
    stock_shop(cluster, &catalog.inline(&plain("no-dependency")).requires_package("nowhere-operator", ">=1.0.0")).await;

    for (namespace, ..) in BROKEN {
        let by_hand = match namespace {
            "wrong-mode" => plain(namespace).edit_csv(global_only),
            "no-account" => without_webhooks(for_any_targets(namespace)),
            "no-crd" => plain(namespace).edit_csv(|csv| {
                let gears = json!({ "name": "gears.example.com", "version": "v1", "kind": "Gear" });
                csv["spec"]["customresourcedefinitions"]["required"] = json!([gears]);
            }),
            _ => {
                let changes = match namespace {
                    "no-catalog" => json!({ "source": "absent", "sourceNamespace": namespace }),
                    "closed-port" => json!({ "source": "far", "sourceNamespace": namespace }),
                    "no-channel" => json!({ "channel": "nightly" }),
                    "unapproved" => json!({ "installPlanApproval": "Manual" }),
                    _ => json!({}),
                };
                subscribe_to_shop(cluster, namespace, changes).await;
                continue;
            }
        };
        apply_by_hand(cluster, by_hand, namespace).await;
    }
}

async fn status(cluster: &Cluster, arguments: &[&str]) -> String {
    let output = cluster.marline(&[&["status"], arguments].concat()).await.unwrap();
    let has_fault = output.stderr.contains("a fault was found") || output.stderr.contains("faults were found");
    assert_eq!(output.status.code(), Some(has_fault.into()), "{output:#?}");
    output.stdout
}

async fn detail(cluster: &Cluster, namespace: &str, flags: &[&str]) -> Value {
    let package = format!("{namespace}-operator");
    let output =
        cluster.marline(&[&["status", &package, "-n", namespace, "-o", "json"], flags].concat()).await.unwrap();
    let found: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
    assert_eq!(output.status.code(), Some((found["health"] == "fault").into()), "{output:#?}");
    found
}

/// Each of the commands exits with 1, and names the fault.
pub async fn is_named_by(cluster: &Cluster, commands: &[&str], namespace: &str, fault: &str) {
    for command in commands {
        assert_refused(&cluster.marline(&[command, "-n", namespace]).await.unwrap(), &[fault]);
    }
}

async fn cause_is(cluster: &Cluster, (namespace, reason, words): (&str, &str, &str)) {
    let look = async || {
        let found = detail(cluster, namespace, &[]).await;
        let message = found["cause"]["message"].as_str().unwrap_or_default();
        ensure!(found["cause"]["reason"] == reason && message.contains(words), "it says {found:#}");
        Ok(message.to_owned())
    };
    let message = eventually(&format!("the cause in {namespace}"), PATIENCE, look).await;
    let others: Vec<_> = BROKEN.iter().filter(|other| other.0 != namespace && message.contains(other.2)).collect();
    assert!(others.is_empty(), "{message} also names {others:?}");
}

fn command(cluster: &Cluster, arguments: &[&str]) -> Command {
    let built = std::env::var_os("MARLINE_BIN");
    let mut command = Command::new(built.clone().unwrap_or(env!("CARGO_BIN_EXE_e2e").into()));
    command.args(built.is_none().then_some("marline")).arg("status").args(arguments);
    command.env_clear().env("KUBECONFIG", cluster.kubeconfig()).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

#[tokio::test]
async fn status_and_doctor_name_the_true_cause_with_and_without_a_controller() {
    let cluster = Cluster::start().await.unwrap();
    let mut controller = cluster.start_controller(&["--settle=1s"]).unwrap();
    let ((), (sound, old_ca)) =
        tokio::join!(names_the_cause_of_each_broken_install(&cluster), doctor::is_quiet_through_a_rotation(&cluster));
    assert!(controller.terminate().await.unwrap().success());
    doctor::reads_nothing_twice(&cluster).await;
    tokio::join!(needs_no_controller(&cluster), doctor::finds_each_fault(&sound, old_ca));
}

async fn names_the_cause_of_each_broken_install(cluster: &Cluster) {
    // Bound and not listening, so that nothing else can come to answer there.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    break_installs(cluster, closed.local_addr().unwrap().port()).await;
    cluster.install(SampleBundle::new("fine"), "fine").await.unwrap();

    for case in BROKEN {
        cause_is(cluster, case).await;
        let tree = status(cluster, &[&format!("{}-operator", case.0)]).await;
        println!("{tree}");
        let (_, end) = tree.split_once("\nCause: ").unwrap();
        assert!(end.contains(case.2) && end.lines().last().unwrap().starts_with("Fix:   "), "{tree}");
    }
    is_named_by(cluster, &["status", "doctor"], "closed-port", "CatalogSource closed-port/far").await;
    shows_a_healthy_operator(cluster).await;
    lists_each_operator_once(cluster).await;
    makes_do_with_a_tenants_rights(cluster).await;
    follows_an_approval(cluster).await;
}

async fn needs_no_controller(cluster: &Cluster) {
    for case in BROKEN.into_iter().filter(|case| PLAIN_TO_SEE.contains(&case.0)) {
        cause_is(cluster, case).await;
    }
    create_group(cluster, "no-group", "own", json!({})).await;
    assert_eq!(detail(cluster, "no-group", &[]).await["cause"]["reason"], "ControllerNotRunning");
    is_named_by(cluster, &["status", "doctor", "certs"], "fine", "no marline controller has held the Lease").await;
    cluster.namespaced(kind::SERVICE, "fine").delete("fine-operator-service").await.unwrap();
    let unrepaired = detail(cluster, "fine", &[]).await;
    assert_eq!((&unrepaired["phase"], &unrepaired["cause"]["reason"]), (&json!("Succeeded"), &json!("NoService")));
    assert!(unrepaired["notes"][0].as_str().unwrap().contains("no marline controller has held the Lease"));

    let deployments = cluster.namespaced(kind::DEPLOYMENT, "fine");
    deployments.patch("fine-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
    until(&deployments, "fine-operator", PATIENCE, |live| live["status"]["readyReplicas"].is_null()).await;
    is_named_by(cluster, &["status", "doctor"], "fine", "Deployment fine/fine-operator is scaled to 0").await;
    is_named_by(cluster, &["certs"], "fine", "is served by no ready pod").await;
}

async fn shows_a_healthy_operator(cluster: &Cluster) {
    let tree = status(cluster, &["fine-operator.v1.0.0", "-n", "fine"]).await;
    println!("{tree}");
    for part in ["Deployment", "Pod", "ValidatingWebhookConfiguration", "CustomResourceDefinition", "trusted until"] {
        assert!(tree.contains(part), "{part} is not in {tree}");
    }
    assert!(tree.lines().take_while(|line| !line.is_empty()).all(|line| line.starts_with("ok ")), "{tree}");
    assert!(tree.ends_with("No fault was found.\n"), "{tree}");

    let has_colour = async |variables: &[&str]| {
        let mut command = command(cluster, &["fine-operator", "-n", "fine"]);
        command.envs(variables.iter().map(|name| (name, "1"))).output().await.unwrap().stdout.contains(&0x1b)
    };
    assert!(has_colour(&["CLICOLOR_FORCE"]).await && !has_colour(&["CLICOLOR_FORCE", "NO_COLOR"]).await);

    let refused = async |arguments: &[&str]| cluster.marline(&[&["status"], arguments].concat()).await.unwrap();
    assert_refused(&refused(&["fine-operator", "-n", "default"]).await, &["pass -n fine"]);
    assert_refused(&refused(&["wanted"]).await, &["could be Subscription bad-image/wanted", "choose with -n"]);
    assert_refused(&refused(&["../nothing"]).await, &["no operator named ../nothing"]);
}

async fn lists_each_operator_once(cluster: &Cluster) {
    until(&cluster.namespaced(kind::CSV, "default"), "fine-operator.v1.0.0", PATIENCE, |_| true).await;
    let rows: Vec<Value> = serde_json::from_str(&status(cluster, &["-A", "-o", "json"]).await).unwrap();
    let mut expected: Vec<_> = BROKEN.iter().map(|case| case.0).chain(["fine", "sound"]).collect();
    expected.sort_unstable();
    assert_eq!(rows.iter().map(|row| row["namespace"].as_str().unwrap()).collect::<Vec<_>>(), expected);

    for (namespace, reason, _) in BROKEN.iter().filter(|case| PLAIN_TO_SEE.contains(&case.0) && case.0 != "crashing") {
        let row = rows.iter().find(|row| row["namespace"] == *namespace).unwrap();
        assert!(row["health"] == "fault" && row["cause"]["reason"] == *reason, "{row:#}");
    }
    cluster.marline(&["status", "-n", "fine"]).await.unwrap().succeeded().unwrap();

    let certs = cluster.marline(&["certs", "-n", "fine", "-o", "json"]).await.unwrap().succeeded().unwrap().stdout;
    let expires = serde_json::from_str::<Value>(&certs).unwrap()[0]["expires"].take();
    let table = status(cluster, &["-n", "fine"]).await;
    let cells: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(cells, ["fine-operator", "1.0.0", "Succeeded", "-", expires.as_str().unwrap(), "-"]);
    let yaml: Vec<Value> = serde_saphyr::from_str(&status(cluster, &["-n", "fine", "-o", "yaml"]).await).unwrap();
    assert!(yaml.len() == 1 && rows.contains(&yaml[0]), "{yaml:?}");
    let wide = status(cluster, &["-n", "unapproved", "-o", "wide"]).await;
    for cell in ["NotInstalled", "1.0.0 (NeedsApproval)", "olm/shop", "Manual", "RequiresApproval"] {
        assert!(wide.contains(cell), "{cell} is not in {wide}");
    }
}

async fn makes_do_with_a_tenants_rights(cluster: &Cluster) {
    let rules = json!([
        { "apiGroups": ["operators.coreos.com", "apps"], "resources": ["*"], "verbs": ["get", "list"] },
        { "apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"] },
    ]);
    let kubeconfig = kubeconfig_of(cluster, "system:serviceaccount:default:tenant");
    let cases =
        [("bad-image", json!("ImagePullBackOff"), "catalogsources in olm"), ("fine", Value::Null, "secrets in fine")];
    for (namespace, reason, unseen) in cases {
        grant(cluster, ("default", "tenant"), Some(namespace), "tenant", &rules).await;
        let found = detail(cluster, namespace, &["--kubeconfig", &kubeconfig]).await;
        assert!(
            found["cause"]["reason"] == reason && found["notes"][0].as_str().unwrap().contains(unseen),
            "{found:#}"
        );
    }
    let everywhere = cluster.marline(&["status", "-A", "--kubeconfig", &kubeconfig]).await.unwrap();
    assert_refused(&everywhere, &["you may not list clusterserviceversions", "-n"]);
}

async fn follows_an_approval(cluster: &Cluster) {
    let mut watch = command(cluster, &["-w", "-n", "unapproved"]).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next_row = async || loop {
        let line = tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        if line.starts_with("unapproved-operator") {
            return line;
        }
    };
    let mut row = next_row().await;
    assert!(row.contains("NeedsApproval"), "{row}");
    let is_silent = tokio::time::timeout(REPAIR_TIME / 2, next_row()).await.is_err();
    assert!(is_silent, "it printed with nothing changed");

    let plans = cluster.namespaced(e2e::Kind::new("operators.coreos.com/v1alpha1", "installplans"), "unapproved");
    let plan = plans.list().await.unwrap().remove(0);
    plans.patch(name_of(&plan), &json!({ "spec": { "approved": true } })).await.unwrap();
    while !row.contains("Succeeded") {
        row = next_row().await;
    }
}
