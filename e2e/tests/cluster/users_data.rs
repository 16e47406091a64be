//! With default settings, nothing that a user made or set is lost.

use std::time::Duration;

use e2e::{Cluster, MISSING_IMAGE, PATIENCE, SampleBundle, SampleCatalog, ServingCert, eventually, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_subscription_that_would_prune_a_value_waits_for_approval,
        an_install_that_would_prune_a_value_stops,
        a_rollback_prunes_nothing,
        a_users_conversion_is_an_owner_conflict,
        a_users_service_is_merged_only_if_it_selects_the_operator,
        a_filled_in_secret_outlives_every_upgrade,
        a_guessed_package_replaces_nothing,
        a_number_is_no_password,
        another_packages_version_does_not_decide_on_a_crd,
        a_config_outlives_its_subscription,
        dependencies_wait_with_a_manual_subscription,
        a_pin_admits_no_pre_release_of_its_bound
    ]
}

async fn a_subscription_that_would_prune_a_value_waits_for_approval(cluster: &Cluster) {
    let bundle = plain("pruned", "1.0.0");
    cluster.create_namespace("pruned").await.unwrap();
    cluster.apply(with_field(with_field(bundle.clone(), "backupKey"), "later").crd()).await.unwrap();
    let templates = create_template(cluster, &bundle, ("pruned", "web"), json!({ "backupKey": "hunter2" })).await;

    let subscription =
        Subscription::on_its_own(cluster, "pruned", &SampleCatalog::new().inline(&bundle), json!({})).await;
    let shown = subscription.shows(&["RequiresApproval", "pruned/web: spec.backupKey"]).await;
    assert!(!shown.contains("hunter2"), "{shown}");
    has_event(&subscription.objects(kind::EVENT), "Warning FieldsDropped: CustomResourceDefinition templates.pruned")
        .await;
    let approve = async |flag| {
        cluster.marline(&["approve", &subscription.name, "-n", "pruned", flag]).await.unwrap().succeeded().unwrap()
    };
    assert!(approve("--dry-run").await.stdout.contains("pruned/web: spec.backupKey"));

    // An approval covers only what was shown.
    templates.patch("web", &json!({ "spec": { "later": "set" } })).await.unwrap();
    approve("--yes").await;
    subscription.shows(&["RequiresApproval", "spec.backupKey and spec.later"]).await;
    assert_eq!(templates.get("web").await.unwrap()["spec"]["backupKey"], "hunter2");
    approve("--wait").await;
    cluster.operator(bundle, "pruned").shows("that was approved").await.unwrap();
    eventually("the field to go", PATIENCE, async || {
        templates.get("web").await.unwrap()["spec"]["backupKey"].is_null()
    })
    .await;
}

async fn an_install_that_would_prune_a_value_stops(cluster: &Cluster) {
    let first = with_field(plain("stopped", "1.0.0"), "backupKey").edit_crd(|crd| {
        schema_of(crd)["spec"]["properties"]["defaulted"] = json!({ "type": "string", "default": "yes" });
        schema_of(crd)["status"] = json!({ "type": "object", "properties": { "note": { "type": "string" } } });
        crd["spec"]["versions"][0]["subresources"] = json!({ "status": {} });
    });
    let first = install_alone(cluster, first, "stopped").await;
    let templates = create_template(cluster, &first.bundle, ("stopped", "web"), json!({ "backupKey": "a" })).await;
    templates.patch_status("web", &json!({ "note": "fine" })).await.unwrap();

    // A default and a status hold nothing up.
    install_alone(cluster, with_field(plain("stopped", "1.1.0"), "backupKey"), "stopped").await;
    let third = cluster.operator(plain("stopped", "1.2.0"), "stopped");
    assert_refused(&third.run_install(&[]).await.unwrap(), &["stopped/web: spec.backupKey)", "--allow-data-loss"]);
    assert_eq!(templates.get("web").await.unwrap()["spec"]["backupKey"], "a");
    third.run_install(&["--allow-data-loss", "--wait"]).await.unwrap().succeeded().unwrap();
    has_event(&third.objects(kind::EVENT), "Warning FieldsDropped").await;
}

