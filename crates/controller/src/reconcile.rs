//! One subject's turn: plan, write, plan again on the results, and at last report.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_plan::Subject;
use marline_plan::model::{Answers, Key, Kind, Object, Plan, Question, Version, View, Write};
use marline_plan::status::{self, Reason, Setback, Verdict};
use serde_json::Value;
use tracing::{debug, info, warn};

use crate::api::{Error, Outcome};
use crate::engine::Engine;
use crate::history::{Advice, History};
use crate::questions::{self, Answer};
use crate::schedule::Alarm;

/// After this many plans the subject goes to the back of the queue.
const ROUNDS: usize = 12;
const READ_RETRY: Duration = Duration::from_secs(2);

pub async fn reconcile(engine: Arc<Engine>, subject: Subject) {
    let history = engine.state().histories.remove(&subject).unwrap_or_default();
    let mut turn =
        Turn { engine: &engine, subject: &subject, history, answers: Answers::new(), alarm: Alarm::default() };
    if let Err(error) = turn.run().await {
        warn!("{subject}: cannot read what its plan needs: {error}");
        turn.retry_at(Instant::now() + READ_RETRY);
    }

    let Turn { mut history, alarm, .. } = turn;
    let state = &mut *engine.state();
    if state.cache.world.get(subject.key()).is_none() && alarm.retry.is_none() && alarm.deadline.is_none() {
        // Whatever brings the subject back introduces it anew.
        state.schedule.subscribe(&subject, Default::default());
    } else if history.prune(Instant::now()) {
        state.histories.insert(subject.clone(), history);
    }
    state.schedule.finish(subject, alarm);
    engine.changed.notify_one();
}

struct Turn<'a> {
    engine: &'a Engine,
    subject: &'a Subject,
    history: History,
    /// Given since the last write.
    answers: Answers,
    alarm: Alarm,
}

