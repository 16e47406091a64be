//! What marline made is repaired, a missing object of the bundle is reported, and other managers' fields stay.

use std::time::Duration;

use e2e::{Cluster, Objects, PATIENCE, SampleBundle, ServingCert, kind};
use serde_json::{Value, json};

use crate::rotation::ca_bundles;
use crate::scenario::*;
use crate::support::*;

fn set(path: &str, value: impl Into<Value>) -> Value {
    json!([{ "op": "add", "path": path, "value": value.into() }])
}

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_rival_injector_is_named_and_serve_waits_for_it,
        other_managers_fields_stay_through_a_rotation_and_an_upgrade,
        every_edit_and_deletion_is_repaired_in_time,
        a_missing_bundled_object_is_reported_while_the_rest_is_still_kept,
        the_latest_choice_of_replicas_holds
    ]
}

async fn the_latest_choice_of_replicas_holds(cluster: &Cluster) {
    let bundle = |version| without_webhooks(for_any_targets("scaled").version(version));
    let operator = cluster.install(bundle("1.0.0"), "scaled").await.unwrap();
    let deployments = operator.objects(kind::DEPLOYMENT);
    let stays_at = async |replicas: u8| {
        until(&deployments, "scaled-operator", PATIENCE, |live| live["spec"]["replicas"] == replicas).await;
        operator.quiet_for(Duration::from_secs(1)).await.unwrap();
        assert_eq!(operator.deployment().await.unwrap()["spec"]["replicas"], replicas);
    };
    let scale = async |replicas: u8| {
        let patch = json!({ "spec": { "replicas": replicas } }).to_string().into_bytes();
        let request = http::Request::patch("/apis/apps/v1/namespaces/scaled/deployments/scaled-operator/scale");
        let request = request.header("Content-Type", "application/merge-patch+json").body(patch).unwrap();
        cluster.client().request_text(request).await.unwrap();
        stays_at(replicas).await;
    };
    scale(3).await;
    scale(0).await;
    cluster.install(bundle("1.1.0"), "scaled").await.unwrap();
    stays_at(0).await;
    scale(3).await;
    cluster.install(bundle("1.2.0").replicas(2), "scaled").await.unwrap();
    stays_at(2).await;
}

