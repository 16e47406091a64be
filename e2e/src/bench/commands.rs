//! The commands that users type against a cluster, each beside a plain client that does the least of the same work.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;

use super::fleet::{self, Shape};
use super::installs;
use super::results::Spread;
use super::stage::Stage;
use super::table::GROWTH;
use crate::programs::run as output_of;
use crate::{Cluster, Installed, SampleBundle, kind, tool};

const OBJECTS_PER_OPERATOR: usize = 50;
const RUNS: usize = 5;
const READERS: [&[&str]; 5] = [
    &["status", "-A"],
    &["status", "op00000-operator", "-n", "op00000"],
    &["certs", "-A"],
    &["takeover", "--check"],
    &["doctor", "-A"],
];

#[derive(clap::Args)]
pub struct Args {
    /// Each number is a run, with 50 times as many objects of one CRD
    #[arg(long, value_delimiter = ',', default_values_t = [20, 20 * GROWTH])]
    operators: Vec<usize>,
}

pub async fn run(args: Args) -> Result<()> {
    println!("| Command | Among | Time | Plain client | Ratio |\n|---|---|---|---|---|");
    for count in args.operators {
        let operators = fleet::fleet(count, Shape::OwnNamespace);
        let stage = Stage::prepare(&operators, 0).await?;
        installs::install(&stage, &operators).await?;
        let among = format!("{count} operators");
        readers(&stage.cluster, &among).await?;
        let operator = stage.cluster.operator(bundle("1.0.0"), "measured");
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
            let output = cluster.marline(arguments).await?;
            // These pods listen on no port, which is a fault.
            ensure!(output.stdout.contains("op00000"), "{arguments:?} read nothing: {output:#?}");
            Ok(())
        };
        print(&arguments.join(" "), among, median(read).await?, Some(plain));
    }
    Ok(())
}

fn bundle(version: &str) -> SampleBundle {
    let bundle = SampleBundle::new("measured").version(version).image("example.com/idle");
    bundle.edit_csv(|csv| csv["spec"]["webhookdefinitions"] = json!([]))
}

async fn writers(operator: &Installed<'_>, among: &str) -> Result<()> {
    let next = operator.cluster.operator(bundle("1.1.0"), &operator.namespace);
    for (command, release, flag) in [
        ("install --dry-run", operator, "--dry-run"),
        ("install --wait", operator, "--wait"),
        ("install NEWER --wait", &next, "--wait"),
    ] {
        print(command, among, time(async { release.run_install(&[flag]).await?.succeeded() }).await?, None);
    }
    next.stands_alone().await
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
