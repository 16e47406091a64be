//! The harness itself: it must blame marline for nothing, and miss no gap that marline leaves.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::ensure;
use base64::prelude::{BASE64_STANDARD, Engine};
use e2e::sample_operator::FINALIZER;
use e2e::{
    Cluster, ControllerIdentity, MISSING_IMAGE, Objects, Options, SampleBundle, ServingCert, Tally, Traffic,
    eventually, has_condition, kind,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::hand_wired::{self, NAME, PATIENCE};
use crate::scenario::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![cluster, restarts_and_added_cas_fail_no_request_and_a_rollout_with_no_drain_does]
}

async fn restarts_and_added_cas_fail_no_request_and_a_rollout_with_no_drain_does(cluster: &Cluster) {
    let bundle = hand_wired::install(cluster).await;
    let traffic = Traffic::start(cluster, &bundle, NAME).await.unwrap();

    for _ in 0..5 {
        add_conversion_ca(cluster, &bundle).await;
        sleep(Duration::from_millis(200)).await;
    }
    eventually("a container to restart", PATIENCE, async || {
        let pods = hand_wired::rolled_out(cluster).await;
        pods.iter().any(|pod| pod["status"]["containerStatuses"][0]["restartCount"] != 0)
    })
    .await;
    traffic.stop().await.assert_flawless();

    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"example.com/restarted": "once"}}}}});
    let rollout = async {
        cluster.namespaced(kind::DEPLOYMENT, NAME).patch(NAME, &restart).await.unwrap();
        hand_wired::rolled_out(cluster).await;
    };
    let undrained = traffic_after(cluster, &bundle, rollout).await;
    assert!(undrained.failed > 0 && undrained.unchecked == 0, "{undrained:#?}");
}

/// Any change to a CRD makes each API server rebuild its storage for that kind, under the requests in flight.
async fn add_conversion_ca(cluster: &Cluster, bundle: &SampleBundle) {
    let path = "/spec/conversion/webhook/clientConfig/caBundle";
    let crds = cluster.all(kind::CRD);
    let crd = crds.get(&bundle.crd_name()).await.unwrap();
    let mut cas = BASE64_STANDARD.decode(crd.pointer(path).and_then(Value::as_str).unwrap()).unwrap();
    cas.extend(ServingCert::issue("other.example.com").unwrap().ca.bytes());
    let patch = json!([{"op": "replace", "path": path, "value": BASE64_STANDARD.encode(cas)}]);
    crds.patch(&bundle.crd_name(), &patch).await.unwrap();
}

#[tokio::test]
async fn a_cluster_without_marline_is_as_strict_as_a_real_one_and_leaves_nothing_behind() {
    let options = Options { controller_identity: ControllerIdentity::OwnName, ..Options::default() };
    let cluster = Cluster::start_with(options).await.unwrap();
    share_cluster(
        2,
        scenarios![
            &cluster,
            the_sample_operator_serves_and_every_gap_in_its_wiring_is_seen,
            pods_say_why_they_wait_and_only_marline_is_audited
        ],
    )
    .await;

    let folder = cluster.folder().to_owned();
    assert!(!processes_using(&folder).is_empty());
    drop(cluster);
    assert_eq!(processes_using(&folder), [""; 0]);
    assert!(!folder.exists());
}

async fn the_sample_operator_serves_and_every_gap_in_its_wiring_is_seen(cluster: &Cluster) {
    let bundle = hand_wired::install(cluster).await;

    the_aggregated_api_is_available(cluster, &bundle).await;
    the_operator_releases_its_finalizer(cluster, &bundle).await;

    let configurations = cluster.all(kind::VALIDATING_WEBHOOKS);
    let ca_bundle = "/webhooks/0/clientConfig/caBundle";
    let set_ca = async |ca: Value| {
        configurations.patch(NAME, &json!([{"op": "replace", "path": ca_bundle, "value": ca}])).await.unwrap();
    };
    let right_ca = configurations.get(NAME).await.unwrap().pointer(ca_bundle).unwrap().clone();
    let wrong_ca = ServingCert::issue("other.example.com").unwrap().ca_bundle();

    let distrusted = traffic_after(cluster, &bundle, set_ca(wrong_ca.into())).await;
    assert!(distrusted.failed > 0 && distrusted.unchecked == 0, "{distrusted:#?}");
    assert!(distrusted.errors[0].contains("unknown authority"), "{distrusted:#?}");
    set_ca(right_ca).await;

    let unguarded = traffic_after(cluster, &bundle, async { configurations.delete(NAME).await.unwrap() }).await;
    assert!(unguarded.unchecked > 0 && unguarded.failed == 0, "{unguarded:#?}");
}

