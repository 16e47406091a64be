//! OperatorGroups: targets, faults, conflicts, roles and copies.

use std::time::Duration;

use e2e::{Cluster, Installed, PATIENCE, SampleBundle, eventually, has_condition, kind};
use serde_json::{Value, json};

use crate::support::*;

async fn is_checked(operator: &Installed<'_>, namespace: &str) -> bool {
    let templates = operator.cluster.namespaced(operator.bundle.templates("v1"), namespace).dry_run();
    templates
        .create(&operator.bundle.template("v1", "huge", 99))
        .await
        .is_err_and(|error| error.to_string().contains("denied"))
}

async fn copies_are_in(cluster: &Cluster, source: &str, namespaces: &[&str]) {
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

#[tokio::test]
async fn a_group_decides_where_its_operators_work() {
    let (cluster, _controller) = start().await;
    share_cluster(scenarios![
        &cluster,
        webhooks_rbac_and_copies_follow_a_groups_targets,
        an_api_has_one_provider_wherever_groups_overlap
    ])
    .await;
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
    let bundle = || without_permissions(for_any_targets("api"));
    let running = cluster.operator(bundle(), "first");
    running.run_install(&["--target-namespace=shared", "--wait"]).await.unwrap().succeeded().unwrap();
    let pods = running.pod_uids().await.unwrap();

    let refused = cluster.operator(bundle(), "second").run_install(&[]).await.unwrap();
    assert_refused(&refused, &["InterOperatorGroupOwnerConflict", "first/api-operator.v1.0.0"]);
    create_group(cluster, "second", "group", json!({ "targetNamespaces": ["shared"] })).await;
    let second = cluster.operator(bundle(), "second");
    second.objects(kind::CSV).apply(second.bundle.csv()).await.unwrap();
    second.shows("Failed InterOperatorGroupOwnerConflict").await.unwrap();
    let sibling = cluster.operator(bundle().version("9.0.0"), "first");
    sibling.objects(kind::CSV).apply(sibling.bundle.csv()).await.unwrap();
    sibling.shows("Failed OwnerConflict: CRD templates.api.example.com is owned by").await.unwrap();
    running.shows("Succeeded").await.unwrap();
    assert_eq!(running.pod_uids().await.unwrap(), pods);

    let groups = second.objects(kind::OPERATOR_GROUP);
    groups
        .patch("group", &json!({ "spec": { "targetNamespaces": ["second"], "staticProvidedAPIs": true } }))
        .await
        .unwrap();
    second.shows("Failed CannotModifyStaticOperatorGroupProvidedAPIs").await.unwrap();
    let reserved = json!({
        "metadata": { "annotations": { "olm.providedAPIs": "Template.v1.api.example.com, Other.v1.example.org" } },
    });
    groups.patch("group", &reserved).await.unwrap();
    second.shows("Succeeded").await.unwrap();
    assert_eq!(groups.get("group").await.unwrap()["metadata"]["annotations"], reserved["metadata"]["annotations"]);
}

#[tokio::test]
async fn a_global_operator_is_copied_everywhere_listed_as_an_operator_and_given_to_users() {
    let (cluster, _controller) = start().await;
    let operator = install(&cluster, "wide").await;
    let (copies, name) = (cluster.namespaced(kind::CSV, "default"), operator.bundle.csv_name());
    let everywhere = ["default", "kube-node-lease", "kube-public", "kube-system", "marline-system"];
    copies_are_in(&cluster, "wide", &everywhere).await;
    let copy = copies.get(name).await.unwrap();
    assert_eq!(
        (&copy["spec"], &copy["status"]["phase"]),
        (&operator.csv().await.unwrap()["spec"], &json!("Succeeded"))
    );
    assert!(
        copy["metadata"]["annotations"]["olm.targetNamespaces"].is_null() && copy["metadata"]["finalizers"].is_null()
    );

    for edit in [
        json!({ "spec": { "description": "edited" } }),
        json!({ "metadata": { "labels": { "olm.copiedFrom": null } } }),
    ] {
        copies.patch(name, &edit).await.unwrap();
        until(&copies, name, REPAIR_TIME, |live| {
            live["spec"] == copy["spec"] && live["metadata"]["labels"] == copy["metadata"]["labels"]
        })
        .await;
    }
    copies.delete(name).await.unwrap();
    copies_are_in(&cluster, "wide", &everywhere).await;
    assert_eq!(cluster.namespaced(kind::DEPLOYMENT, "default").list().await.unwrap(), Vec::<Value>::new());

    let covers_templates = |role: &Value| role["rules"].to_string().contains("wide.example.com");
    let roles = cluster.all(kind::CLUSTER_ROLE);
    until(&roles, "edit", PATIENCE, covers_templates).await;
    for role in roles.list_labelled("olm.owner.kind=OperatorGroup").await.unwrap() {
        until(&roles, name_of(&role), PATIENCE, covers_templates).await;
    }
    let lists_all = |live: &Value| {
        let kinds: Vec<_> = live["status"]["components"]["refs"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|part| part["kind"].as_str())
            .collect();
        kinds.is_sorted()
            && ["ClusterServiceVersion", "CustomResourceDefinition", "Deployment", "Secret"]
                .iter()
                .all(|kind| kinds.contains(&Some(kind)))
    };
    until(&cluster.all(kind::OPERATOR), "wide-operator.wide", PATIENCE, lists_all).await;

    // A rotation changes the source's status, and is no reason to write every copy.
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    let mark = cluster.audit().mark();
    operator.rotate().await.unwrap();
    assert!(mark.writes().unwrap().iter().all(|write| !everywhere.contains(&write.namespace.as_str())));
    let lists = mark.reads().unwrap();
    assert!(lists.iter().all(|read| read.resource != "clusterserviceversions"), "{lists:#?}");

    disable_copies(&cluster).await;
    copies_are_in(&cluster, "wide", &[]).await;
    has_event(&operator.objects(kind::EVENT), "Warning DisabledCopiedCSVs").await;

    // With many namespaces, each copy costs two writes, and a repair does not wait for them.
    let more: Vec<_> = (100..250).map(|index| format!("n{index}")).collect();
    for namespace in &more {
        cluster.create_namespace(namespace).await.unwrap();
    }
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    let mark = cluster.audit().mark();
    cluster.all(kind::OLM_CONFIG).delete("cluster").await.unwrap();
    operator.objects(kind::SERVICE).delete(&operator.service_name()).await.unwrap();
    let all: Vec<&str> = everywhere.into_iter().chain(more.iter().map(String::as_str)).collect();
    copies_are_in(&cluster, "wide", &all).await;
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    let writes = mark.writes().unwrap();
    assert_eq!(writes.iter().filter(|write| write.resource == "clusterserviceversions").count(), 2 * all.len());
    assert!(writes.iter().position(|write| write.resource == "services").unwrap() < all.len());
}
