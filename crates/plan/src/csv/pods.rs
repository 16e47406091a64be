//! What an operator's pods are doing, and why one does not start.

use k8s_openapi::jiff::SignedDuration;
use marline_pki::store::HASH_ANNOTATION;
use serde_json::Value;

use super::Pass;
use crate::json::Json;
use crate::model::{Key, Kind, Object, Question, View};
use crate::names;

/// A kubelet reports a missing volume in Events alone. A pod that waits this long has its volumes looked up.
const MOUNT_PATIENCE: SignedDuration = SignedDuration::from_secs(4);
const READINESS_PATIENCE: SignedDuration = SignedDuration::from_secs(30);
const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// The pods of ReplicaSets that have not run to their end, terminating ones included.
pub fn running<'a>(namespace: &str, view: &View<'a>) -> Option<Vec<&'a Object>> {
    let mut pods = view.pods(namespace)?;
    pods.retain(|pod| {
        !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
            && pod.controller().is_none_or(|owner| owner["kind"] == Kind::REPLICA_SET.name)
            && !release_of(pod).is_empty()
    });
    Some(pods)
}

/// The name of the CSV that a pod was made for.
pub fn release_of(pod: &Value) -> &str {
    let variables = pod["spec"]["containers"]
        .items()
        .iter()
        .map(|container| container["env"].find("name", names::CONDITION_VARIABLE));
    variables.filter_map(|variable| variable["value"].as_str()).next().unwrap_or_default()
}

/// The certificate Secret of a pod or pod template, and the hash of its CA.
pub fn certificate_of(pod: &Value) -> Option<(&str, &str)> {
    let secret = pod["spec"]["volumes"].find("name", "webhook-cert")["secret"]["secretName"].as_str()?;
    names::service_of_secret(secret)?;
    Some((secret, pod["metadata"]["annotations"][HASH_ANNOTATION].text()))
}

/// The Service whose certificate a pod or pod template mounts.
pub fn service_of(pod: &Value) -> Option<&str> {
    names::service_of_secret(certificate_of(pod)?.0)
}

pub fn serves(pod: &Value, service: &str) -> bool {
    service_of(pod) == Some(service)
}

pub fn is_ready(pod: &Object) -> bool {
    pod.holds("Ready") && !pod.is_deleting()
}

pub fn belongs_to(pod: &Object, deployment: &Object) -> bool {
    deployment["spec"]["selector"].selects(pod.labels())
        && pod.controller().is_some_and(|owner| {
            owner["name"].text().rsplit_once('-').is_some_and(|(name, _)| name == deployment.name())
        })
}

/// Whether a pod runs what `template` asks for, apart from its certificate.
pub fn runs(pod: &Object, template: &Value) -> bool {
    let has_image =
        |wanted: &Value| pod["spec"]["containers"].find("name", wanted["name"].text())["image"] == wanted["image"];
    release_of(pod) == release_of(template) && template["spec"]["containers"].items().iter().all(has_image)
}

/// After this long the kubelet forgets a container's crashes.
const STEADY: SignedDuration = SignedDuration::from_mins(10);

/// What the scheduler or the kubelet says is wrong.
pub fn fault(pod: &Object) -> Option<String> {
    let scheduled = pod.condition("PodScheduled");
    if scheduled["status"] == "False" {
        return Some(format!("{}: {}", scheduled["reason"].text(), scheduled["message"].text()));
    }
    let statuses =
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| pod["status"][list].items());
    statuses.filter(|status| status["ready"] != true).find_map(|status| {
        let (name, waiting, last) =
            (status["name"].text(), &status["state"]["waiting"], &status["lastState"]["terminated"]);
        // A run this long ended for another reason, such as its node's restart, and explains nothing now.
        let was_steady =
            last["startedAt"].time().zip(last["finishedAt"].time()).is_some_and(|(from, to)| from + STEADY < to);
        match waiting["reason"].text() {
            "" if was_steady => None,
            // A crashing container goes through several states, which must not each be a new message.
            "" | "CrashLoopBackOff" if last["exitCode"].number() != 0 => Some(format!(
                "CrashLoopBackOff: container {name} exits with code {} ({})",
                last["exitCode"],
                last["reason"].text()
            )),
            "" | "ContainerCreating" | "PodInitializing" => None,
            reason => Some(format!("container {name}: {reason}: {}", waiting["message"].text())),
        }
    })
}

impl<'a> Pass<'a, '_> {
    /// The ready pods that have a Service's certificate; none while pods are not known.
    pub(super) fn ready_behind(&self, service: &str) -> Vec<&'a Object> {
        let mut pods = running(self.namespace(), self.view).unwrap_or_default();
        pods.retain(|pod| is_ready(pod) && serves(pod, service));
        pods
    }

    /// For a step that rests on a pod's absence, which a lagging watch would feign.
    pub(super) fn confirm_pods(&self) {
        self.view.ask_afresh(Question::ConfirmPods(self.namespace().into()));
    }

    /// Why the first of these pods that is stuck is not ready.
    pub(super) fn trouble(&mut self, pods: &[&Object]) -> Option<String> {
        pods.iter().filter(|pod| !pod.holds("Ready") && !pod.is_deleting()).find_map(|pod| {
            let cause = fault(pod).or_else(|| self.unexplained_wait(pod))?;
            Some(format!("pod {} is not ready: {cause}", pod.name()))
        })
    }

    fn unexplained_wait(&mut self, pod: &Object) -> Option<String> {
        if pod["status"]["phase"] == "Running" {
            let is_overdue = self.plan.has_come(pod.created() + READINESS_PATIENCE, self.now);
            return is_overdue.then(|| "it runs, but fails its readiness probe; see its log".into());
        }
        if !self.plan.has_come(pod.created() + MOUNT_PATIENCE, self.now) {
            return None;
        }
        self.plan.wake(self.now + RECHECK);
        let missing = mounted(pod).into_iter().find(|key| *self.view.ask(Question::Exists(key.clone())) == false)?;
        Some(format!("it mounts {missing}, which does not exist; create it"))
    }
}

/// The Secrets and ConfigMaps that a pod cannot start without. The kubelet ignores a volume that nothing mounts.
fn mounted(pod: &Object) -> Vec<Key> {
    let containers = || ["containers", "initContainers"].into_iter().flat_map(|list| pod["spec"][list].items());
    let is_mounted = |volume: &&Value| {
        containers().any(|container| !container["volumeMounts"].find("name", volume["name"].text()).is_null())
    };
    let volumes = pod["spec"]["volumes"].items().iter().filter(is_mounted);
    let sources = volumes.flat_map(|volume| {
        [(Kind::SECRET, &volume["secret"], "secretName"), (Kind::CONFIG_MAP, &volume["configMap"], "name")]
    });
    let required = sources.filter(|(_, source, _)| source["optional"] != true);
    required.filter_map(|(kind, source, field)| Some(kind.key(pod.namespace(), source[field].as_str()?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Kind;

    #[test]
    fn only_a_short_run_that_failed_is_a_crash_loop() {
        for (finished, is_crash_loop) in [("2026-01-01T00:00:05Z", true), ("2026-01-09T00:00:00Z", false)] {
            let last = json!({ "exitCode": 255, "startedAt": "2026-01-01T00:00:00Z", "finishedAt": finished });
            let container = json!({ "state": { "running": {} }, "lastState": { "terminated": last } });
            let pod = Object::at(Kind::POD.key("a", "b"), json!({ "status": { "containerStatuses": [container] } }));
            assert_eq!(fault(&pod).is_some(), is_crash_loop);
        }
    }
}
