//! A CSV gains nothing by what it says.

use e2e::{Cluster, SampleBundle, SampleCatalog, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_scoped_group_writes_as_its_account_and_a_refusal_names_what_is_missing,
        a_scoped_account_is_told_all_that_it_lacks_and_needs_no_patch,
        a_csv_cannot_claim_change_or_delete_what_is_anothers
    ]
}

async fn a_scoped_group_writes_as_its_account_and_a_refusal_names_what_is_missing(cluster: &Cluster) {
    create_group(
        cluster,
        "tenant",
        "scoped",
        json!({ "targetNamespaces": ["tenant"], "serviceAccountName": "installer" }),
    )
    .await;
    let operator = apply_by_hand(cluster, without_permissions(for_any_targets("tenant")), "tenant").await;
    let groups = operator.objects(kind::OPERATOR_GROUP);
    until(&groups, "scoped", REPAIR_TIME, |group| e2e::has_condition(group, "OperatorGroupServiceAccount")).await;
    operator.shows("ServiceAccount tenant/installer").await.unwrap();
    cluster.apply(&core_object("ServiceAccount", "tenant", "installer")).await.unwrap();
    until(&groups, "scoped", REPAIR_TIME, |group| group["status"]["serviceAccountRef"]["name"] == "installer").await;

    let everything = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    grant(cluster, ("tenant", "installer"), Some("tenant"), "own-namespace", &everything).await;
    let shown = operator
        .shows("\"system:serviceaccount:tenant:installer\" cannot create resource \"clusterrolebindings\"")
        .await
        .unwrap();
    assert!(shown.starts_with("Failed"), "{shown}");
    // A second group is no way around the first.
    create_group(cluster, "tenant", "unscoped", json!({})).await;
    operator.shows("TooManyOperatorGroups").await.unwrap();
    for kind in [kind::CLUSTER_ROLE_BINDING, kind::VALIDATING_WEBHOOKS, kind::DEPLOYMENT] {
        assert_eq!(operator.labelled(kind).await.unwrap(), Vec::<Value>::new());
    }

    groups.delete("unscoped").await.unwrap();
    grant(cluster, ("tenant", "installer"), None, "whole-cluster", &everything).await;
    operator.shows("Succeeded").await.unwrap();

    // An operator with no webhooks needs no more than its namespace. What users lack because of that is a notice.
    cluster.all(kind::CLUSTER_ROLE_BINDING).delete("whole-cluster").await.unwrap();
    let plain = |version| without_webhooks(without_permissions(for_any_targets("plain")).version(version));
    let first = apply_by_hand(cluster, plain("1.0.0"), "tenant").await;
    assert!(first.shows("Succeeded").await.unwrap().contains("cannot create ClusterRole"));
    apply_by_hand(cluster, plain("1.1.0").replaces("1.0.0"), "tenant").await;
    gone(&first.objects(kind::CSV), first.bundle.csv_name()).await;
}

