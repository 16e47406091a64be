//! OperatorGroups: targets, faults, conflicts, roles and copies.

use std::time::Duration;

use e2e::{Cluster, Installed, PATIENCE, SampleBundle, eventually, has_condition, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::support::*;

async fn is_checked(operator: &Installed<'_>, namespace: &str) -> bool {
    let templates = operator.cluster.namespaced(operator.bundle.templates("v1"), namespace).dry_run();
    templates
        .create(&operator.bundle.template("v1", "huge", 99))
        .await
        .is_err_and(|error| error.to_string().contains("denied"))
}

pub async fn copies_are_in(cluster: &Cluster, source: &str, namespaces: &[&str]) {
    let look = async || {
        let copies = cluster.all(kind::CSV).list_labelled(&format!("olm.copiedFrom={source}")).await?;
        let found: Vec<_> = copies
            .iter()
            .filter(|copy| copy["status"]["reason"] == "Copied")
            .map(|copy| copy["metadata"]["namespace"].clone())
            .collect();
        anyhow::ensure!(found == namespaces, "they are in {found:?}");
        Ok(())
    };
    eventually("the copies", PATIENCE, look).await;
}

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        webhooks_rbac_and_copies_follow_a_groups_targets,
        an_api_has_one_provider_wherever_groups_overlap,
        a_group_whose_name_fits_no_label_has_its_roles
    ]
}

async fn a_group_whose_name_fits_no_label_has_its_roles(cluster: &Cluster) {
    let name = "long.".repeat(20) + "group";
    create_group(cluster, "long", &name, json!({ "targetNamespaces": ["long"] })).await;
    let operator = cluster.install(without_webhooks(for_any_targets("long")), "long").await.unwrap();
    let labels = "olm.owner.namespace=long,olm.owner.kind=OperatorGroup";
    let roles = async || cluster.all(kind::CLUSTER_ROLE).list_labelled(labels).await.unwrap().len();
    eventually("the roles", PATIENCE, async || roles().await == 3).await;
    operator.quiet_for(Duration::from_secs(1)).await.unwrap();
    assert_eq!(roles().await, 3);
    operator.objects(kind::OPERATOR_GROUP).delete(&name).await.unwrap();
    eventually("the roles to go", PATIENCE, async || roles().await == 0).await;
}

