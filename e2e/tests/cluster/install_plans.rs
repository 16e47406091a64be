//! What a plan installs, and how it gets past a failure.

use std::collections::BTreeSet;

use e2e::{Cluster, MISSING_IMAGE, PATIENCE, SampleBundle, SampleCatalog, eventually, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_refused_plan_writes_nothing_and_goes_on_once_its_cause_is_gone,
        a_failed_upgrade_stays_rolled_back_or_fails_forward_on_request,
        a_plan_gives_way_when_its_terms_or_its_content_change,
        force_overrules_a_schema_for_one_release,
        a_shared_role_covers_each_install_of_its_package,
        a_users_role_stays_until_it_is_handed_over,
        a_plan_that_cannot_run_says_why
    ]
}

async fn publish_in_each(cluster: &Cluster, namespaces: [&str; 2], catalog: &SampleCatalog) {
    for namespace in namespaces {
        publish_in(cluster, namespace, &catalog.to_json()).await;
    }
}

/// An object of this kind that the API server accepts, and the CRD for it where Kubernetes has none.
fn specimen(info: &bundle_schema::kinds::KindInfo) -> (Value, Option<Value>) {
    let role = |kind| json!({ "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "extra" } });
    let (mut object, is_built_in) = match info.kind {
        "Service" => (json!({ "spec": { "ports": [{ "port": 80 }] } }), true),
        "RoleBinding" => (role("Role"), true),
        "ClusterRoleBinding" => (role("ClusterRole"), true),
        "NetworkPolicy" => (json!({ "spec": { "podSelector": { "matchLabels": { "a": "b" } } } }), true),
        "PodDisruptionBudget" => (json!({ "spec": { "maxUnavailable": 1 } }), true),
        "PriorityClass" => (json!({ "value": 1 }), true),
        _ => (json!({}), info.api_version == "v1" || info.api_version.starts_with("rbac")),
    };
    json_patch::merge(
        &mut object,
        &json!({ "apiVersion": info.api_version, "kind": info.kind, "metadata": { "name": "extra" } }),
    );
    let (group, version) = info.api_version.split_once('/').unwrap_or_default();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{group}", info.plural), "annotations": { "api-approved.kubernetes.io": "unapproved" },
        },
        "spec": {
            "group": group, "names": { "kind": info.kind, "plural": info.plural },
            "scope": if info.namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{ "name": version, "served": true, "storage": true, "deprecated": true, "schema": schema }],
        },
    });
    (object, (!is_built_in).then_some(crd))
}