async fn a_rollback_prunes_nothing(cluster: &Cluster) {
    let first = install_alone(cluster, with_placeholders(plain("undone", "1.0.0"), "change-me", "1"), "undone").await;
    let broken =
        with_placeholders(with_field(plain("undone", "1.1.0"), "added"), "change-me", "2").image(MISSING_IMAGE);
    let broken = cluster.operator(broken, "undone");
    broken.run_install(&[]).await.unwrap().succeeded().unwrap();
    broken.shows("ImagePullBackOff").await.unwrap();
    let templates = create_template(cluster, &broken.bundle, ("undone", "web"), json!({ "added": "mine" })).await;
    let settings = first.objects(kind::CONFIG_MAP);
    settings.patch("settings", &json!({ "data": { "password": "mine" } })).await.unwrap();

    let said = broken.run(&["rollback"]).await.unwrap().succeeded().unwrap().stderr;
    assert_eq!(templates.get("web").await.unwrap()["spec"]["added"], "mine");
    assert_eq!(settings.get("settings").await.unwrap()["data"], json!({ "password": "mine", "level": "1" }));
    assert!(said.contains("undone/web: spec.added"), "{said}");
}

async fn a_users_conversion_is_an_owner_conflict(cluster: &Cluster) {
    let operator = cluster.operator(without_permissions(SampleBundle::new("converted")), "converted");
    create_group(cluster, "converted", "global", json!({})).await;
    cluster.apply(&service("converted", "own-converter", json!({}))).await.unwrap();
    let config = json!({
        "service": { "namespace": "converted", "name": "own-converter" },
        "caBundle": ServingCert::issue("own-converter.converted.svc").unwrap().ca_bundle(),
    });
    let conversion =
        json!({ "strategy": "Webhook", "webhook": { "conversionReviewVersions": ["v1"], "clientConfig": config } });
    let mut crd = operator.bundle.crd().clone();
    crd["spec"]["conversion"] = conversion;
    let before = cluster.apply(&crd).await.unwrap()["spec"].take();

    assert_refused(&operator.run_install(&[]).await.unwrap(), &["OwnerConflict", "Service converted/own-converter"]);
    operator.objects(kind::CSV).apply(operator.bundle.csv()).await.unwrap();
    operator.shows("Failed OwnerConflict: CustomResourceDefinition templates.converted").await.unwrap();
    operator.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    assert_eq!(operator.crd().await.unwrap()["spec"], before);
}

fn service(namespace: &str, name: &str, selector: Value) -> Value {
    let mut service = core_object("Service", namespace, name);
    service["spec"] = json!({ "type": "NodePort", "selector": selector, "ports": [{ "name": "web", "port": 80 }] });
    service
}

async fn a_users_service_is_merged_only_if_it_selects_the_operator(cluster: &Cluster) {
    let operator = cluster.operator(for_any_targets("shop"), "shop");
    let (services, name) = (operator.objects(kind::SERVICE), operator.service_name());
    create_tenant(cluster, "shop").await;
    let before = cluster.apply(&service("shop", &name, json!({ "app": "storefront" }))).await.unwrap();

    operator.run_install(&[]).await.unwrap().succeeded().unwrap();
    operator.shows("Failed OwnerConflict: Service shop/shop-operator-service").await.unwrap();
    operator.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    assert_eq!(services.get(&name).await.unwrap(), before);

    cluster.apply(&service("shop", &name, json!({ "app": "shop-operator" }))).await.unwrap();
    let operator = install_alone(cluster, operator.bundle, "shop").await;
    operator.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    let left = services.get(&name).await.unwrap();
    assert_eq!((&left["spec"]["type"], &left["spec"]["ports"][0]), (&json!("NodePort"), &before["spec"]["ports"][0]));
    assert_eq!(left["metadata"]["ownerReferences"], Value::Null);
}

