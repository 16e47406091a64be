//! The commands that users type, some beside a plain client that does the least of the same work.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::catalog::{self, Format};
use super::fleet::{self, Shape};
use super::installs;
use super::results::Spread;
use super::stage::Stage;
use super::table::GROWTH;
use crate::programs::run as output_of;
use crate::{Cluster, GrpcCatalog, Installed, SampleBundle, SampleCatalog, kind, tool};

const OBJECTS_PER_OPERATOR: usize = 50;
const RUNS: usize = 5;
const READERS: [&[&str]; 4] =
    [&["status", "-A"], &["status", "op00000-operator", "-n", "op00000"], &["certs", "-A"], &["doctor", "-A"]];

#[derive(clap::Args)]
pub struct Args {
    /// Each number is a run, with as many packages in a catalog, and 50 times as many objects of one CRD
    #[arg(long, value_delimiter = ',', default_values_t = [20, 20 * GROWTH])]
    operators: Vec<usize>,
}

pub async fn run(args: Args) -> Result<()> {
    println!("| Command | Among | Time | Plain client | Ratio |\n|---|---|---|---|---|");
    for count in args.operators {
        let operators = fleet::fleet(count, Shape::OwnNamespace);
        let stage = Stage::prepare(&operators, 0).await?;
        let (cluster, among) = (&stage.cluster, format!("{count} operators"));
        on_files(cluster, count).await?;
        installs::install(&stage, &operators).await?;
        readers(cluster, &among).await?;
        let listed = operators.iter().fold(SampleCatalog::new(), |catalog, operator| catalog.inline(&operator.bundle));
        subscribers(cluster, listed, &among).await?;
        let operator = cluster.operator(bundle("measured", "1.0.0"), "measured");
        writers(&operator, &among).await?;
        on_objects(&operator, count * OBJECTS_PER_OPERATOR).await?;
    }
    Ok(())
}

fn print(command: &str, among: &str, seconds: f64, plain: Option<f64>) {
    let beside = plain.map_or("|".into(), |plain| format!("{plain:.2} s | {:.1}", seconds / plain));
    println!("| `{command}` | {among} | {seconds:.2} s | {beside} |");
}

async fn time<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64())
}

async fn median<T>(work: impl AsyncFn() -> Result<T>) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..RUNS {
        seconds.push(time(work()).await?);
    }
    Ok(Spread::of(&seconds).median)
}

async fn once(cluster: &Cluster, title: &str, arguments: &[&str], among: &str) -> Result<()> {
    print(title, among, time(async { cluster.marline(arguments).await?.succeeded() }).await?, None);
    Ok(())
}

/// These need no cluster.
async fn on_files(cluster: &Cluster, count: usize) -> Result<()> {
    let (path, crds) = (cluster.folder().join("catalog.yaml"), count / 4);
    catalog::write(&path, Format::Yaml, count, 1)?;
    let with_crd =
        |bundle: SampleBundle, index| bundle.add_manifest(SampleBundle::new(&format!("part{index}")).crd().clone());
    let folder = (1..crds).fold(SampleBundle::new("large"), with_crd).write()?;
    let (path, last) = (&*path.to_string_lossy(), &*format!("generated-{}-operator", count - 1));
    let (packages, crds) = (&format!("{count} packages"), &format!("{crds} CRDs"));
    for (title, arguments, among) in [
        ("validate BUNDLE", &["validate", folder.as_str()][..], crds),
        ("render", &["render", folder.as_str(), "-n", "large"], crds),
        ("validate CATALOG", &["validate", path], packages),
        ("resolve", &["resolve", last, "--catalog", path], packages),
        ("search --catalog", &["search", "backup", "--catalog", path], packages),
        ("show --catalog", &["show", last, "--catalog", path], packages),
    ] {
        print(title, among, median(async || cluster.marline(arguments).await?.succeeded()).await?, None);
    }
    Ok(())
}

