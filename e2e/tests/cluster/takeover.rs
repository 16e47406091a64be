//! Stop OLM, start marline.

use std::time::Duration;

use e2e::{Cluster, Installed, Marline, PATIENCE, eventually, kind};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use crate::scenario::*;
use crate::support::*;
use crate::{doctor, olm_state, rotation};

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// The namespace of the operator in the corpus's snapshot.
const SNAPSHOT: &str = "widgets";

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
    assert!(takeover_check(&cluster).await.contains("rotate the certificate"));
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
    cluster.marline(&["takeover", "--check"]).await.unwrap().succeeded().unwrap().stdout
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
    assert!(mark.requests().unwrap().iter().all(|request| ["list", "watch"].contains(&request.verb.as_str())));
    controller
}

/// Returns once marline has taken the operator's Deployment over.
async fn stop_olm(operator: &Installed<'_>) {
    let deployments = operator.cluster.namespaced(kind::DEPLOYMENT, "olm");
    deployments.patch("olm-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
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
