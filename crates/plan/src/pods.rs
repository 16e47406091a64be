//! An operator's pods, and why one does not start. The controller and `marline status` both ask here.

use k8s_openapi::jiff::SignedDuration;
use marline_model::typed::{ContainerStatus, Deployment, Pod};
use marline_model::{Clock, Handshake, Key, Kind, Problem, Question, Reason, Served, View};
use marline_pki::ServiceName;
use serde::Deserialize;
use serde_json::Value;

/// A kubelet reports a missing volume in Events alone. A pod that waits this long has its volumes looked up.
const MOUNT_PATIENCE: SignedDuration = SignedDuration::from_secs(4);
const READINESS_PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const RECHECK: SignedDuration = SignedDuration::from_secs(15);
/// After this long the kubelet forgets a container's crashes.
const STEADY: SignedDuration = SignedDuration::from_mins(10);

/// The pods of operators' ReplicaSets that have not ended, terminating ones included. `None` while the namespace's pods
/// are not known yet.
pub(crate) fn running<'a>(namespace: &str, view: &View<'a>) -> Option<Vec<&'a Pod>> {
    let mut pods = view.pods(namespace)?;
    pods.retain(|pod| {
        !pod.has_ended()
            && pod.controller().is_none_or(|owner| owner.kind() == Kind::REPLICA_SET.name)
            && !pod.csv_name().is_empty()
    });
    Some(pods)
}

/// What a pod serves on a Service's `targetPort`, by a handshake.
pub fn served(pod: &Pod, target: &Value, service: &str, view: &View) -> Served {
    let Some(port) = pod.template().port(target).filter(|_| pod.is_running()) else { return Served::Refused };
    let host = ServiceName { name: service, namespace: pod.namespace() }.host();
    let answer = view.ask(Question::Handshake(Handshake { pod: pod.key.clone(), port, host }));
    Served::deserialize(answer).unwrap_or_default()
}

/// What the scheduler or the kubelet says is wrong with a pod.
pub struct Fault {
    pub reason: Reason,
    pub detail: String,
}

impl Fault {
    pub fn of(pod: &Pod) -> Option<Self> {
        let scheduled = pod.scheduled();
        if scheduled.is_false() {
            return Some(Self {
                reason: Reason::Unschedulable,
                detail: format!("{}: {}", scheduled.reason(), scheduled.message()),
            });
        }
        let statuses = pod.init_container_statuses().chain(pod.container_statuses());
        statuses.filter(|status| !status.is_ready()).find_map(Self::of_container)
    }

    fn of_container(status: &ContainerStatus) -> Option<Self> {
        let name = status.name();
        // A run this long ended for another reason, such as its node's restart, and explains nothing now.
        let was_steady = status.last_started().zip(status.last_finished()).is_some_and(|(from, to)| from + STEADY < to);
        let reason = match status.waiting_reason() {
            "" if was_steady => return None,
            // A crashing container goes through several states, which must not each be a new message.
            "" | "CrashLoopBackOff" if status.last_exit_code() != 0 => {
                let (code, why) = (status.last_exit_code(), status.last_exit_reason());
                let detail = format!("CrashLoopBackOff: container {name} exits with code {code} ({why})");
                return Some(Self { reason: Reason::CrashLoopBackOff, detail });
            }
            "" | "ContainerCreating" | "PodInitializing" => return None,
            "CrashLoopBackOff" => Reason::CrashLoopBackOff,
            "ErrImagePull" | "ErrImageNeverPull" | "ImagePullBackOff" | "InvalidImageName" => Reason::ImagePullBackOff,
            _ => Reason::ContainerCannotStart,
        };
        Some(Self {
            reason,
            detail: format!("container {name}: {}: {}", status.waiting_reason(), status.waiting_message()),
        })
    }

