//! Rollouts that cannot be drained still end, and certificates change with no restart where they can.

use e2e::{Cluster, Installed, MISSING_IMAGE, PATIENCE, SampleBundle, eventually, kind};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::scenario::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        an_operator_that_listens_only_as_leader_rotates_in_place_and_is_upgraded,
        an_operator_whose_second_pod_does_not_fit_is_upgraded,
        an_upgrade_mends_a_crashing_operator_without_a_drain,
        an_operator_that_forbids_a_surge_rolls_as_written,
        a_scoped_group_needs_no_right_to_pods_for_a_rotation_in_place,
        a_pod_that_no_handshake_reaches_is_replaced_once_the_next_is_ready
    ]
}

pub fn scenarios_under_load(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        an_edit_that_never_starts_leaves_the_webhooks_repaired_and_the_next_is_drained,
        pods_that_reload_are_restarted_only_if_their_csv_asks,
        an_operator_with_no_probe_is_called_only_once_it_listens,
        an_upgrade_to_other_replicas_scales_no_pods_that_are_called
    ]
}

async fn an_upgrade_to_other_replicas_scales_no_pods_that_are_called(cluster: &Cluster) {
    let bundle = |version, replicas| SampleBundle::new("rescaled").version(version).replicas(replicas);
    let mut operator = cluster.install(bundle("1.0.0", 4), "rescaled").await.unwrap();
    let traffic = operator.traffic().await.unwrap();
    for (version, replicas) in [("1.1.0", 1), ("1.2.0", 3)] {
        let (old, next) = (operator.pod_uids().await.unwrap(), cluster.operator(bundle(version, replicas), "rescaled"));
        let (installed, mut pods) = tokio::join!(next.run_install(&["--wait"]), async {
            operator.reaches_drain_step("Switch").await.unwrap();
            operator.pod_uids().await.unwrap()
        });
        installed.unwrap().succeeded().unwrap();
        assert_eq!(pods.len(), old.len() + usize::from(replicas));
        pods.retain(|uid| !old.contains(uid));
        next.stands_alone().await.unwrap();
        assert_eq!(next.pod_uids().await.unwrap(), pods);
        assert_eq!(next.deployment().await.unwrap()["spec"]["replicas"], replicas);
        operator = next;
    }
    traffic.stop().await.assert_flawless();
}

pub fn scenarios_with_kills<'a>(cluster: &'a Cluster, controller: &'a Killable) -> Scenarios<'a> {
    scenarios![(cluster, controller), a_target_that_is_created_later_is_checked_from_its_first_moment]
}

async fn upgrade_with_a_gap(first: &Installed<'_>, cause: &str) {
    let next = first.cluster.install(first.bundle.clone().version("1.1.0"), &first.namespace).await.unwrap();
    next.stands_alone().await.unwrap();
    let deployment = format!("Deployment {}/{}", first.namespace, first.bundle.package());
    has_event(&first.objects(kind::EVENT), &format!("Warning NotDrained: {deployment} {cause}")).await;
    let (live, spec) = (next.deployment().await.unwrap(), &next.bundle.csv()["spec"]["install"]["spec"]);
    assert_eq!(live["spec"]["minReadySeconds"], spec["deployments"][0]["spec"]["minReadySeconds"]);
    eventually("the drain to end", PATIENCE, async || next.drain_step().await.unwrap().is_none()).await;
}

/// What each pod serves, as `marline certs` tells it, in order.
async fn served(operator: &Installed<'_>) -> Vec<String> {
    let listed = operator.cluster.marline(&["certs", "-n", &operator.namespace, "-o", "json"]).await.unwrap().stdout;
    let pods = serde_json::from_str::<Value>(&listed).unwrap()[0]["pods"].take();
    let mut served: Vec<_> =
        pods.as_array().unwrap().iter().map(|pod| pod["serves"].as_str().unwrap().to_owned()).collect();
    served.sort();
    served
}

