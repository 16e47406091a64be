//! From a new Subscription until its CSV has succeeded, on the real control plane.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::fleet::{self, Operator, Shape};
use super::progress::{Progress, Status};
use super::results::{Spread, Subscription};
use super::stage::{self, Stage};
use crate::{GrpcCatalog, PATIENCE, Registry, SampleCatalog, kind, wait_for};

#[derive(clap::Args)]
pub struct Args {
    /// How many operators to subscribe to, one after another. Each bundle is pulled for the first time
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

/// Runs the benchmark with the catalog and the bundles as images in a registry.
pub async fn run(Args { runs }: Args) -> Result<()> {
    let registry = Registry::start().await?;
    let operators = fleet::fleet(runs.into(), Shape::OwnNamespace);
    let mut catalog = SampleCatalog::new();
    for Operator { bundle, .. } in &operators {
        catalog = catalog.by_image(bundle, &registry.push_bundle(bundle, &format!("{}:1", bundle.package())).await?);
    }
    let source = json!({ "sourceType": "grpc", "image": registry.push_catalog(&catalog, "catalog:1").await? });
    let measured = measure(&operators, source, &[&format!("--insecure-registry={}", registry.host())]).await?;

    for (end, seconds) in [("CSV created", &measured.until_created), ("Succeeded", &measured.until_succeeded)] {
        let times: Vec<_> = seconds.iter().copied().map(Duration::from_secs_f64).collect();
        let Spread { median, worst } = Spread::of(seconds);
        println!("From Subscription to {end}, in order: {times:.0?}");
        println!("Median {:.0?}, worst {:.0?}", Duration::from_secs_f64(median), Duration::from_secs_f64(worst));
    }
    println!("Writes, in order: {:.0?}", measured.writes);
    Ok(())
}

/// Runs the benchmark with a gRPC catalog server that holds the bundles' manifests inline.
pub(super) async fn inline(runs: usize) -> Result<Subscription> {
    let operators = fleet::fleet(runs, Shape::OwnNamespace);
    let catalog = operators.iter().fold(SampleCatalog::new(), |catalog, operator| catalog.inline(&operator.bundle));
    let server = GrpcCatalog::serve(&catalog).await?;
    measure(&operators, json!({ "sourceType": "grpc", "address": server.address() }), &[]).await
}

async fn measure(operators: &[Operator], source: Value, flags: &[&str]) -> Result<Subscription> {
    let cluster = stage::start_cluster().await?;
    fleet::for_each(operators, |operator| operator.create_namespace_and_group(&cluster)).await?;
    cluster.create_namespace("olm").await?;
    let sources = cluster.namespaced(kind::CATALOG_SOURCE, "olm");
    sources.create(&object("CatalogSource", source)).await?;
    let stage = Stage::on(cluster, flags).await?;
    let is_ready = |source: Value| source["status"]["connectionState"]["lastObservedState"] == "READY";
    wait_for("the catalog to be read", PATIENCE, async || sources.get("main").await.is_ok_and(is_ready)).await?;

    let mut measured = Subscription::default();
    for Operator { name, bundle, .. } in operators {
        let created = Progress::watch(&stage.cluster, kind::CSV, Some(name), |_| true).await?;
        let succeeded = Progress::watch(&stage.cluster, kind::CSV, Some(name), Status::has_succeeded).await?;
        let spec = json!({ "name": bundle.package(), "source": "main", "sourceNamespace": "olm" });
        let work = async {
            let started = Instant::now();
            stage.cluster.namespaced(kind::SUBSCRIPTION, name).create(&object("Subscription", spec)).await?;
            created.reaches(1).await?;
            measured.until_created.push(started.elapsed().as_secs_f64());
            succeeded.reaches(1).await
        };
        let (cost, _) = stage.measure(work).await?;
        measured.until_succeeded.push(cost.seconds);
        measured.writes.push(cost.writes as f64);
        measured.requests = cost.requests;
    }
    Ok(measured)
}

fn object(kind: &str, spec: Value) -> Value {
    json!({ "apiVersion": "operators.coreos.com/v1alpha1", "kind": kind, "metadata": { "name": "main" }, "spec": spec })
}
