//! RBAC is restored and spread from the release record, whatever else is lost.

use e2e::{Cluster, PATIENCE, SampleBundle, SampleCatalog, eventually, kind};
use serde_json::{Value, json};

use crate::backup;
use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        after_a_restore_with_new_uids,
        after_a_restore_into_a_cluster_without_records,
        after_the_plan_is_deleted,
        after_olm_installed_from_a_bundle_image,
        but_not_after_an_uninstall
    ]
}

async fn subscribe<'a>(cluster: &'a Cluster, name: &str) -> Subscription<'a> {
    let catalog = SampleCatalog::new().inline(&deleting_quotas(plain(name, "1.0.0")));
    let subscription = Subscription::on_its_own(cluster, name, &catalog, json!({})).await;
    subscription.runs("1.0.0").await;
    subscription
}

/// Backs a namespace up, with the cluster RBAC of its operator, and deletes it.
async fn lose(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    let is_part = |object: &Value| match object["metadata"]["namespace"].as_str() {
        Some(own) => own == namespace && object["kind"] != "ReplicaSet",
        None => name_of(object) == namespace || name_of(object).starts_with(&format!("{namespace}-operator.v")),
    };
    let saved = backup::take(cluster, is_part).await;
    cluster.all(kind::NAMESPACE).delete(namespace).await.unwrap();
    gone(&cluster.all(kind::NAMESPACE), namespace).await;
    saved
}

/// The owner references name UIDs that are no more, so the garbage collector deletes the accounts and Roles again.
async fn after_a_restore_with_new_uids(cluster: &Cluster) {
    subscribe(cluster, "restored").await;
    for object in lose(cluster, "restored").await {
        backup::create(cluster, &object).await;
    }
    let operator = cluster.operator(plain("restored", "1.0.0"), "restored");
    let csv = operator.csv().await.unwrap();
    let has_new_owner = |live: &Value| live["metadata"]["ownerReferences"][0]["uid"] == csv["metadata"]["uid"];
    until(&operator.objects(kind::SERVICE_ACCOUNT), "restored-operator", PATIENCE, has_new_owner).await;
    operator.shows("Succeeded").await.unwrap();
    roles_come_back(cluster, "restored", "restored").await;
    set_targets(cluster, "restored", &["restored", "restored-more"]).await;
    gets_its_rights(cluster, "restored", "restored-more").await;
}

/// As Velero does it: no owner references, no status, and here no Secret of marline's namespace.
async fn after_a_restore_into_a_cluster_without_records(cluster: &Cluster) {
    subscribe(cluster, "moved").await;
    let saved = lose(cluster, "moved").await;
    let secrets = cluster.namespaced(kind::SECRET, "marline-system");
    for record in secrets.list_labelled("olm.owner.namespace=moved").await.unwrap() {
        secrets.delete(name_of(&record)).await.unwrap();
    }
    for mut object in saved.into_iter().filter(|object| object["kind"] != "InstallPlan") {
        object["metadata"]["ownerReferences"] = Value::Null;
        backup::create(cluster, &object).await;
    }
    cluster.operator(plain("moved", "1.0.0"), "moved").shows("Succeeded").await.unwrap();
    roles_come_back(cluster, "moved", "moved").await;
}

async fn after_the_plan_is_deleted(cluster: &Cluster) {
    let subscription = subscribe(cluster, "planless").await;
    subscription.objects(kind::INSTALL_PLAN).delete(name_of(&subscription.plan().await)).await.unwrap();
    subscription.shows(&["InstallPlanMissing=True"]).await;
    roles_come_back(cluster, "planless", "planless").await;
    set_targets(cluster, "planless", &["planless", "planless-more"]).await;
    gets_its_rights(cluster, "planless", "planless-more").await;
}