async fn readers(cluster: &Cluster, among: &str) -> Result<()> {
    let kubectl = tool("kubectl")?;
    let list = async || {
        let mut command = Command::new(&kubectl);
        command.args(["get", "csv", "-A", "-o", "json", "--kubeconfig"]).arg(cluster.kubeconfig());
        output_of(command.arg("--cache-dir").arg(cluster.folder().join("kubectl")))
    };
    let plain = median(list).await?;
    for arguments in READERS {
        let read = async || {
            let output = cluster.marline(arguments).await?.succeeded()?;
            ensure!(output.stdout.contains("op00000"), "{arguments:?} read nothing: {output:#?}");
            Ok(())
        };
        print(&arguments.join(" "), among, median(read).await?, Some(plain));
    }
    for arguments in [["takeover", "--check"], ["handback", "--check"]] {
        // OLM is not there, which may be their verdict.
        print(&arguments.join(" "), among, median(async || cluster.marline(&arguments).await).await?, Some(plain));
    }
    once(cluster, "setup --crds-only", &["setup", "--crds-only"], among).await?;
    once(cluster, "certs rotate", &["certs", "rotate", "op00000-operator", "-n", "op00000"], among).await?;
    once(cluster, "uninstall", &["uninstall", "op00001-operator", "-n", "op00001"], among).await
}

fn bundle(name: &str, version: &str) -> SampleBundle {
    let bundle = SampleBundle::new(name).version(version).image("example.com/idle");
    bundle.edit_csv(|csv| csv["spec"]["webhookdefinitions"] = json!([]))
}

/// The controller serves no `packagemanifests` here, so these commands read the catalog's server themselves.
async fn subscribers(cluster: &Cluster, listed: SampleCatalog, among: &str) -> Result<()> {
    let server = GrpcCatalog::serve(&listed.inline(&bundle("followed", "1.0.0"))).await?;
    cluster.create_namespace("olm").await?;
    let source = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource",
        "metadata": { "name": "main", "namespace": "olm" }, "spec": { "sourceType": "grpc", "address": server.address() },
    });
    cluster.apply(&source).await?;
    for command in [
        &["search"][..],
        &["show"],
        &["subscribe", "--manual", "--wait"],
        &["approve", "--dry-run"],
        &["approve", "--wait"],
    ] {
        once(cluster, &command.join(" "), &[command, &["followed-operator", "-n", "followed"]].concat(), among).await?;
    }
    Ok(())
}

async fn writers(operator: &Installed<'_>, among: &str) -> Result<()> {
    let next = operator.cluster.operator(bundle("measured", "1.1.0"), &operator.namespace);
    for (command, release, flag) in [
        ("install --dry-run", operator, "--dry-run"),
        ("install --wait", operator, "--wait"),
        ("install NEWER --wait", &next, "--wait"),
    ] {
        print(command, among, time(async { release.run_install(&[flag]).await?.succeeded() }).await?, None);
    }
    next.stands_alone().await?;
    let broken = bundle("measured", "1.2.0").image("example.com/idle:missing");
    operator.cluster.operator(broken, &operator.namespace).run_install(&[]).await?.succeeded()?;
    once(operator.cluster, "rollback", &["rollback", "measured-operator", "-n", &operator.namespace], among).await
}

async fn on_objects(operator: &Installed<'_>, count: usize) -> Result<()> {
    let (cluster, crd, objects) = (operator.cluster, operator.bundle.crd_name(), operator.templates("v1"));
    let (among, names) = (format!("{count} objects"), || (0..count).map(|index| format!("object-{index}")));
    let objects = &objects;
    let create = async |name: String| objects.create(&operator.bundle.template("v1", &name, 1)).await.map(drop);
    // Only an object that is stored in another version is written to etcd again.
    let store_as = async |index: usize| {
        let flags = [0, 1]
            .map(|at| json!({ "op": "add", "path": format!("/spec/versions/{at}/storage"), "value": at == index }));
        cluster.all(kind::CRD).patch(&crd, &json!(flags)).await
    };

    fleet::for_each(names(), &create).await?;
    store_as(1).await?;
    let migrate = time(async { cluster.marline(&["migrate", &crd]).await?.succeeded() }).await?;
    store_as(0).await?;
    let rewrite = async |name: String| objects.patch(&name, &json!({})).await.map(drop);
    print("migrate", &among, migrate, Some(time(fleet::for_each(names(), &rewrite)).await?));

    let delete = async |name: String| objects.delete(&name).await;
    let plain = time(fleet::for_each(names(), &delete)).await?;
    fleet::for_each(names(), &create).await?;
    let uninstall = time(async { operator.run(&["uninstall", "--delete-crds", "--yes"]).await?.succeeded() }).await?;
    print("uninstall --delete-crds", &among, uninstall, Some(plain));
    Ok(())
}
