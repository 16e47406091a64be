//! One job's turn: plan, write, plan again on the results, and at last report.

mod planning;
mod writes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_plan::Subject;
use marline_plan::model::{Action, Answers, Kind, Object, Plan, Write};
use marline_plan::status::Setback;
use marline_subscription::{Hindsight, Refusal};
use serde_json::json;
use tracing::warn;

use crate::api::Error;
use crate::engine::Engine;
use crate::history::{Advice, History};
use crate::job::Job;
use crate::lanes::Lane;
use crate::schedule::Alarm;

/// After this many plans, or writes, the job goes to the back of its lane.
const ROUNDS: usize = 12;
const WRITES: usize = 100;
const READ_RETRY: Duration = Duration::from_secs(2);

pub async fn reconcile(engine: Arc<Engine>, job: Job, lane: Lane) {
    let began = Instant::now();
    let history = engine.state().histories.remove(&job).unwrap_or_else(|| History::of(&job));
    let (answers, hindsight, alarm) = Default::default();
    let mut turn = Turn { engine: &engine, job: &job, lane, history, answers, hindsight, alarm };
    if let Err(error) = turn.run().await {
        warn!("{job}: cannot read what its plan needs: {error}");
        turn.retry_at(Instant::now() + READ_RETRY);
    }

    let Turn { mut history, alarm, .. } = turn;
    let state = &mut *engine.state();
    state.tally.reconciled(&job, began.elapsed(), &state.cache.world);
    if job.is_over(&state.cache.world) && alarm.retry.is_none() && alarm.deadline.is_none() {
        state.schedule.dismiss(&job);
        state.orders.place(&job, Vec::new());
    } else {
        state.schedule.finish(&job, alarm, Lane::of(&job, &state.cache.world));
        if history.prune(Instant::now()) {
            state.histories.insert(job, history);
        }
    }
    engine.changed.notify_one();
}

struct Turn<'a> {
    engine: &'a Engine,
    job: &'a Job,
    lane: Lane,
    history: History,
    /// Given since the last write.
    answers: Answers,
    hindsight: Hindsight,
    alarm: Alarm,
}

#[derive(Default)]
struct Triage {
    due: Vec<Write>,
    setbacks: Vec<Setback>,
    /// A write is waiting, and it is too early to say why.
    is_in_doubt: bool,
}

fn refusal(setbacks: &[Setback]) -> Option<Refusal> {
    setbacks.iter().find_map(|setback| match setback {
        Setback::Refused { write, message, forbidden, optional: false } => {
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

impl Turn<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        let mut writes_left = WRITES;
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let (mut work, csv) = self.plan(None).await?;
            self.alarm = Alarm { deadline: work.plan.wake_at, retry: None };
            if !work.is_install {
                self.put_off_cluster_roles(&mut work.plan.writes);
            }
            let Triage { mut due, setbacks, is_in_doubt } =
                self.triage(std::mem::take(&mut work.plan.writes), work.is_install);
            if work.is_install && !due.is_empty() {
                self.install(&due, work.needs_dry_run).await?;
            } else {
                if due.is_empty() && !is_in_doubt {
                    if let Some(refusal) = refusal(&setbacks).filter(|_| matches!(self.job, Job::Task(_))) {
                        work = self.plan(Some(refusal)).await?.0;
                    }
                    work.reports.extend(self.csv_status(&work.plan, csv.as_ref(), setbacks));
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
        if writes.iter().any(is_for_users) && self.engine.state().schedule.park_behind_arrivals(self.job) {
            writes.retain(|write| !is_for_users(write));
        }
    }

    /// A source that has not changed need not be read again for each batch of its copies.
    fn forget_answers(&mut self) {
        let Job::Subject(Subject::CopiesOf(source)) = self.job else { return self.answers.clear() };
        let held = self.engine.state().cache.world.revision(source).map(|revision| revision.to_string());
        self.answers.retain(|_, answer| held.is_some() && answer["metadata"]["resourceVersion"] == json!(held));
    }

    /// Which writes may be made now. With `in_order`, none may pass one that has to wait.
    fn triage(&mut self, writes: Vec<Write>, in_order: bool) -> Triage {
        let mut triage = Triage::default();
        for write in writes {
            let Advice::Hold(retry, setback) = self.history.advise(&write, Instant::now()) else {
                triage.due.push(write);
                continue;
            };
            let has_failed = self.history.has_failed(&write);
            triage.is_in_doubt |= setback.is_none() && (has_failed || in_order && retry.is_some());
            triage.setbacks.extend(setback);
            let meanwhile = write.meanwhile.map(|write| *write).filter(|_| has_failed);
            triage
                .due
                .extend(meanwhile.filter(|write| matches!(self.history.advise(write, Instant::now()), Advice::Go)));
            if let Some(at) = retry {
                self.retry_at(at);
                if in_order {
                    break;
                }
            }
        }
        triage
    }

    fn csv_status(&mut self, plan: &Plan, object: Option<&Object>, mut setbacks: Vec<Setback>) -> Option<Write> {
        for (over_at, fight) in self.history.fights(Instant::now()) {
            self.retry_at(over_at);
            setbacks.push(fight);
        }
        plan.report.clone()?.noting(&setbacks).write(object?, Timestamp::now())
    }

    fn retry_at(&mut self, at: Instant) {
        self.alarm.retry = Some(self.alarm.retry.map_or(at, |earlier| earlier.min(at)));
    }
}
