//! Approval, pins, channels and adoption.

use std::time::Duration;

use e2e::{Cluster, PATIENCE, SampleCatalog, eventually, kind};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent};
use serde_json::{Value, json};

use crate::preflight;
use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_subscription_follows_a_renamed_package_and_no_channel_without_an_edge,
        an_operator_of_another_namespace_meets_a_dependency,
        a_condition_in_the_status_holds_an_upgrade,
    ]
}

pub fn scenarios_with_kills<'a>(cluster: &'a Cluster, controller: &'a Killable) -> Scenarios<'a> {
    scenarios![(cluster, controller), approval_couples_a_namespace_unless_a_subscription_stands_apart]
}

async fn marline(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.marline(arguments).await.unwrap().succeeded().unwrap().stdout
}

async fn a_subscription_follows_a_renamed_package_and_no_channel_without_an_edge(cluster: &Cluster) {
    let former = plain("former", "1.0.0");
    let latter = plain("latter", "2.0.0").edit_crd(|crd| *crd = former.crd().clone()).edit_csv(|csv| {
        csv["spec"]["customresourcedefinitions"] = former.csv()["spec"]["customresourcedefinitions"].clone();
        csv["spec"]["skips"] = json!([former.csv_name()]);
    });
    let catalog = SampleCatalog::new().inline(&former).inline(&latter);
    let catalog = catalog.inline(&plain("former", "3.0.0")).channels(&["island"]);
    create_tenant(cluster, "former").await;
    publish_in(cluster, "former", &catalog.to_json()).await;
    source_shows(cluster, "former", "main", &["READY"]).await;
    let subscribe = async |channel: &str| {
        cluster.marline(&["subscribe", "former-operator", "-n", "former", "--wait", channel]).await.unwrap()
    };
    let first = subscribe("--channel=stable").await.succeeded().unwrap();
    assert!(first.stdout.contains("has Succeeded") && !first.stderr.contains("must be running"), "{first:#?}");
    assert_refused(&subscribe("--channel=island").await, &["is not connected to channel island"]);

    let subscription = Subscription::named(cluster, "former", "former-operator");
    subscription.patch(json!({ "spec": { "name": "latter-operator", "channel": "stable" } })).await;
    subscription.runs("2.0.0").await;
    let csvs = subscription.objects(kind::CSV).list().await.unwrap();
    assert_eq!(csvs.iter().map(name_of).collect::<Vec<_>>(), [latter.csv_name()]);
    assert_eq!(subscription.get().await["status"]["observedGeneration"], 3);

    let sources = subscription.objects(kind::CATALOG_SOURCE);
    sources.patch("main", &json!({ "spec": { "priority": 1 } })).await.unwrap();
    until(&sources, "main", PATIENCE, |source| source["status"]["observedGeneration"] == 2).await;
    for (plural, cells) in [
        ("subscriptions", &[latter.csv_name(), "AtLatestKnown", "True", "InstallSucceeded"][..]),
        ("catalogsources", &["READY"]),
        ("installplans", &["Complete"]),
    ] {
        let path = format!("/apis/operators.coreos.com/v1alpha1/namespaces/former/{plural}");
        let request = http::Request::get(path).header("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
        let table: Value = cluster.client().request(request.body(Vec::new()).unwrap()).await.unwrap();
        let row: Vec<_> = table["rows"][0]["cells"].as_array().unwrap().iter().map(text).collect();
        assert!(row.ends_with(cells), "{row:?}");
    }
}

async fn an_operator_of_another_namespace_meets_a_dependency(cluster: &Cluster) {
    let provider = plain("provider", "1.0.0");
    cluster.install(provider.clone(), "provider").await.unwrap();
    let catalog = SampleCatalog::new().inline(&provider).inline(&plain("consumer", "1.0.0")).requires_api(&provider);
    let consumer = Subscription::on_its_own(cluster, "consumer", &catalog, json!({})).await;
    consumer.runs("1.0.0").await;
    assert_eq!(consumer.plan().await["spec"]["clusterServiceVersionNames"], json!(["consumer-operator.v1.0.0"]));

    // An edit that changes nothing else in the status still shows there.
    for (kind, name, spec) in [
        (kind::CSV, "consumer-operator.v1.0.0", json!({ "description": "edited" })),
        (kind::OPERATOR_GROUP, "own", json!({ "upgradeStrategy": "TechPreviewUnsafeFailForward" })),
    ] {
        let objects = consumer.objects(kind);
        objects.patch(name, &json!({ "spec": spec })).await.unwrap();
        let is_observed = |live: &Value| live["status"]["observedGeneration"] == live["metadata"]["generation"];
        until(&objects, name, PATIENCE, is_observed).await;
    }
}

async fn a_condition_in_the_status_holds_an_upgrade(cluster: &Cluster) {
    let catalog = |versions| with_chain(SampleCatalog::new(), "elder", versions);
    let subscription = Subscription::on_its_own(cluster, "elder", &catalog(&["1.0.0"]), json!({})).await;
    subscription.runs("1.0.0").await;
    let conditions = subscription.objects(kind::OPERATOR_CONDITION);
    let say = async |status: &str| {
        let condition = json!({
            "type": "Upgradeable", "status": status, "reason": "Migrating", "message": "half way",
            "lastTransitionTime": "2027-01-01T00:00:00Z",
        });
        conditions.patch_status("elder-operator.v1.0.0", &json!({ "conditions": [condition] })).await.unwrap();
    };
    say("False").await;
    publish_in(cluster, "elder", &catalog(&["1.0.0", "1.1.0"]).to_json()).await;
    subscription.shows(&["is not upgradeable: half way"]).await;
    say("True").await;
    subscription.runs("1.1.0").await;
}

async fn approval_couples_a_namespace_unless_a_subscription_stands_apart(cluster: &Cluster, controller: &Killable) {
    let catalog = with_chain(with_chain(SampleCatalog::new(), "auto", &["1.0.0"]), "manual", &["1.0.0"]);
    publish_in(cluster, "shared", &catalog.to_json()).await;
    create_tenant(cluster, "shared").await;
    let manual =
        Subscription::local(cluster, "shared", "manual", json!({ "spec": { "installPlanApproval": "Manual" } })).await;
    let auto = Subscription::local(cluster, "shared", "auto", json!({})).await;
    let unmet = Subscription::local(cluster, "shared", "atuo", json!({})).await;
    auto.shows(&["UpgradePending", "RequiresApproval", "since Subscription manual-operator is Manual"]).await;
    unmet.shows(&["ResolutionFailed=True ConstraintsNotSatisfiable", "auto-operator", "Ready=False"]).await;
    assert_eq!(auto.plan().await["spec"]["clusterServiceVersionNames"].as_array().unwrap().len(), 2);

    manual.patch(json!({ "metadata": { "annotations": { "marline/approval-scope": "subscription" } } })).await;
    auto.runs("1.0.0").await;
    let shown = marline(cluster, &["approve", "manual-operator", "-n", "shared", "--dry-run"]).await;
    for line in ["Installs manual-operator.v1.0.0", "New permissions", "CustomResourceDefinition templates.manual"] {
        assert!(shown.contains(line), "{shown}");
    }
    assert_eq!(manual.objects(kind::CSV).find("manual-operator.v1.0.0").await.unwrap(), None);
    marline(cluster, &["approve", "manual-operator", "-n", "shared", "--wait"]).await;
    manual.runs("1.0.0").await;
    let again = cluster.marline(&["approve", "manual-operator", "-n", "shared"]).await.unwrap();
    assert_refused(&again, &["nothing to approve"]);

    // A plan that waits gives way to a better one, and an approval counts even before the plan has a status.
    let catalog = catalog.inline(&plain("manual", "1.1.0")).replaces("1.0.0");
    publish_in(cluster, "shared", &catalog.to_json()).await;
    manual.shows(&["current=manual-operator.v1.1.0", "RequiresApproval", "Ready=True"]).await;
    let outdated = manual.plan().await;
    publish_in(
        cluster,
        "shared",
        &catalog.inline(&plain("manual", "1.2.0")).replaces("1.1.0").skip_range("<1.2.0").to_json(),
    )
    .await;
    manual.shows(&["current=manual-operator.v1.2.0", "RequiresApproval"]).await;
    let (plans, plan) = (manual.objects(kind::INSTALL_PLAN), manual.plan().await);
    assert_eq!(plans.find(name_of(&outdated)).await.unwrap(), None);
    let mut down = controller.lock().await;
    down.kill();
    let blank = json!({ "bundleLookups": null, "plan": null, "message": null, "phase": "" });
    plans.patch_status(name_of(&plan), &blank).await.unwrap();
    plans.patch(name_of(&plan), &json!({ "spec": { "approved": true } })).await.unwrap();
    down.restart().unwrap();
    drop(down);
    manual.runs("1.2.0").await;
    assert_eq!(
        (manual.plan().await["metadata"]["uid"].clone(), plans.list().await.unwrap().len()),
        (plan["metadata"]["uid"].clone(), 3)
    );

    // A plan that OLM left waiting, which has steps and no lookups, is the one that is carried out.
    let mut down = controller.lock().await;
    down.kill();
    let catalog = with_chain(SampleCatalog::new(), "manual", &["1.2.0", "1.3.0"]);
    publish_in(cluster, "shared", &with_chain(catalog, "auto", &["1.0.0"]).to_json()).await;
    let csv = "manual-operator.v1.3.0";
    let spec =
        json!({ "approval": "Manual", "approved": false, "clusterServiceVersionNames": [csv], "generation": 20 });
    let olms = json!({
        "apiVersion": plan["apiVersion"], "kind": "InstallPlan", "metadata": { "name": "install-olm" }, "spec": spec,
    });
    plans.create(&olms).await.unwrap();
    let resource = json!({
        "group": "operators.coreos.com", "version": "v1alpha1", "kind": "ClusterServiceVersion", "name": csv,
        "sourceName": "main", "sourceNamespace": "shared", "manifest": "{}",
    });
    let steps = json!([{ "resolving": csv, "resource": resource, "status": "Unknown" }]);
    plans
        .patch_status("install-olm", &json!({ "phase": "RequiresApproval", "catalogSources": ["main"], "plan": steps }))
        .await
        .unwrap();
    down.restart().unwrap();
    drop(down);
    manual.shows(&["InstallPlan install-olm for manual-operator.v1.3.0 needs approval"]).await;
    marline(cluster, &["approve", "install-olm", "-n", "shared"]).await;
    manual.runs("1.3.0").await;
}

#[tokio::test]
async fn a_plan_costs_few_writes_and_a_subscription_follows_the_global_catalog() {
    let cluster = Cluster::start().await.unwrap();
    let flags = [&FLAGS[..], &["--proxy-operators"]].concat();
    let _controller = cluster.start_controller_with(&flags, &[("NO_PROXY", "127.0.0.1,.internal")]).unwrap();
    preflight::a_dry_run_with_no_verdict_holds_a_plan_up_and_a_clear_one_costs_few_writes(&cluster).await;
    a_subscription_steps_to_its_pin_changes_channel_and_adopts_its_csv(&cluster).await;
}

async fn a_subscription_steps_to_its_pin_changes_channel_and_adopts_its_csv(cluster: &Cluster) {
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0", "1.5.0", "1.6.0"];
    let catalog = with_chain(SampleCatalog::new(), "widgets", &versions);
    let catalog = catalog.inline(&plain("widgets", "2.0.0")).replaces("1.6.0").channels(&["fast"]);
    publish(cluster, &with_chain(catalog, "gadgets", &["1.0.0", "1.1.0"]).to_json()).await;
    source_shows(cluster, "olm", "main", &["READY"]).await;

    let config = json!({ "env": [{ "name": "LEVEL", "value": "debug" }], "annotations": { "team": "a" } });
    let first = json!({
        "metadata": { "annotations": { "marline/version-range": "<=1.2.0" } },
        "spec": { "startingCSV": "widgets-operator.v1.0.0", "config": config },
    });
    let subscription = Subscription::create(cluster, "default", "widgets", first).await;
    subscription.shows(&["ErrorPreventedResolution", "has no OperatorGroup"]).await;
    let history = watch_statuses(cluster, &subscription.get().await).await;
    let mark = cluster.audit().mark();
    create_tenant(cluster, "default").await;
    subscription.runs("1.2.0").await;
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();

    // Each version ran, the first pod already had the config, and no status looked healthy before the operator was.
    let made = mark.writes().unwrap().into_iter().filter(|write| {
        write.code == 201
            && !write.uri.contains("dryRun")
            && write.resource == "clusterserviceversions"
            && write.namespace == "default"
    });
    let made: Vec<_> = made.map(|write| write.name).collect();
    assert_eq!(made, versions[..3].iter().map(|version| format!("widgets-operator.v{version}")).collect::<Vec<_>>());
    // The first CSV is born with its finalizer and its group.
    let writes = mark.writes().unwrap();
    let to_first = writes.iter().filter(|write| write.resource == "clusterserviceversions" && write.name == made[0]);
    let mut to_first = to_first.filter(|write| !write.uri.contains("dryRun"));
    assert_eq!([(); 2].map(|()| to_first.next().unwrap().subresource.as_str()), ["", "status"]);
    let sets = subscription.objects(kind::REPLICA_SET).list().await.unwrap();
    assert!(
        sets.iter()
            .all(|set| ["LEVEL", ".internal"].iter().all(|text| set["spec"]["template"].to_string().contains(text))),
        "{sets:#?}"
    );
    let deployment = subscription.objects(kind::DEPLOYMENT).get("widgets-operator").await.unwrap();
    assert_eq!(deployment["metadata"]["annotations"]["deployment.kubernetes.io/revision"], "3");
    let statuses: Vec<Value> = history.take_until(tokio::time::sleep(Duration::from_millis(200))).collect().await;
    let says = |status: &Value| {
        ["Ready", "InstallPlanPending", "ResolutionFailed"].iter().any(|type_| e2e::has_condition(status, type_))
    };
    assert!(statuses.len() > 3 && statuses.iter().all(says), "{statuses:#?}");

    subscription.patch(json!({ "metadata": { "annotations": { "marline/version-range": "~1.3" } } })).await;
    subscription.shows(&["ResolutionFailed=True", "marline/version-range", "Ready=False"]).await;
    subscription.patch(json!({ "metadata": { "annotations": { "marline/version-range": null } } })).await;
    subscription.runs("1.6.0").await;
    marline(cluster, &["subscribe", "widgets-operator", "--channel=fast", "--wait"]).await;
    subscription.runs("2.0.0").await;
    let plans = subscription.objects(kind::INSTALL_PLAN);
    eventually("old plans to go", PATIENCE, async || plans.list().await.unwrap().len() == 5).await;

    // What the plan granted comes back, and so does the CSV itself.
    let bindings = cluster.all(kind::CLUSTER_ROLE_BINDING);
    let binding = bindings.list_labelled("olm.owner=widgets-operator.v2.0.0").await.unwrap().remove(0);
    bindings.delete(name_of(&binding)).await.unwrap();
    until(&bindings, name_of(&binding), REPAIR_TIME, |again| {
        again["subjects"] == binding["subjects"] && again["metadata"]["uid"] != binding["metadata"]["uid"]
    })
    .await;
    let csvs = subscription.objects(kind::CSV);
    let deleted = csvs.get("widgets-operator.v2.0.0").await.unwrap();
    csvs.delete(name_of(&deleted)).await.unwrap();
    let csv = until(&csvs, name_of(&deleted), PATIENCE, |csv| {
        csv["metadata"]["uid"] != deleted["metadata"]["uid"] && csv["status"]["phase"] == "Succeeded"
    })
    .await;

    subscription.objects(kind::SUBSCRIPTION).delete(&subscription.name).await.unwrap();
    let restored = Subscription::create(cluster, "default", "widgets", json!({ "spec": { "channel": "fast" } })).await;
    assert!(!restored.runs("2.0.0").await.contains("ResolutionFailed"));
    assert_eq!(csvs.get(name_of(&csv)).await.unwrap()["metadata"]["uid"], csv["metadata"]["uid"]);

    let unknown = cluster.marline(&["subscribe", "gadgets-operator", "-n", "new", "--channel=beta"]).await.unwrap();
    assert_refused(&unknown, &["no channel beta", "stable"]);
    let said =
        marline(cluster, &["subscribe", "gadgets-operator", "-n", "new", "--version=1.0.0", "--manual", "--wait"])
            .await;
    assert!(
        said.contains("gadgets-operator.v1.0.0 needs approval; run marline approve gadgets-operator -n new"),
        "{said}"
    );
}

/// Each version of a Subscription after this one.
async fn watch_statuses(cluster: &Cluster, subscription: &Value) -> impl futures::Stream<Item = Value> + use<> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("operators.coreos.com", "v1alpha1", "Subscription"));
    let subscriptions = kube::Api::<DynamicObject>::all_with(cluster.client().clone(), &resource);
    let events = subscriptions.watch(&Default::default(), text(&subscription["metadata"]["resourceVersion"])).await;
    events.unwrap().filter_map(async |event| match event.unwrap() {
        WatchEvent::Modified(object) => Some(object.data),
        _ => None,
    })
}