/// What OLM makes for a bundle, and a plan whose steps only refer to the ConfigMap of an unpack Job.
async fn install_as_olm(cluster: &Cluster, bundle: SampleBundle, namespace: &str) {
    create_tenant(cluster, namespace).await;
    let (csv, account) = (bundle.csv_name().to_owned(), bundle.package());
    let role = format!("{csv}-{account}-2AldZOyXG8rruXUnAwDgoVle");
    let mut rules = bundle.csv()["spec"]["install"]["spec"]["permissions"][0]["rules"].clone();
    // Somebody has added this since, and nobody approved it.
    push(&mut rules, json!({ "apiGroups": [""], "resources": ["secrets"], "verbs": ["delete"] }));
    grant(cluster, (namespace, &account), Some(namespace), &role, &rules).await;
    let labels = json!({
        "olm.managed": "true", "olm.permissions.hash": "7x5Kop8hfnWvGpkdkFbuIPi1q", "olm.owner": csv,
        "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": namespace,
    });
    for kind in [kind::ROLE, kind::ROLE_BINDING] {
        cluster.namespaced(kind, namespace).patch(&role, &json!({ "metadata": { "labels": labels } })).await.unwrap();
    }
    let mut service_account = core_object("ServiceAccount", namespace, &account);
    service_account["metadata"]["labels"] = json!({ "olm.managed": "true" });
    cluster.apply(&service_account).await.unwrap();

    // The bundle's own cluster RBAC has no owner, or only this label of one.
    let bundled = format!("{namespace}-reader");
    grant(cluster, (namespace, &account), None, &bundled, &json!([])).await;
    for (kind, owner) in [(kind::CLUSTER_ROLE, None), (kind::CLUSTER_ROLE_BINDING, Some(&csv))] {
        let labels = json!({ "olm.managed": "true", "olm.owner": owner });
        cluster.all(kind).patch(&bundled, &json!({ "metadata": { "labels": labels } })).await.unwrap();
    }

    let reference = json!({ "kind": "ConfigMap", "name": "0c1f", "namespace": "olm", "catalogSourceName": "main" });
    let step = |(kind, name): (&str, &String)| {
        let resource = json!({
            "group": "", "version": "v1", "kind": kind, "name": name, "manifest": reference.to_string(),
            "sourceName": "main", "sourceNamespace": "olm",
        });
        json!({ "resolving": csv, "resource": resource, "status": "Created" })
    };
    let steps = [
        ("ClusterServiceVersion", &csv),
        ("ServiceAccount", &account),
        ("Role", &role),
        ("RoleBinding", &role),
        ("ClusterRole", &bundled),
        ("ClusterRoleBinding", &bundled),
    ];
    let plan = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": { "name": "install-olm" },
        "spec": { "approval": "Automatic", "approved": true, "clusterServiceVersionNames": [csv] },
    });
    let plans = cluster.namespaced(kind::INSTALL_PLAN, namespace);
    plans.create(&plan).await.unwrap();
    let status = json!({ "phase": "Complete", "catalogSources": ["main"], "plan": steps.map(step) });
    plans.patch_status("install-olm", &status).await.unwrap();
    apply_by_hand(cluster, bundle, namespace).await.shows("Succeeded").await.unwrap();
}

async fn after_olm_installed_from_a_bundle_image(cluster: &Cluster) {
    let bundle = deleting_quotas(plain("imaged", "1.0.0"));
    install_as_olm(
        cluster,
        bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["clusterPermissions"] = json!([])),
        "imaged",
    )
    .await;
    cluster.namespaced(kind::INSTALL_PLAN, "imaged").delete("install-olm").await.unwrap();

    set_targets(cluster, "imaged", &["imaged", "imaged-more"]).await;
    gets_its_rights(cluster, "imaged", "imaged-more").await;
    assert!(!may(cluster, &operator_user("imaged"), "delete", "secrets", "imaged-more").await);
    roles_come_back(cluster, "imaged", "imaged-more").await;
    let accounts = cluster.namespaced(kind::SERVICE_ACCOUNT, "imaged");
    accounts.delete("imaged-operator").await.unwrap();
    eventually("the account", 3 * REPAIR_TIME, async || accounts.get("imaged-operator").await).await;

    cluster.marline(&["uninstall", "imaged-operator", "-n", "imaged"]).await.unwrap().succeeded().unwrap();
    for kind in [kind::CLUSTER_ROLE, kind::CLUSTER_ROLE_BINDING] {
        gone(&cluster.all(kind), "imaged-reader").await;
    }
}

async fn but_not_after_an_uninstall(cluster: &Cluster) {
    let bundle = deleting_quotas(plain("ended", "1.0.0"));
    let apply_again = async || {
        create_tenant(cluster, "ended").await;
        let operator = apply_by_hand(cluster, bundle.clone(), "ended").await;
        operator.shows("Pending RequirementsNotMet").await.unwrap();
        assert!(!may(cluster, &operator_user("ended"), "delete", "resourcequotas", "ended").await);
    };
    install_alone(cluster, bundle.clone(), "ended").await.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    let records = cluster.namespaced(kind::SECRET, "marline-system").list_labelled("olm.owner.namespace=ended").await;
    assert_eq!(records.unwrap(), Vec::<Value>::new());
    apply_again().await;

    // Nor does a record that waits for a restore serve a CSV that is applied afresh.
    install_alone(cluster, bundle.clone(), "ended").await;
    lose(cluster, "ended").await;
    apply_again().await;
}