async fn a_refused_plan_writes_nothing_and_goes_on_once_its_cause_is_gone(cluster: &Cluster) {
    let kinds = bundle_schema::kinds::ALL
        .iter()
        .filter(|info| !["ClusterServiceVersion", "CustomResourceDefinition"].contains(&info.kind));
    let everything = kinds.clone().fold(plain("kinds", "1.0.0"), |bundle, info| bundle.add_manifest(specimen(info).0));
    let stricter = plain("strict", "1.1.0").edit_crd(|crd| {
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"]["properties"]["scale"]["properties"]["replicas"]["maximum"] = 2.into();
    });
    let catalog =
        SampleCatalog::new().inline(&everything).inline(&plain("strict", "1.0.0")).inline(&plain("capped", "1.0.0"));
    publish_in_each(cluster, ["refusing", "capped"], &catalog).await;
    create_tenant(cluster, "refusing").await;
    create_group(
        cluster,
        "capped",
        "own",
        json!({ "targetNamespaces": ["capped"], "serviceAccountName": "installer" }),
    )
    .await;

    let all_kinds = Subscription::local(cluster, "refusing", "kinds", json!({})).await;
    let strict = Subscription::local(cluster, "refusing", "strict", json!({})).await;
    let capped = Subscription::local(cluster, "capped", "capped", json!({})).await;
    all_kinds
        .shows(&["InstallPlanFailed=True InstallComponentFailed", "ServiceMonitor", "install its CRD first"])
        .await;
    assert_eq!(all_kinds.plan().await["status"]["phase"], "Failed");
    assert_eq!(cluster.all(kind::CRD).find(&everything.crd_name()).await.unwrap(), None);
    for crd in kinds.clone().filter_map(|info| specimen(info).1) {
        cluster.apply(&crd).await.unwrap();
    }

    // A scoped group caps what a bundle may grant, and the refusal lists the excess.
    capped.shows(&["please make sure the service account exists"]).await;
    cluster.apply(&core_object("ServiceAccount", "capped", "installer")).await.unwrap();
    let groups = ["", "apps", "apiextensions.k8s.io", "operators.coreos.com", "rbac.authorization.k8s.io"];
    let modest = json!([{ "apiGroups": groups, "resources": ["*"], "verbs": ["get", "create", "patch"] }]);
    grant(cluster, ("capped", "installer"), None, "modest", &modest).await;
    capped.shows(&["InstallPlanPending=True Installing", "not currently held", "Verbs:"]).await;
    assert_eq!(cluster.all(kind::CRD).find("templates.capped.example.com").await.unwrap(), None);
    grant(
        cluster,
        ("capped", "installer"),
        None,
        "all",
        &json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]),
    )
    .await;

    strict.runs("1.0.0").await;
    let templates = strict.objects(stricter.templates("v1"));
    templates.create(&stricter.template("v1", "large", 5)).await.unwrap();
    let crd = cluster.all(kind::CRD).get(&stricter.crd_name()).await.unwrap();
    publish_in_each(cluster, ["refusing", "capped"], &catalog.inline(&stricter).replaces("1.0.0")).await;
    strict.shows(&["InstallPlanFailed=True", "refusing/large: spec.scale.replicas"]).await;
    assert_eq!(cluster.all(kind::CRD).get(&stricter.crd_name()).await.unwrap()["spec"], crd["spec"]);
    let failed = strict.plan().await;
    templates.delete("large").await.unwrap();
    strict.runs("1.1.0").await;
    until(&strict.objects(kind::INSTALL_PLAN), name_of(&failed), PATIENCE, |plan| {
        plan["status"]["phase"] == "Complete"
    })
    .await;

    capped.runs("1.0.0").await;
    assert_eq!(capped.plan().await["status"]["attenuatedServiceAccountRef"]["name"], "installer");
    all_kinds.runs("1.0.0").await;
    has_event(&all_kinds.objects(kind::EVENT), "AppliedWithWarnings: PodMonitor refusing/extra: monitoring").await;
    for info in kinds {
        let kind = e2e::Kind::new(info.api_version, info.plural);
        let objects = if info.namespaced { all_kinds.objects(kind) } else { cluster.all(kind) };
        until(&objects, "extra", REPAIR_TIME, |object| {
            object["metadata"]["labels"]["olm.owner"] == everything.csv_name()
                && info.namespaced == object["metadata"]["ownerReferences"].is_array()
        })
        .await;
    }
}

async fn a_failed_upgrade_stays_rolled_back_or_fails_forward_on_request(cluster: &Cluster) {
    let broken = |name| -> SampleBundle {
        plain(name, "1.1.0")
            .image(MISSING_IMAGE)
            .edit_deployment(|deployment| deployment["spec"]["progressDeadlineSeconds"] = 2.into())
    };
    let mut catalog = SampleCatalog::new();
    for name in ["back", "forward"] {
        catalog = catalog.inline(&plain(name, "1.0.0")).inline(&broken(name)).replaces("1.0.0");
        create_tenant(cluster, name).await;
    }
    publish_in_each(cluster, ["back", "forward"], &catalog).await;
    let from_first = |name: &str| json!({ "spec": { "startingCSV": format!("{name}-operator.v1.0.0") } });
    let back = Subscription::local(cluster, "back", "back", from_first("back")).await;
    let forward = Subscription::local(cluster, "forward", "forward", from_first("forward")).await;

    back.shows(&["UpgradeWithheld=True UpgradeFailed", "marline rollback", "Ready=False InstallCheckFailed"]).await;
    cluster.marline(&["rollback", "back-operator", "-n", "back"]).await.unwrap().succeeded().unwrap();
    back.shows(&["installed=back-operator.v1.0.0", "since that upgrade was rolled back", "Ready=True"]).await;

    let catalog = catalog.inline(&plain("back", "1.2.0")).replaces("1.0.0").skips(&["1.1.0"]);
    publish_in_each(cluster, ["back", "forward"], &catalog.inline(&plain("forward", "1.2.0")).replaces("1.1.0")).await;
    back.runs("1.2.0").await;
    forward.shows(&["AtLatestKnown installed=forward-operator.v1.1.0", "TechPreviewUnsafeFailForward"]).await;
    let strategy = json!({ "spec": { "upgradeStrategy": "TechPreviewUnsafeFailForward" } });
    forward.objects(kind::OPERATOR_GROUP).patch("own", &strategy).await.unwrap();
    forward.runs("1.2.0").await;
    gone(&forward.objects(kind::CSV), "forward-operator.v1.0.0").await;
}

