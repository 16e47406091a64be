//! How far the active release's pods have come. Every step reads this one answer.

use k8s_openapi::jiff::SignedDuration;
use marline_model::json::Json;
use marline_model::typed::{Deployment, OwnerReference, Pod, PodTemplate, Workload};
use marline_model::{Kind, Object, Problem, drift, names};
use marline_render::{Release, deployment};
use serde_json::json;

use super::drain::Drains;
use super::observed::Observed;
use crate::pods::{self, Fault};

/// OLM's limit, which is shorter than a Deployment's default progress deadline.
pub const INSTALL_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// Most first pods are up within this time. To look at them sooner would cost each install a list and a watch.
const QUIET_START: SignedDuration = SignedDuration::from_secs(3);

/// Whose pods run. Which of them are called is up to the drains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// There is one release, and its pods are not all up yet.
    Starting,
    /// There is one release, and it has come up.
    Settled,
    /// An upgrade or a rollback, whose new pods are not all up, or whose old ones are not all gone.
    Changing,
    /// No old pod is left, terminating ones included. Only the old CSV is.
    Done,
}

impl Traffic {
    pub fn is_between_releases(self) -> bool {
        !matches!(self, Self::Starting | Self::Settled)
    }

    pub fn are_old_pods_gone(self) -> bool {
        matches!(self, Self::Settled | Self::Done)
    }
}

/// How far one Deployment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It does not exist, or was written for another release.
    Outdated,
    /// It is a first install's, and so new that its pods are not looked at yet.
    JustCreated,
    RollingOut,
    /// It has had no ready pod of this release for `--settle`, and has one that cannot start.
    CannotStart,
    /// It has timed out, with no ready pod of this release.
    TimedOut,
    /// It has timed out, though some pod of this release is ready.
    PartlyTimedOut,
    /// This release has come up on it. That stays so when pods are lost, or roll for a new certificate.
    Established,
}

pub struct DeploymentRollout<'a> {
    pub wanted: Deployment,
    pub live: Option<&'a Deployment>,
    pub progress: Progress,
    pub problem: Option<Problem>,
}

pub struct Rollout<'a> {
    pub deployments: Vec<DeploymentRollout<'a>>,
    /// Deployments that only another release wanted, and ReplicaSets that were orphaned by a change of selector.
    pub outgoing: Vec<&'a Workload>,
    /// Outgoing Deployments that must go first: see [`DeploymentRollout::adopters`].
    pub adopters: Vec<&'a Workload>,
    pub traffic: Traffic,
}

impl<'a> Rollout<'a> {
    pub fn of(observed: &Observed<'a>, release: &Release) -> Self {
        let render = |spec| DeploymentRollout::of(observed, deployment::render(release, spec).into());
        let deployments: Vec<_> = release.deployments().iter().map(render).collect();
        let (mut outgoing, sets): (Vec<&Workload>, Vec<_>) =
            observed.owned::<Workload>().into_iter().partition(|live| live.key.kind == Kind::DEPLOYMENT);
        outgoing.retain(|live| deployments.iter().all(|own| own.wanted.key != live.key));
        let adopters = deployments.iter().flat_map(|own| own.adopters(observed, &outgoing)).collect();
        // The watch on Deployments may tell of an orphaning before the one on ReplicaSets does.
        let is_gone = |owner: &OwnerReference| {
            observed.local::<Deployment>(owner.name()).is_none_or(|live| owner.uid() != live.uid())
        };
        outgoing.extend(sets.into_iter().filter(|set| set.controller().is_none_or(is_gone)));
        let traffic = traffic(observed, &deployments, &outgoing);
        Self { deployments, outgoing, adopters, traffic }
    }

    pub fn has(&self, progress: Progress) -> bool {
        self.deployments.iter().any(|own| own.progress == progress)
    }

    pub fn is_established(&self) -> bool {
        self.deployments.iter().all(DeploymentRollout::is_established)
    }