async fn webhooks_rbac_and_copies_follow_a_groups_targets(cluster: &Cluster) {
    let operator = cluster.operator(for_any_targets("aimed"), "aimed");
    operator
        .run_install(&["--target-namespace=a", "--target-namespace=b", "--wait"])
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    let groups = operator.objects(kind::OPERATOR_GROUP);
    let group = groups.get("aimed").await.unwrap();
    let label = format!("olm.operatorgroup.uid/{}", group["metadata"]["uid"].as_str().unwrap());
    assert_eq!(group["status"]["namespaces"], json!(["a", "b"]));
    assert_eq!(group["metadata"]["annotations"]["olm.providedAPIs"], "Template.v1.aimed.example.com");
    eventually("the webhook", PATIENCE, async || is_checked(&operator, "a").await).await;
    assert!(!is_checked(&operator, "default").await);
    assert_eq!(
        cluster.namespaced(kind::ROLE_BINDING, "b").list().await.unwrap()[0]["subjects"][0]["namespace"],
        "aimed"
    );
    copies_are_in(cluster, "aimed", &["a", "b"]).await;

    let selector = json!({ "matchLabels": { "team": "red" } });
    cluster.all(kind::NAMESPACE).patch("a", &json!({ "metadata": { "labels": { "team": "red" } } })).await.unwrap();
    groups.patch("aimed", &json!({ "spec": { "targetNamespaces": null, "selector": selector } })).await.unwrap();
    copies_are_in(cluster, "aimed", &["a"]).await;
    until(&cluster.all(kind::NAMESPACE), "b", PATIENCE, |namespace| namespace["metadata"]["labels"][&label].is_null())
        .await;
    eventually("the Role to go", PATIENCE, async || {
        cluster.namespaced(kind::ROLE, "b").list().await.unwrap().is_empty()
    })
    .await;

    cluster
        .apply(&json!({
            "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "c", "labels": { "team": "red" } },
        }))
        .await
        .unwrap();
    let targets =
        |deployment: &Value| deployment["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"] == "a,c";
    until(&operator.objects(kind::DEPLOYMENT), "aimed-operator", REPAIR_TIME, targets).await;
    let bindings = cluster.namespaced(kind::ROLE_BINDING, "c");
    eventually("the Role to spread", REPAIR_TIME, async || bindings.list().await.unwrap().len() == 1).await;
    assert!(is_checked(&operator, "c").await && !is_checked(&operator, "b").await);
    operator.run_install(&[]).await.unwrap().succeeded().unwrap();
    assert_eq!(bindings.list().await.unwrap().len(), 1);

    // Each fault names itself, leaves the operator running, and clears with its cause.
    groups.patch("aimed", &json!({ "spec": { "selector": { "matchLabels": { "team": "none" } } } })).await.unwrap();
    operator.shows("Failed NoTargetNamespaces").await.unwrap();
    groups.patch("aimed", &json!({ "spec": { "selector": selector } })).await.unwrap();
    create_group(cluster, "aimed", "second", json!({})).await;
    operator.shows("Failed TooManyOperatorGroups").await.unwrap();
    until(&groups, "aimed", PATIENCE, |group| has_condition(group, "MultipleOperatorGroup")).await;
    operator.rotate().await.unwrap();
    assert!(is_checked(&operator, "a").await);
    groups.delete("second").await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();

    create_group(cluster, "own", "own", json!({ "targetNamespaces": ["own"] })).await;
    let global_only = apply_by_hand(cluster, without_permissions(SampleBundle::new("own")), "own").await;
    global_only.shows("UnsupportedOperatorGroup: OwnNamespace InstallModeType not supported").await.unwrap();
}

async fn an_api_has_one_provider_wherever_groups_overlap(cluster: &Cluster) {
    let bundle = || without_permissions(for_any_targets("claimed"));
    let running = cluster.operator(bundle(), "first");
    running.run_install(&["--target-namespace=overlap", "--wait"]).await.unwrap().succeeded().unwrap();
    let pods = running.pod_uids().await.unwrap();

    let refused = cluster.operator(bundle(), "second").run_install(&[]).await.unwrap();
    assert_refused(&refused, &["InterOperatorGroupOwnerConflict", "first/claimed-operator.v1.0.0"]);
    create_group(cluster, "second", "group", json!({ "targetNamespaces": ["overlap"] })).await;
    let second = cluster.operator(bundle(), "second");
    second.objects(kind::CSV).apply(second.bundle.csv()).await.unwrap();
    second.shows("Failed InterOperatorGroupOwnerConflict").await.unwrap();
    let sibling = cluster.operator(bundle().version("9.0.0"), "first");
    sibling.objects(kind::CSV).apply(sibling.bundle.csv()).await.unwrap();
    sibling.shows("Failed OwnerConflict: CRD templates.claimed.example.com is owned by").await.unwrap();
    running.shows("Succeeded").await.unwrap();
    assert_eq!(running.pod_uids().await.unwrap(), pods);

    let groups = second.objects(kind::OPERATOR_GROUP);
    groups
        .patch("group", &json!({ "spec": { "targetNamespaces": ["second"], "staticProvidedAPIs": true } }))
        .await
        .unwrap();
    second.shows("Failed CannotModifyStaticOperatorGroupProvidedAPIs").await.unwrap();
    let reserved = json!({
        "metadata": { "annotations": { "olm.providedAPIs": "Template.v1.claimed.example.com, Other.v1.example.org" } },
    });
    groups.patch("group", &reserved).await.unwrap();
    second.shows("Succeeded").await.unwrap();
    assert_eq!(groups.get("group").await.unwrap()["metadata"]["annotations"], reserved["metadata"]["annotations"]);
}
