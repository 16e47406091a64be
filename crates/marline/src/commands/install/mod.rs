mod checks;
mod preview;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bundle_schema::Bundle;
use k8s_openapi::jiff::Timestamp;
use marline_plan::install::{self, Installation, Losses, Request, Step};
use marline_plan::json::Json;
use marline_plan::model::Kind;
use marline_plan::names;
use marline_plan::record::Source;
use marline_plan::status::PhaseStatus;

use crate::cluster::{Cluster, Connection, namespace_name};
use crate::diagnostics;
use crate::sources::RegistryArgs;
use crate::waiting::{Progress, Timeout};

/// What the planner looks at, other than the bundle's own objects.
const CONTEXT: [Kind; 6] =
    [Kind::CSV, Kind::OPERATOR_GROUP, Kind::OPERATOR_CONDITION, Kind::NAMESPACE, Kind::DEPLOYMENT, Kind::RECORD];
const ATTEMPTS: usize = 10;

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
        source: Source { bundle: args.path.to_string_lossy().into(), ..Source::default() },
        without_record: !checks::may_write_record(&cluster.api, &namespace).await,
        namespace,
    };

    let mut progress = Progress::start(args.timeout);
    progress.doing("checking the cluster's objects against the bundle");
    let installation = plan(&cluster, &bundle, &request).await?;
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
    write_all(&cluster, &bundle, &request, installation, &progress).await?;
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
    let notices = csv["status"]["message"].text().trim_start_matches(&PhaseStatus::succeeded().message).to_owned();
    progress.done(&format!("{key} has Succeeded{notices}"));
    Ok(())
}

async fn plan(cluster: &Cluster, bundle: &Bundle, request: &Request) -> Result<Installation> {
    let planned =
        cluster.snapshot(&CONTEXT).await?.plan(|view| install::plan(bundle, request, view, Timestamp::now())).await?;
    planned.map_err(checks::refusal)
}

/// Plans again after each pass: for the references to the CSV, and after a write that another one got ahead of.
async fn write_all(
    cluster: &Cluster,
    bundle: &Bundle,
    request: &Request,
    mut installation: Installation,
    progress: &Progress,
) -> Result<()> {
    // A field that the server drops would differ for ever, so no content is sent twice.
    let (mut sent, mut shown) = (HashSet::new(), HashSet::new());
    let content = |step: &Step| {
        (
            step.after.key.clone(),
            step.after.annotation(names::INTENT).map(String::from),
            step.after.owner_references().to_vec(),
        )
    };
    for _ in 0..ATTEMPTS {
        installation.steps.retain(|step| !sent.contains(&content(step)));
        if installation.steps.is_empty() {
            return Ok(());
        }
        for step in &installation.steps {
            progress.doing(&step.write.to_string());
            match cluster.api.write(&step.write).await {
                Ok(_) => sent.insert(content(step)),
                Err(error) if error.code() == Some(409) => break,
                // The bundle's own CRD for this kind may not be served yet.
                Err(error) if error.code() == Some(404) && !step.write.key.kind.is_watched() => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    break;
                }
                Err(error) => bail!(
                    "cannot {}: {error}; once that is put right, the same command carries on from here",
                    step.write
                ),
            };
            if shown.insert(step.after.key.clone()) {
                progress.done(&format!("{} {}d", step.after.key, step.write.verb()));
            }
        }
        installation = plan(cluster, bundle, request).await?;
    }
    let stuck = installation.steps.first().map(|step| step.after.key.to_string()).unwrap_or_default();
    Err(anyhow!("cannot write {stuck}, which keeps changing or is not served; run the same command again"))
}
