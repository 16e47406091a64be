//! A job's planner, on the controller's cache.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use marline_client::ask::{Learned, Planner};
use marline_client::{Error, watch};
use marline_model::status::PhaseStatus;
use marline_model::typed::Csv;
use marline_model::{Answers, Key, Kind, Object, Plan, Problem, Question, Read, Reason, Version, View};
use marline_subscription::{PriorResults, Work};
use serde_json::json;
use tracing::warn;

use crate::host::Host;
use crate::job::Job;
use crate::lanes::Lane;
use crate::state::Shared;

pub struct JobPlanner<'a, H> {
    pub host: &'a H,
    pub shared: &'a Shared,
    pub job: &'a Job,
    pub lane: Lane,
    pub prior_results: PriorResults,
}

/// A plan, and the version of the CSV that its report is about.
pub struct Planned {
    pub plan: Plan,
    pub csv: Option<Csv>,
}

impl<H: Host> Planner for JobPlanner<'_, H> {
    type Plan = Planned;

    async fn plan(&mut self, answers: &Answers) -> Result<(Planned, BTreeSet<Question>), Error> {
        let host = self.host;
        loop {
            let began = host.monotonic_clock();
            let (work, csv, questions) = self.plan_once(answers);
            host.sleep(self.lane.rest(host.monotonic_clock() - began)).await;
            let Some(request) = work.resolve_request else { return Ok((Planned { plan: work.plan, csv }, questions)) };
            let began = host.monotonic_clock();
            let solved = self.prior_results.solved.insert(host.solve(request).await?);
            self.shared.state().tally.resolved(solved.meets_all(), host.monotonic_clock() - began);
        }
    }

    fn cached_revision(&self, key: &Key) -> Option<u128> {
        self.shared.state().cache.objects.revision(key)
    }

    fn learn(&mut self, learned: Learned) {
        self.shared.learn(|cache| match learned {
            // Kinds that are not watched are not cached: nothing would ever update or remove them.
            Learned::Object(object) if !watch::is_followed(object.key.kind) => Vec::new(),
            Learned::Object(pod) if pod.key.kind == Kind::POD && !cache.objects.knows_pods(pod.namespace()) => {
                Vec::new()
            }
            Learned::Object(object) => cache.upsert_directly(object),
            Learned::Gone(key, after) => cache.remove(&key, after + 1),
            Learned::Lasting(question, answer) => {
                cache.objects.answers.insert(question, answer);
                Vec::new()
            }
        });
    }
}

impl<H: Host> JobPlanner<'_, H> {
    fn plan_once(&self, answers: &Answers) -> (Work, Option<Csv>, BTreeSet<Question>) {
        let state = &mut *self.shared.state();
        let (view, now) = (View::new(&state.cache.objects, answers), self.host.wall_clock());
        // One object that a planner panics on must not stop the rotation of every other operator's certificates.
        let planned = catch_unwind(AssertUnwindSafe(|| match self.job {
            Job::Subject(subject) => marline_plan::plan(subject, &view, &self.shared.settings, now).into(),
            Job::Task(task) => marline_subscription::plan(task, &view, &state.catalog_inputs, &self.prior_results, now),
        }));
        let mut work = planned.unwrap_or_else(|_| self.give_up().into());
        let csv = view.get(self.job.key()).filter(|_| work.plan.report.is_some()).map(without_spec);
        let (mut reads, questions) = view.finish();
        // A plan that is thrown away neither starts nor stops a watch on pods. Each start makes the job due, so that
        // could go on for ever.
        let namespace = &self.job.key().namespace;
        if !questions.is_empty() {
            reads.remove(&Read::pods(namespace));
            reads.extend(state.cache.objects.knows_pods(namespace).then(|| Read::pods(namespace)));
        }
        state.queue.subscribe(self.job, &reads);
        // An answer may be older than a change that the cache has seen since. Then the job stays due.
        if answers.is_empty() {
            state.queue.catch_up(self.job);
        }
        state.bundle_requests.place(self.job, std::mem::take(&mut work.bundles));
        state.cache.objects.pack();
        (work, csv, questions)
    }

    fn give_up(&self) -> Plan {
        warn!("{}: the planner failed", self.job);
        let fix = "run marline validate on it, and see marline's log";
        let problem = Problem::new(Reason::InvalidInstallStrategy, "marline", "cannot plan for this CSV", fix);
        Plan { report: self.job.is_csv().then(|| PhaseStatus::failed(problem).into()), ..Plan::default() }
    }
}

/// All that a report needs of its CSV.
fn without_spec(csv: &Object) -> Csv {
    let Version { uid, resource_version } = Version::of(csv);
    let metadata = json!({ "uid": uid, "resourceVersion": resource_version, "generation": csv.generation() });
    let body = json!({ "metadata": metadata, "status": csv.status() });
    Object::at(csv.key.clone(), body).into()
}