async fn an_operator_that_listens_only_as_leader_rotates_in_place_and_is_upgraded(cluster: &Cluster) {
    let variables = [("POD_NAME", "name"), ("POD_UID", "uid"), ("POD_NAMESPACE", "namespace")].map(|(name, field)| {
        json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": format!("metadata.{field}") } } })
    });
    let bundle = SampleBundle::new("leading")
        .argument("--listen-as-leader")
        .edit_container(|container| container["env"] = json!(variables))
        .edit_csv(|csv| {
            push(&mut csv["spec"]["install"]["spec"]["permissions"][0]["rules"][0]["verbs"], json!("create"))
        });
    let operator = cluster.install(bundle, "leading").await.unwrap();
    let scale = async |replicas: u8| {
        let patch = json!({ "spec": { "replicas": replicas } });
        operator.objects(kind::DEPLOYMENT).patch("leading-operator", &patch).await.unwrap();
    };
    let leader = operator.pod_uids().await.unwrap().remove(0);

    scale(2).await;
    eventually("a standby", PATIENCE, async || served(&operator).await == ["current", "nothing"]).await;
    let newest = async || {
        let pods = operator.objects(kind::POD).list().await.unwrap();
        let created = |pod: &Value| pod["metadata"]["creationTimestamp"].as_str().unwrap().parse::<Timestamp>();
        pods.iter().map(|pod| created(pod).unwrap().as_second()).max().unwrap()
    };
    let (before, standby) = (operator.pod_uids().await.unwrap(), newest().await);
    operator.rotate().await.unwrap();
    assert!(newest().await - standby >= 9, "a pod that had only just started was taken for a standby");
    let kept: Vec<_> = operator.pod_uids().await.unwrap().into_iter().filter(|pod| before.contains(pod)).collect();
    assert_eq!(kept, [leader], "only the standby is replaced");

    scale(1).await;
    eventually("one pod that leads", PATIENCE, async || served(&operator).await == ["current"]).await;
    upgrade_with_a_gap(&operator, "is not drained: pod leading-operator-").await;
    eventually("the new pod to lead", PATIENCE, async || served(&operator).await == ["current"]).await;
}

async fn an_operator_whose_second_pod_does_not_fit_is_upgraded(cluster: &Cluster) {
    let bundle = SampleBundle::new("crowded")
        .edit_container(|container| container["ports"][0]["hostPort"] = 9443.into())
        .edit_deployment(|deployment| {
            deployment["spec"]["strategy"] = json!({ "rollingUpdate": { "maxUnavailable": 1 } })
        });
    let operator = cluster.install(bundle, "crowded").await.unwrap();
    upgrade_with_a_gap(&operator, "is not drained: no new pod became ready").await;
    let limits = operator.deployment().await.unwrap()["spec"]["strategy"]["rollingUpdate"].take();
    assert_eq!(limits, json!({ "maxSurge": "25%", "maxUnavailable": 1 }));
}

async fn an_operator_that_forbids_a_surge_rolls_as_written(cluster: &Cluster) {
    let bundle = SampleBundle::new("recreated")
        .edit_deployment(|deployment| deployment["spec"]["strategy"] = json!({ "type": "Recreate" }));
    upgrade_with_a_gap(&cluster.install(bundle, "recreated").await.unwrap(), "is not drained, since its strategy")
        .await;
}

async fn an_upgrade_mends_a_crashing_operator_without_a_drain(cluster: &Cluster) {
    let first = cluster.operator(SampleBundle::new("mended").argument("--no-such-flag"), "mended");
    first.run_install(&[]).await.unwrap().succeeded().unwrap();
    first.shows("CrashLoopBackOff").await.unwrap();
    let next = cluster.install(SampleBundle::new("mended").version("1.1.0"), "mended").await.unwrap();
    let service = next.objects(kind::SERVICE).get(&next.service_name()).await.unwrap();
    assert!(service["metadata"]["annotations"]["marline/reconnected"].is_null(), "{service}");
}

async fn an_edit_that_never_starts_leaves_the_webhooks_repaired_and_the_next_is_drained(cluster: &Cluster) {
    let operator = install(cluster, "edited").await;
    let set_image = async |image: &str| {
        let path = "/spec/install/spec/deployments/0/spec/template/spec/containers/0/image";
        let patch = json!([{ "op": "replace", "path": path, "value": image }]);
        operator.objects(kind::CSV).patch(operator.bundle.csv_name(), &patch).await.unwrap();
    };
    set_image(MISSING_IMAGE).await;
    operator.shows("ImagePullBackOff").await.unwrap();
    let tree = operator.run(&["status"]).await.unwrap().stdout;
    assert!(tree.contains("its drain is at Hold, and waits for the new pods to answer"), "{tree}");

    let configurations = cluster.all(kind::VALIDATING_WEBHOOKS);
    let lost = operator.labelled(kind::VALIDATING_WEBHOOKS).await.unwrap().remove(0);
    configurations.delete(name_of(&lost)).await.unwrap();
    until(&configurations, name_of(&lost), REPAIR_TIME, |again| again["webhooks"] == lost["webhooks"]).await;

    let (traffic, old) = (operator.traffic().await.unwrap(), operator.pod_uids().await.unwrap());
    set_image("example.com/operators/sample:mended").await;
    let are_gone = async || operator.pod_uids().await.unwrap().iter().all(|pod| !old.contains(pod));
    eventually("the old pods to go", PATIENCE, are_gone).await;
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    traffic.stop().await.assert_flawless();
}

