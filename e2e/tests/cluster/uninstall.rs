//! Removing an operator leaves nothing of marline's, and the users' objects readable.

use std::time::Duration;

use e2e::{Cluster, Installed, Kind, Objects, PATIENCE, SampleBundle, eventually, kind};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::status::{is_named_by, plain};
use crate::support::*;

const PRIORITY_CLASSES: (&str, &str) = ("scheduling.k8s.io/v1", "priorityclasses");

async fn nothing_is_left(operator: &Installed<'_>) {
    let look = async || {
        let mut left = operator.cluster.all(kind::OPERATOR).list().await?;
        left.extend(operator.cluster.all(kind::CSV).list().await?);
        left.retain(|object| name_of(object).starts_with(&operator.bundle.package()));
        let cluster_wide = [
            kind::MUTATING_WEBHOOKS,
            kind::VALIDATING_WEBHOOKS,
            kind::CLUSTER_ROLE,
            kind::CLUSTER_ROLE_BINDING,
            kind::ROLE_BINDING,
        ];
        for kind in cluster_wide.into_iter().chain([Kind::new(PRIORITY_CLASSES.0, PRIORITY_CLASSES.1)]) {
            left.extend(operator.labelled(kind).await?);
        }
        for kind in [
            kind::DEPLOYMENT,
            kind::POD,
            kind::SERVICE,
            kind::SECRET,
            kind::ROLE,
            kind::SERVICE_ACCOUNT,
            kind::OPERATOR_CONDITION,
        ] {
            left.extend(operator.objects(kind).list().await?);
        }
        // A group's roles last as long as the group.
        let has_group = !operator.objects(kind::OPERATOR_GROUP).list().await?.is_empty();
        left.retain(|object| name_of(object) != "default" && !(has_group && name_of(object).starts_with("olm.og.")));
        anyhow::ensure!(left.is_empty(), "{:?} are left", left.iter().map(name_of).collect::<Vec<_>>());
        Ok(())
    };
    eventually("the operator's objects to go", PATIENCE, look).await;
}

fn spec_of(operator: &Installed, version: &str) -> Value {
    operator.bundle.template(version, "kept", 2)["spec"].take()
}

/// Retries, since a first pod is ready a moment before the node routes its Service to it.
async fn create_kept(templates: &Objects, operator: &Installed<'_>, version: &str) {
    let template = operator.bundle.template(version, "kept", 2);
    eventually("the webhooks to answer", PATIENCE, async || templates.create(&template).await).await;
}

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_deleted_namespace_does_not_hang,
        dependents_are_named_before_and_after,
        every_object_of_several_pages_is_rewritten_and_deleted,
        objects_stored_in_two_versions_keep_their_conversion_until_uninstall_rewrites_them,
        a_bare_delete_has_the_operator_rewrite_its_objects_first,
        delete_crds_counts_asks_and_lets_the_operator_serve_its_finalizers
    ]
}

pub fn scenarios_with_kills<'a>(cluster: &'a Cluster, controller: &'a Killable) -> Scenarios<'a> {
    scenarios![
        (cluster, controller),
        deleting_the_csv_removes_webhooks_first_and_a_reinstall_brings_conversion_back,
        a_csv_without_its_finalizer_leaves_no_webhook,
        a_csv_that_is_deleted_before_marline_has_seen_it_leaves_no_rbac
    ]
}

