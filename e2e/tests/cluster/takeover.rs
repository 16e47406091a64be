//! Stop OLM, start marline; and the way back.

use std::time::Duration;

use e2e::{Cluster, Installed, Marline, PATIENCE, SampleCatalog, eventually, has_condition, kind};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::net::TcpSocket;

use crate::scenario::*;
use crate::support::*;
use crate::{doctor, olm_state, rotation, status};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The namespace of the operator in the corpus's snapshot.
const SNAPSHOT: &str = "widgets";
const PACKAGES: &str = "v1.packages.operators.coreos.com";

/// Every object that OLM made for the operator, and the pods.
async fn identities(operator: &Installed<'_>) -> Vec<Value> {
    let kinds = [
        kind::MUTATING_WEBHOOKS,
        kind::VALIDATING_WEBHOOKS,
        kind::CLUSTER_ROLE,
        kind::CLUSTER_ROLE_BINDING,
        kind::ROLE,
        kind::ROLE_BINDING,
        kind::SERVICE,
        kind::SECRET,
        kind::DEPLOYMENT,
    ];
    let mut objects = operator.objects(kind::POD).list().await.unwrap();
    objects.push(operator.cluster.namespaced(kind::CSV, "default").get(operator.bundle.csv_name()).await.unwrap());
    for kind in kinds {
        objects.extend(operator.cluster.all(kind).list_labelled("olm.managed=true").await.unwrap());
    }
    // The snapshot is alone on its cluster. Its API has no version `v1alpha1`, which the sample's has.
    objects.retain(|object| match operator.namespace.as_str() {
        SNAPSHOT => !name_of(object).contains("-v1alpha1-"),
        namespace => object["metadata"].to_string().contains(namespace),
    });
    objects
        .iter()
        .map(|object| &object["metadata"])
        .map(|metadata| {
            json!([
                metadata["name"],
                metadata["uid"],
                metadata["annotations"]["olmcahash"],
                metadata["labels"]["olm.deployment-spec-hash"],
                metadata["labels"]["olm.webhook-description-hash"]
            ])
        })
        .collect()
}

/// The wait for a certificate to expire with no controller running is the time to do what OLM does.
#[tokio::test]
async fn marline_adopts_what_olm_left_and_renews_what_ends_or_has_expired() {
    let cluster = Cluster::start().await.unwrap();
    let expiring = rotation::left_to_expire(&cluster).await;
    let (lasting, ending, ()) = tokio::join!(
        olm_state::install(&cluster, "lasting", DAY * 700),
        olm_state::install(&cluster, "ending", DAY),
        olm_state::start_olm(&cluster),
    );
    doctor::checks_what_olm_made(&ending).await;
    the_check_has_a_verdict_for_each_operator_and_catalog(&lasting).await;
    let (webhooks, hash) = (ending.webhook_names().await.unwrap(), ending.ca_hash().await.unwrap());
    let (traffic, before) = (lasting.traffic().await.unwrap(), identities(&lasting).await);
    let more_traffic = ending.traffic().await.unwrap();
    drop(waits_for_olm_to_stop(&lasting).await);
    let controller = Killable::new(cluster.start_controller(&FLAGS).unwrap());
    let expired = rotation::has_expired(&expiring).await;

    let (_, (), ()) = tokio::join!(
        with_kills(&controller, "ending", async { ending.rotated_from(&hash).await.unwrap() }),
        rotation::an_expired_certificate_is_reissued_once_and_outlives_its_pods(&expiring, &expired),
        stop_olm(&lasting),
    );
    is_adopted_in_place(&lasting, &before).await;
    assert_eq!(ending.webhook_names().await.unwrap(), webhooks);
    traffic.stop().await.assert_flawless();
    more_traffic.stop().await.assert_flawless();
    is_uninstalled(&lasting).await;

    controller.lock().await.kill();
    is_handed_back(&ending).await;
    a_second_takeover_restarts_nothing_and_olm_is_removed(&ending).await;
}

#[tokio::test]
#[ignore = "needs MARLINE_CORPUS"]
async fn so_it_does_with_the_corpus_snapshot_of_a_real_olm() {
    let cluster = Cluster::start().await.unwrap();
    let (operator, ()) = tokio::join!(olm_state::load_snapshot(&cluster, DAY * 700), olm_state::start_olm(&cluster));
    let (traffic, before) = (operator.traffic().await.unwrap(), identities(&operator).await);
    let _controller = waits_for_olm_to_stop(&operator).await;
    stop_olm(&operator).await;
    is_adopted_in_place(&operator, &before).await;
    traffic.stop().await.assert_flawless();
    is_uninstalled(&operator).await;
}

async fn takeover_check(cluster: &Cluster) -> String {
    cluster.marline(&["takeover", "--check", "-v"]).await.unwrap().succeeded().unwrap().stdout
}

