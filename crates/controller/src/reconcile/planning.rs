//! Calls a job's planner, and finds the answers to what it asks.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use marline_plan::model::{Key, Kind, Object, Plan, Question, View};
use marline_plan::status::{PhaseStatus, Reason};
use marline_subscription::{Refusal, Work};
use serde_json::{Value, json};
use tracing::warn;

use super::{Reconcile, pause};
use crate::api::{Error, side_by_side};
use crate::job::Job;
use crate::questions::{self, Answer};
use crate::watch;

const READS_AT_ONCE: usize = 8;

impl Reconcile<'_> {
    /// A plan that leaves no question open, and the version of the CSV that it reports on.
    pub(super) async fn plan(&mut self, refusal: Option<Refusal>) -> Result<(Work, Option<Object>), Error> {
        self.prior_results.refusal = refusal;
        loop {
            let began = Instant::now();
            let (mut work, object, questions) = self.plan_once();
            pause(self.lane.rest(began.elapsed())).await;
            let resolve_request = work.resolve_request.take();
            if questions.is_empty() && resolve_request.is_none() {
                return Ok((work, object));
            }
            drop((work, object));
            if let Some(resolve_request) = resolve_request {
                let began = Instant::now();
                let solved = tokio::task::spawn_blocking(|| resolve_request.solve()).await;
                let solved = solved.map_err(|_| Error::Unreachable("the resolver failed; see the log".into()))?;
                self.prior_results.solved = Some(solved);
                let has_succeeded = self.prior_results.solved.as_ref().is_some_and(|solved| solved.meets_all());
                self.engine.state().tally.resolved(has_succeeded, began.elapsed());
            }
            for batch in Vec::from_iter(questions).chunks(READS_AT_ONCE) {
                let held: Vec<_> = batch.iter().map(|question| self.held(question)).collect();
                let api = &self.engine.api;
                let answers = side_by_side(batch.len(), |index| questions::answer(api, &batch[index])).await;
                for ((question, held), answer) in batch.iter().zip(held).zip(answers) {
                    let answer = self.take_in(question, held, answer?);
                    self.answers.insert(question.clone(), answer);
                }
            }
        }
    }

    fn plan_once(&self) -> (Work, Option<Object>, BTreeSet<Question>) {
        let state = &mut *self.engine.state();
        let (view, now) = (View::new(&state.cache.objects, &self.answers), Timestamp::now());
        let planned = catch_unwind(AssertUnwindSafe(|| match self.job {
            Job::Subject(subject) => marline_plan::plan(subject, &view, &self.engine.policy, now).into(),
            Job::Task(task) => marline_subscription::plan(task, &view, &state.catalog_inputs, &self.prior_results, now),
        }));
        let mut work = planned.unwrap_or_else(|_| self.give_up().into());
        let object = view.get(self.job.key()).filter(|_| work.plan.report.is_some()).map(without_spec);
        let (reads, questions) = view.finish();
        state.queue.subscribe(self.job, &reads);
        // An answer may be older than a change that the cache has seen since.
        if self.answers.is_empty() {
            state.queue.catch_up(self.job);
        }
        state.bundle_requests.place(self.job, std::mem::take(&mut work.bundles));
        state.cache.objects.pack();
        (work, object, questions)
    }

    /// One object that a planner chokes on must not take the others down.
    fn give_up(&self) -> Plan {
        let phase_status = PhaseStatus::failed(
            Reason::InvalidInstallStrategy,
            "marline cannot plan for this CSV; run marline validate on it, and see marline's log",
        );
        warn!("{}: the planner failed", self.job);
        Plan { report: self.job.is_csv().then(|| phase_status.into()), ..Plan::default() }
    }

    /// The revision that the cache holds of an object that is about to be confirmed.
    pub(super) fn held(&self, question: &Question) -> Option<(Key, u128)> {
        let Question::Confirm(key) = question else { return None };
        Some((key.clone(), self.engine.state().cache.objects.revision(key)?))
    }

    pub(super) fn take_in(&self, question: &Question, held: Option<(Key, u128)>, answer: Answer) -> Value {
        match answer {
            Answer::Value(value) => {
                if question.is_lasting() {
                    self.engine.state().cache.objects.answers.insert(question.clone(), value.clone());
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

    pub(super) fn saw(&self, object: Object) {
        self.engine.learn(|cache| match object.key.kind {
            // No watch would ever correct or remove these.
            kind if !watch::is_followed(kind) => Vec::new(),
            Kind::POD if !cache.objects.knows_pods(object.namespace()) => Vec::new(),
            _ => cache.upsert_directly(object),
        });
    }
}

/// All that a report needs of its CSV.
fn without_spec(csv: &Object) -> Object {
    let metadata = json!({ "uid": csv.uid(), "resourceVersion": csv["metadata"]["resourceVersion"] });
    let mut object = Object::at(csv.key.clone(), json!({ "metadata": metadata }));
    object.value["status"] = csv["status"].clone();
    object
}
