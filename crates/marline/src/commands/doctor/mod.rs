//! Checks each place from which the API server calls an operator, trusting no status. It also names the faults that
//! `marline status` does, and writes nothing.

mod calls;
mod check;
mod checks;
#[cfg(test)]
mod tests;
mod trust;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use marline_client::Api;
use marline_model::Kind;
use marline_model::text::{self, printable};
use marline_model::typed::Caller;
use serde_json::json;

use super::status::{Survey, gather};
use crate::cluster::{Connection, namespace_name};
use crate::inspect::{self, Diagnosis, Health, Observed, Read};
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

struct Look {
    checks: Vec<Check>,
    /// Of the controller, the catalogs and the operators.
    problems: Vec<Diagnosis>,
    unseen: Vec<String>,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let api = connection.open().await?.api;
    let namespace = args.namespace.as_deref().unwrap_or_default();
    let mut last = look(&api, namespace).await?;
    for _ in 1..LOOKS {
        if count(&last.checks, Health::Fault) == 0 {
            break;
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let earlier = std::mem::replace(&mut last, look(&api, namespace).await?);
        if last.checks == earlier.checks {
            break;
        }
    }

    let Look { checks, problems, unseen } = last;
    let (failing, warnings) = (count(&checks, Health::Fault), count(&checks, Health::Warning));
    let faults = failing + inspect::count_faults(&problems);
    match args.output {
        Some(Format::Json) => {
            output::json(&json!({ "webhooks": checks, "problems": problems, "faults": faults, "unseen": unseen }))
        }
        None => {
            let mut text: String = checks.iter().map(describe).collect();
            text += &format!("{} checked: {failing} with a fault, {warnings} with a warning\n", checks.len());
            inspect::show(&text)?;
            problems.iter().for_each(|problem| output::tell(&problem.line()));
            if !unseen.is_empty() {
                output::tell(&format!("warning: the check is partial: you may not read {}", unseen.join(", ")));
            }
        }
    }
    if failing > 0 {
        bail!("{failing} of {} webhooks and APIs cannot be relied on", checks.len());
    }
    inspect::fail_on(faults)
}

async fn look(api: &Api, namespace: &str) -> Result<Look> {
    let mut observed = Observed::at(Timestamp::now());
    let callers = Caller::KINDS.map(|kind| Read::all(kind, ""));
    let operators = [Read::csvs(namespace), Read::all(Kind::SUBSCRIPTION, namespace)];
    // With its CRDs deleted there are no CSVs, and whatever they left behind is orphaned.
    let has_crds =
        match observed.read(api, callers.into_iter().chain(operators).chain(gather::overview(namespace))).await {
            Err(error) if error.code() == Some(404) => false,
            read => read.map(|()| true)?,
        };
    ensure!(
        Caller::KINDS.iter().any(|kind| observed.sees(*kind, "")),
        "you may not list {}, so nothing can be checked; marline status NAME needs rights in one namespace only",
        text::listing(observed.unseen()),
    );
    read_backends(api, &mut observed, namespace).await?;
    calls::shake_hands(api, &mut observed, namespace).await?;
    if has_crds {
        gather::for_all(api, &mut observed, namespace).await?;
    }
    let controller = observed.finish(api).await;
    let problems = Survey::of(&observed, &controller, namespace).problems();
    Ok(Look { checks: examine(&observed, namespace), problems, unseen: observed.unseen() })
}

fn count(checks: &[Check], health: Health) -> usize {
    checks.iter().filter(|check| check.health == health).count()
}

fn describe(check: &Check) -> String {
    let line = printable(&format!("{} {}: {}", check.kind, check.title(), check.summary()));
    let problems: String = check.problems.iter().map(|problem| problem.describe("        ")).collect();
    format!("{} {line}\n{problems}", check.health.mark())
}
