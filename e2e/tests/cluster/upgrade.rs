//! Upgrades under load.

use std::time::Duration;

use e2e::{Cluster, Installed, MISSING_IMAGE, PATIENCE, SampleBundle, eventually, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_dropped_webhook_goes_before_the_new_pods_and_an_added_one_comes_after_the_old,
        a_changed_selector_and_a_renamed_deployment_leave_no_gap,
        a_failed_upgrade_leaves_the_old_pods_serving_and_is_rolled_back_whole,
        a_renamed_deployment_takes_neither_the_calls_nor_the_orphaned_pods_of_the_one_that_serves,
        an_upgrade_in_the_middle_of_a_rotation_finishes_both,
        two_upgrades_in_a_row_pass_everything_on_in_place,
        a_third_version_gets_past_a_second_that_never_came_up
    ]
}

pub fn scenarios_with_kills<'a>(cluster: &'a Cluster, controller: &'a Killable) -> Scenarios<'a> {
    scenarios![(cluster, controller), an_upgrade_leaves_no_gap_though_marline_is_killed]
}

async fn an_upgrade_leaves_no_gap_though_marline_is_killed(cluster: &Cluster, controller: &Killable) {
    let upgrade = a_dropped_webhook_goes_before_the_new_pods_and_an_added_one_comes_after_the_old(cluster);
    with_kills(controller, "swapped", upgrade).await;
}

/// One after another, since each would be killed for the writes of all.
#[tokio::test]
#[ignore = "takes minutes"]
async fn all_upgrades_with_marline_killed() {
    let (cluster, controller) = start().await;
    with_kills(&Killable::new(controller), "", share_cluster(1, scenarios(&cluster))).await;
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
}

/// Installs `first` in the namespace of its name, and runs `scenario` on it under traffic.
async fn under_load(cluster: &Cluster, first: SampleBundle, scenario: impl AsyncFn(&Installed)) {
    let namespace = first.package().trim_end_matches("-operator").to_owned();
    let operator = cluster.install(first, &namespace).await.unwrap();
    let traffic = operator.traffic().await.unwrap();
    scenario(&operator).await;
    traffic.stop().await.assert_flawless();
}

fn version(of: &Installed, version: &str) -> SampleBundle {
    SampleBundle::new(&of.namespace).version(version)
}

async fn upgrade<'a>(from: &Installed<'a>, bundle: SampleBundle) -> Installed<'a> {
    let upgraded = from.cluster.install(bundle, &from.namespace).await.unwrap();
    upgraded.stands_alone().await.unwrap();
    upgraded
}

async fn begin<'a>(from: &Installed<'a>, bundle: SampleBundle) -> Installed<'a> {
    let next = from.cluster.operator(bundle, &from.namespace);
    next.run_install(&[]).await.unwrap().succeeded().unwrap();
    next
}

async fn names(cluster: &Cluster, kind: e2e::Kind, namespace: &str) -> Vec<String> {
    cluster.namespaced(kind, namespace).list().await.unwrap().iter().map(|object| name_of(object).to_owned()).collect()
}

fn with_selector(bundle: SampleBundle) -> SampleBundle {
    bundle.with_labels(&json!({ "app.kubernetes.io/name": "operator" }))
}