async fn deleting_the_csv_removes_webhooks_first_and_a_reinstall_brings_conversion_back(
    cluster: &Cluster,
    controller: &Killable,
) {
    let class = json!({
        "apiVersion": PRIORITY_CLASSES.0, "kind": "PriorityClass", "metadata": { "name": "operators" }, "value": 1,
    });
    let operator = cluster.install(SampleBundle::new("leaving").add_manifest(class), "leaving").await.unwrap();
    create_kept(&operator.templates("v1alpha1"), &operator, "v1alpha1").await;
    operator.quiet_for(Duration::from_secs(1)).await.unwrap();

    // It is deleted while marline is down, so the clean-up cannot depend on an event.
    let mut down = controller.lock().await;
    down.kill();
    let mark = cluster.audit().mark();
    operator.objects(kind::CSV).delete(operator.bundle.csv_name()).await.unwrap();
    down.restart().unwrap();
    drop(down);
    eventually("the pods to go", PATIENCE, async || {
        let has_rbac = !operator.labelled(kind::CLUSTER_ROLE_BINDING).await.unwrap().is_empty();
        let pods = operator.pod_uids().await.unwrap();
        assert!(has_rbac || pods.is_empty(), "a pod has lost its permissions");
        pods.is_empty()
    })
    .await;
    nothing_is_left(&operator).await;
    let writes = operator.writes_since(&mark).unwrap();
    let order = ["validatingwebhookconfigurations", "customresourcedefinitions", "deployments", "clusterrolebindings"];
    assert!(
        order.map(|resource| writes.iter().position(|write| write.resource == resource).unwrap()).is_sorted(),
        "{writes:#?}"
    );

    assert_eq!(operator.templates("v1").get("kept").await.unwrap()["spec"], spec_of(&operator, "v1"));
    assert!(operator.templates("v1alpha1").get("kept").await.is_err());
    operator.run_install(&["--wait"]).await.unwrap().succeeded().unwrap();
    let converted = eventually("conversion", PATIENCE, async || operator.templates("v1alpha1").get("kept").await).await;
    assert_eq!(converted["spec"], spec_of(&operator, "v1alpha1"));
}

/// Installs a release that stores `v1alpha1`, creates a Template, and upgrades to `next`, which stores `v1`.
async fn stored_in_two_versions<'a>(cluster: &'a Cluster, name: &str, next: SampleBundle) -> Installed<'a> {
    let stores_v1alpha1 = SampleBundle::new(name).edit_crd(|crd| {
        (crd["spec"]["versions"][0]["storage"], crd["spec"]["versions"][1]["storage"]) = (false.into(), true.into());
    });
    let first = cluster.install(stores_v1alpha1, name).await.unwrap();
    create_kept(&first.templates("v1alpha1"), &first, "v1alpha1").await;
    let operator = cluster.install(next.version("1.1.0"), name).await.unwrap();
    operator.stands_alone().await.unwrap();
    assert_eq!(operator.crd().await.unwrap()["status"]["storedVersions"], json!(["v1alpha1", "v1"]));
    operator
}

async fn a_bare_delete_has_the_operator_rewrite_its_objects_first(cluster: &Cluster) {
    let operator = stored_in_two_versions(cluster, "bare", SampleBundle::new("bare")).await;
    operator.objects(kind::CSV).delete(operator.bundle.csv_name()).await.unwrap();
    nothing_is_left(&operator).await;
    assert_eq!(operator.crd().await.unwrap()["spec"]["conversion"], json!({ "strategy": "None" }));
    assert_eq!(operator.templates("v1").get("kept").await.unwrap()["spec"], spec_of(&operator, "v1"));
}

async fn a_csv_that_is_deleted_before_marline_has_seen_it_leaves_no_rbac(cluster: &Cluster, controller: &Killable) {
    let operator = cluster.operator(SampleBundle::new("fleeting"), "fleeting");
    let mut down = controller.lock().await;
    down.kill();
    operator.run_install(&[]).await.unwrap().succeeded().unwrap();
    assert!(!operator.labelled(kind::CLUSTER_ROLE_BINDING).await.unwrap().is_empty());
    operator.objects(kind::CSV).delete(operator.bundle.csv_name()).await.unwrap();
    down.restart().unwrap();
    drop(down);
    nothing_is_left(&operator).await;
}

