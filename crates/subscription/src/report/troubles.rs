//! The conditions that say what keeps a Subscription from its next version.

use marline_compat::Reason;
use marline_model::text;
use serde_json::Value;

use super::{Condition, PENDING, holding, not_serving_yet};
use crate::install_plan::{FAILED, INSTALLING, InstallPlan, LOOKUP_FAILED, REQUIRES_APPROVAL};
use crate::namespace::Pass;
use crate::subscriber::Subscriber;
use crate::{Health, LoadedCatalog, Refusal};

impl Pass<'_, '_> {
    pub(super) fn resolution_trouble(
        &self,
        subscriber: &Subscriber,
        awaited: Option<&LoadedCatalog>,
    ) -> Option<Condition> {
        let prevented = |message: String| Some(holding("ResolutionFailed", "ErrorPreventedResolution", message));
        let failure = match (&subscriber.range, &self.resolution) {
            (Err(why), _) | (_, Err(why)) => return prevented(why.clone()),
            (_, Ok(resolution)) => resolution.failures.get(subscriber.name())?,
        };
        let (source, global) = (subscriber.source(), &self.catalogs.global_namespace);
        match awaited {
            Some(loaded) if loaded.health == Health::Loading => {
                Some(holding(PENDING, "InstallPlanNotYetReconciled", loaded.absence()))
            }
            Some(loaded) => prevented(format!("{} {}", failure.message, loaded.absence())),
            None if ![self.namespace, global].contains(&source.namespace.as_str()) => prevented(format!(
                "spec.sourceNamespace is {}, and a Subscription sees only the catalogs of its own namespace \
                 and of {global}; name one of those, or start marline with --catalog-namespace",
                source.namespace
            )),
            None => Some(holding("ResolutionFailed", "ConstraintsNotSatisfiable", &failure.message)),
        }
    }

    /// The one that says most comes first.
    pub(super) fn plan_troubles(&self, subscriber: &Subscriber, plan: &InstallPlan) -> Vec<Condition> {
        let (name, csvs) = (plan.object.name(), plan.listing());
        let pending = |phase, message: String| holding(PENDING, phase, message);
        if !plan.is_approved() {
            let why = if plan.items.iter().any(|item| self.was_undone(item)) {
                ", since that upgrade was rolled back".to_owned()
            } else if let Some(loss) = plan.object.condition(&Reason::FieldsDropped.to_string())["message"].as_str() {
                format!(", since {loss}")
            } else if let Some(manual) = subscriber.waits_with {
                format!(", since Subscription {manual} is Manual and depends on it")
            } else if subscriber.is_manual() || plan.object["spec"]["approval"] != "Manual" {
                String::new()
            } else {
                let manual = self
                    .subscribers
                    .iter()
                    .filter(|other| other.is_manual() && (!other.is_apart() || plan.involves(other.subscription)));
                format!(", since Subscription {} is Manual", text::listing(manual.map(Subscriber::name)))
            };
            let command = format!("marline approve {} -n {}", subscriber.name(), self.namespace);
            return vec![pending(
                REQUIRES_APPROVAL,
                format!("InstallPlan {name} for {csvs} needs approval{why}; run {command}"),
            )];
        }
        let installing = pending(INSTALLING, format!("InstallPlan {name} is installing {csvs}"));
        let is_written = plan.items.iter().all(|item| self.csv(&item.csv).is_some());
        match plan.obstacle() {
            // The plan completes in a moment, and the same words before and after save a write.
            None if is_written && subscriber.is_coming_up() => vec![not_serving_yet()],
            None => vec![installing],
            Some((reason, message)) if plan.phase() == FAILED => vec![holding("InstallPlanFailed", reason, message)],
            Some((LOOKUP_FAILED, message)) => {
                vec![holding("BundleUnpackFailed", "BundleUnpackFailed", message), installing]
            }
            Some((_, message)) => vec![pending(INSTALLING, format!("InstallPlan {name} waits: {message}"))],
        }
    }

    pub(super) fn lack_of_plan(
        &self,
        subscriber: &Subscriber,
        status: &Value,
        refusal: Option<&Refusal>,
    ) -> Option<Condition> {
        let mut groups = self.resolution.iter().flat_map(|resolution| &resolution.groups);
        if groups.any(|group| group.subscriptions.iter().any(|name| name == subscriber.name())) {
            return Some(match refusal {
                Some(refusal) => holding("BundleUnpackFailed", "EnsureInstallPlanFailed", &refusal.message),
                None => holding(PENDING, "InstallPlanNotYetReconciled", "another InstallPlan must end first"),
            });
        }
        let name = status["installPlanRef"]["name"].as_str()?;
        self.plans.iter().all(|plan| plan.object.name() != name).then(|| {
            let message = format!("InstallPlan {name} was deleted; the operator does not need it");
            holding("InstallPlanMissing", "ReferencedInstallPlanNotFound", message)
        })
    }

    pub(super) fn withheld(&self, subscriber: &Subscriber) -> Option<Condition> {
        if let Some(failed) = subscriber.installed().filter(|_| subscriber.is_upgrade_failed() && !self.fails_forward) {
            let message = format!(
                "the upgrade to {0} has failed; run marline rollback {0} -n {1}, or let a later version replace it by \
                 setting spec.upgradeStrategy of the OperatorGroup to TechPreviewUnsafeFailForward",
                failed.name(),
                self.namespace
            );
            return Some(holding("UpgradeWithheld", "UpgradeFailed", message));
        }
        let why = self.resolution.as_ref().ok()?.withheld.get(subscriber.name())?;
        Some(holding("UpgradeWithheld", "ConstraintsNotSatisfiable", why))
    }
}