async fn the_aggregated_api_is_available(cluster: &Cluster, bundle: &SampleBundle) {
    let report = eventually("the aggregated API to answer", PATIENCE, async || {
        let api_service = cluster.all(kind::API_SERVICE).get("v1.reports.sample.example.com").await?;
        ensure!(has_condition(&api_service, "Available"), "{}", api_service["status"]);
        cluster.all(bundle.reports()).get("summary").await
    })
    .await;
    assert_eq!(report["kind"], "Report");

    let system = cluster.namespaced(kind::CONFIG_MAP, "kube-system");
    let authentication = system.get("extension-apiserver-authentication").await.unwrap();
    assert!(authentication["data"]["requestheader-client-ca-file"].is_string());
}

async fn the_operator_releases_its_finalizer(cluster: &Cluster, bundle: &SampleBundle) {
    let templates = cluster.namespaced(bundle.templates("v1"), NAME);
    let created = eventually("a Template", PATIENCE, async || templates.apply(&bundle.template("v1", "web", 1)).await);
    assert_eq!(created.await["metadata"]["finalizers"], json!([FINALIZER]));

    templates.delete("web").await.unwrap();
    eventually("the Template to go", PATIENCE, async || templates.find("web").await.unwrap().is_none()).await;
}

async fn traffic_after(cluster: &Cluster, bundle: &SampleBundle, damage: impl Future<Output = ()>) -> Tally {
    let traffic = Traffic::start(cluster, bundle, NAME).await.unwrap();
    damage.await;
    sleep(Duration::from_secs(1)).await;
    traffic.stop().await
}

async fn pods_say_why_they_wait_and_only_marline_is_audited(cluster: &Cluster) {
    let mark = cluster.audit().mark();
    let pods = cluster.namespaced(kind::POD, "default");

    pods.create(&pod("unpullable", MISSING_IMAGE, false)).await.unwrap();
    pods.create(&pod("mounting", "example.com/other:1", true)).await.unwrap();
    pods.create(&pod("not-mounting", "example.com/other:1", false)).await.unwrap();
    pods.create(&pod("certless", "example.com/operators/sample:1", false)).await.unwrap();

    waits_with(&pods, "unpullable", "ImagePullBackOff").await;
    waits_with(&pods, "mounting", "ContainerCreating").await;
    waits_with(&pods, "certless", "CrashLoopBackOff").await;
    becomes_ready(&pods, "not-mounting").await;
    cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "late"}})).await.unwrap();
    becomes_ready(&pods, "mounting").await;

    let nodes = Objects::new(&cluster.marline_client().await.unwrap(), &kind::NODE, None);
    nodes.delete("local").await.unwrap_err();
    let write = eventually("the audit entry", PATIENCE, async || mark.writes().unwrap().pop()).await;
    assert_eq!((&*write.verb, &*write.resource, &*write.name, write.code), ("delete", "nodes", "local", 403));
    assert_eq!(mark.requests().unwrap(), [write]);
    assert_eq!(cluster.audit().mark().requests().unwrap(), []);
}

fn pod(name: &str, image: &str, mounts_secret: bool) -> Value {
    let mounts = mounts_secret.then(|| json!([{"name": "late", "mountPath": "/late"}]));
    json!({
        "metadata": {"name": name},
        "spec": {
            "volumes": [{"name": "late", "secret": {"secretName": "late"}}],
            "containers": [{"name": "main", "image": image, "args": ["--admission-port=9443"], "volumeMounts": mounts}],
        },
    })
}

async fn waits_with(pods: &Objects, name: &str, reason: &str) {
    eventually(&format!("{name} to report {reason}"), PATIENCE, async || {
        pods.get(name).await.unwrap()["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == reason
    })
    .await;
}

async fn becomes_ready(pods: &Objects, name: &str) {
    let is_ready = async || has_condition(&pods.get(name).await.unwrap(), "Ready");
    eventually(&format!("{name} to be ready"), PATIENCE, is_ready).await;
}

#[tokio::test]
async fn a_cluster_whose_owner_is_killed_leaves_nothing_behind() {
    let _turn = Cluster::take_turn().await;
    let mut owner = Command::new(env!("CARGO_BIN_EXE_e2e")).arg("up").stdout(Stdio::piped()).spawn().unwrap();
    let mut kubeconfig = String::new();
    BufReader::new(owner.stdout.take().unwrap()).read_line(&mut kubeconfig).unwrap();
    let folder = Path::new(kubeconfig.trim()).parent().expect("`e2e up` prints its kubeconfig");
    let running = processes_using(folder);

    owner.kill().unwrap();
    owner.wait().unwrap();

    assert!(running.iter().any(|command| command.contains("kube-apiserver")), "{running:?}");
    eventually("all of it to be gone", PATIENCE, async || processes_using(folder).is_empty() && !folder.exists()).await;
}

/// The command lines that name `folder`, or whose process has its output there.
fn processes_using(folder: &Path) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    processes
        .filter_map(|process| {
            let command = fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " ");
            let logs_there = fs::read_link(process.join("fd/1")).is_ok_and(|output| output.starts_with(folder));
            (logs_there || command.contains(folder.to_str()?)).then_some(command)
        })
        .collect()
}