async fn pods_that_reload_are_restarted_only_if_their_csv_asks(cluster: &Cluster) {
    let operator = install(cluster, "reloading").await;
    let traffic = operator.traffic().await.unwrap();
    let state = async || (operator.pod_uids().await.unwrap(), operator.deployment().await.unwrap()["spec"].take());
    let before = state().await;
    for _ in 0..2 {
        operator.rotate().await.unwrap();
        assert_eq!(served(&operator).await, ["current"]);
    }
    assert_eq!(state().await, before);

    let mut patch = json!({});
    always_restarting(&mut patch);
    operator.objects(kind::CSV).patch(operator.bundle.csv_name(), &patch).await.unwrap();
    operator.rotate().await.unwrap();
    assert!(!operator.pod_uids().await.unwrap().contains(&before.0[0]));
    traffic.stop().await.assert_flawless();
}

async fn a_target_that_is_created_later_is_checked_from_its_first_moment(cluster: &Cluster, controller: &Killable) {
    create_group(cluster, "early", "own", json!({ "targetNamespaces": ["early", "late"] })).await;
    let operator = cluster.install(for_any_targets("early"), "early").await.unwrap();
    let forbidden = operator.bundle.template("v1", "large", 11);
    let is_denied = async |namespace| {
        let answer = cluster.namespaced(operator.bundle.templates("v1"), namespace).dry_run().create(&forbidden).await;
        answer.is_err_and(|error| error.to_string().contains("denied the request"))
    };
    eventually("the webhook", PATIENCE, async || is_denied("early").await).await;

    let mut down = controller.lock().await;
    down.kill();
    cluster.create_namespace("late").await.unwrap();
    let is_checked = is_denied("late").await;
    down.restart().unwrap();
    assert!(is_checked);
}

async fn an_operator_with_no_probe_is_called_only_once_it_listens(cluster: &Cluster) {
    let bundle = SampleBundle::new("unprobed").edit_container(|container| {
        container.as_object_mut().unwrap().remove("readinessProbe").unwrap();
    });
    let first = cluster.install(bundle.clone(), "unprobed").await.unwrap();
    let traffic = first.traffic().await.unwrap();
    cluster.install(bundle.version("1.1.0"), "unprobed").await.unwrap().stands_alone().await.unwrap();
    traffic.stop().await.assert_flawless();
}

async fn a_scoped_group_needs_no_right_to_pods_for_a_rotation_in_place(cluster: &Cluster) {
    let operator = install(cluster, "podless").await;
    cluster.apply(&core_object("ServiceAccount", "podless", "installer")).await.unwrap();
    let groups = ["apps", "apiextensions.k8s.io", "admissionregistration.k8s.io", "operators.coreos.com"];
    let rules = json!([
        { "apiGroups": groups, "resources": ["*"], "verbs": ["*"] },
        { "apiGroups": [""], "resources": ["secrets", "services"], "verbs": ["*"] },
    ]);
    grant(cluster, ("podless", "installer"), None, "podless-installer", &rules).await;
    let scope = json!({ "spec": { "serviceAccountName": "installer" } });
    let groups = operator.objects(kind::OPERATOR_GROUP);
    groups.patch("podless", &scope).await.unwrap();
    until(&groups, "podless", PATIENCE, |live| live["status"]["serviceAccountRef"].is_object()).await;

    let pods = operator.pod_uids().await.unwrap();
    operator.rotate().await.unwrap();
    assert_eq!(operator.pod_uids().await.unwrap(), pods);
}

async fn a_pod_that_no_handshake_reaches_is_replaced_once_the_next_is_ready(cluster: &Cluster) {
    let operator =
        cluster.install(SampleBundle::new("unreached").image("example.com/idle:1"), "unreached").await.unwrap();
    let pods = operator.pod_uids().await.unwrap();
    operator.rotate().await.unwrap();
    assert!(!operator.pod_uids().await.unwrap().contains(&pods[0]));
}