async fn a_plan_gives_way_when_its_terms_or_its_content_change(cluster: &Cluster) {
    let unreachable = "127.0.0.1:1/bundle:1";
    let needy = |catalog: SampleCatalog| catalog.requires_package("base-operator", ">=1.0.0");
    let base = with_chain(SampleCatalog::new(), "base", &["1.0.0", "2.0.0"]);
    let owner = plain("owner", "5.0.0");
    let heir = plain("heir", "0.1.0").edit_crd(|crd| *crd = owner.crd().clone()).edit_csv(|csv| {
        csv["spec"]["customresourcedefinitions"] = owner.csv()["spec"]["customresourcedefinitions"].clone()
    });
    let catalog = base.clone().inline(&owner).inline(&heir).inline(&plain("shown", "1.0.0"));
    publish_in_each(cluster, ["changing", "manual"], &needy(catalog.by_image(&plain("needy", "1.0.0"), unreachable)))
        .await;
    create_tenant(cluster, "changing").await;
    create_tenant(cluster, "manual").await;
    let giver = Subscription::local(cluster, "changing", "owner", json!({})).await;
    let shown =
        Subscription::local(cluster, "manual", "shown", json!({ "spec": { "installPlanApproval": "Manual" } })).await;

    // A Subscription to a dependency counts although a plan for that dependency is under way, even with a typo.
    let dependent = Subscription::local(cluster, "changing", "needy", json!({})).await;
    dependent.shows(&["BundleUnpackFailed=True", unreachable]).await;
    let pin = |range: &str| json!({ "metadata": { "annotations": { "marline/version-range": range } } });
    let pinned = Subscription::local(cluster, "changing", "base", pin("~1")).await;
    dependent.shows(&["ResolutionFailed=True", "base-operator"]).await;
    pinned.patch(pin("1.0.0")).await;
    dependent.shows(&["BundleUnpackFailed=True", unreachable]).await;

    giver.runs("5.0.0").await;
    let previewed = until(&shown.objects(kind::INSTALL_PLAN), name_of(&shown.plan().await), PATIENCE, |plan| {
        e2e::has_condition(plan, "Previewed")
    })
    .await;
    let rule = json!({ "apiGroups": [""], "resources": ["nodes"], "verbs": ["delete"] });
    let greedy = plain("shown", "1.0.0")
        .edit_csv(|csv| push(&mut csv["spec"]["install"]["spec"]["clusterPermissions"][0]["rules"], rule));
    // The owner's next version leaves its API to another package.
    let catalog = base.inline(&owner).inline(&heir).inline(&greedy);
    let catalog = catalog.inline(
        &plain("owner", "6.0.0").edit_crd(|crd| *crd = plain("other", "1.0.0").crd().clone()).edit_csv(|csv| {
            csv["spec"]["customresourcedefinitions"] =
                plain("other", "1.0.0").csv()["spec"]["customresourcedefinitions"].clone()
        }),
    );
    let catalog = catalog.replaces("5.0.0").requires_api(&owner);
    publish_in_each(cluster, ["changing", "manual"], &needy(catalog.inline(&plain("needy", "1.0.0")))).await;
    dependent.runs("1.0.0").await;
    pinned.runs("1.0.0").await;
    giver.runs("6.0.0").await;
    Subscription::named(cluster, "changing", "heir-operator-stable-main-changing").runs("0.1.0").await;

    shown
        .objects(kind::INSTALL_PLAN)
        .patch(name_of(&previewed), &json!({ "spec": { "approved": true } }))
        .await
        .unwrap();
    gone(&shown.objects(kind::INSTALL_PLAN), name_of(&previewed)).await;
    shown.shows(&["installed= ", "RequiresApproval"]).await;
    let said = cluster.marline(&["approve", "shown-operator", "-n", "manual", "--dry-run"]).await.unwrap().stdout;
    assert!(said.contains("delete nodes"), "{said}");
}

async fn force_overrules_a_schema_for_one_release(cluster: &Cluster) {
    let limited = |version, maximum: u64| {
        let limit = |crd: &mut Value| {
            schema_of(crd)["spec"]["properties"]["scale"]["properties"]["replicas"]["maximum"] = maximum.into()
        };
        plain("overruled", version).edit_crd(limit)
    };
    let (first, catalog) = (limited("1.0.0", 9), SampleCatalog::new());
    let catalog = catalog.inline(&first);
    let subscription = Subscription::on_its_own(cluster, "overruled", &catalog, json!({})).await;
    subscription.runs("1.0.0").await;
    subscription.objects(first.templates("v1")).create(&first.template("v1", "large", 5)).await.unwrap();
    let catalog = catalog.inline(&limited("2.0.0", 4)).replaces("1.0.0").inline(&limited("3.0.0", 3)).replaces("2.0.0");
    publish_in(cluster, "overruled", &catalog.to_json()).await;

    subscription.shows(&["InstallPlanFailed=True", "marline/force=overruled-operator.v2.0.0"]).await;
    subscription
        .patch(json!({ "metadata": { "annotations": { "marline/force": "overruled-operator.v2.0.0" } } }))
        .await;
    subscription.shows(&["InstallPlanFailed=True", "marline/force=overruled-operator.v3.0.0"]).await;
    let approve = ["approve", "overruled-operator", "-n", "overruled", "--force", "--yes"];
    // It is refused if marline writes the InstallPlan's status just then.
    eventually("the approval", PATIENCE, async || cluster.marline(&approve).await?.succeeded()).await;
    subscription.runs("3.0.0").await;
    assert!(e2e::has_condition(&subscription.plan().await, "Overruled"));
}

