//! Stop OLM, start marline.

use std::time::Duration;

use e2e::{Cluster, Installed, PATIENCE, eventually, has_condition, kind};
use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use crate::olm_state;
use crate::support::*;

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Every object that OLM made, and the pods. The users' roles are left out, since the operator's API was renamed.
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
    objects.push(operator.cluster.namespaced(kind::CSV, "default").get("widgets.v1.0.0").await.unwrap());
    for kind in kinds {
        objects.extend(operator.cluster.all(kind).list_labelled("olm.managed=true").await.unwrap());
    }
    objects.retain(|object| !name_of(object).contains("-v1alpha1-"));
    objects
        .iter()
        .map(|object| &object["metadata"])
        .map(|metadata| {
            json!([
                metadata["name"],
                metadata["uid"],
                metadata["labels"]["olm.deployment-spec-hash"],
                metadata["labels"]["olm.webhook-description-hash"]
            ])
        })
        .collect()
}

#[tokio::test]
#[ignore = "needs MARLINE_CORPUS"]
async fn marline_waits_for_olm_to_stop_and_then_adopts_everything_in_place() {
    let cluster = Cluster::start().await.unwrap();
    let operator = olm_state::load(&cluster, DAY * 700).await;
    let traffic = operator.traffic().await.unwrap();
    let (before, hash) = (identities(&operator).await, operator.ca_hash().await.unwrap());

    cluster.create_namespace("olm").await.unwrap();
    let labels = json!({ "app": "olm-operator" });
    let template = json!({
        "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "olm", "image": "example.com/olm" }] },
    });
    let olm = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "olm-operator" },
        "spec": { "selector": { "matchLabels": labels }, "template": template },
    });
    let deployments = cluster.namespaced(kind::DEPLOYMENT, "olm");
    deployments.create(&olm).await.unwrap();
    until(&deployments, "olm-operator", PATIENCE, |live| has_condition(live, "Available")).await;

    let mark = cluster.audit().mark();
    let controller = cluster.start_controller(&["--settle=1s"]).unwrap();
    eventually("marline to say so", PATIENCE, async || controller.log().contains("OLM is still running")).await;
    let report = cluster.marline(&["takeover", "--check"]).await.unwrap().succeeded().unwrap().stdout;
    println!("{report}");
    assert!(
        report.contains("adopt Deployment widgets/widgets, with no restart") && report.contains("OLM is still running")
    );
    assert!(mark.requests().unwrap().iter().all(|request| ["list", "watch"].contains(&request.verb.as_str())));

    deployments.patch("olm-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
    let is_adopted = |live: &Value| !live["metadata"]["managedFields"].to_string().contains("\"olm\"");
    until(&operator.objects(kind::DEPLOYMENT), "widgets", PATIENCE, is_adopted).await;
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    assert_eq!((identities(&operator).await, operator.ca_hash().await.unwrap()), (before, hash));
    assert_eq!(
        operator.shows("Succeeded").await.unwrap(),
        "Succeeded InstallSucceeded: install strategy completed with no errors"
    );
    assert!(cluster.marline(&["takeover", "--check"]).await.unwrap().stdout.contains("\n0 changes"));

    // What the approved InstallPlan holds comes back, and what OLM's manager owned can be removed.
    let binding = operator
        .labelled(kind::CLUSTER_ROLE_BINDING)
        .await
        .unwrap()
        .into_iter()
        .find(|live| name_of(live).starts_with("widgets.v1"))
        .unwrap();
    cluster.all(kind::CLUSTER_ROLE_BINDING).delete(name_of(&binding)).await.unwrap();
    until(&cluster.all(kind::CLUSTER_ROLE_BINDING), name_of(&binding), REPAIR_TIME, |live| {
        live["subjects"] == binding["subjects"]
    })
    .await;
    let properties = "operatorframework.io/properties";
    operator
        .objects(kind::CSV)
        .patch("widgets.v1.0.0", &json!({ "metadata": { "annotations": { properties: null } } }))
        .await
        .unwrap();
    until(&operator.objects(kind::DEPLOYMENT), "widgets", REPAIR_TIME, |live| {
        live["spec"]["template"]["metadata"]["annotations"][properties].is_null()
    })
    .await;
    traffic.stop().await.assert_flawless();

    cluster.marline(&["uninstall", "widgets", "-n", "widgets"]).await.unwrap().succeeded().unwrap();
    // The OperatorCondition's binding is the garbage collector's to remove.
    let bindings = cluster.all(kind::ROLE_BINDING);
    eventually("the bindings to go", PATIENCE, async || {
        bindings.list_labelled("olm.managed=true").await.unwrap().is_empty()
    })
    .await;
}

#[tokio::test]
#[ignore = "needs MARLINE_CORPUS"]
async fn a_certificate_of_olms_near_its_end_is_rotated_with_overlap_though_marline_is_killed() {
    let cluster = Cluster::start().await.unwrap();
    let operator = olm_state::load(&cluster, DAY).await;
    let traffic = operator.traffic().await.unwrap();
    let (webhooks, hash) = (operator.webhook_names().await.unwrap(), operator.ca_hash().await.unwrap());
    assert!(cluster.marline(&["takeover", "--check"]).await.unwrap().stdout.contains("rotate the certificate"));

    let mut controller = cluster.start_controller(&FLAGS).unwrap();
    with_kills(&mut controller, operator.rotated_from(&hash)).await.unwrap();
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    traffic.stop().await.assert_flawless();
    assert_eq!(operator.webhook_names().await.unwrap(), webhooks);
}
