//! A pod's status, in the words of a real kubelet.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub(super) enum State {
    /// Another pod has its host port.
    Unschedulable,
    /// A volume's Secret or ConfigMap has not arrived.
    Creating,
    /// An image does not exist.
    Pulling,
    CannotRun(String),
    Running {
        ready: bool,
    },
    Crashed,
}

pub(super) fn image_is_missing(container: &Container) -> bool {
    container.image.as_deref().is_some_and(|image| image.ends_with(":missing"))
}

pub(super) fn render(spec: &PodSpec, ip: Ipv4Addr, state: &State, restarts: u32) -> Value {
    let now = Time(Timestamp::now());
    if matches!(state, State::Unschedulable) {
        let condition = json!({
            "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": now,
            "message": "0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports.",
        });
        return json!({"phase": "Pending", "conditions": [condition]});
    }
    let ready = matches!(state, State::Running { ready: true });
    let container_status = |container: &Container| {
        json!({
            "name": container.name,
            "image": container.image,
            "imageID": "",
            "ready": ready,
            "started": matches!(state, State::Running { .. }),
            "restartCount": restarts,
            "state": container_state(container, state, &now),
        })
    };
    let condition = |name: &str, holds: bool| {
        json!({
            "type": name,
            "status": if holds { "True" } else { "False" },
            "reason": (!holds).then_some("ContainersNotReady"),
            "lastTransitionTime": now,
        })
    };
    json!({
        "phase": if matches!(state, State::Running { .. } | State::Crashed) { "Running" } else { "Pending" },
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": [
            condition("PodScheduled", true),
            condition("Initialized", true),
            condition("ContainersReady", ready),
            condition("Ready", ready),
        ],
        "containerStatuses": spec.containers.iter().map(container_status).collect::<Vec<_>>(),
    })
}

fn container_state(container: &Container, state: &State, now: &Time) -> Value {
    let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
    match state {
        State::Pulling if image_is_missing(container) => {
            let image = container.image.as_deref().unwrap_or_default();
            waiting("ImagePullBackOff", format!("Back-off pulling image {image:?}"))
        }
        State::Unschedulable | State::Creating | State::Pulling => json!({"waiting": {"reason": "ContainerCreating"}}),
        State::CannotRun(cause) => waiting("RunContainerError", cause.clone()),
        State::Running { .. } => json!({"running": {"startedAt": now}}),
        State::Crashed => {
            waiting("CrashLoopBackOff", format!("back-off restarting failed container={}", container.name))
        }
    }
}
