//! How far the active release has come in taking the place of any other.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Pass, pods};
use crate::json::Json;
use crate::model::{Kind, Object};
use crate::names;
use crate::render::{Release, deployment};

/// OLM's limit, which is shorter than a Deployment's default progress deadline.
pub const INSTALL_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// Most first pods are up within this time. To look at them sooner would cost each install a list and a watch.
const QUIET_START: SignedDuration = SignedDuration::from_secs(3);

pub struct Workload<'a> {
    pub wanted: Object,
    pub live: Option<&'a Object>,
    /// The live Deployment was written for this release.
    pub is_current: bool,
    /// This release has come up on it. That stays so when pods are lost, or roll for a new certificate.
    pub is_established: bool,
    /// It has given up, or has no ready pod of this release and one that cannot start.
    pub is_stalled: bool,
    pub has_timed_out: bool,
    pub trouble: Option<String>,
}

pub struct Rollout<'a> {
    pub workloads: Vec<Workload<'a>>,
    /// Deployments that only another release wanted, and ReplicaSets orphaned by a change of selector.
    pub outgoing: Vec<&'a Object>,
    /// Outgoing Deployments that would adopt, and scale down, serving pods which a change of selector has to orphan.
    pub obstacles: Vec<&'a Object>,
    /// Another release is, or may be, still running.
    pub is_changing_release: bool,
    /// Services may point at this release's pods: they are up, and every API server has had time to learn so.
    pub can_switch: bool,
    /// No pod of another release is behind this one's Services.
    pub is_cut_over: bool,
    /// No pod of another release is left at all, terminating ones included.
    pub are_old_pods_gone: bool,
}

impl Rollout<'_> {
    pub fn is_established(&self) -> bool {
        self.workloads.iter().all(|workload| workload.is_established)
    }

    pub fn has_service(&self, service: &str) -> bool {
        self.workloads.iter().any(|workload| pods::serves(&workload.wanted["spec"]["template"], service))
    }

    pub fn is_stalled(&self) -> bool {
        self.workloads.iter().any(|workload| workload.is_stalled)
    }
}

