//! Tenants whose catalogs and bundles are each just within the limits, all at once.

#[path = "../../../crates/marline/tests/limits/aliased.rs"]
mod aliased;

use e2e::{Cluster, Layer, Registry, SampleBundle, SampleCatalog, SampleImage, kind};
use serde_json::{Value, json};

use crate::subscribed::*;

const POD_MIB: u64 = 1024;
const TENANTS: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
const OUT_OF_MEMORY: &str = "marline has no memory left for it";

/// Documents that take 110 MiB each while they are parsed, and an index of 240 MiB.
fn large_catalog() -> SampleImage {
    let package = json!({ "schema": "olm.package", "name": "a", "defaultChannel": "stable" });
    let entries: Value = (0..62)
        .map(|index| json!({ "name": format!("a.v{index}"), "replaces": format!("a.v{}", index + 1) }))
        .collect();
    let channel = json!({ "schema": "olm.channel", "package": "a", "name": "stable", "entries": entries });
    let other = json!({ "schema": "other", "a": tiny_maps(120_000) });
    let layer = Layer::default()
        .file("configs/a.yaml", (0..62).map(aliased::bundle).collect::<String>())
        .file("configs/b.json", format!("{package}{channel}{other}{other}"));
    SampleImage::new([layer.gzip()])
}

/// It takes over 100 MiB once parsed.
fn large_bundle(name: &str) -> SampleBundle {
    (0..4).fold(plain(name, "1.0.0"), |bundle, index| {
        let mut crd = plain(&format!("{name}{index}"), "1.0.0").crd().clone();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["example"] = tiny_maps(30_000);
        bundle.add_manifest(crd)
    })
}

fn tiny_maps(count: usize) -> Value {
    vec![json!({ "a": 1 }); count].into()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_largest_catalogs_and_bundles_fit_in_the_pod_together() {
    let pod = include_str!("../../../deploy/controller.yaml");
    assert!(pod.contains(&format!("limits:\n              memory: {}Gi\n", POD_MIB >> 10)));
    let registry = Registry::start().await.unwrap();
    let insecure = format!("--insecure-registry={}", registry.host());
    let cluster = Cluster::start().await.unwrap();
    // The cap counts writable memory that is never touched too, and by default the allocator maps 1 GiB of it.
    let on_demand = [("MIMALLOC_ARENA_EAGER_COMMIT", "0")];
    let controller = cluster.start_controller_with(&["--leader-elect=false", &insecure], &on_demand).unwrap();
    controller.limit_memory(POD_MIB).await.unwrap();
    let of_image = |image: &str| json!({ "sourceType": "grpc", "image": image });

    let mut catalog = SampleCatalog::new();
    for tenant in &TENANTS[1..] {
        let bundle = large_bundle(tenant);
        catalog = catalog.by_image(&bundle, &registry.push_bundle(&bundle, &format!("{tenant}:1")).await.unwrap());
    }
    let small = registry.push_catalog(&catalog, "small:1").await.unwrap();
    let large = registry.push(&large_catalog(), "large:1").await.unwrap();

    create_source(&cluster, TENANTS[0], "large", of_image(&large)).await;
    source_shows(&cluster, TENANTS[0], "large", &["READY"]).await;
    let mut subscriptions = Vec::new();
    for tenant in &TENANTS[1..] {
        create_tenant(&cluster, tenant).await;
        create_source(&cluster, tenant, "main", of_image(&small)).await;
        subscriptions.push(Subscription::local(&cluster, tenant, tenant, json!({})).await);
    }
    for tenant in TENANTS {
        create_source(&cluster, tenant, "further", of_image(&large)).await;
    }
    for tenant in TENANTS {
        source_shows(&cluster, tenant, "further", &["TRANSIENT_FAILURE", OUT_OF_MEMORY]).await;
    }
    for subscription in &subscriptions {
        subscription.shows(&[OUT_OF_MEMORY]).await;
    }

    let modest = SampleCatalog::new().inline(&plain("modest", "1.0.0"));
    Subscription::on_its_own(&cluster, "modest", &modest, json!({})).await.runs("1.0.0").await;

    for tenant in TENANTS {
        cluster.namespaced(kind::CATALOG_SOURCE, tenant).delete("further").await.unwrap();
    }
    cluster.namespaced(kind::CATALOG_SOURCE, TENANTS[0]).delete("large").await.unwrap();
    for subscription in &subscriptions {
        subscription.runs("1.0.0").await;
    }
    println!("marline's peak memory is {:.0} MiB", controller.peak_memory().unwrap());
}
