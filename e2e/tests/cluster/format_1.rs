//! A cluster that format 1 of marline (commit b451da4) left is carried on with nothing lost.
//!
//! `format_1.json` holds the objects that it wrote, and never changes. Its one private key is the sample operator's.

use std::time::Duration;

use e2e::{Cluster, MISSING_IMAGE, PATIENCE, SampleBundle, SampleCatalog, eventually, has_condition, kind};
use serde_json::{Value, json};

use crate::backup;
use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/format_1.json");
const NAMESPACES: [&str; 4] = ["served", "followed", "followed-target", "stalled"];

/// By `marline install`, with webhooks, a conversion, a Secret to fill in and a role of its own.
fn served(version: &str) -> SampleBundle {
    let rules = json!([{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["get"] }]);
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": { "name": "served-agent" },
        "rules": rules,
    });
    with_placeholders(SampleBundle::new("served").version(version), "change-me", version).add_manifest(role)
}

/// By `marline install`. Version 1.1.0 changes the CRD, a Secret and a ConfigMap, and never starts.
fn stalled(version: &str) -> SampleBundle {
    let bundle = with_placeholders(deleting_quotas(plain("stalled", version)), "change-me", version);
    if version == "1.0.0" { bundle } else { with_field(bundle, "added").image(MISSING_IMAGE) }
}

/// By Subscription, with a `spec.config` and a second target.
fn followed(version: &str) -> SampleCatalog {
    SampleCatalog::new().inline(&deleting_quotas(plain("followed", version)))
}

/// How the file was made, with `MARLINE_BIN` naming a build of b451da4.
async fn save_what_it_leaves() {
    assert!(std::env::var_os("MARLINE_BIN").is_some(), "format_1.json is missing; restore it from git");
    // So that the certificate outlasts this test.
    let (cluster, _controller) = start_with(Default::default(), &["--cert-validity=36500d"]).await;
    let operator = cluster.install(served("1.0.0"), "served").await.unwrap();
    operator.objects(kind::SECRET).patch("login", &json!({ "stringData": { "password": "mine" } })).await.unwrap();

    cluster.create_namespace("followed-target").await.unwrap();
    create_group(&cluster, "followed", "own", json!({ "targetNamespaces": ["followed", "followed-target"] })).await;
    let config = json!({ "spec": { "config": { "env": [{ "name": "LEVEL", "value": "debug" }] } } });
    Subscription::on_its_own(&cluster, "followed", &followed("1.0.0"), config).await.runs("1.0.0").await;

    install_alone(&cluster, stalled("1.0.0"), "stalled").await;
    let broken = cluster.operator(stalled("1.1.0"), "stalled");
    broken.run_install(&[]).await.unwrap().succeeded().unwrap();
    broken.shows("ImagePullBackOff").await.unwrap();
    cluster.quiet_for(Duration::from_secs(11)).await.unwrap();

    let is_part = |object: &Value| {
        let (metadata, is_ours) = (&object["metadata"], |name: &Value| NAMESPACES.contains(&text(name)));
        let is_copy = object["kind"] == "ClusterServiceVersion" && metadata["labels"]["olm.copiedFrom"] == "served";
        !is_copy
            && (is_ours(&metadata["namespace"])
                || is_ours(&metadata["name"])
                || metadata["labels"]["olm.managed"] == "true")
    };
    let lines: Vec<_> = backup::take(&cluster, is_part).await.iter().map(Value::to_string).collect();
    std::fs::write(FILE, format!("[\n{}\n]\n", lines.join(",\n"))).unwrap();
}

/// Returns the objects as they are now.
async fn load(cluster: &Cluster) -> Vec<Value> {
    let saved: Vec<Value> = serde_json::from_slice(&std::fs::read(FILE).unwrap()).unwrap();
    let (mut uids, mut loaded) = (backup::Replacements::default(), Vec::new());
    for object in saved {
        let mut object = uids.applied_to(&object);
        if object["kind"] == "ReplicaSet" {
            object["metadata"]["ownerReferences"] = Value::Null;
        }
        let created = backup::create_as_it_was(cluster, &object).await;
        uids.add_uid(&object, &created);
        loaded.push(created);
    }
    for name in ["served", "followed", "stalled"] {
        let deployments = cluster.namespaced(kind::DEPLOYMENT, name);
        until(&deployments, &format!("{name}-operator"), PATIENCE, |live| has_condition(live, "Available")).await;
    }
    loaded
}

