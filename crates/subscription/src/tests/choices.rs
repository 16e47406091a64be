//! What is installed for a Subscription.

use marline_model::{Kind, Question, names};
use serde_json::{Value, json};

use super::scene::{Release, Scene, release, shows};

fn at(csv: &str) -> Value {
    json!({ "status": { "installedCSV": csv } })
}

#[test]
fn an_operator_that_watches_the_namespace_meets_its_dependencies() {
    let (base, user) = (release("base.v1").provides("Base"), release("user.v1").requires("Base"));
    let newer = release("base.v2").provides("Base").edge("replaces", "base.v1");
    let beside = |user: &Release, targets: Value| {
        let scene = Scene::new(&[base.clone(), newer.clone(), user.clone()]).subscribed("ns", "user", json!({}));
        scene.group("far", json!({ "spec": { "targetNamespaces": targets } }))
    };
    let global = |user: &Release| beside(user, json!([])).running("far", &base, "");
    let needing = |range: &str| {
        release("user.v1").property("olm.package.required", json!({ "packageName": "base", "versionRange": range }))
    };
    let ban = json!({ "not": { "constraints": [{ "package": { "packageName": "base", "versionRange": "1.x" } }] } });
    shows(&[
        (global(&user), "installs [user.v1]"),
        (global(&needing("1.x")), "installs [user.v1]"),
        (beside(&user, json!(["ns"])).running("far", &base, "ns"), "installs [user.v1]"),
        (beside(&user, json!(["far"])).running("far", &base, "far"), "installs [base.v2 user.v1]"),
        // Its CSV was deleted, and is about to come back.
        (beside(&user, json!([])).subscribed("far", "base", at("base.v1")), "installs [user.v1]"),
        (
            global(&needing("2.x")),
            "installs [] ... ResolutionFailed=True ... base.v1 watches this namespace from another",
        ),
        (global(&release("user.v1").property("olm.constraint", ban)), "installs [user.v1]"),
        // It is never this namespace's to upgrade.
        (global(&user).running("ns", &user, "ns"), "installs [] ... Ready=True"),
        (global(&user).running("ns", &base, "ns").subscribed("ns", "base", json!({})), "base.v2 ... installed=base.v1"),
    ]);
}

#[test]
fn a_subscription_follows_a_package_to_its_new_name() {
    let (former, latter) = (release("former.v1").provides("Thing"), release("latter.v2").provides("Thing"));
    let renamed = |latter: Release, status: Value| {
        Scene::new(&[former.clone(), latter]).running("ns", &former, "ns").subscribed("ns", "latter", status)
    };
    let replacing = || latter.clone().edge("replaces", "former.v1");
    let replaces = "installs [latter.v2] ... installed=former.v1 ... Ready=False";
    let client = release("client.v1")
        .property("olm.package.required", json!({ "packageName": "former", "versionRange": ">=1.0.0" }));
    shows(&[
        (renamed(replacing(), at("former.v1")), replaces),
        (renamed(replacing(), json!({})), replaces),
        (renamed(latter.clone().edge("skips", json!(["former.v1"])), at("former.v1")), replaces),
        (renamed(latter.clone().edge("skipRange", "<2.0.0"), at("former.v1")), replaces),
        // A range of versions alone does not make two operators one.
        (renamed(release("latter.v2").edge("skipRange", "<2.0.0"), at("former.v1")), "[latter.v2]\ninstalled=\n"),
        (renamed(latter.clone(), at("former.v1")), "installs [] ... both provide"),
        (renamed(replacing(), json!({})).subscribed("ns", "former", at("former.v1")), "installs [] ... both provide"),
        (
            renamed(replacing(), at("former.v1")).running("ns", &client, "ns"),
            "installs [] ... Ready=False ... client.v1",
        ),
        // A misspelt name does not lose the CSV.
        (renamed(release("other.v1"), at("former.v1")), "installed=former.v1 ... Ready=False ... no package latter"),
    ]);
}

#[test]
fn an_operator_group_can_exclude_the_global_catalogs() {
    let scene = |excludes: &str, source_namespace: &str| {
        let annotations = json!({ "olm.operatorframework.io/exclude-global-namespace-resolution": excludes });
        Scene::new(&[release("base.v1").provides("Base"), release("user.v1")])
            .catalog("ns", &[release("user.v1").requires("Base")])
            .group("ns", json!({ "metadata": { "annotations": annotations } }))
            .subscribed("ns", "user", json!({ "spec": { "sourceNamespace": source_namespace } }))
    };
    shows(&[
        (scene("false", "ns"), "installs [base.v1 user.v1]"),
        (scene("true", "ns"), "installs [] ... No catalog has such an operator"),
        (scene("true", "olm"), "installs [] ... ErrorPreventedResolution ... exclude-global-namespace-resolution"),
    ]);
}

