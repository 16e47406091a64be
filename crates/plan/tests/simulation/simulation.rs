//! Lets marline, its commands and Kubernetes take turns, and checks the promises after each thing that they do.

use std::fmt;

use bundle_schema::Bundle;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_pki::Policy;
use marline_plan::install::{self, Request, rollback};
use marline_plan::model::{Action, Answers, Cache, Key, Kind, Version, View, Write};
use marline_plan::names;
use serde_json::json;

use crate::cluster::{Cluster, SETTLE};
use crate::process::Process;
use crate::promises::Promises;
use crate::releases::NAMESPACE;
use crate::{Checked, ensure, kubernetes};

pub const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Longer than any wait within an upgrade, and far shorter than the time to the next rotation.
pub const PATIENCE: SignedDuration = SignedDuration::from_mins(30);
/// More than any one run needs, so marline is going round in circles.
const MAX_EVENTS: usize = 1000;
const LISTED_BY_COMMANDS: [Kind; 6] =
    [Kind::CSV, Kind::DEPLOYMENT, Kind::NAMESPACE, Kind::OPERATOR_CONDITION, Kind::OPERATOR_GROUP, Kind::RECORD];

/// All that outlives a crash.
#[derive(Clone)]
pub struct Simulation {
    pub cluster: Cluster,
    pub promises: Promises,
    pub policy: Policy,
    pub journal: Journal,
}

impl Simulation {
    pub fn new() -> Self {
        Self::with_validity(YEAR)
    }

    pub fn with_validity(validity: SignedDuration) -> Self {
        let policy = Policy::new(validity, SETTLE).unwrap();
        Self { cluster: Cluster::new(), promises: Promises::default(), policy, journal: Journal::default() }
    }

    /// Starts marline, and runs until nothing is left to happen. `after_write` sees the result of each of its writes.
    pub fn run(&mut self, mut after_write: impl FnMut(&Self)) -> Checked {
        let mut process = self.start_marline();
        let deadline = self.cluster.now + PATIENCE;
        loop {
            self.catch_up(&mut process, &mut after_write)?;
            let tick = kubernetes::next_change(&self.cluster);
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
        while let Some(next) = kubernetes::next_change(&self.cluster).filter(|next| *next <= until) {
            self.cluster.now = next;
            self.let_kubernetes_act()?;
        }
        self.cluster.now = self.cluster.now.max(until);
        Ok(())
    }

    pub fn start_marline(&mut self) -> Process {
        Process::start(&mut self.cluster, self.policy)
    }

    /// `marline install`.
    pub fn install(&mut self, bundle: &Bundle) -> Checked {
        self.try_install(bundle)?.map_or(Ok(()), Err)
    }

    /// Returns why it is refused, if it is. The second pass adds the references to the CSV that the first one made.
    pub fn try_install(&mut self, bundle: &Bundle) -> Result<Option<String>, String> {
        let request = Request { namespace: NAMESPACE.into(), ..Request::default() };
        for pass in 0..3 {
            let steps = match self.consult(|view| install::plan(bundle, &request, view, self.cluster.now)) {
                Ok(installation) => installation.steps,
                Err(refusal) if pass == 0 => return Ok(Some(refusal.lines().join("; "))),
                Err(refusal) => return Err(format!("the install is refused half way: {}", refusal.lines().join("; "))),
            };
            if steps.is_empty() {
                return Ok(None);
            }
            if pass == 0 {
                self.promises.admit(&json!(bundle.csv));
            }
            steps.iter().try_for_each(|step| self.command(&step.write))?;
        }
        Err("the installer does not run out of steps".into())
    }

    /// `marline rollback`, from the CSV with this name.
    pub fn roll_back(&mut self, from: &str) -> Checked {
        let csv = self.cluster.get(&Kind::CSV.key(NAMESPACE, from)).unwrap().clone();
        let mut restores = self.consult(|view| rollback::restores(&csv, view, rollback::Restorer::Caller)).writes;
        restores.retain(|write| write.key.kind != Kind::CRD);
        restores.iter().chain([&Write::to(&csv, Action::Delete)]).try_for_each(|write| self.command(write))
    }

    /// Calls a command's planner until it has been given all that it asks for.
    fn consult<T>(&self, planner: impl Fn(&View) -> T) -> T {
        let (mut cache, mut answers) = (Cache::default(), Answers::new());
        for object in LISTED_BY_COMMANDS.into_iter().flat_map(|kind| self.cluster.all(kind)) {
            cache.insert(object.clone().trimmed());
        }
        loop {
            let view = View::new(&cache, &answers);
            let planned = planner(&view);
            let (_, questions) = view.finish();
            if questions.is_empty() {
                return planned;
            }
            answers.extend(questions.into_iter().map(|question| (question.clone(), self.cluster.answer(&question))));
        }
    }

    /// A write with an admin's rights.
    pub fn command(&mut self, write: &Write) -> Checked {
        self.carry_out(names::INSTALL_MANAGER, write, &mut |_| {})
    }

    /// marline's caches are never stale here, so any refusal is the planner's fault.
    fn carry_out(&mut self, manager: &'static str, write: &Write, after_write: &mut impl FnMut(&Self)) -> Checked {
        for dry_run in &write.dry_runs {
            self.cluster.clone().send(manager, &dry_run.key, dry_run.seen.as_ref(), &dry_run.action)?;
        }
        let mut seen = write.seen.clone();
        // A write in two parts is two requests, and marline can be killed between them.
        for action in [&write.action].into_iter().chain(&write.then) {
            self.cluster.send(manager, &write.key, seen.as_ref(), action)?;
            self.record_change(&write.key, format!("{manager}: {write}"))?;
            after_write(self);
            seen = self.cluster.get(&write.key).map(Version::of);
        }
        Ok(())
    }

    /// True if it did anything.
    fn let_kubernetes_act(&mut self) -> Result<bool, String> {
        let events = self.journal.len();
        while self.let_kubernetes_step()? {}
        Ok(self.journal.len() > events)
    }

    pub fn let_kubernetes_step(&mut self) -> Result<bool, String> {
        let Some((key, what)) = kubernetes::step(&mut self.cluster) else { return Ok(false) };
        self.record_change(&key, format!("{key} {what}")).map(|()| true)
    }

    pub fn record_change(&mut self, key: &Key, event: String) -> Checked {
        self.journal.push(self.cluster.now, event)?;
        if Promises::depend_on(key.kind) { self.promises.check(&self.cluster) } else { Ok(()) }
    }

    pub fn record(&mut self, event: &str) -> Checked {
        self.journal.push(self.cluster.now, event.into())?;
        self.promises.check(&self.cluster)
    }
}

/// What has happened, to show with a failure.
#[derive(Clone, Default)]
pub struct Journal {
    events: Vec<(Timestamp, String)>,
    /// How many there were when marline was last given something new to do.
    explained: usize,
}

impl Journal {
    pub fn push(&mut self, now: Timestamp, event: String) -> Checked {
        self.events.push((now, event));
        ensure!(self.len() < self.explained + MAX_EVENTS, "the writes do not end");
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn expect_more(&mut self) {
        self.explained = self.len();
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|(at, event)| writeln!(f, "{} {event}", at.strftime("%F %T")))
    }
}
