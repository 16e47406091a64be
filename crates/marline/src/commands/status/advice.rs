//! What to do about each reason. `docs/troubleshooting.md` says more.

use marline_model::{Key, Reason};
use marline_plan::package;

use super::operator::Operator;

pub const RETRIED: &str = "remove the obstacle that the message names; marline tries again by itself";

pub fn for_catalog(key: &Key) -> String {
    let Key { namespace, name, .. } = key;
    format!("bring back what the catalog is read from, or correct it: kubectl edit catalogsource {name} -n {namespace}")
}

/// With the commands that apply to this operator. `reason` is `None` for one that only OLM gives.
pub fn fix(reason: Option<Reason>, operator: &Operator) -> String {
    let (namespace, name) = (operator.namespace(), operator.head().name());
    match reason.unwrap_or(Reason::NotReported) {
        Reason::NoOperatorGroup => {
            format!("create one OperatorGroup in {namespace}; with an empty spec it targets all")
        }
        Reason::TooManyOperatorGroups => {
            format!("delete all but one: kubectl delete operatorgroup NAME -n {namespace}")
        }
        Reason::NoTargetNamespaces => {
            "label a namespace to match the OperatorGroup's selector, or set its targetNamespaces".into()
        }
        Reason::UnsupportedOperatorGroup => {
            let modes = operator.newest().into_iter().flat_map(|csv| csv.install_modes().supported());
            let modes = modes.collect::<Vec<_>>().join(" or ");
            format!("change the targets to suit {modes}: kubectl edit operatorgroup -n {namespace}")
        }
        Reason::CannotModifyStaticOperatorGroupProvidedAPIs => {
            "add the operator's APIs to the OperatorGroup's annotation olm.providedAPIs".into()
        }
        Reason::OwnerConflict | Reason::InterOperatorGroupOwnerConflict => {
            "remove one of the two owners, or give their OperatorGroups targets that do not overlap".into()
        }
        Reason::InvalidInstallStrategy | Reason::InvalidInstallModes | Reason::InvalidWebhookDescription => {
            "correct the CSV; marline validate on its bundle shows each error with its line".into()
        }
        Reason::RequirementsNotMet => {
            "provide what is missing; marline install makes a bundle's ServiceAccounts and RBAC".into()
        }
        Reason::OperatorConditionNotUpgradeable => {
            format!("wait for the operator, or override it: kubectl edit operatorcondition -n {namespace}")
        }
        Reason::InstallComponentFailed
        | Reason::InstallComponentFailedNoRetry
        | Reason::BundleUnpackFailed
        | Reason::EnsureInstallPlanFailed => RETRIED.into(),
        Reason::InstallWaiting
        | Reason::InstallCheckFailed
        | Reason::ComponentUnhealthy
        | Reason::APIServiceResourceIssue => {
            format!("if it does not clear, see why: kubectl describe pods -n {namespace}")
        }
        Reason::NeedsCertRotation => "remove what holds the rotation up; marline certs shows its step".into(),
        Reason::InstallSucceeded => "the operator runs; do what the notice says".into(),
        Reason::RequiresApproval => format!("marline approve {name} -n {namespace}"),
        // Until something is installed, the package's name may be what is wrong.
        Reason::ConstraintsNotSatisfiable if operator.newest().is_none() => format!(
            "add a catalog, or correct what the message names: kubectl edit subscription.operators.coreos.com {name} \
             -n {namespace}; marline search lists the packages"
        ),
        Reason::ConstraintsNotSatisfiable => {
            let package = operator.newest().map(package::of).unwrap_or_default();
            format!("correct the Subscription, or add a catalog; marline show {package} lists channels and versions")
        }
        Reason::IncompatibleVersion => "change the OperatorGroup's targets, or upgrade Kubernetes".into(),
        Reason::ErrorPreventedResolution | Reason::OutOfRange | Reason::UnknownAnnotation => {
            format!(
                "correct what the message names: kubectl edit subscription.operators.coreos.com {name} -n {namespace}"
            )
        }
        Reason::SpecInvalidError | Reason::ConfigMapError | Reason::RegistryServerError => {
            operator.catalog().as_ref().map(for_catalog).unwrap_or_default()
        }
        _ => format!("wait; marline status {name} -n {namespace} -w follows it"),
    }
}