async fn a_filled_in_secret_outlives_every_upgrade(cluster: &Cluster) {
    let release = |version, password, level| with_placeholders(plain("filled", version), password, level);
    let first = install_alone(cluster, release("1.0.0", "change-me", "1"), "filled").await;
    let (secrets, settings) = (first.objects(kind::SECRET), first.objects(kind::CONFIG_MAP));
    secrets.patch("login", &json!({ "stringData": { "password": "mine" } })).await.unwrap();
    settings.patch("settings", &json!({ "data": { "password": "mine" } })).await.unwrap();
    let holds = async |level: &str| {
        let secret = secrets.get("login").await.unwrap();
        assert_eq!(["password", "level"].map(|key| decode(&secret["data"][key])), ["mine", level]);
        assert_eq!(settings.get("settings").await.unwrap()["data"], json!({ "password": "mine", "level": level }));
    };

    let second = install_alone(cluster, release("2.0.0", "change-me", "2"), "filled").await;
    holds("2").await;
    assert!(!second.shows("Succeeded").await.unwrap().contains("keeps"));

    let catalog = SampleCatalog::new().inline(&second.bundle).inline(&release("3.0.0", "", "3")).replaces("2.0.0");
    let subscription = Subscription::on_its_own(cluster, "filled", &catalog, json!({})).await;
    subscription.runs("3.0.0").await;
    holds("3").await;
    has_event(
        &first.objects(kind::EVENT),
        "ValuesKept: Secret filled/login keeps what was set in the cluster for password",
    )
    .await;
    assert!(e2e::has_condition(&subscription.plan().await, "ValuesKept"));

    publish_in(cluster, "filled", &catalog.inline(&plain("filled", "4.0.0")).replaces("3.0.0").to_json()).await;
    subscription.runs("4.0.0").await;
    holds("3").await;
    assert_eq!(secrets.get("login").await.unwrap()["metadata"]["ownerReferences"], Value::Null);
}

async fn a_guessed_package_replaces_nothing(cluster: &Cluster) {
    for (part, version) in [("database", "1.0.0"), ("cache", "1.0.0"), ("database", "2.0.0")] {
        let bundle =
            plain(part, version).edit_csv(|csv| csv["metadata"]["name"] = format!("acme.{part}.v{version}").into());
        let folder = bundle.write().unwrap();
        let flat = tempfile::tempdir().unwrap();
        for file in std::fs::read_dir(folder.path().join("manifests")).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), flat.path().join(file.file_name())).unwrap();
        }
        let install = ["install", flat.path().to_str().unwrap(), "-n", "acme", "--target-namespace=acme", "--wait"];
        cluster.marline(&install).await.unwrap().succeeded().unwrap();
    }
    let csvs = cluster.namespaced(kind::CSV, "acme").list().await.unwrap();
    assert_eq!(csvs.iter().map(name_of).collect::<Vec<_>>(), ["acme.cache.v1.0.0", "acme.database.v2.0.0"]);
}

async fn a_number_is_no_password(cluster: &Cluster) {
    let mut secret = core_object("Secret", "", "login");
    secret["stringData"] = json!({ "password": 123456 });
    let operator = cluster.operator(plain("number", "1.0.0").add_manifest(secret), "number");
    assert_refused(&operator.run_install(&[]).await.unwrap(), &["extra-0.yaml:", "stringData.password", "in quotes"]);
}