async fn every_edit_and_deletion_is_repaired_in_time(cluster: &Cluster) {
    let operator = install(cluster, "drift").await;
    let first = async |kind| name_of(&operator.labelled(kind).await.unwrap()[0]).to_owned();
    let validating = (cluster.all(kind::VALIDATING_WEBHOOKS), first(kind::VALIDATING_WEBHOOKS).await);
    let mutating = (cluster.all(kind::MUTATING_WEBHOOKS), first(kind::MUTATING_WEBHOOKS).await);
    let crd = (cluster.all(kind::CRD), operator.bundle.crd_name());
    let service = (operator.objects(kind::SERVICE), operator.service_name());
    let deployment = (operator.objects(kind::DEPLOYMENT), operator.bundle.package());
    let [secret, role, binding] =
        [kind::SECRET, kind::ROLE, kind::ROLE_BINDING].map(|kind| (operator.objects(kind), operator.secret_name()));
    let delegator =
        (cluster.all(kind::CLUSTER_ROLE_BINDING), "drift-operator-service-system:auth-delegator:drift".to_owned());
    let reader =
        (cluster.namespaced(kind::ROLE_BINDING, "kube-system"), "drift-operator-service-auth-reader:drift".to_owned());
    let stranger = ServingCert::issue("localhost").unwrap().ca_bundle();
    let container = "/spec/template/spec/containers/0";

    // Each edit, and the part of the object that must come back.
    let edits: [(&(Objects, String), Value, &str); 19] = [
        (&validating, set("/webhooks/0/clientConfig/caBundle", stranger.clone()), "/webhooks"),
        (&validating, set("/webhooks/0/rules/0/operations", json!(["DELETE"])), "/webhooks"),
        (
            &validating,
            set("/webhooks/0/matchConditions", json!([{ "name": "off", "expression": "false" }])),
            "/webhooks",
        ),
        (&validating, set("/metadata/labels", json!({})), "/metadata/labels"),
        (&mutating, set("/webhooks/0/objectSelector", json!({ "matchLabels": { "only": "" } })), "/webhooks"),
        (&mutating, set("/webhooks/0/namespaceSelector", json!({ "matchLabels": { "only": "this" } })), "/webhooks"),
        (&mutating, set("/webhooks/0/failurePolicy", "Ignore"), "/webhooks"),
        (&mutating, set("/webhooks", json!([])), "/webhooks"),
        (&crd, set("/spec/conversion/webhook/clientConfig/caBundle", stranger), "/spec/conversion"),
        (&crd, set("/spec/conversion", json!({ "strategy": "None" })), "/spec/conversion"),
        (&service, set("/spec/selector/other", "label"), "/spec"),
        (&service, set("/spec/ports/0/port", 444), "/spec"),
        (&service, set("/spec/ports/0/targetPort", 1), "/spec"),
        (&secret, set("/metadata/labels", json!({})), "/metadata/labels"),
        (&role, set("/rules/0/verbs", json!(["*"])), "/rules"),
        (&delegator, set("/subjects/0/name", "other"), "/subjects"),
        (&deployment, set(&format!("{container}/image"), "example.com/other"), "/spec"),
        (&deployment, set(&format!("{container}/readinessProbe"), json!({ "tcpSocket": { "port": 8081 } })), "/spec"),
        (&deployment, set("/spec/template/metadata/annotations/olmcahash", "other"), "/spec"),
    ];
    for ((objects, name), edit, part) in edits {
        println!("{name}: {edit}");
        let before = objects.get(name).await.unwrap();
        assert_ne!(objects.patch(name, &edit).await.unwrap().pointer(part), before.pointer(part));
        // A Deployment's template is repaired at once, and its strategy when that rollout has been drained.
        let first = if *name == deployment.1 { "/spec/template" } else { part };
        until(objects, name, REPAIR_TIME, |after| after.pointer(first) == before.pointer(first)).await;
        until(objects, name, PATIENCE, |after| after.pointer(part) == before.pointer(part)).await;
    }

    let events = operator.objects(kind::EVENT);
    has_event(
        &events,
        "Warning EditReverted: Deployment drift/drift-operator had spec.template.spec.containers[0].image changed",
    )
    .await;
    for (objects, name) in [validating, mutating, service, role, binding, delegator, reader, secret, deployment] {
        let uid = objects.get(&name).await.unwrap()["metadata"]["uid"].take();
        objects.delete(&name).await.unwrap();
        until(&objects, &name, REPAIR_TIME, |after| after["metadata"]["uid"] != uid).await;
    }
    operator.quiet_for(Duration::from_secs(3)).await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    operator.traffic().await.unwrap();
}

async fn other_managers_fields_stay_through_a_rotation_and_an_upgrade(cluster: &Cluster) {
    let operator = install(cluster, "shared").await;
    let (configurations, name) =
        (cluster.all(kind::VALIDATING_WEBHOOKS), operator.labelled(kind::VALIDATING_WEBHOOKS).await.unwrap().remove(0));
    let platforms = json!([{ "key": "control-plane", "operator": "DoesNotExist" }]);
    let restart = json!({ "metadata": { "annotations": { "kubectl.kubernetes.io/restartedAt": "now" } } });
    operator.quiet_for(Duration::from_secs(1)).await.unwrap();

    let mark = cluster.audit().mark();
    configurations
        .patch(name_of(&name), &set("/webhooks/0/namespaceSelector/matchExpressions", platforms.clone()))
        .await
        .unwrap();
    operator
        .objects(kind::DEPLOYMENT)
        .patch("shared-operator", &json!({ "spec": { "replicas": 3, "template": restart } }))
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut writes = operator.writes_since(&mark).unwrap();
    writes.retain(|write| write.resource != "operators");
    assert_eq!(writes, []);

    operator.rotate().await.unwrap();
    let deployment =
        cluster.install(operator.bundle.clone().version("1.1.0"), "shared").await.unwrap().deployment().await.unwrap();
    assert_eq!(deployment["spec"]["replicas"], 3);
    assert_eq!(deployment["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"], "now");
    assert_eq!(
        configurations.get(name_of(&name)).await.unwrap()["webhooks"][0]["namespaceSelector"]["matchExpressions"],
        platforms
    );

    let events = operator.objects(kind::EVENT).list().await.unwrap();
    assert!(events.iter().all(|event| event["reason"] != "EditReverted"), "{events:#?}");

    // An admin's own scope comes and goes, and the platform's stays.
    let csvs = operator.objects(kind::CSV);
    let admins = json!({ "key": "tier", "operator": "Exists" });
    for (annotation, expressions) in [
        (json!(json!({ "matchExpressions": [admins] }).to_string()), json!([platforms[0], admins])),
        (Value::Null, platforms.clone()),
    ] {
        let patch = json!({ "metadata": { "annotations": { "marline/webhook-namespace-selector": annotation } } });
        csvs.patch("shared-operator.v1.1.0", &patch).await.unwrap();
        until(&configurations, name_of(&name), REPAIR_TIME, |live| {
            live["webhooks"][0]["namespaceSelector"]["matchExpressions"] == expressions
        })
        .await;
    }
}

