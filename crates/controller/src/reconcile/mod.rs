//! One job's turn: plan, write, plan again on the results, and at last report.

mod writes;

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use marline_plan::Subject;
use marline_plan::model::{Action, Answers, Key, Kind, Object, Plan, Question, View, Write};
use marline_plan::status::{Reason, Setback, Verdict};
use marline_subscription::{Hindsight, Refusal, Work};
use serde_json::{Value, json};
use tracing::warn;

use crate::api::Error;
use crate::engine::Engine;
use crate::history::{Advice, History};
use crate::job::Job;
use crate::lanes::Lane;
use crate::questions::{self, Answer};
use crate::schedule::Alarm;
use crate::watch;

/// After this many plans, or writes, the job goes to the back of its lane.
const ROUNDS: usize = 12;
const WRITES: usize = 100;
const READ_RETRY: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 8;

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

/// All that a report needs of its CSV.
fn without_spec(csv: &Object) -> Object {
    let metadata = json!({ "uid": csv.uid(), "resourceVersion": csv["metadata"]["resourceVersion"] });
    let mut object = Object::at(csv.key.clone(), json!({ "metadata": metadata }));
    object.value["status"] = csv["status"].clone();
    object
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
                self.install(&due, work.preflight).await?;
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

    /// A plan that leaves no question open, and the version of the CSV that it reports on.
    async fn plan(&mut self, refusal: Option<Refusal>) -> Result<(Work, Option<Object>), Error> {
        self.hindsight.refusal = refusal;
        loop {
            let began = Instant::now();
            let (mut work, object, questions) = self.plan_once();
            pause(self.lane.rest(began.elapsed())).await;
            let puzzle = work.puzzle.take();
            if questions.is_empty() && puzzle.is_none() {
                return Ok((work, object));
            }
            drop((work, object));
            if let Some(puzzle) = puzzle {
                let began = Instant::now();
                let solved = tokio::task::spawn_blocking(|| puzzle.solve()).await;
                let solved = solved.map_err(|_| Error::Unreachable("the resolver failed; see the log".into()))?;
                self.hindsight.solved = Some(solved);
                let has_succeeded = self.hindsight.solved.as_ref().is_some_and(|solved| solved.meets_all());
                self.engine.state().tally.resolved(has_succeeded, began.elapsed());
            }
            for batch in Vec::from_iter(questions).chunks(READS_AT_ONCE) {
                let held: Vec<_> = batch.iter().map(|question| self.held(question)).collect();
                let asked: Vec<_> =
                    batch.iter().map(|question| questions::answer(&self.engine.api, question)).collect();
                for ((question, held), answer) in batch.iter().zip(held).zip(join_all(asked).await) {
                    // A server with one seat for marline would reject a part of every batch.
                    let answer = match answer {
                        Err(error) if error.code() == Some(429) => {
                            questions::answer(&self.engine.api, question).await?
                        }
                        answer => answer?,
                    };
                    let answer = self.take_in(question, held, answer);
                    self.answers.insert(question.clone(), answer);
                }
            }
        }
    }

    fn plan_once(&self) -> (Work, Option<Object>, BTreeSet<Question>) {
        let state = &mut *self.engine.state();
        let (view, now) = (View::new(&state.cache.world, &self.answers), Timestamp::now());
        let planned = catch_unwind(AssertUnwindSafe(|| match self.job {
            Job::Subject(subject) => marline_plan::plan(subject, &view, &self.engine.policy, now).into(),
            Job::Task(task) => marline_subscription::plan(task, &view, &state.supplies, &self.hindsight, now),
        }));
        let mut work = planned.unwrap_or_else(|_| self.give_up().into());
        let object = view.get(self.job.key()).filter(|_| work.plan.report.is_some()).map(without_spec);
        let (interests, questions) = view.finish();
        state.schedule.subscribe(self.job, &interests);
        // An answer may be older than a change that the cache has seen since.
        if self.answers.is_empty() {
            state.schedule.catch_up(self.job);
        }
        state.orders.place(self.job, std::mem::take(&mut work.bundles));
        state.cache.world.pack();
        (work, object, questions)
    }

    /// One object that a planner chokes on must not take the others down.
    fn give_up(&self) -> Plan {
        let verdict = Verdict::failed(
            Reason::InvalidInstallStrategy,
            "marline cannot plan for this CSV; run marline validate on it, and see marline's log",
        );
        warn!("{}: the planner failed", self.job);
        Plan { report: self.job.is_csv().then(|| verdict.into()), ..Plan::default() }
    }

    /// The revision that the cache holds of an object that is about to be confirmed.
    fn held(&self, question: &Question) -> Option<(Key, u128)> {
        let Question::Confirm(key) = question else { return None };
        Some((key.clone(), self.engine.state().cache.world.revision(key)?))
    }

    fn take_in(&self, question: &Question, held: Option<(Key, u128)>, answer: Answer) -> Value {
        match answer {
            Answer::Value(value) => {
                if question.is_lasting() {
                    self.engine.state().cache.world.answers.insert(question.clone(), value.clone());
                }
                return value;
            }
            Answer::Objects(objects) => objects.into_iter().for_each(|object| self.saw(object)),
            Answer::Absent => {
                held.into_iter().for_each(|(key, revision)| self.engine.learn(|cache| cache.remove(&key, revision + 1)))
            }
        }
        Value::Null
    }

    fn saw(&self, object: Object) {
        self.engine.learn(|cache| match object.key.kind {
            // No watch would ever correct or remove these.
            kind if !watch::is_followed(kind) => Vec::new(),
            Kind::POD if !cache.world.knows_pods(object.namespace()) => Vec::new(),
            _ => cache.upsert_directly(object),
        });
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