async fn a_scoped_account_is_told_all_that_it_lacks_and_needs_no_patch(cluster: &Cluster) {
    let group = json!({ "targetNamespaces": ["frugal"], "serviceAccountName": "installer" });
    create_group(cluster, "frugal", "scoped", group).await;
    cluster.apply(&core_object("ServiceAccount", "frugal", "installer")).await.unwrap();
    let allow = async |verbs: &[&str]| {
        let mut rules = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": verbs }]);
        // Under OwnerReferencesPermissionEnforcement, an update that changes an object's owners takes `delete` too.
        if verbs.contains(&"update") {
            push(&mut rules, json!({ "apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["delete"] }));
        }
        grant(cluster, ("frugal", "installer"), None, "frugal-installer", &rules).await;
    };
    let release = |version, level| with_placeholders(without_permissions(plain("frugal", version)), "", level);
    let catalog = SampleCatalog::new().inline(&release("1.0.0", "1"));
    let subscription = Subscription::on_its_own(cluster, "frugal", &catalog, json!({})).await;
    let lacking = ["customresourcedefinitions", "secrets", "configmaps", "clusterserviceversions"]
        .map(|resource| format!("cannot create resource \"{resource}\""));
    let [a, b, c, d] = &lacking;
    subscription.shows(&[a, b, c, d, "deployments.apps in frugal"]).await;

    allow(&["get", "create"]).await;
    subscription.runs("1.0.0").await;
    let settings = subscription.objects(kind::CONFIG_MAP);
    until(&settings, "settings", REPAIR_TIME, |live| live["metadata"]["ownerReferences"].is_array()).await;

    let catalog = catalog.inline(&release("2.0.0", "2")).replaces("1.0.0");
    publish_in(cluster, "frugal", &catalog.to_json()).await;
    subscription.shows(&["cannot update resource \"configmaps\""]).await;
    assert_eq!(settings.get("settings").await.unwrap()["data"]["level"], "1");
    allow(&["get", "create", "update"]).await;
    subscription.runs("2.0.0").await;
    assert_eq!(settings.get("settings").await.unwrap()["data"]["level"], "2");
}

async fn a_csv_cannot_claim_change_or_delete_what_is_anothers(cluster: &Cluster) {
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "victims" }, "value": 1,
    });
    let victim =
        cluster.install(SampleBundle::new("victim").with_aggregated_api().add_manifest(class), "victim").await.unwrap();
    victim.quiet_for(std::time::Duration::from_secs(3)).await.unwrap();
    let classes = cluster.all(e2e::Kind::new("scheduling.k8s.io/v1", "priorityclasses"));
    let mut users = core_object("Secret", "victim", "users-service-cert");
    users["stringData"] = json!({ "password": "a user's" });
    cluster.apply(&users).await.unwrap();
    let state = async || {
        let mut objects = vec![
            victim.crd().await.unwrap(),
            victim.deployment().await.unwrap(),
            classes.get("victims").await.unwrap(),
        ];
        objects.extend(victim.objects(kind::SECRET).list().await.unwrap());
        for kind in [kind::VALIDATING_WEBHOOKS, kind::API_SERVICE, kind::CLUSTER_ROLE_BINDING] {
            objects.extend(victim.labelled(kind).await.unwrap());
        }
        objects.retain(|object| !object["metadata"]["ownerReferences"].to_string().contains("thief"));
        objects
    };
    let before = state().await;

    let named = |thief: &str, deployment: &str| {
        without_permissions(for_any_targets(thief)).edit_deployment(|entry| entry["name"] = deployment.into()).edit_csv(
            |csv| {
                csv["spec"]["webhookdefinitions"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .for_each(|webhook| webhook["deploymentName"] = deployment.into());
            },
        )
    };
    create_group(cluster, "elsewhere", "group", json!({ "targetNamespaces": ["elsewhere"] })).await;
    let api = json!({
        "owned": [{
            "name": "loot", "kind": "Loot", "group": "reports.victim.example.com", "version": "v1",
            "deploymentName": "thief-c-operator",
        }],
    });
    let victims_labels = json!({
        "olm.owner": victim.bundle.csv_name(), "olm.owner.namespace": "victim",
        "olm.owner.kind": "ClusterServiceVersion",
    });
    let namesake =
        named("thief-d", "victim-operator").edit_deployment(|entry| entry["label"] = victims_labels).edit_csv(|csv| {
            csv["metadata"]["name"] = victim.bundle.csv_name().into();
            csv["metadata"]["annotations"]["marline/inventory"] = "[\"PriorityClass/victims\"]".into();
            csv["spec"]["webhookdefinitions"][0]["generateName"] = "validate.victim.example.com".into();
        });

    // It claims the victim's CRD under another kind, in order to convert it.
    create_group(cluster, "global", "group", json!({})).await;
    let converter = without_permissions(SampleBundle::new("thief-e")).edit_csv(|csv| {
        let crd = victim.bundle.crd_name();
        csv["spec"]["customresourcedefinitions"]["owned"] = json!([{ "name": crd, "kind": "Other", "version": "v1" }]);
        csv["spec"]["webhookdefinitions"][2]["conversionCRDs"] = json!([crd]);
    });

    let attempts = [
        (
            named("thief-a", "victim-operator"),
            "victim",
            "OwnerConflict: Deployment victim/victim-operator belongs to ClusterServiceVersion",
        ),
        (
            named("thief-b", "users"),
            "victim",
            "OwnerConflict: Secret victim/users-service-cert belongs to something other",
        ),
        (
            named("thief-c", "thief-c-operator").edit_csv(|csv| csv["spec"]["apiservicedefinitions"] = api),
            "elsewhere",
            "OwnerConflict: APIService",
        ),
        (converter, "global", "InterOperatorGroupOwnerConflict"),
        (namesake, "elsewhere", "Succeeded"),
    ];
    for (bundle, namespace, outcome) in attempts {
        let thief = apply_by_hand(cluster, bundle, namespace).await;
        thief.shows(outcome).await.unwrap();
        thief.objects(kind::CSV).delete(thief.bundle.csv_name()).await.unwrap();
        gone(&thief.objects(kind::CSV), thief.bundle.csv_name()).await;
        assert_eq!(state().await, before, "{outcome}");
    }
}
