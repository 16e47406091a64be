//! One reconcile: plan, write, plan again on the results, and at last report.

mod planning;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_plan::Subject;
use marline_plan::model::{Action, Answers, Kind, Object, Plan, Write};
use marline_plan::status::WriteFailure;
use marline_subscription::{PriorResults, Refusal};
use serde_json::json;
use tracing::warn;

use crate::api::Error;
use crate::backoff::{Advice, Backoff};
use crate::engine::Engine;
use crate::job::Job;
use crate::lanes::Lane;
use crate::queue::Alarm;

/// After this many plans, or writes, the job goes to the back of its lane.
const ROUNDS: usize = 12;
const WRITES: usize = 100;
const READ_RETRY: Duration = Duration::from_secs(2);

pub async fn reconcile(engine: Arc<Engine>, job: Job, lane: Lane) {
    let began = Instant::now();
    let backoff = engine.state().backoffs.remove(&job).unwrap_or_else(|| Backoff::of(&job));
    let (answers, prior_results, alarm) = Default::default();
    let mut reconcile = Reconcile { engine: &engine, job: &job, lane, backoff, answers, prior_results, alarm };
    if let Err(error) = reconcile.run().await {
        warn!("{job}: cannot read what its plan needs: {error}");
        reconcile.retry_at(Instant::now() + READ_RETRY);
    }

    let Reconcile { mut backoff, alarm, .. } = reconcile;
    let state = &mut *engine.state();
    state.tally.reconciled(&job, began.elapsed(), &state.cache.objects);
    if job.is_over(&state.cache.objects) && alarm.retry.is_none() && alarm.deadline.is_none() {
        state.queue.dismiss(&job);
        state.bundle_requests.place(&job, Vec::new());
    } else {
        state.queue.finish(&job, alarm, Lane::of(&job, &state.cache.objects));
        if backoff.prune(Instant::now()) {
            state.backoffs.insert(job, backoff);
        }
    }
    engine.changed.notify_one();
}

struct Reconcile<'a> {
    engine: &'a Engine,
    job: &'a Job,
    lane: Lane,
    backoff: Backoff,
    /// Given since the last write.
    answers: Answers,
    prior_results: PriorResults,
    alarm: Alarm,
}

#[derive(Default)]
struct Triage {
    due: Vec<Write>,
    write_failures: Vec<WriteFailure>,
    /// A write is waiting, and it is too early to say why.
    is_in_doubt: bool,
}

fn refusal(write_failures: &[WriteFailure]) -> Option<Refusal> {
    write_failures.iter().find_map(|write_failure| match write_failure {
        WriteFailure::Refused { write, message, forbidden, optional: false } => {
            Some(Refusal { message: format!("cannot {write}: {message}"), is_forbidden: *forbidden })
        }
        _ => None,
    })
}

/// Even a sleep of no length would wait for the timer's next tick.
async fn pause(length: Duration) {
    if !length.is_zero() {
        tokio::time::sleep(length).await;
    }
}

impl Reconcile<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        let mut writes_left = WRITES;
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let (mut work, csv) = self.plan(None).await?;
            self.alarm = Alarm { deadline: work.plan.wake_at, retry: None };
            if !work.is_install {
                self.put_off_cluster_roles(&mut work.plan.writes);
            }
            let Triage { mut due, write_failures, is_in_doubt } =
                self.triage(std::mem::take(&mut work.plan.writes), work.is_install);
            if work.is_install && !due.is_empty() {
                self.install(&due, work.needs_dry_run).await?;
            } else {
                if due.is_empty() && !is_in_doubt {
                    if let Some(refusal) = refusal(&write_failures).filter(|_| matches!(self.job, Job::Task(_))) {
                        work = self.plan(Some(refusal)).await?.0;
                    }
                    work.reports.extend(self.csv_status(&work.plan, csv.as_ref(), write_failures));
                    due = self.triage(work.reports, false).due;
                }
                if due.is_empty() {
                    return Ok(());
                }
                due.truncate(writes_left);
                writes_left -= due.len();
                self.carry_out_all(&due).await?;
            }
            self.forget_answers();
            let paced = (self.lane.pace() * due.len() as u32).saturating_sub(began.elapsed());
            pause(paced.max(work.plan.pause.try_into().unwrap_or_default())).await;
            if writes_left == 0 {
                break;
            }
        }
        self.retry_at(Instant::now());
        Ok(())
    }

    /// For each new ClusterRole, Kubernetes works out every aggregated one again. Amid many installs that would take
    /// half of the control plane's time, so the roles for operators' users are made together at the end.
    fn put_off_cluster_roles(&self, writes: &mut Vec<Write>) {
        let is_for_users = |write: &Write| {
            write.key.kind == Kind::CLUSTER_ROLE && write.seen.is_none() && matches!(write.action, Action::Apply(_))
        };
        if writes.iter().any(is_for_users) && self.engine.state().queue.park_behind_arrivals(self.job) {
            writes.retain(|write| !is_for_users(write));
        }
    }

    /// A source that has not changed need not be read again for each batch of its copies.
    fn forget_answers(&mut self) {
        let Job::Subject(Subject::CopiesOf(source)) = self.job else { return self.answers.clear() };
        let held = self.engine.state().cache.objects.revision(source).map(|revision| revision.to_string());
        self.answers.retain(|_, answer| held.is_some() && answer["metadata"]["resourceVersion"] == json!(held));
    }

    /// Which writes may be made now. With `in_order`, none may pass one that has to wait.
    fn triage(&mut self, writes: Vec<Write>, in_order: bool) -> Triage {
        let mut triage = Triage::default();
        for write in writes {
            let Advice::Hold(retry, write_failure) = self.backoff.advise(&write, Instant::now()) else {
                triage.due.push(write);
                continue;
            };
            let has_failed = self.backoff.has_failed(&write);
            triage.is_in_doubt |= write_failure.is_none() && (has_failed || in_order && retry.is_some());
            triage.write_failures.extend(write_failure);
            let meanwhile = write.meanwhile.map(|write| *write).filter(|_| has_failed);
            triage
                .due
                .extend(meanwhile.filter(|write| matches!(self.backoff.advise(write, Instant::now()), Advice::Go)));
            if let Some(at) = retry {
                self.retry_at(at);
                if in_order {
                    break;
                }
            }
        }
        triage
    }

    fn csv_status(
        &mut self,
        plan: &Plan,
        object: Option<&Object>,
        mut write_failures: Vec<WriteFailure>,
    ) -> Option<Write> {
        for (over_at, fight) in self.backoff.fights(Instant::now()) {
            self.retry_at(over_at);
            write_failures.push(fight);
        }
        plan.report.clone()?.noting(&write_failures).write(object?, Timestamp::now())
    }

    fn retry_at(&mut self, at: Instant) {
        self.alarm.retry = Some(self.alarm.retry.map_or(at, |earlier| earlier.min(at)));
    }
}
