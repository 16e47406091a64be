//! Deployments and ReplicaSets.

use serde_json::Value;

use super::field::part;
use super::kinds::kind;
use super::meta::Condition;
use super::pod::{Pod, PodTemplate};
use crate::json::Json;
use crate::names;

part! {
    /// The `spec` of a Deployment, live or in a CSV, or of a ReplicaSet.
    DeploymentSpec {
        replicas: Option<i64> = replicas;
        selector: &Value = selector;
        match_labels: &Value = selector.matchLabels;
        template: &PodTemplate = template;
        strategy: &str = strategy.type;
        max_surge: &Value = strategy.rollingUpdate.maxSurge;
        max_unavailable: &Value = strategy.rollingUpdate.maxUnavailable;
        progress_deadline_seconds: Option<i64> = progressDeadlineSeconds;
        is_paused: bool = paused;
    }
}

impl DeploymentSpec {
    /// Whether the old pods are stopped before a new one starts.
    pub fn is_recreate(&self) -> bool {
        self.strategy() == "Recreate"
    }

    /// Whether a new pod may start only once an old one has gone.
    pub fn forbids_surge(&self) -> bool {
        self.is_recreate() || *self.max_surge() == 0 || self.max_surge() == "0%"
    }

    /// Whether a rolling update stops an old pod without waiting for a new one. A percentage is rounded down.
    pub fn allows_unavailable(&self) -> bool {
        let percent = self.max_unavailable().text().trim_end_matches('%').parse().unwrap_or(25);
        self.max_unavailable().as_i64().unwrap_or(self.replicas().unwrap_or(1) * percent / 100) > 0
    }
}

kind! {
    /// A Deployment or a ReplicaSet.
    Workload = [DEPLOYMENT, REPLICA_SET] {
        spec: &DeploymentSpec = spec;
        template: &PodTemplate = spec.template;
        ready_replicas: i64 = status.readyReplicas;
        available_replicas: i64 = status.availableReplicas;
    }
}

impl Workload {
    /// Of a Deployment's ReplicaSets, the one with its template has the highest.
    pub fn rollout_revision(&self) -> u64 {
        self.annotation("deployment.kubernetes.io/revision").and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    /// Whether it has pods that could answer the API server.
    pub fn is_serving(&self) -> bool {
        self.ready_replicas() > 0 && self.template().service().is_some()
    }
}

kind! {
    Deployment = [DEPLOYMENT] {
        spec: &DeploymentSpec = spec;
        template: &PodTemplate = spec.template;
        observed_generation: i64 = status.observedGeneration;
        /// Of all its ReplicaSets, without terminating pods.
        replicas: i64 = status.replicas;
        updated_replicas: i64 = status.updatedReplicas;
        ready_replicas: i64 = status.readyReplicas;
        available_replicas: i64 = status.availableReplicas;
    }
}

impl Deployment {
    /// Whether its status is about its present spec.
    pub fn is_observed(&self) -> bool {
        self.observed_generation() >= self.generation()
    }

    /// Whether a drain keeps its old pods running.
    pub fn is_held(&self) -> bool {
        self.annotation(names::HELD).is_some()
    }

    pub fn has_old_pods(&self) -> bool {
        self.replicas() > self.updated_replicas()
    }

    /// Fewer pods than wanted, as while an autoscaler adds one, is no failure.
    pub fn has_pods(&self) -> bool {
        self.available_replicas() > 0 || self.spec().replicas() == Some(0)
    }

    /// The condition alone is not enough: with `maxUnavailable: 1`, a Deployment of one pod is Available with none.
    pub fn is_available(&self) -> bool {
        self.holds("Available") && self.has_pods()
    }

    pub fn progressing(&self) -> &Condition {
        self.condition("Progressing")
    }

    /// Why its pods cannot be created, as when a quota is used up.
    pub fn replica_failure(&self) -> Option<&str> {
        Some(self.condition("ReplicaFailure")).filter(|failure| failure.is_true()).map(Condition::message)
    }

    /// The ReplicaSets of a Deployment are named `<Deployment>-<hash>`.
    pub fn has_pod(&self, pod: &Pod) -> bool {
        let deployment = pod.controller().and_then(|set| set.name().rsplit_once('-')).map(|(name, _)| name);
        deployment == Some(self.name()) && self.spec().selector().selects(pod.labels())
    }
}