async fn two_upgrades_in_a_row_pass_everything_on_in_place(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        let kept = async || {
            let webhooks = first.labelled(kind::VALIDATING_WEBHOOKS).await.unwrap();
            let account = first.objects(kind::SERVICE_ACCOUNT).get(&first.bundle.package()).await.unwrap();
            let objects =
                [webhooks, vec![account, first.deployment().await.unwrap(), first.secret().await.unwrap()]].concat();
            (
                objects.iter().map(|object| object["metadata"]["uid"].clone()).collect::<Vec<_>>(),
                first.ca_hash().await.unwrap(),
            )
        };
        let before = kept().await;
        upgrade(first, with_settings(version(first, "1.1.0").replaces("1.0.0"), "new")).await;
        eventually("the old rule to go", PATIENCE, async || readable(first).await == ["new"]).await;
        let skips = json!([format!("{}.v1.1.0", first.bundle.package())]);
        let narrower = json!([{ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"] }]);
        let third = version(first, "1.2.0").edit_csv(|csv| {
            csv["spec"]["skips"] = skips;
            csv["spec"]["install"]["spec"]["permissions"][0]["rules"] = narrower.clone();
        });
        let third = upgrade(first, third).await;

        assert_eq!(kept().await, before);
        let mut roles = third.labelled(kind::ROLE).await.unwrap();
        roles.retain(|role| role["rules"][0]["resources"] == json!(["configmaps"]));
        assert_eq!(roles.iter().map(|role| &role["rules"]).collect::<Vec<_>>(), [&narrower]);
        let bindings = third.labelled(kind::CLUSTER_ROLE_BINDING).await.unwrap();
        assert!(bindings.iter().all(|binding| binding["metadata"]["labels"]["olm.owner"] == third.bundle.csv_name()));
        for reason in ["Normal BeingReplaced", "Normal Replaced"] {
            has_event(&first.objects(kind::EVENT), reason).await;
        }
    };
    under_load(cluster, with_settings(SampleBundle::new("twice"), "old"), scenario).await;
}

async fn a_dropped_webhook_goes_before_the_new_pods_and_an_added_one_comes_after_the_old(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        let next = with_guard(version(first, "1.1.0"), "added", "example.org", &["gadgets"]);
        let next = begin(first, next).await;
        let has =
            async |name: &str| first.webhook_names().await.unwrap().iter().any(|webhook| webhook.starts_with(name));
        let runs = async |tag: &str| {
            json!(first.objects(kind::POD).list().await.unwrap()).to_string().contains(&format!("sample:{tag}"))
        };
        let is_added = async || {
            assert!(!runs("1.1.0").await || !has("dropped").await, "a new pod runs beside the dropped webhook");
            has("added").await
        };
        eventually("the added webhook", PATIENCE, is_added).await;
        assert!(!runs("1.0.0").await, "an old pod runs behind the added webhook");
        next.stands_alone().await.unwrap();
    };
    under_load(cluster, with_guard(SampleBundle::new("swapped"), "dropped", "example.org", &["gizmos"]), scenario)
        .await;
}

async fn a_changed_selector_and_a_renamed_deployment_leave_no_gap(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        upgrade(first, with_selector(version(first, "1.1.0"))).await;
        assert_eq!(names(first.cluster, kind::REPLICA_SET, &first.namespace).await.len(), 1);

        upgrade(first, version(first, "1.2.0").with_deployment_named("renamed")).await;
        for (kind, name) in
            [(kind::DEPLOYMENT, "renamed"), (kind::SERVICE, "renamed-service"), (kind::SECRET, "renamed-service-cert")]
        {
            eventually("the old objects to go", PATIENCE, async || {
                names(first.cluster, kind.clone(), &first.namespace).await == [name]
            })
            .await;
        }
    };
    under_load(cluster, SampleBundle::new("relabelled"), scenario).await;
}

async fn an_upgrade_in_the_middle_of_a_rotation_finishes_both(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        for (key, next) in [("next.crt", "1.1.0"), ("previous-ca.crt", "1.2.0")] {
            let old = first.ca_hash().await.unwrap();
            first.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
            until(&first.objects(kind::SECRET), &first.secret_name(), PATIENCE, |secret| {
                !secret["data"][key].is_null()
            })
            .await;
            upgrade(first, version(first, next)).await;
            first.rotated_from(&old).await.unwrap();
        }
    };
    under_load(cluster, SampleBundle::new("midway").reading_once(), scenario).await;
}

fn with_settings(bundle: SampleBundle, value: &str) -> SampleBundle {
    let settings =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" }, "data": { value: "" } });
    let rule = json!({ "apiGroups": [""], "resources": ["configmaps"], "resourceNames": [value], "verbs": ["get"] });
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": { "name": "reader" },
        "rules": [rule],
    });
    bundle.add_manifest(settings).add_manifest(role)
}