impl Turn<'_> {
    async fn run(&mut self) -> Result<(), Error> {
        for _ in 0..ROUNDS {
            let (mut plan, object) = self.plan().await?;
            self.alarm = Alarm { deadline: plan.wake_at, retry: None };
            let (mut due, mut setbacks, mut is_in_doubt) = (Vec::new(), Vec::new(), false);
            for write in plan.writes.drain(..) {
                match self.history.advise(&write, Instant::now()) {
                    Advice::Go => due.push(write),
                    Advice::Hold(retry, setback) => {
                        retry.into_iter().for_each(|at| self.retry_at(at));
                        is_in_doubt |= setback.is_none() && self.history.has_failed(&write);
                        setbacks.extend(setback);
                        let meanwhile = write.meanwhile.clone().filter(|_| self.history.has_failed(&write));
                        due.extend(
                            meanwhile
                                .map(|write| *write)
                                .filter(|write| matches!(self.history.advise(write, Instant::now()), Advice::Go)),
                        );
                    }
                }
            }
            if due.is_empty() {
                match self.status_write(&plan, object.as_ref(), setbacks).filter(|_| !is_in_doubt) {
                    Some(write) => due.push(write),
                    None => return Ok(()),
                }
            }
            for write in &due {
                self.carry_out(write).await?;
            }
            self.answers.clear();
            tokio::time::sleep(plan.pause.try_into().unwrap_or_default()).await;
        }
        self.retry_at(Instant::now());
        Ok(())
    }

    /// A plan that leaves no question open, and the version of the CSV that it reports on.
    async fn plan(&mut self) -> Result<(Plan, Option<Object>), Error> {
        loop {
            let questions = {
                let state = &mut *self.engine.state();
                let view = View::new(&state.cache.world, &self.answers);
                let planned = catch_unwind(AssertUnwindSafe(|| {
                    marline_plan::plan(self.subject, &view, &self.engine.policy, Timestamp::now())
                }));
                let plan = planned.unwrap_or_else(|_| self.give_up());
                let object = view.get(self.subject.key()).filter(|_| plan.report.is_some()).cloned();
                let (interests, questions) = view.finish();
                state.schedule.subscribe(self.subject, interests);
                if questions.is_empty() {
                    return Ok((plan, object));
                }
                questions
            };
            for question in questions {
                let answer = self.ask(&question).await?;
                self.answers.insert(question, answer);
            }
        }
    }

    /// One object that a planner chokes on must not take the others down.
    fn give_up(&self) -> Plan {
        let verdict = Verdict::failed(
            Reason::InvalidInstallStrategy,
            "marline cannot plan for this CSV; run marline validate on it, and see marline's log",
        );
        warn!("{}: the planner failed", self.subject);
        Plan { report: matches!(self.subject, Subject::Csv(_)).then(|| verdict.into()), ..Plan::default() }
    }

    async fn ask(&self, question: &Question) -> Result<Value, Error> {
        let revision = |key: &Key| self.engine.state().cache.world.get(key).map(Object::revision);
        let held =
            if let Question::Confirm(key) = question { revision(key).map(|revision| (key, revision)) } else { None };
        match questions::answer(&self.engine.api, question).await? {
            Answer::Value(value) => {
                if question.is_lasting() {
                    self.engine.state().cache.world.answers.insert(question.clone(), value.clone());
                }
                return Ok(value);
            }
            Answer::Objects(objects) => objects.into_iter().for_each(|object| self.saw(object)),
            Answer::Absent => {
                held.into_iter().for_each(|(key, revision)| self.engine.learn(|cache| cache.remove(key, revision + 1)))
            }
        }
        Ok(Value::Null)
    }

    fn saw(&self, object: Object) {
        self.engine.learn(|cache| match object.key.kind {
            Kind::POD if !cache.world.knows_pods(object.namespace()) => Vec::new(),
            _ => cache.upsert_directly(object),
        });
    }

    fn status_write(&mut self, plan: &Plan, object: Option<&Object>, mut setbacks: Vec<Setback>) -> Option<Write> {
        for (over_at, fight) in self.history.fights(Instant::now()) {
            self.retry_at(over_at);
            setbacks.push(fight);
        }
        let write = plan.report.clone()?.noting(&setbacks).write(object?, Timestamp::now())?;
        match self.history.advise(&write, Instant::now()) {
            Advice::Go => Some(write),
            Advice::Hold(retry, _) => {
                retry.into_iter().for_each(|at| self.retry_at(at));
                None
            }
        }
    }

    async fn carry_out(&mut self, write: &Write) -> Result<(), Error> {
        let api = &self.engine.api;
        for rehearsal in &write.rehearse {
            if let Err(error) = api.rehearse(rehearsal).await {
                return self.fail(write, rehearsal, error).await;
            }
        }
        let rival = self.engine.state().cache.world.get(&write.key).and_then(|live| live.managers.rival.clone());
        let seen = write.seen.as_ref().and_then(|seen| seen.resource_version.parse::<u128>().ok());
        let changed_nothing = match api.write(write).await {
            Err(error) => return self.fail(write, write, error).await,
            Ok(Outcome::Gone) => {
                self.engine.learn(|cache| cache.remove(&write.key, seen.unwrap_or_default() + 1));
                false
            }
            Ok(Outcome::Written(object)) => {
                let changed_nothing = Some(object.revision()) == seen;
                self.saw(object);
                changed_nothing
            }
        };
        info!("{}: {write}", self.subject);
        self.history.succeeded(write, changed_nothing, rival.as_deref(), Instant::now());
        if let Some(event) = &write.event {
            self.record(event.clone()).await;
        }
        Ok(())
    }

    async fn record(&self, event: Object) {
        if let Err(error) = self.engine.api.write(&Write::create(event)).await {
            debug!("{}: cannot record an Event: {error}", self.subject);
        }
    }

    /// A refusal that comes of a stale cache is no failure: the object is read, and the plan made again.
    async fn fail(&mut self, write: &Write, refused: &Write, error: Error) -> Result<(), Error> {
        if matches!(error.code(), Some(404 | 409 | 422)) {
            self.ask(&Question::Confirm(refused.key.clone())).await?;
            let now = self.engine.state().cache.world.get(&refused.key).map(Version::of);
            if now != refused.seen {
                debug!("{}: {refused} was planned against an older version", self.subject);
                return Ok(());
            }
        }
        warn!("{}: cannot {refused}: {error}", self.subject);
        // Only a CSV has a status that could say it.
        let about = self.engine.state().cache.world.get(self.subject.key()).cloned();
        let is_news =
            !error.is_transient() && !self.history.has_any_failure() && !matches!(self.subject, Subject::Csv(_));
        if let Some(about) = about.filter(|_| is_news) {
            let message = format!("cannot {refused}: {error}");
            self.record(status::event(&about, true, "WriteRefused", &message, Timestamp::now())).await;
        }
        self.history.failed(write, refused, &error, Instant::now());
        Ok(())
    }

    fn retry_at(&mut self, at: Instant) {
        self.alarm.retry = Some(self.alarm.retry.map_or(at, |earlier| earlier.min(at)));
    }
}
