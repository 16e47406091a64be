//! Before a takeover, what it would change; after one, the removal of OLM.

mod catalogs;
mod preview;
mod removal;

use anyhow::{Result, bail};
use marline_client::{Snapshot, olm};
use marline_model::names;

use crate::cluster::{self, Cluster, Connection, namespace_name};
use crate::output;
use crate::sources::RegistryArgs;
use crate::waiting::Timeout;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("task").args(["check", "remove_olm"]).required(true).multiple(true))]
pub struct Args {
    /// Report and write nothing. The takeover itself is: start marline, stop OLM
    #[arg(long)]
    check: bool,
    /// List every change
    #[arg(short, long, conflicts_with = "remove_olm")]
    verbose: bool,
    /// After the takeover, delete OLM's Deployments, account, package server, catalog pods and unpack Jobs
    #[arg(long)]
    remove_olm: bool,
    /// Where OLM's Deployments are
    #[arg(long, value_name = "NAMESPACE", default_value = names::CATALOG_NAMESPACE, value_parser = namespace_name)]
    olm_namespace: String,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    registries: RegistryArgs,
}

/// One line of the report.
struct Verdict {
    namespace: String,
    name: String,
    text: String,
    /// It works under OLM, and would not under marline.
    is_worse: bool,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    if args.remove_olm { removal::run(&args, &cluster).await } else { check(&args, &cluster).await }
}

async fn check(args: &Args, cluster: &Cluster) -> Result<()> {
    let mut snapshot = Snapshot::whole(&cluster.api).await.map_err(cluster::explain)?;
    let catalogs = catalogs::verdicts(&cluster.api, &args.registries, &snapshot.cache).await?;
    let previews = preview::all(&mut snapshot).await?;
    let operators: Vec<_> = previews.iter().filter_map(preview::Preview::verdict).collect();

    if args.verbose {
        previews.iter().for_each(|preview| output::section(&preview.subject.to_string(), &preview.lines()));
    }
    table("OPERATOR", &operators)?;
    table("CATALOG", &catalogs)?;
    let changes: usize = previews.iter().map(|preview| preview.changes.len()).sum();
    let hint = if args.verbose || changes == 0 { "" } else { ", which -v lists" };
    output::say(&format!("{changes} changes would be made{hint}. Nothing was written."));
    let running = olm::running(&cluster.api).await?;
    if !running.is_empty() {
        output::say(&olm::advice(&running));
    }

    let worse = operators.iter().chain(&catalogs).filter(|verdict| verdict.is_worse);
    let lines: Vec<_> = worse.map(|it| format!("{}/{} {}", it.namespace, it.name, it.text)).collect();
    if !lines.is_empty() {
        bail!(output::Failures { heading: "what works now would not under marline", lines });
    }
    Ok(())
}

fn table(what: &str, verdicts: &[Verdict]) -> Result<()> {
    if !verdicts.is_empty() {
        let heading = ["NAMESPACE", what, "VERDICT"].map(String::from).to_vec();
        let rows = verdicts.iter().map(|it| vec![it.namespace.clone(), it.name.clone(), it.text.clone()]);
        output::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())?;
        output::say("");
    }
    Ok(())
}