async fn another_packages_version_does_not_decide_on_a_crd(cluster: &Cluster) {
    let elder = install_alone(cluster, plain("elder", "9.0.0"), "elder").await;
    let sharing = |name, version, field| {
        let bundle = plain(name, version).edit_crd(|crd| *crd = elder.bundle.crd().clone());
        let owned = &elder.bundle.csv()["spec"]["customresourcedefinitions"];
        with_field(bundle, field).edit_csv(|csv| csv["spec"]["customresourcedefinitions"] = owned.clone())
    };
    let has_field = async |field| schema_of(&mut elder.crd().await.unwrap())["spec"]["properties"].get(field).is_some();

    install_alone(cluster, sharing("junior", "1.0.0", "colour"), "junior").await;
    assert!(has_field("colour").await);

    let older = cluster.operator(sharing("elder", "8.0.0", "legacy"), "older");
    let said = older.run_install(&["--target-namespace=older"]).await.unwrap().succeeded().unwrap().stderr;
    assert!(has_field("colour").await && !has_field("legacy").await);
    assert!(said.contains("was not applied"), "{said}");
    older.shows("was not applied").await.unwrap();
    has_event(&older.objects(kind::EVENT), "Warning NotApplied: CustomResourceDefinition templates.elder").await;
}

async fn a_config_outlives_its_subscription(cluster: &Cluster) {
    let level = |value: &str| json!({ "spec": { "config": { "env": [{ "name": "LEVEL", "value": value }] } } });
    let catalog = with_chain(SampleCatalog::new(), "tuned", &["1.0.0"]);
    let subscription = Subscription::on_its_own(cluster, "tuned", &catalog, level("info")).await;
    subscription.runs("1.0.0").await;
    subscription.patch(level("debug")).await;
    let deployments = subscription.objects(kind::DEPLOYMENT);
    let is_tuned = |live: &Value| live["spec"]["template"]["spec"].to_string().contains("debug");
    let before = until(&deployments, "tuned-operator", PATIENCE, is_tuned).await;

    subscription.objects(kind::SUBSCRIPTION).delete(&subscription.name).await.unwrap();
    let plans = subscription.objects(kind::INSTALL_PLAN);
    eventually("the plan to go", PATIENCE, async || plans.list().await.unwrap().is_empty()).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(deployments.get("tuned-operator").await.unwrap()["spec"], before["spec"]);
    let upgraded = install_alone(cluster, plain("tuned", "1.1.0"), "tuned").await;
    assert!(is_tuned(&upgraded.deployment().await.unwrap()));
}

async fn dependencies_wait_with_a_manual_subscription(cluster: &Cluster) {
    let app = SampleCatalog::new().inline(&plain("app", "1.0.0")).requires_package("base-operator", ">=1.0.0");
    let manual = json!({
        "metadata": { "annotations": { "marline/approval-scope": "subscription" } },
        "spec": { "installPlanApproval": "Manual" },
    });
    let subscription =
        Subscription::on_its_own(cluster, "app", &with_chain(app.clone(), "base", &["1.0.0"]), manual).await;
    let approve =
        async |name| cluster.marline(&["approve", name, "-n", "app", "--wait"]).await.unwrap().succeeded().unwrap();
    subscription.shows(&["RequiresApproval"]).await;
    approve("app-operator").await;
    subscription.runs("1.0.0").await;

    publish_in(cluster, "app", &with_chain(app, "base", &["1.0.0", "1.1.0"]).to_json()).await;
    let base = Subscription::named(cluster, "app", "base-operator-stable-main-app");
    base.shows(&["installed=base-operator.v1.0.0", "since Subscription app-operator is Manual"]).await;
    approve("base-operator").await;
    base.runs("1.1.0").await;
}

async fn a_pin_admits_no_pre_release_of_its_bound(cluster: &Cluster) {
    let catalog = with_chain(SampleCatalog::new(), "pinned", &["1.2.0", "1.9.0", "2.0.0-rc.1"]);
    let pin = json!({ "metadata": { "annotations": { "marline/version-range": ">=1.2.0 <2.0.0" } } });
    let subscription = Subscription::on_its_own(cluster, "pinned", &catalog, pin).await;
    subscription.shows(&["AtLatestKnown installed=pinned-operator.v1.9.0", "Ready=True"]).await;
}
