//! What a cluster may do to marline itself: run OLM beside it, lack its CRDs, go back in time, or fall silent.

use std::time::Duration;

use e2e::{Cluster, Installed, Marline, PATIENCE, Relay, eventually, kind};
use futures::StreamExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::Event;
use marline_client::Api;
use marline_client::watch::Source;
use marline_model::Kind;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::resilience::{logs, user_role};
use crate::scenario::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![cluster, a_watch_gets_past_a_connection_that_goes_silent]
}

#[tokio::test]
async fn marline_yields_to_olm_alone_and_outlasts_missing_crds_and_a_restored_etcd() {
    let (cluster, mut controller) = start().await;
    let operator = install(&cluster, "lasting").await;
    yields_to_olm_in_any_namespace_until_it_is_scaled_to_zero(&operator, &controller).await;
    does_without_the_crds_that_rotations_do_not_need(&operator, &mut controller).await;
    forgets_what_a_restore_has_undone(&operator).await;
    assert!(controller.is_running());
}

/// Deletes something of marline's, and returns how to wait for it to be back.
async fn damage(operator: &Installed<'_>) -> impl Future<Output = Value> {
    let (roles, role) = (operator.cluster.all(kind::CLUSTER_ROLE), user_role(operator).await);
    roles.delete(name_of(&role)).await.unwrap();
    async move { until(&roles, name_of(&role), PATIENCE, |_| true).await }
}

async fn yields_to_olm_in_any_namespace_until_it_is_scaled_to_zero(operator: &Installed<'_>, controller: &Marline) {
    let cluster = operator.cluster;
    let start = async |namespace: &str| {
        let labels = json!({ "app": "olm" });
        // Its pod never becomes ready.
        let pod = json!({ "containers": [{ "name": "olm", "image": "example.com/olm:missing" }] });
        let template = json!({ "metadata": { "labels": labels }, "spec": pod });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        let deployments = cluster.namespaced(kind::DEPLOYMENT, namespace);
        deployments.create(&json!({ "metadata": { "name": "olm-operator" }, "spec": spec })).await.unwrap();
        until(&deployments, "olm-operator", PATIENCE, |live| live["status"]["replicas"] == 1).await;
        deployments
    };
    let everything = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    for (namespace, scope) in [("tenant", Some("tenant")), ("elsewhere", None)] {
        cluster.create_namespace(namespace).await.unwrap();
        grant(cluster, (namespace, "default"), scope, namespace, &everything).await;
    }

    start("tenant").await;
    damage(operator).await.await;
    assert!(!controller.log().contains("OLM"), "{}", controller.log());

    let olm = start("elsewhere").await;
    logs(controller, "OLM is still running, as Deployment elsewhere/olm-operator;").await;
    let (mark, repair) = (cluster.audit().mark(), damage(operator).await);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let mut writes = mark.writes().unwrap();
    writes.retain(|write| write.resource != "subjectaccessreviews");
    assert_eq!(writes, []);
    olm.patch("olm-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
    repair.await;
}

async fn does_without_the_crds_that_rotations_do_not_need(operator: &Installed<'_>, controller: &mut Marline) {
    let (cluster, crds) = (operator.cluster, operator.cluster.all(kind::CRD));
    let mut removed = Vec::new();
    controller.kill();
    for plural in ["operatorconditions", "operators", "installplans", "subscriptions", "olmconfigs"] {
        let name = format!("{plural}.operators.coreos.com");
        removed.push(json!({ "metadata": { "name": name }, "spec": crds.get(&name).await.unwrap()["spec"] }));
        crds.delete(&name).await.unwrap();
        gone(&crds, &name).await;
    }
    controller.restart_and_wait().await.unwrap();
    logs(controller, "does not serve operatorconditions; run marline setup --crds-only").await;
    operator.rotate().await.unwrap();
    damage(operator).await.await;
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    assert!(!controller.log().contains("cannot create Operator"), "{}", controller.log());

    for crd in removed {
        crds.create(&crd).await.unwrap();
    }
    until(&operator.objects(kind::OPERATOR_CONDITION), operator.bundle.csv_name(), PATIENCE, |_| true).await;
}

async fn forgets_what_a_restore_has_undone(operator: &Installed<'_>) {
    let cluster = operator.cluster;
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    let webhooks = async || operator.labelled(kind::VALIDATING_WEBHOOKS).await.unwrap();
    let before = webhooks().await;
    cluster.back_up_etcd().unwrap();

    // The restored cluster will not reach these resourceVersions for a long time.
    for index in 0..300 {
        let name = format!("later-{index}");
        cluster.apply(&core_object("ConfigMap", "default", &name)).await.unwrap();
    }
    damage(operator).await.await;
    let mut definitions = operator.csv().await.unwrap()["spec"]["webhookdefinitions"].take();
    definitions.as_array_mut().unwrap().retain(|webhook| webhook["type"] != "ValidatingAdmissionWebhook");
    let patch = json!({ "spec": { "webhookdefinitions": definitions } });
    operator.objects(kind::CSV).patch(operator.bundle.csv_name(), &patch).await.unwrap();
    eventually("the webhook to go", PATIENCE, async || webhooks().await.is_empty()).await;

    cluster.restore_etcd().await.unwrap();
    damage(operator).await.await;
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    assert_eq!(webhooks().await, before);
}

/// Relays to `server`. At each change of `silence`, the connections that are open stay so, and carry nothing more.
async fn relay(listener: TcpListener, server: String, silence: watch::Sender<()>) {
    loop {
        let (mut near, _) = listener.accept().await.unwrap();
        let (mut far, mut silence) = (TcpStream::connect(&server).await.unwrap(), silence.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                _ = silence.changed() => std::future::pending().await,
            }
        });
    }
}

