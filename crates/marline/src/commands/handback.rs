//! Stops marline, and leaves the cluster to OLM. `marline_plan::olm::handback` decides what that takes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::Method;
use kube::core::params::ListParams;
use marline_client::{Api, paths, writer};
use marline_model::typed::Deployment;
use marline_model::{Kind, names};
use marline_plan::olm::handback::{self, Handback};
use serde_json::json;

use crate::cluster::{Cluster, Connection, namespace_name};
use crate::inspect::Controller;
use crate::output::{self, Failures};
use crate::waiting::{Progress, Timeout};

/// Each look lists seven kinds.
const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be done, and write nothing. Exits with 1 while an upgrade, a rollout or a rotation is under way
    #[arg(long)]
    check: bool,
    /// Do not wait for what is under way, though requests may then fail
    #[arg(long)]
    force: bool,
    /// Where OLM's Deployments are
    #[arg(long, value_name = "NAMESPACE", default_value = names::CATALOG_NAMESPACE, value_parser = namespace_name)]
    olm_namespace: String,
    #[command(flatten)]
    timeout: Timeout,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    if args.check {
        return check(&args, &cluster).await;
    }
    let (api, mut progress) = (&cluster.api, Progress::start(args.timeout));
    let mut plan = loop {
        until_finished(&args, &cluster, &mut progress).await?;
        let replicas = stop(api, &mut progress).await?;
        let plan = args.plan(&cluster).await?;
        if plan.under_way.is_empty() {
            break plan;
        }
        // marline began something between the look and its stop.
        if replicas > 0 {
            scale(api, replicas).await?;
        }
    };
    progress.done("marline has stopped");

    while let Some(changed) = carry_out(api, &plan, &progress).await? {
        progress.wait(format!("{changed} has changed meanwhile")).await?;
        plan = args.plan(&cluster).await?;
    }
    progress.done(next_step(&plan));
    Ok(())
}

impl Args {
    async fn plan(&self, cluster: &Cluster) -> Result<Handback> {
        let mut snapshot = cluster.snapshot(&handback::KINDS).await?;
        let mut plan = snapshot.plan(|view| handback::plan(&self.olm_namespace, view)).await?;
        plan.under_way.retain(|_| !self.force);
        Ok(plan)
    }
}

async fn check(args: &Args, cluster: &Cluster) -> Result<()> {
    let plan = args.plan(cluster).await?;
    let stop =
        (replicas(&cluster.api).await? > 0).then(|| format!("update {} (replicas: 0)", Controller::deployment()));
    let steps: Vec<_> = stop.into_iter().chain(plan.writes.iter().map(ToString::to_string)).collect();
    output::section("To be done", &steps);
    output::say("Nothing was written.");
    if !plan.under_way.is_empty() {
        bail!(under_way("marline has yet to finish these, and a handback waits for that", &plan));
    }
    Ok(())
}

fn under_way(heading: &'static str, plan: &Handback) -> Failures {
    Failures { heading, lines: plan.under_way.iter().map(ToString::to_string).collect() }
}

async fn until_finished(args: &Args, cluster: &Cluster, progress: &mut Progress) -> Result<()> {
    loop {
        let plan = args.plan(cluster).await?;
        let Some(first) = plan.under_way.first() else { return Ok(()) };
        match Controller::find(&cluster.api).await.0 {
            Controller::Running => {}
            Controller::Olm => bail!(under_way("to have marline finish these, stop OLM; or pass --force", &plan)),
            // Its pods may be starting.
            _ if replicas(&cluster.api).await? > 0 => {}
            _ => bail!(under_way("to have marline finish these, start its controller; or pass --force", &plan)),
        }
        progress.wait(first.to_string()).await.context("marline still runs, and --force would not wait")?;
        tokio::time::sleep(POLL).await;
    }
}

/// Returns how many replicas marline had. A controller that still ran would make each InstallPlan again.
async fn stop(api: &Api, progress: &mut Progress) -> Result<i64> {
    let before = replicas(api).await?;
    if before > 0 {
        scale(api, 0).await?;
    }
    let own = ListParams::default().labels(&format!("app.kubernetes.io/name={}", names::MANAGER));
    while let Some(pod) = api.list(Kind::POD, names::SYSTEM_NAMESPACE, own.clone()).await?.first() {
        progress.wait(format!("waiting for {} to stop", pod.key)).await?;
    }
    while Controller::find(api).await.0 == Controller::Running {
        progress.wait("waiting for marline's Lease; stop any controller that runs outside the cluster".into()).await?;
    }
    Ok(before)
}

async fn replicas(api: &Api) -> Result<i64> {
    let live = api.get(&Controller::deployment()).await?.map(Deployment::from);
    Ok(live.and_then(|live| live.spec().replicas()).unwrap_or_default())
}

async fn scale(api: &Api, replicas: i64) -> Result<()> {
    let (key, patch) = (Controller::deployment(), json!({ "spec": { "replicas": replicas } }));
    let scaled = api.call(Method::PATCH, &format!("{}/scale", paths::path(&key)), Some(&patch)).await;
    scaled.map(drop).with_context(|| format!("cannot scale {key}"))
}

/// Stops at an object that is no longer as it was seen, and returns its name.
async fn carry_out(api: &Api, plan: &Handback, progress: &Progress) -> Result<Option<String>> {
    for write in &plan.writes {
        match writer::write(api, write).await {
            Ok(_) => progress.done(&write.to_string()),
            Err(error) if matches!(error.code(), Some(404 | 409)) => return Ok(Some(write.key.to_string())),
            Err(error) => {
                bail!("cannot {write}: {error}; once that is put right, the same command carries on from here")
            }
        }
    }
    Ok(None)
}

fn next_step(plan: &Handback) -> &'static str {
    if plan.is_olm_installed {
        "OLM has the cluster again."
    } else {
        "The cluster is ready for OLM. Apply its manifests again: a Deployment or its package server is missing."
    }
}
