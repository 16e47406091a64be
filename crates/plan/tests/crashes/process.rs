//! The memory of one marline process, which a crash takes with it: its caches, and which plans are due.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_pki::Policy;
use marline_plan::model::{Answers, Interest, Key, Kind, Object, Plan, View, World};
use marline_plan::{Subject, names};

use crate::cluster::{Cluster, SETTLE};

pub const VALIDITY: SignedDuration = SignedDuration::from_hours(365 * 24);
const WATCHED_BY_LABEL: [Kind; 7] = [
    Kind::CONFIG_MAP,
    Kind::DEPLOYMENT,
    Kind::MUTATING,
    Kind::REPLICA_SET,
    Kind::SECRET,
    Kind::SERVICE,
    Kind::VALIDATING,
];

#[derive(Default)]
struct Subscription {
    interests: BTreeSet<Interest>,
    wake_at: Option<Timestamp>,
}

#[derive(Default)]
pub struct Process {
    world: World,
    subjects: BTreeMap<Subject, Subscription>,
    due: BTreeSet<Subject>,
}

impl Process {
    pub fn start(cluster: &mut Cluster) -> Self {
        cluster.changed = cluster.objects().map(|object| object.key.clone()).collect();
        let mut process = Self::default();
        process.watch(cluster);
        process
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.subjects.values().filter_map(|subscription| subscription.wake_at).min()
    }

    /// The most urgent plan that is due. Its status is its last write, made once no other is left.
    pub fn next_plan(&mut self, cluster: &mut Cluster) -> Option<Plan> {
        self.watch(cluster);
        let subject = self.due.pop_first()?;
        let policy = Policy::new(VALIDITY, SETTLE).unwrap();
        let (mut plan, mut interests) =
            self.consult(cluster, |view| marline_plan::plan(&subject, view, &policy, cluster.now));
        if let (Some(report), Some(object), true) =
            (&plan.report, self.world.get(subject.key()), plan.writes.is_empty())
        {
            plan.writes.extend(report.write(object, cluster.now));
        }
        if !plan.writes.is_empty() {
            self.due.insert(subject.clone());
        }
        // As in the controller, a plan that asks for pods is carried out before their watch has listed them.
        let namespace = &subject.key().namespace;
        if interests.contains(&Interest::pods(namespace)) && !self.world.knows_pods(namespace) {
            self.world.learn_pods(namespace);
            cluster.all(Kind::POD).for_each(|pod| self.see(&pod.key, cluster));
            self.due.insert(subject.clone());
        }
        interests.insert(Interest::Object(subject.key().clone()));
        self.subjects.insert(subject, Subscription { interests, wake_at: plan.wake_at });
        Some(plan)
    }

    /// Calls `planner` until it has been given all that it asks for. Also returns what it looked at.
    pub fn consult<T>(&mut self, cluster: &Cluster, planner: impl Fn(&View) -> T) -> (T, BTreeSet<Interest>) {
        let mut answers = Answers::new();
        loop {
            let view = View::new(&self.world, &answers);
            let planned = planner(&view);
            let (interests, questions) = view.finish();
            if questions.is_empty() {
                return (planned, interests);
            }
            for question in questions {
                let answer = cluster.answer(&question);
                if question.is_lasting() {
                    self.world.answers.insert(question.clone(), answer.clone());
                }
                answers.insert(question, answer);
            }
        }
    }

    fn watch(&mut self, cluster: &mut Cluster) {
        for key in mem::take(&mut cluster.changed) {
            self.see(&key, cluster);
        }
        let woken = self.subjects.iter().filter(|(_, held)| held.wake_at.is_some_and(|at| at <= cluster.now));
        self.due.extend(woken.map(|(subject, _)| subject.clone()));
    }

    fn see(&mut self, key: &Key, cluster: &Cluster) {
        let touched = match cluster.get(key).filter(|object| self.is_watched(object)) {
            Some(object) => {
                let raised = Subject::raised_by(object).into_iter();
                self.due.extend(raised.filter(|subject| !self.subjects.contains_key(subject)));
                self.world.insert(object.clone().trimmed())
            }
            None => self.world.remove(key),
        };
        for (subject, subscription) in &self.subjects {
            if !self.due.contains(subject) && touched.iter().any(|interest| subscription.interests.contains(interest)) {
                self.due.insert(subject.clone());
            }
        }
    }

    fn is_watched(&self, object: &Object) -> bool {
        match object.key.kind {
            Kind::POD => self.world.knows_pods(object.namespace()),
            kind => !WATCHED_BY_LABEL.contains(&kind) || object.label(names::MANAGED) == Some("true"),
        }
    }
}
