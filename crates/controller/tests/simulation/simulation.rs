//! Lets marline and Kubernetes take turns, and checks the promises after each thing that they do.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_client::{Error, Response};
use marline_model::{Action, Key, Kind, Object, Reason, Version};
use marline_pki::Policy;

use crate::catalog::Published;
use crate::cluster::{Cluster, SETTLE};
use crate::connection::{Call, Change};
use crate::journal::Journal;
use crate::process::Process;
use crate::promises::Promises;
use crate::{Checked, ensure, kubernetes};

pub const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// Longer than any wait within an upgrade, and far shorter than the time to the next rotation.
pub const PATIENCE: SignedDuration = SignedDuration::from_mins(30);

/// All that outlives a crash.
#[derive(Clone)]
pub struct Simulation {
    pub cluster: Cluster,
    pub published: Published,
    pub promises: Promises,
    pub policy: Policy,
    pub journal: Journal,
    /// Counted by their Events.
    pub rotations: u64,
}

/// What the network does to a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Request,
    Answer,
}

/// What came of a request to change an object.
pub enum Served {
    Written(Box<Change>),
    /// A stale cache, or a race, made the server refuse it.
    Stale,
    Lost,
}

impl Simulation {
    pub fn new() -> Self {
        Self::with_validity(Policy::default().validity())
    }

    pub fn with_validity(validity: SignedDuration) -> Self {
        let (policy, (published, promises, journal)) = (Policy::new(validity, SETTLE).unwrap(), Default::default());
        Self { cluster: Cluster::new(), published, promises, policy, journal, rotations: 0 }
    }

    pub fn start_marline(&mut self) -> Process {
        Process::start(&mut self.cluster, self.policy)
    }

    /// Starts marline, and runs until nothing is left to happen. `after_write` sees the result of each of its writes.
    pub fn run(&mut self, mut after_write: impl FnMut(&Self)) -> Checked {
        let mut process = self.start_marline();
        let deadline = self.cluster.now + PATIENCE;
        loop {
            self.catch_up(&mut process, &mut after_write)?;
            let tick = kubernetes::next_change(&self.cluster);
            let alarm = process.wake_at(&self.cluster).filter(|at| *at < self.cluster.now + PATIENCE);
            let Some(next) = tick.into_iter().chain(alarm).min() else { return Ok(()) };
            ensure!(next < deadline, "the cluster does not come to rest");
            self.cluster.now = next;
        }
    }

    /// Runs until marline and Kubernetes both wait for time to pass.
    pub fn catch_up(&mut self, process: &mut Process, after_write: &mut impl FnMut(&Self)) -> Checked {
        loop {
            while let Some(served) = self.let_marline_step(process, None)? {
                if matches!(served, Served::Written(_)) {
                    after_write(self);
                }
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

    /// Serves marline's requests up to its next write. `None` if it has none to make.
    pub fn let_marline_step(&mut self, process: &mut Process, loss: Option<Loss>) -> Result<Option<Served>, String> {
        while let Some(call) = process.next_call(&mut self.cluster, &self.published) {
            if let Some(served) = self.serve(call, loss)? {
                // The watch must know of a new object, or it would never report its deletion.
                process.watches.follow(&mut self.cluster);
                return Ok(Some(served));
            }
        }
        Ok(None)
    }

    /// `None` for a request that could change nothing: a read, a dry run, or an Event.
    pub fn serve(&mut self, call: Call, loss: Option<Loss>) -> Result<Option<Served>, String> {
        let (change, reply) = match call {
            Call::Answer(question, reply) => return Ok(reply.send(self.cluster.answer(&question)).ok().and(None)),
            Call::List(kind, reply) => return Ok(reply.send(self.cluster.list_watched(kind)).ok().and(None)),
            Call::Send(change, reply) => (change, reply),
        };
        let Change { manager, key, seen, action, is_dry_run } = &change;
        let (live, what) = (self.cluster.get(key).map(Version::of), format!("{manager}: {} {key}", change.verb()));
        let respond = |object: Option<&Object>| {
            Ok(Response { object: object.cloned().map(Object::trimmed), warnings: Vec::new() })
        };
        let unanswered = || Err(Error::Timeout(std::time::Duration::ZERO));
        let (response, served) = match action {
            Action::Create(event) if key.kind == Kind::EVENT => {
                self.rotations += u64::from(event["reason"] == Reason::CertificateRotated.as_ref());
                (respond(None), None)
            }
            _ if live != *seen => {
                self.journal.push(self.cluster.now, format!("{what}, refused as stale"))?;
                let code = if live.is_none() { 404 } else { 409 };
                (
                    Err(Error::Refused { code, message: "the object has changed".into() }),
                    (!is_dry_run).then_some(Served::Stale),
                )
            }
            // From here on, a refusal is the planner's fault, and ends the simulation.
            _ if *is_dry_run => {
                self.cluster.clone().send(manager, key, seen.as_ref(), action)?;
                (respond(None), None)
            }
            _ if loss == Some(Loss::Request) => {
                self.journal.push(self.cluster.now, format!("{what}, which never arrives"))?;
                (unanswered(), Some(Served::Lost))
            }
            _ => {
                self.cluster.send(manager, key, seen.as_ref(), action)?;
                self.record_change(key, if loss.is_some() { format!("{what}, whose answer is lost") } else { what })?;
                (
                    if loss.is_some() { unanswered() } else { respond(self.cluster.get(key)) },
                    Some(Served::Written(change.into())),
                )
            }
        };
        // Nobody waits for the answer of a process that was killed.
        let _ = reply.send(response);
        Ok(served)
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

    fn record_change(&mut self, key: &Key, event: String) -> Checked {
        self.journal.push(self.cluster.now, event)?;
        if Promises::depend_on(key.kind) { self.promises.check(&self.cluster) } else { Ok(()) }
    }

    pub fn record(&mut self, event: &str) -> Checked {
        self.journal.push(self.cluster.now, event.into())?;
        self.promises.check(&self.cluster)
    }
}