/// The ConfigMaps that the role of [`with_settings`] covers.
async fn readable(operator: &Installed<'_>) -> Vec<Value> {
    let role = operator.objects(kind::ROLE).get("reader").await.unwrap();
    role["rules"].as_array().unwrap().iter().map(|rule| rule["resourceNames"][0].clone()).collect()
}

async fn a_failed_upgrade_leaves_the_old_pods_serving_and_is_rolled_back_whole(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        let state = async || -> Value {
            let settings = first.objects(kind::CONFIG_MAP).get("settings").await.unwrap();
            let (crd, deployment) = (first.crd().await.unwrap(), first.deployment().await.unwrap());
            json!([
                crd["spec"],
                deployment["spec"],
                settings["data"],
                first.webhook_names().await.unwrap(),
                first.pod_uids().await.unwrap()
            ])
        };
        let before = state().await;
        let broken = |bundle: SampleBundle| {
            let bundle = with_settings(bundle.image(MISSING_IMAGE), "new");
            bundle.edit_crd(|crd| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "new".into())
        };

        // First by the command, then by deleting a CSV that has changed the selector too.
        let second = begin(first, broken(version(first, "1.1.0"))).await;
        second.shows("ImagePullBackOff").await.unwrap();
        first.shows("Replacing BeingReplaced").await.unwrap();
        eventually("the dropped webhook to return", PATIENCE, async || {
            json!(first.webhook_names().await.unwrap()) == before[3]
        })
        .await;
        assert_ne!(state().await[0], before[0]);
        first.run(&["rollback"]).await.unwrap().succeeded().unwrap();
        eventually("the old state", PATIENCE, async || state().await == before).await;
        assert_eq!(readable(first).await, ["old"]);

        let second = begin(first, with_selector(broken(version(first, "1.1.0")))).await;
        second.shows("ImagePullBackOff").await.unwrap();
        assert_eq!(readable(first).await, ["new", "old"]);
        second.objects(kind::CSV).delete(second.bundle.csv_name()).await.unwrap();
        first.stands_alone().await.unwrap();
        eventually("the old state", PATIENCE, async || state().await == before).await;
        assert_eq!(readable(first).await, ["old"]);
        eventually("the kept copies to go", PATIENCE, async || {
            names(first.cluster, kind::SECRET, &first.namespace).await == [first.secret_name()]
        })
        .await;
    };
    under_load(
        cluster,
        with_guard(with_settings(SampleBundle::new("reverted"), "old"), "dropped", "example.org", &["gizmos"]),
        scenario,
    )
    .await;
}

async fn a_third_version_gets_past_a_second_that_never_came_up(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        let second = version(first, "1.1.0").image(MISSING_IMAGE);
        let second =
            begin(first, second.edit_deployment(|deployment| deployment["spec"]["progressDeadlineSeconds"] = 2.into()))
                .await;
        assert!(second.shows("Failed InstallCheckFailed").await.unwrap().contains("marline rollback"));
        upgrade(first, version(first, "1.2.0").replaces("1.1.0")).await;
    };
    under_load(cluster, SampleBundle::new("overtaken").replicas(2), scenario).await;
}

async fn a_renamed_deployment_takes_neither_the_calls_nor_the_orphaned_pods_of_the_one_that_serves(cluster: &Cluster) {
    let scenario = async |first: &Installed| {
        let second = begin(first, with_selector(version(first, "1.1.0").image(MISSING_IMAGE))).await;
        second.shows("ImagePullBackOff").await.unwrap();

        // This one has the first one's labels, so its selector fits the ReplicaSet that the second has orphaned.
        let third = begin(first, version(first, "1.2.0").replaces("1.1.0").with_deployment_named("renamed")).await;

        third.stands_alone().await.unwrap();
    };
    under_load(cluster, SampleBundle::new("orphaned"), scenario).await;
}
