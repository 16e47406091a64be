mod checks;
mod preview;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use marline_client::commands::Install;
use marline_model::{Write, status};
use marline_plan::install::{Losses, Request};
use marline_plan::record::Source;

use crate::cluster::{Connection, namespace_name};
use crate::diagnostics;
use crate::sources::RegistryArgs;
use crate::waiting::{Progress, Timeout};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle folder, a ClusterServiceVersion file, or a bundle image
    path: PathBuf,
    /// The namespace to install into [default: the context's]
    #[arg(short, long, value_parser = namespace_name)]
    namespace: Option<String>,
    /// A namespace for the operator to watch [default: all, or else its own]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    target_namespace: Vec<String>,
    /// Return when the operator has succeeded
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    timeout: Timeout,
    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Install although something that the bundle depends on is missing
    #[arg(long)]
    ignore_dependencies: bool,
    /// Let an older version replace the installed one
    #[arg(long)]
    allow_downgrade: bool,
    /// Install although a new CRD drops values from existing objects
    #[arg(long)]
    allow_data_loss: bool,
    /// Install although a new CRD rejects existing objects, or they cannot be checked
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    sources: RegistryArgs,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let bundle = diagnostics::load_valid(&args.path, &args.sources)?;
    let cluster = connection.open().await?;
    let namespace = args.namespace.unwrap_or_else(|| cluster.namespace.clone());
    let request = Request {
        targets: args.target_namespace.into_iter().collect(),
        ignore_dependencies: args.ignore_dependencies,
        allow_downgrade: args.allow_downgrade,
        approved_losses: if args.allow_data_loss { Losses::Any } else { Losses::default() },
        force: args.force,
        source: Source { bundle: args.path.to_string_lossy().into(), ..Source::default() },
        without_record: !checks::may_write_record(&cluster.api, &namespace).await,
        namespace,
    };

    let mut progress = Progress::start(args.timeout);
    progress.doing("checking the cluster's objects against the bundle");
    let install = Install { server: &cluster.api, bundle: &bundle, request: &request, now: &Timestamp::now };
    let installation = install.plan().await.map_err(checks::explain)?;
    installation.notes.iter().for_each(|note| progress.tell(&format!("note: {note}")));
    installation.findings.iter().for_each(|finding| progress.tell(&format!("warning: {}", finding.with_reason())));
    checks::before_any_write(&cluster.api, &installation, &progress).await?;
    if args.dry_run {
        drop(progress);
        return preview::show(&cluster.api, &installation).await;
    }
    cluster.refuse_beside_olm().await?;

    let (key, replaces) = (installation.release.owner.csv.clone(), installation.replaces.clone());
    let edits_csv = installation.steps.iter().any(|step| step.after.key == key && step.before.is_some());
    if installation.steps.is_empty() {
        progress.done(&format!("{key} and its objects are up to date"));
    }
    progress.doing("writing the bundle's objects");
    let mut shown = HashSet::new();
    let show = |write: &Write| {
        if shown.insert(write.key.clone()) {
            progress.done(&format!("{} {}d", write.key, write.verb()));
        }
    };
    install.carry_out(installation.steps, show).await.map_err(checks::explain)?;
    if !args.wait {
        return Ok(());
    }
    if edits_csv {
        progress.after_an_edit().await;
    }
    let csv = progress.until_succeeded(&cluster.api, &key).await?;
    if let Some(old) = &replaces {
        progress.until_gone(&cluster.api, old).await?;
    }
    let notices = status::notices(&csv).map(|notices| format!("; {notices}")).unwrap_or_default();
    progress.done(&format!("{key} has Succeeded{notices}"));
    Ok(())
}