/// With a ClusterRole `<name>-agent` that may get these resources.
fn with_agent_role(name: &str, version: &str, resources: &[&str]) -> SampleBundle {
    plain(name, version).add_manifest(agent_role(name, resources))
}

fn agent_role(name: &str, resources: &[&str]) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": { "name": format!("{name}-agent") },
        "rules": [{ "apiGroups": [""], "resources": resources, "verbs": ["get"] }],
    })
}

/// Waits until the role `<name>-agent` has just these resources.
async fn agent_may_get(cluster: &Cluster, name: &str, resources: &[&str]) {
    until(&cluster.all(kind::CLUSTER_ROLE), &format!("{name}-agent"), PATIENCE, |role| {
        let held = role["rules"].as_array().unwrap().iter().flat_map(|rule| rule["resources"].as_array().unwrap());
        held.map(text).collect::<BTreeSet<_>>() == resources.iter().copied().collect()
    })
    .await;
}

async fn a_shared_role_covers_each_install_of_its_package(cluster: &Cluster) {
    let release = |version, resources| with_agent_role("doubled", version, resources);
    install_alone(cluster, release("1.0.0", &["pods"]), "doubled-a").await;
    install_alone(cluster, release("2.0.0", &["nodes"]), "doubled-b").await;
    agent_may_get(cluster, "doubled", &["pods", "nodes"]).await;
    let first = install_alone(cluster, release("1.1.0", &["services"]), "doubled-a").await;
    agent_may_get(cluster, "doubled", &["services", "nodes"]).await;

    first.run(&["uninstall"]).await.unwrap().succeeded().unwrap();
    let role = cluster.all(kind::CLUSTER_ROLE).get("doubled-agent").await.unwrap();
    assert!(role["rules"].to_string().contains("nodes"), "{role}");
}

async fn a_users_role_stays_until_it_is_handed_over(cluster: &Cluster) {
    let roles = cluster.all(kind::CLUSTER_ROLE);
    let before = roles.create(&agent_role("handed", &["pods"])).await.unwrap();
    let catalog = SampleCatalog::new().inline(&with_agent_role("handed", "1.0.0", &["pods", "nodes"]));
    let subscription = Subscription::on_its_own(cluster, "handed", &catalog, json!({})).await;
    subscription
        .shows(&["Ready=True", "ClusterRole handed-agent was there before", "to hand it over, delete it"])
        .await;
    assert_eq!(roles.get("handed-agent").await.unwrap(), before);

    roles.delete("handed-agent").await.unwrap();
    agent_may_get(cluster, "handed", &["pods", "nodes"]).await;
    let is_quiet = async || !subscription.runs("1.0.0").await.contains("handed-agent");
    eventually("the finding to go", PATIENCE, is_quiet).await;
}

async fn a_plan_that_cannot_run_says_why(cluster: &Cluster) {
    let unreachable = "127.0.0.1:1/bundle:1";
    let catalog = SampleCatalog::new().by_image(&plain("stray", "1.0.0"), unreachable);
    Subscription::on_its_own(cluster, "stray", &catalog, json!({ "spec": { "installPlanApproval": "Manual" } })).await;
    let approve = async |name| cluster.marline(&["approve", name, "-n", "stray", "--dry-run", "--timeout=40s"]).await;
    let said = approve("stray-operator").await.unwrap();
    assert_refused(&said, &[unreachable]);
    assert!(!said.stderr.contains("gave up"), "{said:?}");

    let plans = cluster.namespaced(kind::INSTALL_PLAN, "stray");
    let by_hand = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": { "name": "by-hand" },
        "spec": { "approval": "Manual", "approved": false, "clusterServiceVersionNames": ["other.v1.0.0"] },
    });
    plans.create(&by_hand).await.unwrap();
    until(&plans, "by-hand", PATIENCE, |plan| plan["status"]["conditions"][0]["reason"] == "InstallPlanIgnored").await;
    assert_refused(&approve("by-hand").await.unwrap(), &["belongs to no Subscription"]);
}