async fn objects_stored_in_two_versions_keep_their_conversion_until_uninstall_rewrites_them(cluster: &Cluster) {
    let reads_only = SampleBundle::new("stored").edit_csv(|csv| {
        csv["spec"]["install"]["spec"]["clusterPermissions"][0]["rules"][0]["verbs"] = json!(["get", "list", "watch"]);
    });
    let operator = stored_in_two_versions(cluster, "stored", reads_only).await;

    operator.objects(kind::CSV).delete(operator.bundle.csv_name()).await.unwrap();
    nothing_is_left(&operator).await;
    assert_eq!(operator.crd().await.unwrap()["spec"]["conversion"]["strategy"], "Webhook");
    has_event(&operator.objects(kind::EVENT), "run marline migrate templates.stored.example.com").await;

    operator.run_install(&["--wait"]).await.unwrap().succeeded().unwrap();
    eventually("conversion", PATIENCE, async || operator.templates("v1").list().await).await;
    let stranding = operator.run(&["uninstall"]).await.unwrap();
    assert_refused(&stranding, &["1 objects of", "such as stored/kept, have finalizers", "--leave-finalizers"]);
    let preview = operator.run(&["uninstall", "--leave-finalizers", "--dry-run"]).await.unwrap().succeeded().unwrap();
    assert!(
        preview.stdout.contains("rewritten in the storage version") && operator.csv().await.is_ok(),
        "{}",
        preview.stdout
    );
    operator.run(&["uninstall", "--leave-finalizers"]).await.unwrap().succeeded().unwrap();
    assert_eq!(operator.objects(kind::OPERATOR_GROUP).list().await.unwrap(), Vec::<Value>::new());
    nothing_is_left(&operator).await;
    assert_eq!(operator.crd().await.unwrap()["spec"]["conversion"], json!({ "strategy": "None" }));
    assert_eq!(operator.templates("v1").get("kept").await.unwrap()["spec"], spec_of(&operator, "v1"));
}

async fn delete_crds_counts_asks_and_lets_the_operator_serve_its_finalizers(cluster: &Cluster) {
    let operator = install(cluster, "purged").await;
    operator.traffic().await.unwrap();
    let created = operator.templates("v1").create(&operator.bundle.template("v1", "held", 1)).await.unwrap();
    assert!(created["metadata"]["finalizers"].is_array());

    let unconfirmed = cluster
        .marline_with_input(&["uninstall", "purged-operator", "-n", "purged", "--delete-crds"], "n\n")
        .await
        .unwrap();
    assert_refused(&unconfirmed, &["1 CRDs and their 3 objects?", "nothing was deleted"]);
    assert_eq!(operator.templates("v1").list().await.unwrap().len(), 3);
    let confirmed =
        cluster.marline_with_input(&["uninstall", "purged-operator", "-n", "purged", "--delete-crds"], "y\n").await;
    confirmed.unwrap().succeeded().unwrap();
    assert!(operator.crd().await.is_err());
    nothing_is_left(&operator).await;
}

async fn dependents_are_named_before_and_after(cluster: &Cluster) {
    create_group(cluster, "needy", "own", json!({ "targetNamespaces": ["needy"] })).await;
    let base = cluster.install(plain("needed"), "needy").await.unwrap();
    let api = json!({ "name": base.bundle.crd_name(), "version": "v1", "kind": "Template" });
    let bundle = plain("needy").edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["required"] = json!([api]));
    let dependent = cluster.install(bundle, "needy").await.unwrap();
    dependent.run(&["status"]).await.unwrap().succeeded().unwrap();

    assert_refused(&cluster.marline(&["uninstall", "neded-operator"]).await.unwrap(), &["are needed-operator"]);
    let dependency = "needy/needy-operator.v1.0.0 depends on API Template.needed.example.com/v1";
    let said = base.run(&["uninstall"]).await.unwrap().succeeded().unwrap().stdout;
    assert!(said.contains(dependency), "{said}");
    is_named_by(cluster, &["status", "doctor"], "needy", dependency).await;
    let tree = dependent.run(&["status"]).await.unwrap();
    assert!(tree.status.code() == Some(1) && tree.stdout.contains(dependency), "{tree:#?}");
}

