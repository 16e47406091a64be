//! An idle cluster with a running controller, and the means to measure a piece of work on it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::fleet::{self, Operator};
use super::results::{self, Cost};
use crate::{Cluster, Marline, Options, PATIENCE, Request, kind, usage, wait_for};

/// With more CRDs than this, the load from the garbage collector starting its informers for them would show in a
/// measurement.
const FEW_CRDS: usize = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The cluster counts as quiet once marline has made no request for this long and the processes use almost no CPU. It
/// must exceed two seconds, since marline delays some writes by up to that long.
const QUIET: Duration = Duration::from_millis(2500);
const IDLE_SHARE_OF_A_CORE: f64 = 0.3;
/// After this long without a request from marline, the cluster counts as quiet whatever its CPU use.
const SURELY_QUIET: Duration = Duration::from_secs(30);
const LONGEST_UNREST: Duration = Duration::from_secs(600);

pub struct Stage {
    pub controller: Marline,
    pub cluster: Cluster,
    marline: u32,
    others: [(&'static str, u32); 4],
}

/// A cluster whose pods turn ready at once.
pub async fn start_cluster() -> Result<Cluster> {
    Cluster::start_with(Options { max_lag: Duration::ZERO, ..Options::default() }).await
}

impl Stage {
    /// Starts a cluster with everything except the operators' CSVs, and with `namespaces` additional empty namespaces.
    pub async fn prepare(operators: &[Operator], namespaces: usize) -> Result<Self> {
        let cluster = start_cluster().await?;
        fleet::for_each(operators, |operator| operator.prepare(&cluster)).await?;
        fleet::for_each(0..namespaces, |index| fleet::create_namespace(&cluster, format!("tenant-{index}"))).await?;
        if cluster.all(kind::CRD).list().await?.iter().filter(|crd| is_an_operators(crd)).count() > FEW_CRDS {
            show_crds_to_the_garbage_collector(&cluster).await?;
        }
        Self::on(cluster, &[]).await
    }

    /// Starts the controller, and waits until all is quiet.
    pub async fn on(cluster: Cluster, flags: &[&str]) -> Result<Self> {
        let controller = cluster.start_controller(flags)?;
        controller.started().await.with_context(|| controller.log())?;
        let plane = &cluster.control_plane;
        let others = [
            ("kube-apiserver", plane.api_servers[0].daemon.process_id().await?),
            ("etcd", plane.etcd.process_id().await?),
            ("kube-controller-manager", plane.controller_manager.process_id().await?),
            ("harness", std::process::id()),
        ];
        let stage = Self { marline: controller.process_id()?, controller, cluster, others };
        stage.settle().await?;
        Ok(stage)
    }

    /// Times `work`, and counts what marline uses from its start until the cluster is quiet again.
    pub async fn measure(&self, work: impl Future<Output = Result<()>>) -> Result<(Cost, Vec<Request>)> {
        let (mark, cpu_before) = (self.cluster.audit().mark(), self.cpu()?);
        let (seconds, others_cpu) = self.time(work).await?;
        let tail = self.settle().await?;
        let cpu = self.cpu()? - cpu_before;
        let requests = counted(mark.requests()?);
        let writes = requests.iter().filter(|request| request.is_write()).count();
        let cost = Cost {
            seconds,
            seconds_until_quiet: seconds + tail.as_secs_f64(),
            cpu,
            peak_memory: usage::memory(self.marline, "VmHWM")?,
            anonymous_memory: usage::memory(self.marline, "RssAnon")?,
            file_memory: usage::memory(self.marline, "RssFile")?,
            writes,
            reads: requests.len() - writes,
            requests: results::breakdown(&requests),
            others_cpu,
        };
        Ok((cost, requests))
    }

    /// Returns the seconds that `work` takes, and the CPU seconds that each program other than marline uses meanwhile.
    pub async fn time(&self, work: impl Future<Output = Result<()>>) -> Result<(f64, BTreeMap<String, f64>)> {
        let (before, started) = (self.others_cpu()?, Instant::now());
        work.await?;
        let seconds = started.elapsed().as_secs_f64();
        let used = self.others_cpu()?.into_iter().zip(before).map(|(after, before)| after - before);
        Ok((seconds, self.others.iter().map(|(name, _)| name.to_string()).zip(used).collect()))
    }

    pub fn cpu(&self) -> Result<f64> {
        usage::cpu(self.marline).with_context(|| format!("marline's log:\n{}", self.controller.log()))
    }

    fn others_cpu(&self) -> Result<Vec<f64>> {
        self.others.iter().map(|(_, process)| usage::cpu(*process)).collect()
    }

    /// Waits until the cluster is quiet. Returns how long marline went on making requests.
    pub async fn settle(&self) -> Result<Duration> {
        let all_cpu = || anyhow::Ok(self.cpu()? + self.others_cpu()?.iter().sum::<f64>());
        let (mut mark, started) = (self.cluster.audit().mark(), Instant::now());
        let (mut last_request, mut window) = (started, (started, all_cpu()?));
        loop {
            sleep(LOOK_INTERVAL).await;
            let (now, requests) = (Instant::now(), counted(mark.advance()?));
            if !requests.is_empty() {
                ensure!(now - started < LONGEST_UNREST, "marline keeps making requests: {requests:#?}");
                (last_request, window) = (now, (now, all_cpu()?));
            } else if now - window.0 >= QUIET {
                let share = (all_cpu()? - window.1) / (now - window.0).as_secs_f64();
                if share < IDLE_SHARE_OF_A_CORE || now - last_request > SURELY_QUIET {
                    return Ok(last_request - started);
                }
                window = (now, all_cpu()?);
            }
        }
    }
}

/// Keeps the requests that benchmarks count: reads and writes, but no watches and no requests for Leases.
pub fn counted(mut requests: Vec<Request>) -> Vec<Request> {
    requests.retain(|request| request.is_write() || request.is_read());
    requests
}

fn is_an_operators(crd: &serde_json::Value) -> bool {
    crd["metadata"]["name"].as_str().and_then(fleet::operator_in).is_some()
}

/// The garbage collector discovers new kinds only every 30 s, and then lists and watches each. Restarting
/// kube-controller-manager makes it do so now, and not during a measurement.
async fn show_crds_to_the_garbage_collector(cluster: &Cluster) -> Result<()> {
    const NAMESPACE: &str = "restarted";
    cluster.control_plane.controller_manager.restart(Duration::ZERO, async || true).await?;
    fleet::create_namespace(cluster, NAMESPACE.to_owned()).await?;
    let accounts = cluster.namespaced(kind::SERVICE_ACCOUNT, NAMESPACE);
    wait_for("the controller manager to work again", PATIENCE, async || accounts.get("default").await).await.map(drop)
}
