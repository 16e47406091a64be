//! The rounds of one reconcile.

use std::mem;
use std::time::{Duration, Instant};

use marline_client::backoff::Backoff;
use marline_client::{Error, ask};
use marline_model::status::WriteFailure;
use marline_model::{Answers, Need, Order, Plan, Problem, Write};
use marline_plan::Subject;
use marline_subscription::{PriorResults, Task};
use serde_json::json;
use tracing::warn;

use super::planning::{JobPlanner, Planned};
use super::triage::Triage;
use super::writing;
use crate::host::Host;
use crate::job::Job;
use crate::lanes::Lane;
use crate::queue::Alarm;
use crate::state::Shared;

/// After this many plans, or writes, the job goes to the back of its lane.
const ROUNDS: usize = 12;
const WRITES: usize = 100;
const READ_RETRY: Duration = Duration::from_secs(2);

pub async fn reconcile(host: &impl Host, shared: &Shared, job: Job, lane: Lane) {
    let began = host.monotonic_clock();
    let fresh =
        || if matches!(job, Job::Task(Task::InstallPlan(_))) { Backoff::for_install() } else { Backoff::default() };
    let backoff = shared.state().backoffs.remove(&job).unwrap_or_else(fresh);
    let planner = JobPlanner { host, shared, job: &job, lane, prior_results: PriorResults::default() };
    let mut reconcile = Reconcile { planner, backoff, answers: Answers::new(), alarm: Alarm::default() };
    if let Err(error) = reconcile.run().await {
        warn!("{job}: cannot read what its plan needs: {error}");
        reconcile.retry_at(host.monotonic_clock() + READ_RETRY);
    }

    let (Reconcile { mut backoff, alarm, .. }, now) = (reconcile, host.monotonic_clock());
    let state = &mut *shared.state();
    state.tally.reconciled(&job, now - began, &state.cache.objects);
    if job.is_over(&state.cache.objects) && alarm.retry.is_none() && alarm.deadline.is_none() {
        state.queue.dismiss(&job);
        state.bundle_requests.place(&job, Vec::new());
    } else {
        state.queue.finish(&job, alarm, Lane::of(&job, &state.cache.objects));
        if backoff.prune(now) {
            state.backoffs.insert(job, backoff);
        }
    }
    shared.changed.notify_one();
}

struct Reconcile<'a, H> {
    planner: JobPlanner<'a, H>,
    backoff: Backoff,
    /// The answers to the planner's questions since the last write.
    answers: Answers,
    alarm: Alarm,
}

impl<H: Host> Reconcile<'_, H> {
    async fn run(&mut self) -> Result<(), Error> {
        let (host, mut writes_left) = (self.planner.host, WRITES);
        for _ in 0..ROUNDS {
            let began = host.monotonic_clock();
            let mut planned = self.plan(None).await?;
            self.alarm = Alarm { deadline: planned.plan.wake_at, retry: None };
            let mut order = planned.plan.order;
            let writes = self.without_deferred(mem::take(&mut planned.plan.writes));
            let Triage { mut due, failures, is_in_doubt, .. } = self.triage(writes, order);
            if due.is_empty() && !is_in_doubt {
                let status_writes = self.status_writes(planned, failures).await?;
                (due, order) = (self.triage(status_writes, Order::Any).due, Order::Any);
            }
            if due.is_empty() {
                return Ok(());
            }
            // An install is not cut, since its dry run is of all its writes.
            if order == Order::Any {
                due.truncate(writes_left);
                writes_left -= due.len();
            }
            writing::carry_out(&mut self.planner, &mut self.backoff, &due, order).await?;
            self.forget_answers();
            let paced = (self.planner.lane.pace() * due.len() as u32).saturating_sub(host.monotonic_clock() - began);
            host.sleep(paced).await;
            if writes_left == 0 {
                break;
            }
        }
        self.retry_at(host.monotonic_clock());
        Ok(())
    }

    async fn plan(&mut self, refusal: Option<Problem>) -> Result<Planned, Error> {
        self.planner.prior_results.refusal = refusal;
        ask::until_answered(self.planner.host, &mut self.planner, &mut self.answers).await
    }

    /// The queue gives the job another reconcile once no new CSV waits.
    fn without_deferred(&self, mut writes: Vec<Write>) -> Vec<Write> {
        let is_deferrable = |write: &Write| write.need == Need::Deferrable;
        if writes.iter().any(is_deferrable) && self.planner.shared.state().queue.park_behind_arrivals(self.planner.job)
        {
            writes.retain(|write| !is_deferrable(write));
        }
        writes
    }

    fn triage(&mut self, mut writes: Vec<Write>, order: Order) -> Triage {
        writes.retain(|write| !self.planner.shared.state().unserved.contains(&write.key.kind));
        let triage = Triage::of(writes, order, &self.backoff, self.planner.host.monotonic_clock());
        triage.retry_at.into_iter().for_each(|at| self.retry_at(at));
        triage
    }

    /// For when no other write is due. They tell of the `failures` that hold the others back.
    async fn status_writes(
        &mut self,
        mut planned: Planned,
        mut failures: Vec<WriteFailure>,
    ) -> Result<Vec<Write>, Error> {
        let host = self.planner.host;
        let refusal = failures.iter().find(|failure| failure.is_required).map(|failure| failure.problem.clone());
        if refusal.is_some() && matches!(self.planner.job, Job::Task(_)) {
            planned = self.plan(refusal).await?;
        }
        for (over_at, fight) in self.backoff.fights(host.monotonic_clock()) {
            self.retry_at(over_at);
            failures.push(fight);
        }
        let Planned { plan: Plan { report, mut status_writes, .. }, csv } = planned;
        status_writes
            .extend(report.zip(csv).and_then(|(report, csv)| report.noting(&failures).write(&csv, host.wall_clock())));
        Ok(status_writes)
    }

    /// Answers may be out of date after a write. But a CSV that has not changed need not be read again for each batch
    /// of its copies.
    fn forget_answers(&mut self) {
        let Job::Subject(Subject::CopiesOf(source)) = self.planner.job else { return self.answers.clear() };
        let held = self.planner.shared.state().cache.objects.revision(source).map(|revision| revision.to_string());
        self.answers.retain(|_, answer| held.is_some() && answer["metadata"]["resourceVersion"] == json!(held));
    }

    fn retry_at(&mut self, at: Instant) {
        self.alarm.retry = Some(self.alarm.retry.map_or(at, |earlier| earlier.min(at)));
    }
}
