//! The memory of one marline process, which a crash takes with it: its caches, and which plans are due.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use marline_pki::Policy;
use marline_plan::Subject;
use marline_plan::model::{Answers, Cache, Key, Kind, Object, Plan, Question, Read, View};

use crate::cluster::Cluster;
use crate::releases::NAMESPACE;
use crate::watches::{News, Watches};

struct Subscription {
    reads: BTreeSet<Read>,
    wake_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct Process {
    pub watches: Watches,
    policy: Policy,
    cache: Cache,
    /// The latest revision that is known of each object, so that late news changes nothing.
    revisions: BTreeMap<Key, u128>,
    subjects: BTreeMap<Subject, Subscription>,
    due: BTreeSet<Subject>,
}

impl Process {
    pub fn start(cluster: &mut Cluster, policy: Policy) -> Self {
        cluster.changed = cluster.objects().map(|object| object.key.clone()).collect();
        let mut process = Self { policy, ..Self::default() };
        process.watch(cluster);
        process
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.subjects.values().filter_map(|subscription| subscription.wake_at).min()
    }

    /// The most urgent plan that is due. Its status is its last write, made once no other is left.
    pub fn next_plan(&mut self, cluster: &mut Cluster) -> Option<Plan> {
        self.watch(cluster);
        let subject = self.due.first()?.clone();
        let (mut plan, mut reads) = self.plan(&subject, cluster);
        if let (Some(report), Some(object), true) =
            (&plan.report, self.cache.get(subject.key()), plan.writes.is_empty())
        {
            plan.writes.extend(report.write(object, cluster.now));
        }
        if plan.writes.is_empty() {
            self.due.remove(&subject);
        }
        reads.insert(Read::Object(subject.key().clone()));
        self.subjects.insert(subject, Subscription { reads, wake_at: plan.wake_at });
        self.watch_pods(cluster);
        Some(plan)
    }

    /// Takes in an object past the watch, as from the answer to a request.
    pub fn read(&mut self, key: &Key, cluster: &Cluster) {
        self.learn(News::of(key.clone(), cluster));
    }

    /// Plans until no question is left open. Also returns what the planner looked at.
    fn plan(&mut self, subject: &Subject, cluster: &Cluster) -> (Plan, BTreeSet<Read>) {
        let mut answers = Answers::new();
        loop {
            let view = View::new(&self.cache, &answers);
            let plan = marline_plan::plan(subject, &view, &self.policy, cluster.now);
            let (reads, questions) = view.finish();
            if questions.is_empty() {
                return (plan, reads);
            }
            for question in questions {
                match &question {
                    Question::Confirm(key) => self.read(key, cluster),
                    Question::ConfirmPods(_) => self.list_pods(cluster),
                    _ => {}
                }
                let answer = cluster.answer(&question);
                if question.is_lasting() {
                    self.cache.answers.insert(question.clone(), answer.clone());
                }
                answers.insert(question, answer);
            }
        }
    }

    /// As in the controller, pods are watched only while a plan asks, and that plan is carried out before they are known.
    fn watch_pods(&mut self, cluster: &Cluster) {
        let pods = Read::pods(NAMESPACE);
        let are_wanted = self.subjects.values().any(|subscription| subscription.reads.contains(&pods));
        match (are_wanted, self.cache.knows_pods(NAMESPACE)) {
            (true, false) => {
                self.cache.learn_pods(NAMESPACE);
                self.watches.restart(Kind::POD);
                self.list_pods(cluster);
                self.touch(&[pods]);
            }
            (false, true) => {
                self.cache.forget_pods(NAMESPACE);
                self.revisions.retain(|key, _| key.kind != Kind::POD);
            }
            _ => {}
        }
    }

    fn list_pods(&mut self, cluster: &Cluster) {
        cluster.all(Kind::POD).for_each(|pod| self.read(&pod.key, cluster));
    }

    fn watch(&mut self, cluster: &mut Cluster) {
        self.watches.follow(cluster);
        self.watches.arrived(cluster).into_iter().for_each(|news| self.learn(news));
        let woken = self.subjects.iter().filter(|(_, held)| held.wake_at.is_some_and(|at| at <= cluster.now));
        self.due.extend(woken.map(|(subject, _)| subject.clone()));
    }

    fn learn(&mut self, News { key, object, revision }: News) {
        // An object that loses its label goes from the watch at the very revision that a read may have seen.
        let is_late = |known: &u128| *known > revision || *known == revision && object.is_some() == self.holds(&key);
        if self.revisions.get(&key).is_some_and(is_late) || key.kind == Kind::POD && !self.cache.knows_pods(NAMESPACE) {
            return;
        }
        let touched = match object {
            Some(object) => {
                let raised = Subject::raised_by(&object).into_iter();
                self.due.extend(raised.filter(|subject| !self.subjects.contains_key(subject)));
                self.cache.insert(Object::clone(&object).trimmed())
            }
            None => self.cache.remove(&key),
        };
        self.revisions.insert(key, revision);
        self.touch(&touched);
    }

    fn holds(&self, key: &Key) -> bool {
        self.cache.get(key).is_some()
    }

    fn touch(&mut self, touched: &[Read]) {
        for (subject, subscription) in &self.subjects {
            if !self.due.contains(subject) && touched.iter().any(|read| subscription.reads.contains(read)) {
                self.due.insert(subject.clone());
            }
        }
    }
}
