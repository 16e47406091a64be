//! Lets marline, its commands and Kubernetes take turns, and checks the promises after each thing that they do.

use bundle_schema::Bundle;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_plan::install::{self, Request, rollback};
use marline_plan::model::{Action, Kind, Version, Write};
use marline_plan::names;
use serde_json::json;

use crate::cluster::Cluster;
use crate::process::Process;
use crate::promises::Promises;
use crate::releases::NAMESPACE;
use crate::{Checked, ensure, kubernetes};

const TICK: SignedDuration = SignedDuration::from_secs(5);
/// Longer than any wait within an upgrade, and far shorter than the time to the next rotation.
const PATIENCE: SignedDuration = SignedDuration::from_mins(30);
/// More than any one run needs, so marline is going round in circles.
const MAX_EVENTS: usize = 1000;

/// All that outlives a crash.
#[derive(Clone)]
pub struct Simulation {
    pub cluster: Cluster,
    pub promises: Promises,
    /// What has happened, to show with a failure.
    pub journal: Vec<String>,
}

impl Simulation {
    pub fn new() -> Self {
        Self { cluster: Cluster::new(), promises: Promises::default(), journal: Vec::new() }
    }

    /// Starts marline, and runs until nothing is left to happen. `after_write` sees the result of each of its writes.
    pub fn run(&mut self, mut after_write: impl FnMut(&Self)) -> Checked {
        let mut process = Process::start(&mut self.cluster);
        let deadline = self.cluster.now + PATIENCE;
        loop {
            self.catch_up(&mut process, &mut after_write)?;
            let tick = kubernetes::is_busy(&self.cluster).then_some(self.cluster.now + TICK);
            let alarm = process.wake_at().filter(|at| *at < self.cluster.now + PATIENCE);
            let Some(next) = tick.into_iter().chain(alarm).min() else { return Ok(()) };
            ensure!(next < deadline, "the cluster does not come to rest");
            self.cluster.now = next;
        }
    }

    /// Runs until marline and Kubernetes both wait for time to pass.
    pub fn catch_up(&mut self, process: &mut Process, after_write: &mut impl FnMut(&Self)) -> Checked {
        loop {
            while let Some(plan) = process.next_plan(&mut self.cluster) {
                for write in &plan.writes {
                    self.carry_out(names::MANAGER, write, after_write)?;
                }
                self.cluster.now += plan.pause;
            }
            if !self.let_kubernetes_act()? {
                return Ok(());
            }
        }
    }

    pub fn run_without_marline(&mut self, until: Timestamp) -> Checked {
        self.let_kubernetes_act()?;
        while self.cluster.now < until && kubernetes::is_busy(&self.cluster) {
            self.cluster.now += TICK;
            self.let_kubernetes_act()?;
        }
        self.cluster.now = self.cluster.now.max(until);
        Ok(())
    }

    /// `marline install`. Its second pass adds the references to the CSV that the first one made.
    pub fn install(&mut self, bundle: &Bundle) -> Checked {
        self.promises.admit(&json!(bundle.csv));
        let request = Request { namespace: NAMESPACE.into(), ..Request::default() };
        for _ in 0..3 {
            let mut process = Process::start(&mut self.cluster);
            let (planned, _) =
                process.consult(&self.cluster, |view| install::plan(bundle, &request, view, self.cluster.now));
            let steps = planned.map_err(|refusals| refusals.join("; "))?.steps;
            if steps.is_empty() {
                return Ok(());
            }
            steps.iter().try_for_each(|step| self.command(&step.write))?;
        }
        Err("the installer does not run out of steps".into())
    }

    /// `marline rollback`, from the CSV with this name.
    pub fn roll_back(&mut self, from: &str) -> Checked {
        let csv = self.cluster.get(&Kind::CSV.key(NAMESPACE, from)).unwrap().clone();
        let (restores, _) = Process::start(&mut self.cluster).consult(&self.cluster, |view| {
            rollback::restores(&csv, view, rollback::Restorer::Caller)
                .into_iter()
                .filter(|write| write.key.kind != Kind::CRD)
                .collect::<Vec<_>>()
        });
        restores.iter().chain([&Write::to(&csv, Action::Delete)]).try_for_each(|write| self.command(write))
    }

    /// A write with an admin's rights.
    pub fn command(&mut self, write: &Write) -> Checked {
        self.carry_out(names::INSTALL_MANAGER, write, &mut |_| {})
    }

    /// marline's caches are never stale here, so any refusal is the planner's fault.
    fn carry_out(&mut self, manager: &'static str, write: &Write, after_write: &mut impl FnMut(&Self)) -> Checked {
        for rehearsal in &write.rehearse {
            self.cluster.clone().send(manager, &rehearsal.key, rehearsal.seen.as_ref(), &rehearsal.action)?;
        }
        let mut seen = write.seen.clone();
        // A write in two parts is two requests, and marline can be killed between them.
        for action in [&write.action].into_iter().chain(&write.then) {
            self.cluster.send(manager, &write.key, seen.as_ref(), action)?;
            self.record(&format!("{manager}: {write}"))?;
            after_write(self);
            seen = self.cluster.get(&write.key).map(Version::of);
        }
        Ok(())
    }

    /// True if it did anything.
    fn let_kubernetes_act(&mut self) -> Result<bool, String> {
        let events = self.journal.len();
        while let Some(event) = kubernetes::step(&mut self.cluster) {
            self.record(&event)?;
        }
        Ok(self.journal.len() > events)
    }

    pub fn record(&mut self, event: &str) -> Checked {
        self.journal.push(format!("{} {event}", self.cluster.now.strftime("%T")));
        ensure!(self.journal.len() < MAX_EVENTS, "the writes do not end");
        self.promises.check(&self.cluster)
    }
}