    /// Whether some Deployment's new pods are not coming, so that the old ones carry on.
    pub fn is_stalled(&self) -> bool {
        self.has(Progress::CannotStart) || self.has(Progress::TimedOut)
    }

    /// The Deployment that is to have a Service's certificate.
    pub fn behind(&self, service: &str) -> Option<&DeploymentRollout<'a>> {
        self.deployments.iter().find(|own| own.wanted.template().serves(service))
    }

    pub fn is_established_behind(&self, service: &str) -> bool {
        self.behind(service).is_some_and(DeploymentRollout::is_up)
    }

    /// Whether a webhook must go on calling the Service that answers it, since `next` cannot answer yet. In a rollback
    /// or a further upgrade, the pods behind `next` may be gone already.
    pub fn must_stay_with(&self, observed: &Observed, drains: &Drains, called: &str, next: &str) -> bool {
        let answers = |service| !observed.ready_pods(service).is_empty();
        let is_called = |old: &&Workload| old.template().serves(next) && !observed.callers(next).is_empty();
        let may_move = || drains.are_new_pods_called(observed, self, next) || self.adopters.iter().any(is_called);
        called != next && answers(called) && !(may_move() && answers(next))
    }
}

fn traffic(observed: &Observed, deployments: &[DeploymentRollout], outgoing: &[&Workload]) -> Traffic {
    let is_established = deployments.iter().all(DeploymentRollout::is_established);
    if observed.lineage.members.len() == 1 && outgoing.is_empty() {
        return if is_established { Traffic::Settled } else { Traffic::Starting };
    }
    let is_up = outgoing.is_empty() && deployments.iter().all(DeploymentRollout::is_up);
    let Some(mut others) = observed.pods().filter(|_| is_up) else { return Traffic::Changing };
    others.retain(|pod| pod.csv_name() != observed.csv.name() && pod.controller().is_some());
    let may_be_selected = |pod: &&Pod| {
        deployments.iter().any(|own| {
            own.wanted.has_pod(pod) || own.wanted.template().service().is_some_and(|service| pod.serves(service))
        })
    };
    let is_of_lineage = |pod: &&Pod| observed.lineage.members.iter().any(|member| member.name() == pod.csv_name());
    if others.iter().any(|pod| may_be_selected(pod) || is_of_lineage(pod)) { Traffic::Changing } else { Traffic::Done }
}

impl<'a> DeploymentRollout<'a> {
    fn of(observed: &Observed<'a>, wanted: Deployment) -> Self {
        let live = observed.view.find::<Deployment>(&wanted.key);
        let current = live
            .filter(|live| !live.is_deleting() && live.annotation(names::RELEASE) == wanted.annotation(names::RELEASE));
        let (progress, problem) = current.map_or((Progress::Outdated, None), |live| progress(observed, &wanted, live));
        Self { wanted, live, progress, problem }
    }

    pub fn is_established(&self) -> bool {
        self.progress == Progress::Established
    }

    pub fn is_up(&self) -> bool {
        self.is_established() && self.live.is_some_and(Deployment::is_available)
    }