#[test]
fn a_version_that_cannot_run_here_is_passed_over() {
    let global_only = json!({ "installModes": [{ "type": "AllNamespaces", "supported": true }] });
    for (metadata, cause) in
        [(global_only, "OwnNamespace InstallModeType"), (json!({ "minKubeVersion": "1.35.0" }), "1.35.0")]
    {
        let first = release("a.v1");
        let second = release("a.v2").edge("replaces", "a.v1").metadata(metadata.clone());
        let third = release("a.v3").edge("replaces", "a.v2").edge("skipRange", "<3.0.0").metadata(metadata);
        let user = release("user.v1")
            .property("olm.package.required", json!({ "packageName": "a", "versionRange": ">=1.0.0" }));
        let all = || Scene::new(&[first.clone(), second.clone(), third.clone(), user.clone()]);
        let withheld =
            format!("installs [] ... UpgradeWithheld=True IncompatibleVersion: a.v3 ... {cause} ... Ready=True");
        let failed = format!("installs [] ... ResolutionFailed=True IncompatibleVersion: a.v2 ... {cause}");
        shows(&[
            (all().subscribed("ns", "a", json!({})), "installs [a.v1]"),
            (all().subscribed("ns", "user", json!({})), "installs [a.v1 user.v1]"),
            (all().subscribed("ns", "a", json!({})).running("ns", &first, "ns"), &withheld),
            (all().subscribed("ns", "a", json!({ "spec": { "startingCSV": "a.v2" } })), &failed),
            (
                Scene {
                    server_version: "v1.35.0-eks-1",
                    ..all().group("ns", json!({})).subscribed("ns", "a", json!({}))
                },
                "installs [a.v3]",
            ),
        ]);
    }
}

#[test]
fn an_upgrade_of_kubernetes_is_noticed() {
    let newer = release("a.v2").edge("replaces", "a.v1").metadata(json!({ "minKubeVersion": "1.35.0" }));
    let mut scene =
        Scene::new(&[release("a.v1"), newer]).running("ns", &release("a.v1"), "ns").subscribed("ns", "a", json!({}));
    scene.cache.answers.insert(Question::ServerVersion, scene.server_version.into());
    assert!(scene.plan_subscriptions().wake_at.is_some());
    scene.server_version = "v1.35.2";
    assert_eq!(scene.plan_subscriptions().wake_at, None);
    shows(&[(scene, "installs [a.v2]")]);
}

#[test]
fn a_misspelt_or_misplaced_key_keeps_marline_from_choosing_a_version() {
    let new = |more: Value| {
        Scene::new(&[release("a.v1"), release("a.v2").edge("replaces", "a.v1")]).subscribed("ns", "a", more)
    };
    let old = |more: Value| new(more).running("ns", &release("a.v1"), "ns");
    let misspelt = json!({ "annotations": { "marline/versionRange": "1.x" } });
    let pin = json!({ names::VERSION_RANGE: "1.0.0" });
    let known =
        json!({ names::FORCE: "a.v2", names::PULL_SECRETS: "b", names::APPROVAL_SCOPE: "namespace", "c/d": "" });
    let held = "installs [] ... UpgradeWithheld=True UnknownAnnotation ... marline/version-range ... Ready=True";
    shows(&[
        (old(json!({ "metadata": misspelt })), &format!("{held} ... marline/versionRange")),
        (old(json!({ "metadata": { "labels": pin } })), &format!("{held} ... metadata.labels")),
        (old(json!({ "spec": { "config": { "annotations": pin } } })), &format!("{held} ... spec.config.annotations")),
        (old(json!({ "metadata": { "annotations": known } })), "installs [a.v2]"),
        (new(json!({ "metadata": misspelt })), "installs [] ... Ready=False UnknownAnnotation"),
        (new(json!({ "metadata": misspelt, "spec": { "startingCSV": "a.v1" } })), "installs [a.v1]"),
        (new(json!({ "metadata": misspelt, "status": { "installedCSV": "a.v1" } })), "installs [a.v1]"),
        (old(json!({ "metadata": { "annotations": pin } })), "installs [] ... UpgradeWithheld=True OutOfRange"),
    ]);
}

#[test]
fn subscribe_takes_no_catalog_that_the_operator_group_excludes() {
    let annotations = json!({ "olm.operatorframework.io/exclude-global-namespace-resolution": "true" });
    let scene = Scene::new(&[]).group("ns", json!({ "metadata": { "annotations": annotations } }));
    let offer = |namespace: &str| {
        json!({ "status": {
            "catalogSource": "main", "catalogSourceNamespace": namespace, "defaultChannel": "stable",
            "channels": [{ "name": "stable" }],
        } })
    };
    let request = crate::subscribe::Request {
        package: "a",
        channel: None,
        range: None,
        is_manual: false,
        source: None,
        namespace: Some("ns"),
        default_namespace: "default",
        targets: &[],
    };
    let answers = Default::default();
    let plan =
        |offers: &[Value]| crate::subscribe::plan(&request, offers, &marline_model::View::new(&scene.cache, &answers));
    assert!(plan(&[offer("olm")]).unwrap_err().contains("exclude-global-namespace-resolution"));
    let (key, writes) = plan(&[offer("olm"), offer("ns")]).unwrap();
    assert_eq!(key, Kind::SUBSCRIPTION.key("ns", "a"));
    assert!(
        matches!(&writes[0].action, marline_model::Action::Create(body) if body["spec"]["sourceNamespace"] == "ns")
    );
}