async fn a_missing_bundled_object_is_reported_while_the_rest_is_still_kept(cluster: &Cluster) {
    let bundle = SampleBundle::new("reported").add_manifest(core_object("ConfigMap", "anywhere", "settings"));
    let operator = cluster.install(bundle, "reported").await.unwrap();

    operator.objects(kind::CONFIG_MAP).delete("settings").await.unwrap();
    operator.shows("missing from the bundle's objects: ConfigMap reported/settings").await.unwrap();
    let mut roles = operator.labelled(kind::CLUSTER_ROLE).await.unwrap();
    roles.retain(|role| role["rules"][0]["resources"] == json!(["templates"]) && role["aggregationRule"].is_null());
    cluster.all(kind::CLUSTER_ROLE).delete(name_of(&roles[0])).await.unwrap();
    until(&cluster.all(kind::CLUSTER_ROLE), name_of(&roles[0]), REPAIR_TIME, |role| role["rules"] == roles[0]["rules"])
        .await;

    let traffic = operator.traffic().await.unwrap();
    operator.rotate().await.unwrap();
    traffic.stop().await.assert_flawless();
    let webhook = operator.labelled(kind::MUTATING_WEBHOOKS).await.unwrap().remove(0);
    cluster.all(kind::MUTATING_WEBHOOKS).delete(name_of(&webhook)).await.unwrap();
    until(&cluster.all(kind::MUTATING_WEBHOOKS), name_of(&webhook), REPAIR_TIME, |_| true).await;
    assert!(operator.objects(kind::CONFIG_MAP).find("settings").await.unwrap().is_none());

    operator.run_install(&["--wait"]).await.unwrap().succeeded().unwrap();
    let is_clean = |csv: &Value| csv["status"]["message"] == "install strategy completed with no errors";
    until(&operator.objects(kind::CSV), operator.bundle.csv_name(), PATIENCE, is_clean).await;
}

async fn a_rival_injector_is_named_and_serve_waits_for_it(cluster: &Cluster) {
    let operator = install(cluster, "rival").await;
    let (before, old_bundle) = (operator.ca_hash().await.unwrap(), ca_bundles(&operator).await.remove(0));
    let mark = cluster.audit().mark();

    let patch = json!({ "spec": { "conversion": { "webhook": { "clientConfig": { "caBundle": old_bundle } } } } });
    let rival = async {
        loop {
            cluster.all(kind::CRD).patch(&operator.bundle.crd_name(), &patch).await.unwrap();
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let observe = async {
        operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
        assert!(operator.shows("field manager \"e2e\" keeps changing").await.unwrap().contains("caBundle"));
        tokio::time::sleep(Duration::from_secs(4)).await;
    };
    tokio::select! {
        () = observe => {}
        () = rival => {}
    }
    assert_eq!(operator.ca_hash().await.unwrap(), before);
    let repairs = operator
        .writes_since(&mark)
        .unwrap()
        .iter()
        .filter(|write| write.resource == "customresourcedefinitions" && write.code < 300)
        .count();
    assert!((5..10).contains(&repairs), "{repairs} repairs");

    operator.rotated_from(&before).await.unwrap();
    let csvs = operator.objects(kind::CSV);
    until(&csvs, operator.bundle.csv_name(), PATIENCE, |csv| !csv["status"]["message"].to_string().contains("e2e"))
        .await;
}