#[tokio::test]
async fn what_it_left_is_carried_on() {
    if !std::fs::exists(FILE).unwrap() {
        return save_what_it_leaves().await;
    }
    let cluster = Cluster::start().await.unwrap();
    let before = load(&cluster).await;
    let operator = cluster.operator(served("1.0.0"), "served");
    let traffic = operator.traffic().await.unwrap();
    let pods = async || -> Vec<Value> {
        cluster.all(kind::POD).list().await.unwrap().iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
    };
    let pods_before = pods().await;

    let _controller = cluster.start_controller(&FLAGS).unwrap();
    let records = cluster.namespaced(kind::SECRET, "marline-system");
    eventually("a record for each CSV", PATIENCE, async || records.list().await.unwrap().len() == 4).await;
    cluster.quiet_for(Duration::from_secs(3)).await.unwrap();
    assert_eq!(pods().await, pods_before);
    for object in &before {
        let now = backup::objects_of(&cluster, object).get(name_of(object)).await.unwrap();
        assert_eq!(now["metadata"]["uid"], object["metadata"]["uid"]);
        for field in ["spec", "data", "subjects", "webhooks"]
            .into_iter()
            .chain(object["aggregationRule"].is_null().then_some("rules"))
        {
            assert_eq!(now[field], object[field], "{field} of {} {}", object["kind"], name_of(object));
        }
    }

    share_cluster(3, scenarios![&cluster, upgrades_and_rotates, repairs_without_the_plan, rolls_back]).await;
    traffic.stop().await.assert_flawless();
}

async fn upgrades_and_rotates(cluster: &Cluster) {
    let roles = cluster.all(kind::CLUSTER_ROLE);
    roles.delete("served-agent").await.unwrap();
    until(&roles, "served-agent", 3 * REPAIR_TIME, |role| role["rules"][0]["resources"][0] == "nodes").await;
    let upgraded = cluster.install(served("2.0.0"), "served").await.unwrap();
    let login = upgraded.objects(kind::SECRET).get("login").await.unwrap();
    assert_eq!(["password", "level"].map(|key| decode(&login["data"][key])), ["mine", "2.0.0"]);
    upgraded.rotate().await.unwrap();
}

async fn repairs_without_the_plan(cluster: &Cluster) {
    let subscription = Subscription::named(cluster, "followed", "followed-operator");
    subscription.objects(kind::INSTALL_PLAN).delete(name_of(&subscription.plan().await)).await.unwrap();
    roles_come_back(cluster, "followed", "followed-target").await;
    publish_in(cluster, "followed", &followed("2.0.0").replaces("1.0.0").to_json()).await;
    subscription.runs("2.0.0").await;
    let deployment = subscription.objects(kind::DEPLOYMENT).get("followed-operator").await.unwrap();
    assert!(deployment["spec"]["template"]["spec"].to_string().contains("debug"));
}

async fn rolls_back(cluster: &Cluster) {
    let operator = cluster.operator(stalled("1.0.0"), "stalled");
    operator.run(&["rollback"]).await.unwrap().succeeded().unwrap();
    assert_eq!(operator.objects(kind::CONFIG_MAP).get("settings").await.unwrap()["data"]["level"], "1.0.0");
    assert_eq!(decode(&operator.objects(kind::SECRET).get("login").await.unwrap()["data"]["level"]), "1.0.0");
    assert_eq!(schema_of(&mut operator.crd().await.unwrap())["spec"]["properties"].get("added"), None);
    set_targets(cluster, "stalled", &["stalled", "stalled-more"]).await;
    gets_its_rights(cluster, "stalled", "stalled-more").await;
}
