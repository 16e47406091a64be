//! What is wrong with a CSV, its group, its CRDs or its pods.

use marline_model::text;
use marline_plan::group::Membership;
use marline_plan::json::Json;
use marline_plan::model::{Kind, Object};
use marline_plan::pod_fault;
use serde_json::{Value, json};

use super::Case;
use crate::commands::status::operator::{declared_deployments, pods_of};
use crate::commands::status::{advice, gather};
use crate::inspect::{Health, Problem};

/// The reasons that [`Case::group_fault`] can check for itself.
const OF_GROUPS: [&str; 4] =
    ["NoOperatorGroup", "TooManyOperatorGroups", "NoTargetNamespaces", "UnsupportedOperatorGroup"];
/// The reasons whose own cause is in the pods.
const OF_PODS: [&str; 4] = ["InstallWaiting", "InstallCheckFailed", "ComponentUnhealthy", "APIServiceResourceIssue"];

impl Case<'_> {
    /// Causes come before their effects.
    pub(super) fn of_csv(&self, csv: &Object) -> Vec<Problem> {
        let reason = csv["status"]["reason"].text();
        let reported = self.csv_report(csv);
        if csv.is_deleting() || reason.starts_with("Invalid") {
            return reported.into_iter().collect();
        }
        let (early, late) = if OF_PODS.contains(&reason) { (None, reported) } else { (reported, None) };
        let mut found = vec![self.group_fault(), self.missing_crd(csv), early];
        found.extend([self.of_workloads(csv), late]);
        // Until then, webhooks are still being wired in.
        if csv["status"]["phase"] == "Succeeded" {
            found.extend(self.checks.iter().flat_map(|check| &check.problems).cloned().map(Some));
        }
        found.into_iter().flatten().collect()
    }

    fn csv_report(&self, csv: &Object) -> Option<Problem> {
        let [phase, reason, message] = ["phase", "reason", "message"].map(|field| csv["status"][field].text());
        let severity = match (phase, reason) {
            ("", _) => return Some(self.unreported(csv)),
            _ if csv.is_deleting() && phase != "Deleting" => {
                return Some(self.reported(Health::Waiting, "WaitingOnCleanup", csv, "it is being deleted"));
            }
            _ if OF_GROUPS.contains(&reason) && self.sees_groups() && self.group_fault().is_none() => {
                let message = format!("its status still says {reason}, which is no longer so");
                return Some(self.reported(Health::Waiting, "NotReported", csv, &message));
            }
            ("Succeeded", "InstallSucceeded") => {
                return Some(self.reported(Health::Warning, reason, csv, message.split_once("; ")?.1));
            }
            ("Succeeded", _) | (_, "OperatorConditionNotUpgradeable") => Health::Warning,
            ("Failed", _) | (_, "RequirementsNotMet") => Health::Fault,
            _ if message.contains(" is not ready: ") => Health::Fault,
            _ => Health::Waiting,
        };
        // OLM's message does not say which requirement.
        let requirements = csv["status"]["requirementStatus"].items().iter();
        let unnamed = requirements.filter(|entry| {
            matches!(entry["status"].text(), "NotPresent" | "PresentNotSatisfied" | "PresentNotAvailable")
                && !message.contains(entry["message"].text())
        });
        let unnamed = unnamed.map(|entry| format!("; {}: {}", entry["name"].text(), entry["message"].text()));
        Some(self.reported(severity, reason, csv, &format!("{message}{}", unnamed.collect::<String>())))
    }

    fn sees_groups(&self) -> bool {
        let (observed, namespace) = (self.observed, self.operator.namespace());
        observed.sees(Kind::OPERATOR_GROUP, namespace)
            && (observed.sees(Kind::NAMESPACE, "") || !gather::selects_namespaces(observed, namespace))
    }

    pub fn group_fault(&self) -> Option<Problem> {
        let namespace = self.operator.namespace();
        let has_one = self.observed.within(Kind::OPERATOR_GROUP, namespace).len() == 1;
        // Only the number of groups can be judged without a CSV, and for that any object of the namespace will do.
        let member = self.operator.newest().or((!has_one).then(|| self.operator.head()));
        let verdict = Membership::of(member.filter(|_| self.sees_groups())?, &self.observed.view()).err()?;
        let reason = json!(verdict.reason);
        let cause = verdict.message.rsplit_once("; ").map_or(&*verdict.message, |(cause, _)| cause);
        Some(Problem::fault(reason.text(), cause, advice::fix(reason.text(), self.operator)))
    }

    fn missing_crd(&self, csv: &Object) -> Option<Problem> {
        let missing: Vec<_> = self.operator.crds().into_iter().filter(|key| self.observed.lacks(key)).collect();
        let owned = &csv["spec"]["customresourcedefinitions"]["owned"];
        let fix = match owned.find("name", &missing.first()?.name) {
            Value::Null => "install the operator that provides it; marline search finds operators",
            _ => "apply the CRD from the operator's bundle, or run marline install on the bundle",
        };
        let missing = text::listing(missing.iter().map(|key| &key.name));
        Some(Problem::fault("RequirementsNotMet", format!("{}: CRD {missing} is not present", csv.key), fix))
    }

    fn of_workloads(&self, csv: &Object) -> Option<Problem> {
        let has_succeeded = csv["status"]["phase"] == "Succeeded";
        let of_deployment = |key| {
            let Some(live) = self.observed.get(&key).filter(|live| self.operator.lineage.owns(live)) else {
                let is_lost = has_succeeded && self.observed.lacks(&key);
                let message = format!("{key} does not exist");
                return is_lost.then(|| self.reported(Health::Fault, "ComponentUnhealthy", csv, &message));
            };
            let is_serving = live["status"]["readyReplicas"].number() > 0;
            let severity = if has_succeeded && is_serving { Health::Warning } else { Health::Fault };
            if live.holds("ReplicaFailure") {
                let why = live.condition("ReplicaFailure")["message"].text();
                let fix = "give the namespace the account, quota or Pod Security level that the message asks for";
                return Some(Problem::new(severity, "PodsRefused", format!("{key} cannot create pods: {why}"), fix));
            }
            let pods = pods_of(live, self.observed).into_iter().filter(|pod| !pod.is_deleting() && !pod.holds("Ready"));
            if let Some((pod, fault)) = pods.filter_map(|pod| Some((pod, pod_fault(pod)?))).next() {
                let (reason, fix) = advice::for_pod(pod, &fault, self.operator);
                return Some(Problem::new(severity, reason, format!("{}: {fault}", pod.key), fix));
            }
            if live["spec"]["replicas"] == 0 {
                let fix = format!("kubectl scale deployment {} -n {} --replicas=1", key.name, key.namespace);
                // With webhooks, it fails requests.
                let severity = if self.checks.is_empty() { Health::Warning } else { Health::Fault };
                return Some(Problem::new(severity, "ScaledToZero", format!("{key} is scaled to 0"), fix));
            }
            let fix = advice::fix("ComponentUnhealthy", self.operator);
            (has_succeeded && !is_serving)
                .then(|| Problem::fault("ComponentUnhealthy", format!("{key} has no ready pod"), fix))
        };
        let found: Vec<_> = declared_deployments(csv).filter_map(of_deployment).collect();
        found.into_iter().rev().max_by_key(|problem| problem.severity)
    }
}