    fn problem(self, pod: &Pod) -> Problem {
        let at = format!("{} -n {}", pod.name(), pod.namespace());
        let fix = match self.reason {
            Reason::Unschedulable => "add room, or change the pod's resources, nodeSelector or tolerations".into(),
            Reason::ImagePullBackOff => {
                "correct the image's name, or give the pod's ServiceAccount a pull Secret for it".into()
            }
            Reason::CrashLoopBackOff => format!("see why it exits: kubectl logs {at} --all-containers --previous"),
            _ => format!("provide what the container lacks: kubectl describe pod {at}"),
        };
        not_ready(self.reason, pod, &self.detail, &fix)
    }
}

/// Why a Deployment's rollout is stuck, if it is. `pods` are those that it is waiting for.
pub fn problem(deployment: &Deployment, pods: &[&Pod], view: &View, clock: &Clock) -> Option<Problem> {
    if let Some(why) = deployment.replica_failure() {
        let fix = "give the namespace the ServiceAccount, quota or Pod Security level that the message asks for";
        return Some(Problem::new(Reason::PodsRefused, &deployment.key, format!("cannot create pods: {why}"), fix));
    }
    let of_pod =
        |pod: &&Pod| Fault::of(pod).map(|fault| fault.problem(pod)).or_else(|| unexplained_wait(pod, view, clock));
    let is_paused_by_drain = deployment.is_held() && deployment.updated_replicas() > 0;
    let paused = || Problem::new(Reason::InstallWaiting, &deployment.key, "is paused", "resume it");
    pods.iter()
        .filter(|pod| pod.is_starting())
        .find_map(of_pod)
        .or_else(|| (deployment.spec().is_paused() && !is_paused_by_drain).then(paused))
}

/// For a pod whose status names no fault.
fn unexplained_wait(pod: &Pod, view: &View, clock: &Clock) -> Option<Problem> {
    if pod.is_running() {
        let is_overdue = clock.has_passed(pod.created() + READINESS_PATIENCE);
        return is_overdue
            .then(|| not_ready(Reason::InstallWaiting, pod, "it runs, but fails its readiness probe", "see its log"));
    }
    if !clock.has_passed(pod.created() + MOUNT_PATIENCE) {
        return None;
    }
    clock.wake_at(clock.now() + RECHECK);
    let missing = mounted(pod).into_iter().find(|key| *view.ask(Question::Exists(key.clone())) == false)?;
    Some(not_ready(Reason::InstallWaiting, pod, &format!("it mounts {missing}, which does not exist"), "create it"))
}

fn not_ready(reason: Reason, pod: &Pod, why: &str, fix: &str) -> Problem {
    Problem::new(reason, format!("pod {}", pod.name()), format!("is not ready: {why}"), fix)
}

/// The Secrets and ConfigMaps that a pod cannot start without. The kubelet ignores a volume that nothing mounts.
fn mounted(pod: &Pod) -> Vec<Key> {
    let spec = pod.template();
    let mounts = || spec.containers().chain(spec.init_containers()).flat_map(|container| container.volume_mounts());
    let volumes = spec.volumes().filter(|volume| mounts().any(|mount| mount.name() == volume.name()));
    let sources = volumes.flat_map(|volume| {
        [
            (Kind::SECRET, volume.secret().filter(|_| !volume.is_secret_optional())),
            (Kind::CONFIG_MAP, volume.config_map().filter(|_| !volume.is_config_map_optional())),
        ]
    });
    sources.filter_map(|(kind, name)| Some(kind.key(pod.namespace(), name?))).collect()
}

#[cfg(test)]
mod tests {
    use marline_model::Object;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_short_run_that_failed_is_a_crash_loop() {
        for (finished, is_crash_loop) in [("2026-01-01T00:00:05Z", true), ("2026-01-09T00:00:00Z", false)] {
            let last = json!({ "exitCode": 255, "startedAt": "2026-01-01T00:00:00Z", "finishedAt": finished });
            let container = json!({ "state": { "running": {} }, "lastState": { "terminated": last } });
            let pod = Object::at(Kind::POD.key("a", "b"), json!({ "status": { "containerStatuses": [container] } }));
            assert_eq!(Fault::of(&pod.into()).is_some(), is_crash_loop);
        }
    }
}
