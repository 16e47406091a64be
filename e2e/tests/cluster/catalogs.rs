//! From catalogs in registries, on gRPC servers and in ConfigMaps to running operators.

use std::time::Duration;

use e2e::{Cluster, GrpcCatalog, Options, PATIENCE, Registry, Relay, SampleBundle, SampleCatalog, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::subscribed::*;
use crate::support::*;

pub fn scenarios(cluster: &Cluster) -> Scenarios<'_> {
    scenarios![
        cluster,
        a_catalog_that_is_down_or_broken_holds_up_only_what_depends_on_it,
        commands_take_the_proxy_that_kubectl_would
    ]
}

fn polled(image: &str) -> Value {
    json!({ "sourceType": "grpc", "image": image, "updateStrategy": { "registryPoll": { "interval": "1s" } } })
}

async fn with_image(catalog: SampleCatalog, registry: &Registry, bundle: &SampleBundle) -> SampleCatalog {
    let name = format!("{}:{}", bundle.package(), text(&bundle.csv()["spec"]["version"]));
    catalog.by_image(bundle, &registry.push_bundle(bundle, &name).await.unwrap())
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_new_catalog_upgrades_under_load_through_an_outage_and_kills() {
    let mut registry = Registry::start().await.unwrap();
    let insecure = format!("--insecure-registry={}", registry.host());
    let (cluster, controller) = start_with(Options::default(), &[&insecure]).await;
    let mut controller = Killable::new(controller);
    let (base, widgets) = (SampleBundle::new("base"), |version| SampleBundle::new("widgets").version(version));
    let catalog = with_image(SampleCatalog::new(), &registry, &base).await;
    let mut catalog = with_image(catalog, &registry, &widgets("1.0.0")).await.requires_api(&base);
    let image = registry.push_catalog(&catalog, "catalog:latest").await.unwrap();
    create_source(&cluster, "olm", "main", polled(&image)).await;
    create_group(&cluster, "operators", "global", json!({})).await;

    let direct = registry.push_bundle(&plain("direct", "1.0.0"), "direct:1").await.unwrap();
    let install = ["install", &direct, &insecure, "-n", "direct", "--target-namespace", "direct", "--wait"];
    cluster.marline(&install).await.unwrap().succeeded().unwrap();

    // Ready means that the webhooks are there, so the load starts with no further wait.
    let subscription = Subscription::create(&cluster, "operators", "widgets", json!({})).await;
    subscription.runs("1.0.0").await;
    let traffic = cluster.operator(widgets("1.0.0"), "operators").traffic().await.unwrap();
    let dependency = Subscription::named(&cluster, "operators", "base-operator-stable-main-olm");
    dependency.runs("1.0.0").await;
    let plan = subscription.plan().await;
    assert_eq!(dependency.get().await["metadata"]["annotations"]["olm.generated-by"], plan["metadata"]["name"]);
    assert_eq!(plan["spec"]["clusterServiceVersionNames"], json!(["base-operator.v1.0.0", "widgets-operator.v1.0.0"]));
    assert_eq!(cluster.namespaced(kind::POD, "olm").list().await.unwrap(), Vec::<Value>::new());

    // The registry stops between two steps: the catalog has been read, and the second bundle has not.
    subscription.patch(json!({ "metadata": { "annotations": { "marline/version-range": "<=1.1.0" } } })).await;
    for (version, before) in [("1.1.0", "1.0.0"), ("1.2.0", "1.1.0")] {
        catalog = with_image(catalog, &registry, &widgets(version)).await.replaces(before).requires_api(&base);
    }
    registry.push_catalog(&catalog, "catalog:latest").await.unwrap();
    subscription.shows(&["installed=widgets-operator.v1.1.0"]).await;
    registry.stop();
    subscription.patch(json!({ "metadata": { "annotations": { "marline/version-range": null } } })).await;
    source_shows(&cluster, "olm", "main", &["TRANSIENT_FAILURE", &image, "last good content"]).await;
    subscription.shows(&["current=widgets-operator.v1.2.0", "BundleUnpackFailed=True", "widgets-operator:1.2.0"]).await;
    controller.get_mut().restart_and_wait().await.unwrap();
    registry.restart().await.unwrap();
    subscription.runs("1.2.0").await;

    catalog = with_image(catalog, &registry, &widgets("1.3.0")).await.replaces("1.2.0").requires_api(&base);
    registry.push_catalog(&catalog, "catalog:latest").await.unwrap();
    with_kills(&controller, "operators", subscription.runs("1.3.0")).await;
    traffic.stop().await.assert_flawless();
    let plans = subscription.objects(kind::INSTALL_PLAN).list().await.unwrap();
    assert_eq!(plans.iter().map(|plan| text(&plan["status"]["phase"])).collect::<Vec<_>>(), ["Complete"; 4]);

    // Neither a restart nor a poll that finds nothing new writes, and the poll does not even read.
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    let restarted = cluster.audit().mark();
    controller.get_mut().restart_and_wait().await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let (settled, polls) = (cluster.audit().mark(), registry.log().matches("HEAD").count());
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert!(registry.log().matches("HEAD").count() > polls);
    assert_eq!((restarted.writes().unwrap(), settled.requests().unwrap()), (Vec::new(), Vec::new()));
}

async fn create_pull_secret(cluster: &Cluster, namespace: &str, registry: &Registry) {
    let mut secret = core_object("Secret", namespace, "login");
    secret["type"] = "kubernetes.io/dockerconfigjson".into();
    secret["stringData"] = json!({ ".dockerconfigjson": registry.pull_secret() });
    cluster.apply(&secret).await.unwrap();
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_private_mirror_serves_only_the_namespace_that_has_its_login() {
    let registry = Registry::start_private().await.unwrap();
    // Nothing listens on this port, so only the mirror can answer.
    let (upstream, host) = ("127.0.0.1:1", registry.host());
    let flags = [format!("--insecure-registry={host}"), format!("--registry-mirror={upstream}={host}")];
    let (cluster, controller) = start_with(Options::default(), &[&flags[0], &flags[1]]).await;

    // Together its CRDs are more than an InstallPlan or a ConfigMap could hold.
    let big = (0..3).fold(plain("big", "1.0.0"), |bundle, index| {
        let mut crd = plain(&format!("part{index}"), "1.0.0").crd().clone();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "words ".repeat(120_000).into();
        bundle.add_manifest(crd)
    });
    registry.push_bundle(&big, "big:1").await.unwrap();
    let catalog = SampleCatalog::new().by_image(&big, &format!("{upstream}/big:1"));
    let catalog = catalog.by_image(&plain("lost", "1.0.0"), &format!("{upstream}/lost:1"));
    registry.push_catalog(&catalog, "catalog:1").await.unwrap();
    let spec = json!({ "sourceType": "grpc", "image": format!("{upstream}/catalog:1"), "secrets": ["login"] });
    let own = |namespace: &str| json!({ "spec": { "sourceNamespace": namespace } });

    create_tenant(&cluster, "owner").await;
    create_source(&cluster, "owner", "main", spec.clone()).await;
    source_shows(&cluster, "owner", "main", &["TRANSIENT_FAILURE", "Secret owner/login"]).await;
    let lost = Subscription::create(&cluster, "owner", "lost", own("owner")).await;
    let subscription = Subscription::create(&cluster, "owner", "big", own("owner")).await;
    subscription.shows(&["ResolutionFailed=True ErrorPreventedResolution", "Secret owner/login"]).await;
    create_pull_secret(&cluster, "owner", &registry).await;
    subscription.runs("1.0.0").await;
    lost.shows(&["BundleUnpackFailed=True", "lost:1"]).await;
    cluster.all(kind::CRD).get("templates.part2.example.com").await.unwrap();
    let account = subscription.objects(kind::SERVICE_ACCOUNT).get("big-operator").await.unwrap();
    assert_eq!(account["imagePullSecrets"], json!([{ "name": "login" }]));

    create_tenant(&cluster, "other").await;
    create_source(&cluster, "other", "main", spec).await;
    source_shows(&cluster, "other", "main", &["TRANSIENT_FAILURE", "catalog:1"]).await;
    let borrower = Subscription::create(&cluster, "other", "big", own("owner")).await;
    borrower.shows(&["ResolutionFailed=True", "sees only the catalogs of its own namespace"]).await;
    borrower.patch(own("other")).await;
    borrower.shows(&["ResolutionFailed=True", "CatalogSource other/main cannot be read"]).await;
    borrower.objects(kind::SUBSCRIPTION).delete(name_of(&borrower.get().await)).await.unwrap();

    // Like the nodes' logins, the cluster-wide pull Secret serves every namespace, and is copied to none.
    let logins = cluster.folder().join("logins.json");
    std::fs::write(&logins, registry.pull_secret()).unwrap();
    let printed = cluster.marline(&["setup", "--dry-run", "--pull-secret", logins.to_str().unwrap()]).await.unwrap();
    let objects = bundle_schema::yaml::parse(&printed.stdout).unwrap();
    cluster.apply(&objects.iter().find(|object| object.value["kind"] == "Secret").unwrap().value).await.unwrap();
    let shared = plain("shared", "1.0.0");
    registry.push_catalog(&with_image(SampleCatalog::new(), &registry, &shared).await, "shared:1").await.unwrap();
    source_shows(&cluster, "other", "main", &["READY"]).await;
    create_tenant(&cluster, "third").await;
    create_source(&cluster, "third", "main", json!({ "sourceType": "grpc", "image": format!("{host}/shared:1") }))
        .await;
    let subscription = Subscription::create(&cluster, "third", "shared", own("third")).await;
    subscription.runs("1.0.0").await;
    let account = subscription.objects(kind::SERVICE_ACCOUNT).get("shared-operator").await.unwrap();
    assert_eq!(account["imagePullSecrets"], Value::Null);
    assert!(!controller.log().contains(Registry::PASSWORD));
}

async fn a_catalog_that_is_down_or_broken_holds_up_only_what_depends_on_it(cluster: &Cluster) {
    let served = with_chain(SampleCatalog::new(), "basis", &["2.0.0"]);
    let mut server = GrpcCatalog::serve(&served).await.unwrap();
    server.stop().await;
    create_source(
        cluster,
        "outage",
        "remote",
        json!({ "sourceType": "grpc", "address": server.address(), "priority": 5 }),
    )
    .await;
    create_source(cluster, "outage", "typo", json!({ "sourceType": "image" })).await;
    source_shows(cluster, "outage", "typo", &["SpecInvalidError", "spec.sourceType"]).await;
    cluster.namespaced(kind::CATALOG_SOURCE, "outage").delete("typo").await.unwrap();
    let catalog =
        with_chain(SampleCatalog::new(), "alone", &["1.0.0"]).deprecate_package("alone-operator", "use another");
    let catalog = with_chain(catalog, "eager", &["1.0.0"]).requires_package("basis-operator", ">=1.0.0");
    publish_in(cluster, "outage", &catalog.to_json()).await;
    create_tenant(cluster, "outage").await;

    let eager = Subscription::local(cluster, "outage", "eager", json!({})).await;
    let alone = Subscription::local(cluster, "outage", "alone", json!({})).await;
    alone.runs("1.0.0").await;
    alone.shows(&["CatalogSourcesUnhealthy=True", "\nDeprecated=True : olm.package/alone-operator: use another"]).await;
    eager.shows(&["ResolutionFailed=True", "CatalogSource outage/remote cannot be read", server.address()]).await;

    publish_in(cluster, "outage", "{ \"schema\": \"olm.package\", ").await;
    source_shows(cluster, "outage", "main", &["ConfigMapError", "catalog.json", "last good content"]).await;
    server.restart(&served).await.unwrap();
    eager.runs("1.0.0").await;
    let base = Subscription::named(cluster, "outage", "basis-operator-stable-remote-outage");
    base.runs("2.0.0").await;
    server.restart(&with_chain(SampleCatalog::new(), "basis", &["2.0.0", "2.1.0"])).await.unwrap();
    base.runs("2.1.0").await;

    // A dependency that is removed comes back.
    cluster.marline(&["uninstall", "basis-operator", "-n", "outage"]).await.unwrap();
    base.runs("2.1.0").await;
    let config_map = cluster.namespaced(kind::CONFIG_MAP, "outage").get("main").await.unwrap();
    assert_eq!(config_map["metadata"]["ownerReferences"], Value::Null);

    let template = json!({ "olm.catalogImageTemplate": "127.0.0.1:1/catalog:v{kube_major_version}" });
    let sources = cluster.namespaced(kind::CATALOG_SOURCE, "outage");
    sources.patch("remote", &json!({ "metadata": { "annotations": template } })).await.unwrap();
    let is_filled = |source: &Value| {
        source["spec"]["image"] == "127.0.0.1:1/catalog:v1" && e2e::has_condition(source, "ResolvedImage")
    };
    until(&sources, "remote", PATIENCE, is_filled).await;
}

async fn commands_take_the_proxy_that_kubectl_would(cluster: &Cluster) {
    let text = std::fs::read_to_string(cluster.kubeconfig()).unwrap();
    let mut kubeconfig: Value = serde_saphyr::from_str(&text).unwrap();
    let entry = &mut kubeconfig["clusters"][0]["cluster"];
    let server = entry["server"].as_str().unwrap().trim_start_matches("https://").to_owned();
    let (proxy, direct) = (Relay::proxy(&server).await.unwrap(), Relay::direct(&server).await.unwrap());
    entry["tls-server-name"] = server.rsplit_once(':').unwrap().0.into();
    let socks = Relay::socks(&server).await.unwrap();
    let (url, socks_url) = (format!("http://{}", proxy.address()), format!("socks5://{}", socks.address()));

    for (host, own_proxy, variable, exempt, is_proxied) in [
        (direct.alias(), "", &*url, "", true),
        (direct.alias(), "", proxy.address(), ",*.corp.test,", true),
        (direct.alias(), "", &url, "*.corp.test,,0.0.0.0/8", false),
        (direct.address().to_owned(), "", &url, "", false),
        (direct.address().to_owned(), &*url, "", "*", true),
        (direct.address().to_owned(), &*socks_url, "", "", true),
    ] {
        let entry = &mut kubeconfig["clusters"][0]["cluster"];
        (entry["server"], entry["proxy-url"]) = (format!("https://{host}").into(), own_proxy.into());
        let file = cluster.folder().join("proxied.kubeconfig");
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let mut marline = tokio::process::Command::new(env!("CARGO_BIN_EXE_e2e"));
        marline.args(["marline", "certs", "-n", "kube-public"]).env_clear().env("KUBECONFIG", file);
        let output = marline.env("HTTPS_PROXY", variable).env("NO_PROXY", exempt).output().await.unwrap();
        assert_eq!(
            (proxy.was_used() || socks.was_used(), direct.was_used()),
            (is_proxied, !is_proxied),
            "{host}, {exempt}: {output:?}"
        );
        assert!(!String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");
    }
}