async fn the_check_has_a_verdict_for_each_operator_and_catalog(lasting: &Installed<'_>) {
    let (cluster, csv) = (lasting.cluster, lasting.bundle.csv_name());
    let users_role = "ClusterRole templates.lasting.example.com-v1-edit";
    let all = takeover_check(cluster).await;
    assert!(all.contains("rotate the certificate") && all.contains(users_role), "{all}");

    // OLM's pods pull with the nodes' credentials, so it serves an image that marline cannot get.
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (address, sources) = (closed.local_addr().unwrap(), cluster.namespaced(kind::CATALOG_SOURCE, "olm"));
    let spec = json!({ "sourceType": "grpc", "image": format!("{address}/catalog:v1") });
    cluster.apply(&status::olm_object("CatalogSource", "olm", "private", spec)).await.unwrap();
    sources.patch_status("private", &json!({ "connectionState": { "lastObservedState": "READY" } })).await.unwrap();
    status::stock_shop(cluster, &SampleCatalog::new().inline(&status::plain("later"))).await;
    let annotate = async |value: Value| {
        lasting
            .objects(kind::CSV)
            .patch(csv, &json!({ "metadata": { "annotations": { "new": value } } }))
            .await
            .unwrap()
    };
    let lines = async || {
        let report = cluster.marline(&["takeover", "--check"]).await.unwrap();
        assert_refused(&report, &["olm/private cannot be read"]);
        report.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };

    let report = lines().await;
    let expected = [
        "ending ending-operator.v1.0.0 gets a new certificate in ending-operator-service-cert",
        "lasting lasting-operator.v1.0.0 is adopted, with no restart",
        "olm shop can be read (packages: 1)",
    ];
    assert!(report.len() == 11 && expected.iter().all(|line| report.contains(&(*line).into())), "{report:#?}");
    annotate("value".into()).await;
    let report = lines().await;
    assert!(report.iter().any(|line| line.contains("v1.0.0 restarts the pods of lasting-operator")), "{report:#?}");
    sources.delete("private").await.unwrap();
    let all = takeover_check(cluster).await;
    assert!(all.contains(users_role), "{all}");
    annotate(Value::Null).await;
}

async fn scale(cluster: &Cluster, namespace: &str, name: &str, replicas: u8) {
    let patch = json!({ "spec": { "replicas": replicas } });
    cluster.namespaced(kind::DEPLOYMENT, namespace).patch(name, &patch).await.unwrap();
}

async fn awaits_approval(cluster: &Cluster) {
    let is_waiting = |live: &Value| has_condition(live, "InstallPlanPending");
    until(&cluster.namespaced(kind::SUBSCRIPTION, "later"), "wanted", PATIENCE, is_waiting).await;
}

/// No controller runs at first.
async fn is_handed_back(operator: &Installed<'_>) {
    let (cluster, first_hash) = (operator.cluster, operator.ca_hash().await.unwrap());
    operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
    let rotation = "Secret ending/ending-operator-service-cert is in a rotation";
    assert_refused(&cluster.marline(&["handback", "--check"]).await.unwrap(), &[rotation]);
    assert_refused(&cluster.marline(&["handback"]).await.unwrap(), &[rotation, "start its controller"]);

    create_group(cluster, "later", "own", json!({ "targetNamespaces": ["later"] })).await;
    status::subscribe_to_shop(cluster, "later", json!({ "installPlanApproval": "Manual" })).await;
    cluster.deploy_marline(&["--settle=1s"]).await.unwrap();
    awaits_approval(cluster).await;
    let registration = until(&cluster.all(kind::API_SERVICE), PACKAGES, PATIENCE, |_| true).await;

    let (traffic, hash) = (operator.traffic().await.unwrap(), operator.rotated_from(&first_hash).await.unwrap());
    operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
    let said = cluster.marline(&["handback"]).await.unwrap().succeeded().unwrap();
    println!("{}{}", said.stderr, said.stdout);
    traffic.stop().await.assert_flawless();

    assert_eq!(cluster.marline_pods().await.unwrap(), Vec::<Value>::new());
    // With marline stopped, a rotation that had not ended never would.
    operator.rotated_from(&hash).await.unwrap();
    assert_eq!(cluster.namespaced(kind::INSTALL_PLAN, "later").list().await.unwrap(), Vec::<Value>::new());
    let waiting = cluster.namespaced(kind::SUBSCRIPTION, "later").get("wanted").await.unwrap()["status"].take();
    assert!(["state", "currentCSV", "installPlanRef"].iter().all(|field| waiting[field].is_null()), "{waiting}");
    for subscription in cluster.all(kind::SUBSCRIPTION).list().await.unwrap() {
        assert!(!subscription["status"].to_string().contains(r#""type":"Ready""#), "{subscription}");
    }
    assert_eq!(cluster.namespaced(kind::DEPLOYMENT, "olm").get("olm-operator").await.unwrap()["spec"]["replicas"], 1);

    // As a marline that was killed leaves it.
    let apis = cluster.all(kind::API_SERVICE);
    let (api_version, spec) = (kind::API_SERVICE.api_version().to_owned(), &registration["spec"]);
    let stale =
        json!({ "apiVersion": api_version, "kind": "APIService", "metadata": { "name": PACKAGES }, "spec": spec });
    apis.apply(&stale).await.unwrap();
    cluster.marline(&["handback"]).await.unwrap().succeeded().unwrap();
    assert_eq!(apis.find(PACKAGES).await.unwrap(), None);
    let left = cluster.marline(&["handback", "--check"]).await.unwrap().succeeded().unwrap();
    assert_eq!(left.stdout, "Nothing was written.\n");
}

async fn a_second_takeover_restarts_nothing_and_olm_is_removed(operator: &Installed<'_>) {
    let (cluster, pods) = (operator.cluster, operator.pod_uids().await.unwrap());
    let parts = olm_state::add_the_rest_of_olm(cluster).await;
    let remove = async |flags: &[&str]| cluster.marline(&[&["takeover", "--remove-olm"], flags].concat()).await;
    assert_refused(&remove(&[]).await.unwrap(), &["olm-operator still runs"]);

    scale(cluster, "olm", "olm-operator", 0).await;
    scale(cluster, "marline-system", "marline", 1).await;
    awaits_approval(cluster).await;
    let listed = eventually("OLM's pods to go", PATIENCE, async || remove(&["--check"]).await?.succeeded()).await;
    for (objects, name) in &parts {
        assert!(listed.stdout.contains(name) && objects.find(name).await.unwrap().is_some(), "{name}: {listed:#?}");
    }
    remove(&[]).await.unwrap().succeeded().unwrap();
    for (objects, name) in &parts {
        gone(objects, name).await;
    }
    assert_eq!(operator.pod_uids().await.unwrap(), pods);
    cluster.namespaced(kind::CATALOG_SOURCE, "olm").get("shop").await.unwrap();
}

async fn deployment_name(operator: &Installed<'_>) -> String {
    name_of(&operator.deployment().await.unwrap()).to_owned()
}

async fn waits_for_olm_to_stop(operator: &Installed<'_>) -> Marline {
    let (cluster, mark) = (operator.cluster, operator.cluster.audit().mark());
    let controller = cluster.start_controller(&["--settle=1s"]).unwrap();
    eventually("marline to say so", PATIENCE, async || controller.log().contains("OLM is still running")).await;
    let report = takeover_check(cluster).await;
    let adopts =
        format!("adopt Deployment {}/{}, with no restart", operator.namespace, deployment_name(operator).await);
    assert!(report.contains(&adopts) && report.contains("OLM is still running"), "{report}");
    assert!(mark.requests().unwrap().iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())));
    controller
}

