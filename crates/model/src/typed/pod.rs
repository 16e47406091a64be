//! Pods and pod templates.

use k8s_openapi::jiff::Timestamp;
use marline_pki::store::HASH_ANNOTATION;
use serde_json::Value;

use super::field::{Items, part};
use super::kinds::kind;
use super::meta::Condition;
use crate::json::Json;
use crate::names;

part! {
    /// A pod template, or the same fields of a pod.
    PodTemplate {
        labels: &Value = metadata.labels;
        annotations: &Value = metadata.annotations;
        containers: Items<'_, &Container> = spec.containers;
        init_containers: Items<'_, &Container> = spec.initContainers;
        volumes: Items<'_, &Volume> = spec.volumes;
        has_host_network: bool = spec.hostNetwork;
    }
}

impl PodTemplate {
    /// The name of the CSV that it was made for, from the variable that marline and OLM give every container.
    pub fn csv_name(&self) -> &str {
        let mut variables = self.containers().flat_map(Container::env);
        variables.find(|variable| variable.name() == names::CONDITION_VARIABLE).map_or("", Variable::value)
    }

    /// The Service whose certificate Secret it mounts.
    pub fn service(&self) -> Option<&str> {
        names::service_of_secret(self.volumes().find(|volume| volume.name() == names::CERTIFICATE_VOLUME)?.secret()?)
    }

    pub fn serves(&self, service: &str) -> bool {
        self.service() == Some(service)
    }

    /// The hash of the CA that was current when it was written. A new one rolls the pods.
    pub fn ca_hash(&self) -> &str {
        self.annotations()[HASH_ANNOTATION].text()
    }

    /// The label that the Deployment controller adds for a ReplicaSet and its pods.
    pub fn hash(&self) -> &str {
        self.labels()[names::TEMPLATE_HASH].text()
    }

    /// The number of a Service's `targetPort`, which may be a name.
    pub fn port(&self, target: &Value) -> Option<u16> {
        let named = || self.containers().flat_map(Container::ports).find(|port| *target == port.name());
        target.as_i64().or_else(|| named().map(ContainerPort::number))?.try_into().ok()
    }

    pub fn service_account(&self) -> &str {
        let named = ["serviceAccountName", "serviceAccount"].map(|field| self.0["spec"][field].text());
        named.into_iter().find(|name| !name.is_empty()).unwrap_or("default")
    }
}

part! {
    Container {
        name: &str = name;
        image: &str = image;
        env: Items<'_, &Variable> = env;
        ports: Items<'_, &ContainerPort> = ports;
        volume_mounts: Items<'_, &VolumeMount> = volumeMounts;
    }
}

part! {
    ContainerPort {
        name: &str = name;
        number: i64 = containerPort;
    }
}

part! {
    Variable {
        name: &str = name;
        value: &str = value;
    }
}

part! {
    VolumeMount {
        name: &str = name;
    }
}

part! {
    Volume {
        name: &str = name;
        secret: Option<&str> = secret.secretName;
        is_secret_optional: bool = secret.optional;
        config_map: Option<&str> = configMap.name;
        is_config_map_optional: bool = configMap.optional;
    }
}

kind! {
    Pod = [POD] {
        phase: &str = status.phase;
        init_container_statuses: Items<'_, &ContainerStatus> = status.initContainerStatuses;
        container_statuses: Items<'_, &ContainerStatus> = status.containerStatuses;
    }
}

impl Pod {
    pub fn template(&self) -> &PodTemplate {
        PodTemplate::of(self)
    }

    pub fn csv_name(&self) -> &str {
        self.template().csv_name()
    }

    pub fn serves(&self, service: &str) -> bool {
        self.template().serves(service)
    }

    pub fn is_running(&self) -> bool {
        self.phase() == "Running"
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    pub fn scheduled(&self) -> &Condition {
        self.condition("PodScheduled")
    }

    /// It may be terminating.
    pub fn passes_readiness(&self) -> bool {
        self.holds("Ready")
    }

    /// Whether a Service sends it new connections.
    pub fn is_ready(&self) -> bool {
        self.passes_readiness() && !self.is_deleting()
    }

    pub fn ready_since(&self) -> Timestamp {
        self.condition("Ready").last_transition_time().unwrap_or(self.created())
    }

    pub fn is_starting(&self) -> bool {
        !self.passes_readiness() && !self.is_deleting()
    }
}

part! {
    ContainerStatus {
        name: &str = name;
        is_ready: bool = ready;
        waiting_reason: &str = state.waiting.reason;
        waiting_message: &str = state.waiting.message;
        last_exit_code: i64 = lastState.terminated.exitCode;
        last_exit_reason: &str = lastState.terminated.reason;
        last_started: Option<Timestamp> = lastState.terminated.startedAt;
        last_finished: Option<Timestamp> = lastState.terminated.finishedAt;
    }
}