    /// The live Deployment, if its selector is not the wanted one. A selector is immutable.
    pub fn with_other_selector(&self) -> Option<&'a Deployment> {
        let alone = |of: &Deployment| Object::at(of.key.clone(), json!({ "selector": of.spec().selector() }));
        let differs = |live: &&Deployment| {
            live.spec().selector() != self.wanted.spec().selector()
                && drift::difference(&alone(&self.wanted), &alone(live)).is_some()
        };
        self.live.filter(differs)
    }

    /// Whether creating this Deployment would have it adopt, and scale down, pods that serve another Service: those of
    /// an orphaned ReplicaSet, or of a Deployment that is orphaning its own.
    pub fn would_adopt(&self, old: &Workload) -> bool {
        let labels = old.template().labels();
        let is_exposed =
            if old.key.kind == Kind::REPLICA_SET { old.labels().includes(labels) } else { old.is_deleting() };
        self.live.is_none()
            && is_exposed
            && old.template().service().is_some_and(|service| !self.wanted.template().serves(service))
            && self.wanted.spec().selector().selects(labels)
    }

    /// A change of selector orphans this Deployment's ReplicaSets. Those of `others` whose selector matches would adopt
    /// them and scale them down, while the API server still calls their pods.
    pub fn adopters(&self, observed: &Observed, others: &[&'a Workload]) -> Vec<&'a Workload> {
        let Some(live) = self.with_other_selector().filter(|_| self.progress == Progress::Outdated) else {
            return Vec::new();
        };
        let is_called = || live.template().service().is_some_and(|service| !observed.callers(service).is_empty());
        others
            .iter()
            .copied()
            .filter(|other| other.spec().selector().selects(live.template().labels()) && is_called())
            .collect()
    }
}

/// For a Deployment that was written for this release.
fn progress(observed: &Observed, wanted: &Deployment, live: &Deployment) -> (Progress, Option<Problem>) {
    let has_only_new_pods = live.is_observed() && !live.has_old_pods();
    if has_only_new_pods && live.updated_replicas() >= live.spec().replicas().unwrap_or_default() && live.is_available()
    {
        return (Progress::Established, None);
    }
    let is_complete = live.progressing().reason() == "NewReplicaSetAvailable";
    // With Recreate, the condition is still the old release's while its pods terminate.
    let was_complete = has_only_new_pods && is_complete && !(live.spec().is_recreate() && live.updated_replicas() == 0);
    let is_first = live.generation() == 1 && observed.lineage.members.len() == 1;
    if !was_complete && is_first && observed.now().duration_since(live.created()).abs() < QUIET_START {
        observed.clock.wake_at(live.created() + QUIET_START);
        return (Progress::JustCreated, None);
    }

    let mut pods = observed.pods().unwrap_or_default();
    pods.retain(|pod| !pod.is_deleting() && live.has_pod(pod));
    let is_new = |pod: &&Pod| runs(pod, wanted.template());
    let has_ready_pod = pods.iter().any(|pod| pod.is_ready() && is_new(pod));
    let is_established = was_complete || live.generation() > 1 && has_ready_pod && pods.iter().all(is_new);
    pods.retain(|pod| pod.csv_name() == observed.csv.name());
    let problem = pods::problem(live, &pods, observed.view, observed.clock);

    let since = live.progressing().last_update_time().filter(|_| live.is_observed() && !is_complete);
    let has_lasted = |time| since.is_some_and(|since| observed.clock.has_passed(since + time));
    // A held Deployment has no deadline of its own, and its ready pods wait for the drain and not the other way round.
    let own_deadline = wanted.spec().progress_deadline_seconds().filter(|_| live.is_held() && !has_ready_pod);
    let has_timed_out = || {
        since.is_some() && live.progressing().reason() == "ProgressDeadlineExceeded"
            || own_deadline.is_some_and(|seconds| has_lasted(SignedDuration::from_secs(seconds)))
            || !(live.is_held() && has_ready_pod && problem.is_none()) && has_lasted(INSTALL_TIMEOUT)
    };
    let cannot_start = live.replica_failure().is_some() || pods.iter().any(|pod| Fault::of(pod).is_some());
    let progress = if is_established {
        Progress::Established
    } else if has_timed_out() {
        if has_ready_pod { Progress::PartlyTimedOut } else { Progress::TimedOut }
    } else if !has_ready_pod && cannot_start && has_lasted(observed.policy.settle()) {
        Progress::CannotStart
    } else {
        Progress::RollingOut
    };
    (progress, problem)
}

/// Whether a pod runs what `template` asks for, apart from its certificate.
fn runs(pod: &Pod, template: &PodTemplate) -> bool {
    let has = |name, image| pod.template().containers().any(|own| own.name() == name && own.image() == image);
    pod.csv_name() == template.csv_name() && template.containers().all(|wanted| has(wanted.name(), wanted.image()))
}
