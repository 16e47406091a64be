//! What is wrong with a CSV, its OperatorGroup, its CRDs or its pods.

use marline_model::typed::{Csv, Deployment};
use marline_model::{Clock, Key, Kind, Phase, Problem, Reason, status, text};
use marline_plan::{dependencies, group, pods};

use super::case::Case;
use crate::commands::status::operator::{declared_deployments, pods_of};
use crate::commands::status::{advice, gather};
use crate::inspect::{Diagnosis, Health, Read};

/// The reasons that [`group_fault`] can check for itself.
const OF_GROUPS: [Reason; 4] = [
    Reason::NoOperatorGroup,
    Reason::TooManyOperatorGroups,
    Reason::NoTargetNamespaces,
    Reason::UnsupportedOperatorGroup,
];
/// The reasons whose own cause is in the pods.
const OF_PODS: [Reason; 4] =
    [Reason::InstallWaiting, Reason::InstallCheckFailed, Reason::ComponentUnhealthy, Reason::APIServiceResourceIssue];
const OF_THE_SPEC: [Reason; 3] =
    [Reason::InvalidInstallStrategy, Reason::InvalidInstallModes, Reason::InvalidWebhookDescription];

/// Causes come before their effects.
pub fn diagnose(case: &Case, csv: &Csv) -> Vec<Diagnosis> {
    let reported = reported(case, csv);
    if csv.is_deleting() || has_reason(csv, &OF_THE_SPEC) {
        return Vec::from_iter(reported);
    }
    let (early, late) = if has_reason(csv, &OF_PODS) { (None, reported) } else { (reported, None) };
    let of_deployments = declared_deployments(csv).filter_map(|key| of_deployment(case, csv, &key));
    let worst = of_deployments.collect::<Vec<_>>().into_iter().rev().max_by_key(|found| found.severity);
    // Until the CSV has Succeeded, webhooks are still being wired in.
    let of_webhooks = case.checks.iter().flat_map(|check| &check.problems).filter(|_| csv.is_in(Phase::Succeeded));
    [group_fault(case), missing_crd(case, csv), early, worst, late, lost_dependency(case, csv)]
        .into_iter()
        .flatten()
        .chain(of_webhooks.cloned())
        .collect()
}

pub fn csv_health(csv: &Csv) -> Health {
    match (csv.phase(), csv.reason()) {
        (_, Some(Reason::NeedsCertRotation | Reason::OperatorConditionNotUpgradeable)) => Health::Warning,
        (Some(Phase::Succeeded), _) => Health::Ok,
        (Some(Phase::Failed), _) | (_, Some(Reason::RequirementsNotMet)) => Health::Fault,
        _ => Health::Waiting,
    }
}

fn has_reason(csv: &Csv, reasons: &[Reason]) -> bool {
    csv.reason().is_some_and(|reason| reasons.contains(&reason))
}

/// What the CSV's own status says.
fn reported(case: &Case, csv: &Csv) -> Option<Diagnosis> {
    let (reason, message) = (csv.reason_text(), csv.message());
    if csv.phase().is_none() {
        return Some(case.unreported(csv));
    }
    if csv.is_deleting() && !csv.is_in(Phase::Deleting) {
        return Some(case.quote(Health::Waiting, Reason::WaitingOnCleanup, csv, "it is being deleted"));
    }
    if has_reason(csv, &OF_GROUPS) && sees_groups(case) && group_fault(case).is_none() {
        return Some(case.quote(
            Health::Waiting,
            Reason::NotReported,
            csv,
            &format!("its status still says {reason}, which is no longer so"),
        ));
    }
    if csv_health(csv) == Health::Ok {
        return status::notices(csv).map(|notices| case.quote(Health::Warning, reason, csv, notices));
    }
    // OLM's message does not say which requirement.
    let unnamed = csv.requirements().filter(|entry| entry.is_unmet() && !message.contains(entry.message()));
    let unnamed: String = unnamed.map(|entry| format!("; {}: {}", entry.name(), entry.message())).collect();
    Some(case.quote(csv_health(csv), reason, csv, &format!("{message}{unnamed}")))
}

