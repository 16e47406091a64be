//! What is wrong with a Subscription, its catalog or its InstallPlan.

use marline_plan::json::Json;
use marline_plan::model::Object;

use super::Case;
use crate::commands::status::advice;
use crate::inspect::{Health, Problem};

impl Case<'_> {
    pub(super) fn of_subscription(&self, subscription: &Object) -> Option<Problem> {
        let condition = |name: &str, severity| {
            let entry = subscription.condition(name);
            let reason = entry["reason"].as_str().unwrap_or(name);
            subscription.holds(name).then(|| self.reported(severity, reason, subscription, entry["message"].text()))
        };
        // A catalog that is down keeps its last content, so this verdict stands whatever the catalog's state.
        let is_unsatisfiable = subscription.condition("ResolutionFailed")["reason"] == "ConstraintsNotSatisfiable";
        self.missing_catalog()
            .or_else(|| self.of_plan())
            .or_else(|| condition("ResolutionFailed", Health::Fault).filter(|_| is_unsatisfiable))
            .or_else(|| condition("BundleUnpackFailed", Health::Fault))
            .or_else(|| self.of_catalog())
            .or_else(|| condition("ResolutionFailed", Health::Fault))
            .or_else(|| condition("InstallPlanFailed", Health::Fault))
            .or_else(|| self.not_ready(subscription))
    }

    fn missing_catalog(&self) -> Option<Problem> {
        let key = self.operator.catalog().filter(|key| self.observed.lacks(key))?;
        let fix =
            "create it, or correct spec.source and spec.sourceNamespace; kubectl get catalogsources -A lists them";
        Some(Problem::fault("NoCatalogSource", format!("{key} does not exist"), fix))
    }

    fn of_catalog(&self) -> Option<Problem> {
        let catalog = self.observed.get(&self.operator.catalog()?)?;
        let [reason, message] = ["reason", "message"].map(|field| catalog["status"][field].text());
        match catalog_state(catalog) {
            (Health::Ok, _) => None,
            (Health::Waiting, "") => Some(self.unreported(catalog)),
            (Health::Waiting, state) => Some(self.reported(Health::Waiting, state, catalog, "it is being read")),
            (health, state) => {
                let reason = if reason.is_empty() { state } else { reason };
                Some(self.reported(health, reason, catalog, if message.is_empty() { state } else { message }))
            }
        }
    }

    fn of_plan(&self) -> Option<Problem> {
        let (awaited, plan) = (self.operator.awaited()?, self.observed.get(&self.operator.plan()?)?);
        if self.operator.needs_approval(self.observed) {
            let message = format!("{}, which installs {awaited}, waits for approval", plan.key);
            return Some(Problem::warning("RequiresApproval", message, advice::fix("RequiresApproval", self.operator)));
        }
        let installed = plan.condition("Installed");
        let [reason, message] = ["reason", "message"].map(|field| installed[field].text());
        (installed["status"] == "False").then(|| self.reported(Health::Fault, reason, plan, message))
    }

    fn not_ready(&self, subscription: &Object) -> Option<Problem> {
        let ready = subscription.condition("Ready");
        let is_installed = self.operator.newest().is_some();
        match self.operator.awaited() {
            _ if subscription["status"].is_zero() => Some(self.unreported(subscription)),
            None if ready["reason"] == "OutOfRange" => {
                Some(self.reported(Health::Warning, "OutOfRange", subscription, ready["message"].text()))
            }
            _ if ready["status"] == "False" && !is_installed => {
                Some(self.reported(Health::Waiting, ready["reason"].text(), subscription, ready["message"].text()))
            }
            Some(csv) => {
                Some(self.reported(Health::Waiting, "UpgradePending", subscription, &format!("{csv} comes next")))
            }
            None => (!is_installed).then(|| self.reported(Health::Waiting, "NotReported", subscription, "no CSV yet")),
        }
    }
}

/// With the name of its gRPC state, which is empty before the first report.
pub fn catalog_state(catalog: &Object) -> (Health, &str) {
    let state = catalog["status"]["connectionState"]["lastObservedState"].text();
    let health = match state {
        "READY" => Health::Ok,
        "" | "CONNECTING" | "IDLE" if catalog["status"]["reason"].is_zero() => Health::Waiting,
        _ => Health::Fault,
    };
    (health, state)
}