/// Returns once marline has taken the operator's Deployment over.
async fn stop_olm(operator: &Installed<'_>) {
    scale(operator.cluster, "olm", "olm-operator", 0).await;
    let is_adopted = |live: &Value| !live["metadata"]["managedFields"].to_string().contains("\"olm\"");
    until(&operator.objects(kind::DEPLOYMENT), &deployment_name(operator).await, PATIENCE, is_adopted).await;
}

async fn is_adopted_in_place(operator: &Installed<'_>, before: &[Value]) {
    let (cluster, csv) = (operator.cluster, operator.bundle.csv_name());
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    assert_eq!(identities(operator).await, before);
    let shown = operator.shows("Succeeded").await.unwrap();
    assert_eq!(shown, "Succeeded InstallSucceeded: install strategy completed with no errors");
    let report = takeover_check(cluster).await;
    assert!(report.contains("\n0 changes"), "{report}");

    // What the approved InstallPlan holds comes back, and what OLM's manager owned can be removed.
    let bindings = cluster.all(kind::CLUSTER_ROLE_BINDING);
    let labelled = operator.labelled(kind::CLUSTER_ROLE_BINDING).await.unwrap();
    let binding = labelled.into_iter().find(|live| name_of(live).starts_with(csv)).unwrap();
    bindings.delete(name_of(&binding)).await.unwrap();
    until(&bindings, name_of(&binding), REPAIR_TIME, |live| live["subjects"] == binding["subjects"]).await;
    let properties = "operatorframework.io/properties";
    let removal = json!({ "metadata": { "annotations": { properties: null } } });
    operator.objects(kind::CSV).patch(csv, &removal).await.unwrap();
    let is_removed = |live: &Value| live["spec"]["template"]["metadata"]["annotations"][properties].is_null();
    until(&operator.objects(kind::DEPLOYMENT), &deployment_name(operator).await, REPAIR_TIME, is_removed).await;
}

async fn is_uninstalled(operator: &Installed<'_>) {
    let (cluster, package) = (operator.cluster, deployment_name(operator).await);
    cluster.marline(&["uninstall", &package, "-n", &operator.namespace]).await.unwrap().succeeded().unwrap();
    // The OperatorCondition's binding is the garbage collector's to remove.
    let are_gone = async || {
        let bindings = cluster.all(kind::ROLE_BINDING).list_labelled("olm.managed=true").await.unwrap();
        !bindings.iter().any(|binding| operator.namespace == SNAPSHOT || name_of(binding).starts_with(&package))
    };
    eventually("the bindings to go", PATIENCE, are_gone).await;
}