fn sees_groups(case: &Case) -> bool {
    let (observed, namespace) = (case.observed, case.operator.namespace());
    observed.sees(Kind::OPERATOR_GROUP, namespace)
        && (observed.sees(Kind::NAMESPACE, "") || !gather::selects_namespaces(observed, namespace))
}

pub fn group_fault(case: &Case) -> Option<Diagnosis> {
    let view = case.observed.view();
    let problem = match case.operator.newest() {
        _ if !sees_groups(case) => None,
        Some(csv) => group::membership(csv, &view).err(),
        // Without a CSV, only the number of OperatorGroups can be checked.
        None => group::sole(case.operator.namespace(), &view).err(),
    }?;
    Some(Diagnosis::new(Health::Fault, Problem { fix: advice::fix(Some(problem.reason), case.operator), ..problem }))
}

fn missing_crd(case: &Case, csv: &Csv) -> Option<Diagnosis> {
    let missing: Vec<_> = case.operator.crds().into_iter().filter(|key| case.observed.lacks(key)).collect();
    let fix = match csv.owns_crd(&missing.first()?.name) {
        true => "apply the CRD from the operator's bundle, or run marline install on the bundle",
        false => "install the operator that provides it; marline search finds operators",
    };
    let object = format!("{}: CRD {}", csv.key, text::listing(missing.iter().map(|key| &key.name)));
    Some(Diagnosis::fault(Reason::RequirementsNotMet, object, "is not present", fix))
}

/// Until the CSV has Succeeded, its dependencies may be on their way.
fn lost_dependency(case: &Case, csv: &Csv) -> Option<Diagnosis> {
    let observed = case.observed;
    let can_tell =
        csv.is_in(Phase::Succeeded) && observed.has(&Read::csvs("")) && observed.has(&Read::all(Kind::CRD, ""));
    let problem = can_tell.then(|| dependencies::lost(csv, &observed.view()))??;
    Some(Diagnosis::new(Health::Fault, problem))
}

/// Some bundles have a Deployment that their operator scales up when it is needed.
pub fn is_scaled_down(csv: &Csv, live: &Deployment) -> bool {
    let declared = csv.deployment(live.name()).and_then(|declared| declared.spec().replicas());
    live.spec().replicas() == Some(0) && declared != Some(0)
}

fn of_deployment(case: &Case, csv: &Csv, key: &Key) -> Option<Diagnosis> {
    let Case { operator, observed, .. } = case;
    let has_succeeded = csv.is_in(Phase::Succeeded);
    let Some(live) = observed.find::<Deployment>(key).filter(|live| operator.lineage.owns(live)) else {
        let is_lost = has_succeeded && observed.lacks(key);
        return is_lost
            .then(|| case.quote(Health::Fault, Reason::ComponentUnhealthy, csv, &format!("{key} does not exist")));
    };
    let is_serving = live.ready_replicas() > 0;
    let problem = pods::problem(live, &pods_of(live, observed), &observed.view(), &Clock::at(observed.now));
    // A pod that is only slow, or a paused Deployment, is a cause only while the install waits for it.
    let is_cause =
        |problem: &Problem| problem.reason != Reason::InstallWaiting || csv.reason() == Some(Reason::InstallWaiting);
    if let Some(mut problem) = problem.filter(is_cause) {
        if let [old, .., new] = operator.lineage.members[..] {
            problem.fix +=
                &format!("; marline rollback {} -n {} returns to {}", new.name(), new.namespace(), old.name());
        }
        return Some(Diagnosis::new(
            if has_succeeded && is_serving { Health::Warning } else { Health::Fault },
            problem,
        ));
    }
    if live.spec().replicas() == Some(0) {
        let fix = format!("kubectl scale deployment {} -n {} --replicas=1", key.name, key.namespace);
        return is_scaled_down(csv, live).then(|| Diagnosis::fault(Reason::ScaledToZero, key, "is scaled to 0", fix));
    }
    let fix = advice::fix(Some(Reason::ComponentUnhealthy), operator);
    (has_succeeded && !is_serving).then(|| Diagnosis::fault(Reason::ComponentUnhealthy, key, "has no ready pod", fix))
}