async fn every_object_of_several_pages_is_rewritten_and_deleted(cluster: &Cluster) {
    const COUNT: usize = 510;
    create_group(cluster, "crowd", "own", json!({ "targetNamespaces": ["crowd"] })).await;
    let operator = cluster.install(plain("crowd"), "crowd").await.unwrap();
    let (templates, crd) = (operator.templates("v1"), operator.bundle.crd_name());
    let create =
        async |index| templates.create(&operator.bundle.template("v1", &format!("t{index}"), 1)).await.unwrap();
    let created: Vec<_> = stream::iter(0..COUNT).map(create).buffered(2).collect().await;

    let mut versions = operator.crd().await.unwrap()["spec"]["versions"].take();
    let mut next = versions[0].clone();
    (next["name"], versions[0]["storage"]) = ("v2".into(), false.into());
    push(&mut versions, next);
    cluster.all(kind::CRD).patch(&crd, &json!({ "spec": { "versions": versions } })).await.unwrap();
    eventually("the new version", PATIENCE, async || operator.templates("v2").get("t0").await).await;

    let said = cluster.marline(&["migrate", &crd]).await.unwrap().succeeded().unwrap();
    assert!(said.stdout.contains("510 objects rewritten") && said.stderr.contains("500 objects of"), "{said:#?}");
    let revision = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let rewritten = operator.templates("v2").list().await.unwrap();
    assert!(rewritten.len() == COUNT && rewritten.iter().map(revision).min() > created.iter().map(revision).max());

    let said = operator.run(&["uninstall", "--delete-crds", "--yes"]).await.unwrap().succeeded().unwrap();
    assert!(said.stderr.contains("deleted so far") && operator.crd().await.is_err(), "{said:#?}");
}

async fn a_deleted_namespace_does_not_hang(cluster: &Cluster) {
    // Its own webhook would refuse the deletion of its namespace's content once its pods are gone.
    let bundle = with_guard(SampleBundle::new("doomed"), "maps", "", &["configmaps"]);
    let guarded = json!({ "doomed": "true" });
    let bundle = bundle
        .edit_csv(|csv| csv["spec"]["webhookdefinitions"][3]["objectSelector"] = json!({ "matchLabels": guarded }));
    let operator = cluster.install(bundle, "doomed").await.unwrap();
    let elsewhere = cluster.namespaced(operator.bundle.templates("v1"), "default");
    create_kept(&elsewhere, &operator, "v1").await;
    let mut content = core_object("ConfigMap", "doomed", "content");
    content["metadata"]["labels"] = guarded;
    cluster.apply(&content).await.unwrap();
    cluster.all(kind::NAMESPACE).delete("doomed").await.unwrap();
    gone(&cluster.all(kind::NAMESPACE), "doomed").await;
    nothing_is_left(&operator).await;
    assert_eq!(elsewhere.get("kept").await.unwrap()["spec"], spec_of(&operator, "v1"));
}

async fn a_csv_without_its_finalizer_leaves_no_webhook(cluster: &Cluster, controller: &Killable) {
    let operator = install(cluster, "forced").await;
    let mut down = controller.lock().await;
    down.kill();
    let csvs = operator.objects(kind::CSV);
    csvs.patch(operator.bundle.csv_name(), &json!({ "metadata": { "finalizers": null } })).await.unwrap();
    csvs.delete(operator.bundle.csv_name()).await.unwrap();
    down.restart().unwrap();
    drop(down);
    eventually("the webhooks to go", PATIENCE, async || operator.webhook_names().await.unwrap().is_empty()).await;
    assert_eq!(operator.crd().await.unwrap()["spec"]["conversion"], json!({ "strategy": "None" }));
}