async fn a_watch_gets_past_a_connection_that_goes_silent(cluster: &Cluster) {
    tokio::join!(goes_silent(cluster, "direct"), goes_silent(cluster, "http"), goes_silent(cluster, "socks5"));
}

async fn goes_silent(cluster: &Cluster, proxy_scheme: &str) {
    let kubeconfig = Kubeconfig::read_from(cluster.marline_kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let (listener, silence) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(()));
    let server = config.cluster_url.authority().unwrap().to_string();
    let address = listener.local_addr().unwrap().to_string();
    let proxy = match proxy_scheme {
        "http" => Some(Relay::proxy(&address).await.unwrap()),
        "socks5" => Some(Relay::socks(&address).await.unwrap()),
        _ => None,
    };
    config.cluster_url = format!("https://{address}").parse().unwrap();
    config.proxy_url = proxy.as_ref().map(|proxy| format!("{proxy_scheme}://{}", proxy.address()).parse().unwrap());
    let relaying = tokio::spawn(relay(listener, server, silence.clone()));

    let namespace = &format!("silent-{proxy_scheme}");
    cluster.create_namespace(namespace).await.unwrap();
    let api = Api::lasting(config, "e2e", PATIENCE).unwrap();
    let mut events = Source { namespace, ..Source::all(Kind::CONFIG_MAP) }.follow(&api);
    while !matches!(events.next().await, Some(Event::InitDone)) {}
    let mut is_seen = async |name: &str| {
        cluster.apply(&core_object("ConfigMap", namespace, name)).await.unwrap();
        while !matches!(events.next().await, Some(Event::Apply(seen) | Event::InitApply(seen)) if seen.name() == name) {
        }
    };
    is_seen("before").await;
    silence.send_replace(());
    // Without pings, it would take 295 s.
    tokio::time::timeout(PATIENCE, is_seen("after")).await.unwrap();
    assert!(proxy.is_none_or(|proxy| proxy.was_used()));
    relaying.abort();
}
