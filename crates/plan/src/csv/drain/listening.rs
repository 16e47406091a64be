//! Whether new pods answer. Most are Ready before their webhooks listen.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::Json;
use marline_model::typed::{Deployment, DeploymentSpec, Pod, Service, Workload};
use marline_model::{Kind, Object, Problem, Question, Reason, Served};
use serde_json::Value;

use super::case::Case;
use super::hold;
use super::pods::Pods;
use crate::csv::observed::Observed;
use crate::pods::{self, Fault};

const SHORTEST_POLL: SignedDuration = SignedDuration::from_millis(200);
const LONGEST_POLL: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub enum NewPods {
    Answer,
    Awaited,
    /// They will not answer while the old ones run.
    Blocked(Problem),
}

/// How long a drain waits for what may never come.
pub fn patience(observed: &Observed) -> SignedDuration {
    (observed.policy.settle() * 4 + SignedDuration::from_secs(5)).min(LONGEST_PATIENCE)
}

pub fn new_pods(case: &Case, pods: &Pods, live: &Deployment, current: &Workload) -> NewPods {
    let observed = case.observed;
    let (ready, starting): (Vec<&Pod>, Vec<_>) = pods.of_set(current).into_iter().partition(|pod| pod.is_ready());
    let blocked = |cause: String, fix| NewPods::Blocked(Problem::new(Reason::NotDrained, &live.key, cause, fix));

    let own = hold::own_spec(live);
    if (ready.len() as i64) < DeploymentSpec::of(&own).replicas().unwrap_or(1) {
        let is_due = || live.progressing().last_update_time().is_some_and(|since| is_overdue(observed, since));
        let faults: Vec<_> = starting.iter().map(|pod| Fault::of(pod).map(|fault| fault.reason)).collect();
        let has_no_room = live.replica_failure().is_some() || faults.contains(&Some(Reason::Unschedulable));
        // A pod that names no fault may wait for a volume or a lock. Stopping an old one cures no other fault.
        let may_need_room = has_no_room
            || faults.contains(&None)
            || live.template().has_host_network() && faults.contains(&Some(Reason::CrashLoopBackOff));
        // Without marline, the Deployment would stop an old pod to make that room.
        let would_go_on = may_need_room
            && DeploymentSpec::of(&own).allows_unavailable()
            && pods.old(case).is_some_and(|old| old.is_controlled_by(live));
        match ready[..] {
            [] if would_go_on && is_due() => {
                let cause = "is not drained: no new pod became ready beside the old ones, so they roll as written";
                return blocked(cause.into(), "make room for one more pod");
            }
            // With none starting, the pods of a release that never came up take the rest of `maxSurge`.
            [_, ..] if (has_no_room || would_go_on || starting.is_empty()) && is_due() => {}
            _ => return NewPods::Awaited,
        }
    }

    let targets = case.targets();
    let served: Vec<_> = ready.iter().map(|pod| served(observed, pod, &targets, case.name)).collect();
    let silent: Vec<_> = ready.iter().zip(&served).filter(|(_, on)| on.contains(&Served::Refused)).collect();
    let Some(ready_since) = silent.iter().map(|(pod, _)| pod.ready_since()).max() else { return NewPods::Answer };
    if refusals_say_nothing(case, pods) {
        return NewPods::Answer;
    }
    if is_worth_waiting(observed, ready_since) {
        return NewPods::Awaited;
    }
    if served.iter().flatten().any(|served| *served != Served::Refused) {
        return NewPods::Answer;
    }
    let cause =
        format!("is not drained: pod {} is ready and does not listen, so the old pods stop first", ready[0].name());
    blocked(cause, "have the operator serve its webhooks whether or not it leads")
}

/// In a sandbox such as gVisor, a port forward reaches no port. Then the old pods seem not to listen either.
fn refusals_say_nothing(case: &Case, pods: &Pods) -> bool {
    let targets = case.service.map(|live| case.observed.called_targets(live)).unwrap_or_default();
    let old = pods.old(case).map(|old| pods.of_set(old)).unwrap_or_default();
    let served: Vec<_> = old.iter().flat_map(|pod| served(case.observed, pod, &targets, case.name)).collect();
    !served.is_empty() && served.iter().all(|served| *served == Served::Refused)
}

/// Whether a Deployment that has just come up listens behind a port of its Service, or has had long enough to.
///
/// Its pods are listed and not watched, since most first installs ask once.
pub fn are_listening(observed: &Observed, live: &Deployment, service: &Service, port: i64) -> bool {
    let since = live.condition("Available").last_transition_time().unwrap_or(live.created());
    let Some(port) = service.port(port).filter(|_| observed.now() < since + patience(observed)) else { return true };
    let listed = observed.view.ask(Question::List(Kind::POD, observed.namespace().into()));
    let Some(listed) = listed.as_array() else { return false };
    let pods = listed.iter().map(|pod| Pod::from(Object::new(Kind::POD, pod.clone())));
    let served: Vec<_> = pods
        .filter(|pod| pod.is_ready() && live.has_pod(pod) && pod.labels().includes(service.selector()))
        .map(|pod| pods::served(&pod, port.target(), service.name(), observed.view))
        .collect();
    !served.contains(&Served::Refused) || !is_worth_waiting(observed, since)
}

fn served(observed: &Observed, pod: &Pod, targets: &[Value], service: &str) -> Vec<Served> {
    targets.iter().map(|target| pods::served(pod, target, service, observed.view)).collect()
}

fn is_overdue(observed: &Observed, since: Timestamp) -> bool {
    observed.clock.has_passed(since + patience(observed))
}

/// No event tells that a pod has begun to listen, so it is asked again, less often as time passes.
fn is_worth_waiting(observed: &Observed, ready_since: Timestamp) -> bool {
    let is_worth_it = !is_overdue(observed, ready_since);
    if is_worth_it {
        let pause = (observed.now().duration_since(ready_since) / 8).clamp(SHORTEST_POLL, LONGEST_POLL);
        observed.clock.wake_at(observed.now() + pause);
    }
    is_worth_it
}
