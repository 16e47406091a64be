//! Checks each place from which the API server calls an operator. It trusts no status, and writes nothing.

mod calls;
mod check;
mod checks;
#[cfg(test)]
mod tests;
mod trust;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::core::params::ListParams;
use marline_client::Api;
use marline_model::text::{self, printable};
use marline_model::typed::Caller;
use serde_json::json;

use crate::cluster::{self, Connection, namespace_name};
use crate::inspect::{self, Health, Observed};
use crate::output::{self, Format};

pub use self::calls::read_backends;
pub use self::check::Check;
pub use self::checks::examine;

/// Objects are read one after another, so a rotation or a rollout can pass between two reads and look like a fault.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Check the operators of this namespace only
    #[arg(short, long, value_parser = namespace_name)]
    namespace: Option<String>,
    /// Check all namespaces, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Print for a program
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let api = connection.open().await?.api;
    let namespace = args.namespace.as_deref().unwrap_or_default();
    let (mut checks, mut unseen) = look(&api, namespace).await?;
    for _ in 1..LOOKS {
        if count(&checks, Health::Fault) == 0 {
            break;
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let earlier = checks;
        (checks, unseen) = look(&api, namespace).await?;
        if checks == earlier {
            break;
        }
    }

    let (faults, warnings) = (count(&checks, Health::Fault), count(&checks, Health::Warning));
    match args.output {
        Some(Format::Json) => output::json(&json!({ "webhooks": checks, "faults": faults, "unseen": unseen })),
        None => {
            let mut text: String = checks.iter().map(describe).collect();
            text += &format!("{} checked: {faults} with a fault, {warnings} with a warning\n", checks.len());
            inspect::show(&text)?;
            if !unseen.is_empty() {
                output::tell(&format!("warning: the check is partial: you may not read {}", unseen.join(", ")));
            }
        }
    }
    if faults > 0 {
        bail!("{faults} of {} webhooks and APIs cannot be relied on", checks.len());
    }
    Ok(())
}

async fn look(api: &Api, namespace: &str) -> Result<(Vec<Check>, Vec<String>)> {
    let mut observed = Observed::at(Timestamp::now());
    for kind in Caller::KINDS {
        observed.list(api, kind, "", ListParams::default()).await?;
    }
    ensure!(
        Caller::KINDS.iter().any(|kind| observed.sees(*kind, "")),
        "you may not list {}, so nothing can be checked; marline status NAME needs rights in one namespace only",
        text::listing(observed.unseen()),
    );
    // With its CRDs deleted there are no CSVs, and whatever they left behind is orphaned.
    match observed.list_csvs(api, namespace).await {
        Err(error) if error.code() != Some(404) => return Err(cluster::explain(error)),
        _ => {}
    }
    read_backends(api, &mut observed, namespace).await?;
    calls::shake_hands(api, &mut observed, namespace).await?;
    observed.finish(api).await;
    Ok((examine(&observed, namespace), observed.unseen()))
}

fn count(checks: &[Check], health: Health) -> usize {
    checks.iter().filter(|check| check.health == health).count()
}

fn describe(check: &Check) -> String {
    let line = printable(&format!("{} {}: {}", check.kind, check.title(), check.summary()));
    let problems: String = check.problems.iter().map(|problem| problem.describe("        ")).collect();
    format!("{} {line}\n{problems}", check.health.mark())
}
