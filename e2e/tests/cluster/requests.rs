//! What marline asks of the API server, counted on a cluster where nothing else happens.

use std::collections::BTreeMap;
use std::time::Duration;

use e2e::{Cluster, Installed, Marline, PATIENCE, kind};
use serde_json::{Value, json};

use crate::groups::copies_are_in;
use crate::support::*;

#[tokio::test]
async fn an_install_and_its_copies_take_few_writes() {
    let (cluster, mut controller) = start().await;
    let operator = an_install_writes_each_object_once_and_then_nothing(&cluster, &mut controller).await;
    a_global_operator_is_copied_everywhere_listed_as_an_operator_and_given_to_users(&operator).await;
}

async fn an_install_writes_each_object_once_and_then_nothing<'a>(
    cluster: &'a Cluster,
    controller: &mut Marline,
) -> Installed<'a> {
    controller.restart_and_wait().await.unwrap();
    let mark = cluster.audit().mark();
    let operator = install(cluster, "wide").await;
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();

    let writes = mark.writes().unwrap();
    let mut counts = BTreeMap::new();
    for write in &writes {
        *counts.entry((&*write.resource, &*write.subresource, &*write.namespace, &*write.name)).or_insert(0) += 1;
    }
    let statuses = counts.remove(&("clusterserviceversions", "status", "wide", operator.bundle.csv_name())).unwrap();
    println!("{} writes, {statuses} of them the CSV's status; {} reads", writes.len(), mark.reads().unwrap().len());
    assert!(statuses <= 3 && counts.values().all(|count| *count == 1), "{writes:#?}");
    assert!(writes.iter().all(|write| write.code < 300), "{writes:#?}");
    let turn = |resource| writes.iter().position(|write| write.resource == resource).unwrap();
    // These two are sent side by side.
    let backend = turn("secrets").max(turn("services"));
    let order =
        [backend, turn("customresourcedefinitions"), turn("deployments"), turn("validatingwebhookconfigurations")];
    assert!(order.is_sorted(), "{writes:#?}");

    let status = &operator.csv().await.unwrap()["status"];
    assert_eq!(status["message"], "install strategy completed with no errors");
    assert!(status["certsLastUpdated"].as_str().unwrap() < status["certsRotateAt"].as_str().unwrap());
    has_event(&operator.objects(kind::EVENT), "Normal InstallSucceeded").await;

    let mark = cluster.audit().mark();
    let again = operator.run_install(&["--wait"]).await.unwrap().succeeded().unwrap();
    assert!(again.stdout.contains("up to date"), "{}", again.stdout);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!([mark.writes().unwrap(), mark.reads().unwrap()].concat(), []);
    controller.restart_and_wait().await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(mark.writes().unwrap(), []);
    assert!(!controller.log().contains("PRIVATE KEY"));
    operator
}

async fn a_global_operator_is_copied_everywhere_listed_as_an_operator_and_given_to_users(operator: &Installed<'_>) {
    let cluster = operator.cluster;
    let (copies, name) = (cluster.namespaced(kind::CSV, "default"), operator.bundle.csv_name());
    let everywhere = ["default", "kube-node-lease", "kube-public", "kube-system", "marline-system"];
    copies_are_in(cluster, "wide", &everywhere).await;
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
    copies_are_in(cluster, "wide", &everywhere).await;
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

    disable_copies(cluster).await;
    copies_are_in(cluster, "wide", &[]).await;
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
    copies_are_in(cluster, "wide", &all).await;
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    let writes = mark.writes().unwrap();
    assert_eq!(writes.iter().filter(|write| write.resource == "clusterserviceversions").count(), 2 * all.len());
    assert!(writes.iter().position(|write| write.resource == "services").unwrap() < all.len());
}