impl<'a> Pass<'a, '_> {
    pub(super) fn rollout(&mut self, release: &Release) -> Rollout<'a> {
        let workloads: Vec<_> =
            release.deployments().iter().map(|spec| self.workload(deployment::render(release, spec))).collect();
        let mut outgoing = self.lineage.objects(Kind::DEPLOYMENT, self.view);
        outgoing.retain(|live| workloads.iter().all(|workload| workload.wanted.key != live.key));
        let obstacles = workloads.iter().flat_map(|workload| self.obstacles(workload, &outgoing)).collect();
        // The watch on Deployments may tell of an orphaning before the one on ReplicaSets does.
        let is_gone = |owner: &Value| {
            let live = self.view.get(&Kind::DEPLOYMENT.key(self.namespace(), owner["name"].text()));
            live.is_none_or(|live| owner["uid"] != live.uid())
        };
        let sets = self.lineage.objects(Kind::REPLICA_SET, self.view).into_iter();
        outgoing.extend(sets.filter(|set| set.controller().is_none_or(is_gone)));

        let is_changing_release = self.lineage.members.len() > 1 || !outgoing.is_empty();
        let is_up = workloads.iter().all(|workload| {
            workload.is_established && (!is_changing_release || workload.live.is_some_and(is_available))
        });
        let hands_over_traffic = outgoing.iter().any(|old| is_serving(old));
        let up_since = workloads.iter().filter_map(|workload| progressed_at(workload.live?)).max().unwrap_or_default();
        // The condition's time is cut to whole seconds.
        let known_at = up_since + SignedDuration::from_secs(1) + self.policy.settle();
        let can_switch = is_up && (!hands_over_traffic || self.plan.has_come(known_at, self.now));

        let (mut is_cut_over, mut are_old_pods_gone) = (can_switch, can_switch);
        if is_changing_release && can_switch {
            let services: Vec<_> = release.backends().into_iter().map(|backend| backend.service_name).collect();
            let is_behind_us = |pod: &&Object| {
                services.iter().any(|service| pods::serves(pod, service))
                    || workloads.iter().any(|workload| pods::belongs_to(pod, &workload.wanted))
            };
            let is_of_lineage =
                |pod: &&Object| self.lineage.members.iter().any(|member| member.name() == pods::release_of(pod));
            let others = pods::running(self.namespace(), self.view).map(|mut pods| {
                pods.retain(|pod| pods::release_of(pod) != self.csv.name() && pod.controller().is_some());
                pods
            });
            is_cut_over = others.as_ref().is_some_and(|others| !others.iter().any(is_behind_us));
            are_old_pods_gone =
                is_cut_over && outgoing.is_empty() && others.is_some_and(|others| !others.iter().any(is_of_lineage));
        }
        Rollout { workloads, outgoing, obstacles, is_changing_release, can_switch, is_cut_over, are_old_pods_gone }
    }

    /// Whether a Deployment's pods are being replaced, by a rollout that may still end.
    pub(super) fn is_about_to_roll(&mut self, live: &Object) -> bool {
        let count = |field: &str| live["status"][field].number();
        let is_recent = |since: Timestamp| !self.plan.has_come(since + INSTALL_TIMEOUT, self.now);
        live.key.kind == Kind::DEPLOYMENT
            && (count("observedGeneration") < live.generation()
                || count("replicas") > count("updatedReplicas") && progressed_at(live).is_some_and(is_recent))
    }

    fn workload(&mut self, wanted: Object) -> Workload<'a> {
        let live = self.view.get(&wanted.key);
        let current = live
            .filter(|live| !live.is_deleting() && live.annotation(names::RELEASE) == wanted.annotation(names::RELEASE));
        let mut workload = Workload {
            wanted,
            live,
            is_current: current.is_some(),
            is_established: false,
            is_stalled: false,
            has_timed_out: false,
            trouble: None,
        };
        let Some(live) = current else { return workload };

        let count = |field: &str| live["status"][field].number();
        let is_observed = count("observedGeneration") >= live.generation();
        let has_only_new_pods = is_observed && count("replicas") <= count("updatedReplicas");
        let progress = live.condition("Progressing")["reason"].text();
        let is_finished =
            has_only_new_pods && count("updatedReplicas") >= live["spec"]["replicas"].number() && is_available(live);
        // With Recreate, the condition is still the old release's while its pods terminate.
        let is_between_releases = live["spec"]["strategy"]["type"] == "Recreate" && count("updatedReplicas") == 0;
        workload.is_established =
            is_finished || has_only_new_pods && progress == "NewReplicaSetAvailable" && !is_between_releases;
        if is_finished {
            return workload;
        }
        let is_first = live.generation() == 1 && self.lineage.members.len() == 1;
        if is_first && self.now.duration_since(live.created()).abs() < QUIET_START {
            self.plan.wake(live.created() + QUIET_START);
            self.is_starting = true;
            return workload;
        }

        let mut own = pods::running(self.namespace(), self.view).unwrap_or_default();
        own.retain(|pod| !pod.is_deleting() && pods::belongs_to(pod, live));
        let template = &workload.wanted["spec"]["template"];
        let has_ready_pod = own.iter().any(|pod| pods::is_ready(pod) && pods::runs(pod, template));
        workload.is_established |=
            live.generation() > 1 && has_ready_pod && own.iter().all(|pod| pods::runs(pod, template));

        own.retain(|pod| pods::release_of(pod) == self.csv.name());
        let refusal = live
            .holds("ReplicaFailure")
            .then(|| format!("its pods cannot be created: {}", live.condition("ReplicaFailure")["message"].text()));
        let cannot_start = refusal.is_some() || own.iter().any(|pod| pods::fault(pod).is_some());
        let paused = (live["spec"]["paused"] == true).then(|| "it is paused; resume it".to_owned());
        workload.trouble = refusal.or_else(|| self.trouble(&own)).or(paused);

        if let Some(since) = progressed_at(live).filter(|_| is_observed && progress != "NewReplicaSetAvailable") {
            workload.has_timed_out =
                progress == "ProgressDeadlineExceeded" || self.plan.has_come(since + INSTALL_TIMEOUT, self.now);
            workload.is_stalled = !has_ready_pod
                && (workload.has_timed_out
                    || cannot_start && self.plan.has_come(since + self.policy.settle(), self.now));
        }
        workload
    }
}

/// A Deployment that may lose its one pod is "Available" with none.
pub fn is_available(deployment: &Object) -> bool {
    deployment.holds("Available") && has_pods(deployment)
}

/// Fewer pods than wanted, as while an autoscaler adds one, is no failure.
pub fn has_pods(deployment: &Object) -> bool {
    deployment["status"]["availableReplicas"].number() > 0 || deployment["spec"]["replicas"] == 0
}

/// Whether a Deployment or ReplicaSet has pods that could answer the API server.
pub fn is_serving(workload: &Object) -> bool {
    workload["status"]["readyReplicas"].number() > 0 && pods::certificate_of(&workload["spec"]["template"]).is_some()
}

fn progressed_at(deployment: &Object) -> Option<Timestamp> {
    deployment.condition("Progressing")["lastUpdateTime"].time()
}
