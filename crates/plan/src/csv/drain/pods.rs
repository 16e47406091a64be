//! The ReplicaSets behind a Service, and their pods.

use marline_model::json::Json;
use marline_model::typed::{Deployment, Pod, Workload};
use marline_model::{Kind, Object, Question, names};

use super::case::Case;
use super::steps::Selects;
use crate::csv::rollout::INSTALL_TIMEOUT;

pub struct Pods<'a> {
    /// Oldest first.
    sets: Vec<Workload>,
    /// The index of the one that has the Deployment's template.
    current: Option<usize>,
    /// Those that mount the Service's certificate and are not terminating.
    pods: Vec<&'a Pod>,
}

impl<'a> Pods<'a> {
    /// `None` while the pods are not known, or the Deployment controller has yet to see the last write. ReplicaSets are
    /// listed only after that, so the newest is sure to be among them.
    pub fn of(case: &Case<'a, '_>) -> Option<Self> {
        let (observed, name) = (case.observed, case.name);
        let mut pods = observed.pods().filter(|_| case.deployment.is_none_or(Deployment::is_observed))?;
        pods.retain(|pod| pod.serves(name) && !pod.is_deleting());

        let listed = observed.view.ask(Question::List(Kind::REPLICA_SET, observed.namespace().into())).as_array()?;
        let deployments = observed.owned::<Deployment>();
        let is_its_own = |set: &Workload| case.deployment.is_some_and(|live| set.is_controlled_by(live));
        let is_operators =
            |set: &Workload| observed.lineage.owns(set) || deployments.iter().any(|live| set.is_controlled_by(live));
        let sets = listed.iter().map(|set| Workload::from(Object::new(Kind::REPLICA_SET, set.clone())));
        let mut sets: Vec<_> = sets
            .filter(|set| !set.is_deleting() && (is_its_own(set) || set.template().serves(name) && is_operators(set)))
            .collect();
        sets.sort_by_key(|set| (is_its_own(set), set.rollout_revision(), set.created()));
        Some(Self { current: sets.iter().rposition(is_its_own), sets, pods })
    }

    pub fn current(&self) -> Option<&Workload> {
        self.current.map(|index| &self.sets[index])
    }

    pub fn is_current(&self, set: &Workload) -> bool {
        self.current().is_some_and(|current| current.key == set.key)
    }

    /// The one that the Service is pinned to.
    pub fn selected(&self, case: &Case) -> Option<&Workload> {
        self.sets.iter().rfind(|set| set.template().hash() == case.selector()[names::TEMPLATE_HASH].text())
    }

    pub fn of_set(&self, set: &Workload) -> Vec<&'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.is_controlled_by(set)).collect()
    }

    pub fn serves(&self, set: &Workload) -> bool {
        self.of_set(set).iter().any(|pod| pod.is_ready())
    }

    /// Those with a ready pod, newest first. A Deployment scales its old ReplicaSets down in the other order.
    pub fn serving(&self) -> impl Iterator<Item = &Workload> {
        self.sets.iter().rev().filter(|set| self.serves(set))
    }

    /// The pods to be drained: those that the Service selects, or else the newest that are ready.
    pub fn old(&self, case: &Case) -> Option<&Workload> {
        let old = || self.serving().filter(|set| !self.is_current(set));
        old().find(|set| set.template().labels().includes(case.selector())).or_else(|| old().next())
    }

    /// Whether pods that are not of the Deployment's template are left, other than terminating ones.
    pub fn has_others(&self) -> bool {
        self.sets.iter().any(|set| !self.is_current(set) && !self.of_set(set).is_empty())
    }

    /// Whether some ReplicaSet serves that the Deployment does not control.
    pub fn has_orphans(&self, case: &Case) -> bool {
        self.serving().any(|set| case.deployment.is_none_or(|live| !set.is_controlled_by(live)))
    }

    /// For a Service that must keep to its own pods outside a drain.
    pub fn pin(&self, case: &Case) -> Selects<'_> {
        // The end of a rollout would scale down the very ReplicaSet that the Service was pinned to.
        let is_rolling = case.deployment.filter(|live| live.has_old_pods()).is_some_and(|live| {
            let since = live.progressing().last_update_time();
            since.is_some_and(|since| !case.observed.clock.has_passed(since + INSTALL_TIMEOUT))
        });
        if is_rolling && case.own.is_none() && case.selector()[names::TEMPLATE_HASH].is_null() {
            return Selects::AsItIs;
        }
        self.serving().next().or(self.current()).map_or(Selects::Nothing, Selects::Only)
    }
}
