//! What is wrong with a Subscription, its catalog or its InstallPlan.

use marline_model::ConditionType::{self, BundleUnpackFailed, InstallPlanFailed, Ready, ResolutionFailed};
use marline_model::Reason;
use marline_model::json::Json;
use marline_model::typed::{CatalogSource, InstallPlan, Subscription};

use super::case::Case;
use crate::commands::status::advice;
use crate::inspect::{Diagnosis, Health};

pub fn diagnose(case: &Case, subscription: &Subscription) -> Option<Diagnosis> {
    let condition = |type_: ConditionType| {
        let condition = Some(subscription.condition(type_)).filter(|condition| condition.is_true())?;
        let reason = if condition.reason().is_empty() { condition.type_() } else { condition.reason() };
        Some(case.quote(Health::Fault, reason, subscription, condition.message()))
    };
    // A catalog that is down keeps its last content, so this result stands whatever the catalog's state.
    let is_unsatisfiable = subscription.condition(ResolutionFailed).has_reason(Reason::ConstraintsNotSatisfiable);
    missing_catalog(case, subscription)
        .or_else(|| of_plan(case))
        .or_else(|| condition(ResolutionFailed).filter(|_| is_unsatisfiable))
        .or_else(|| condition(BundleUnpackFailed))
        .or_else(|| of_catalog(case, case.observed.find(&subscription.catalog())?))
        .or_else(|| condition(ResolutionFailed))
        .or_else(|| condition(InstallPlanFailed))
        .or_else(|| not_ready(case, subscription))
}

/// Without its catalog an operator gets no upgrade, and nothing shows that there is one.
pub fn catalog_fault(case: &Case, subscription: &Subscription) -> Option<Diagnosis> {
    let found =
        missing_catalog(case, subscription).or_else(|| of_catalog(case, case.observed.find(&subscription.catalog())?));
    found.filter(|found| found.severity == Health::Fault)
}

fn missing_catalog(case: &Case, subscription: &Subscription) -> Option<Diagnosis> {
    let key = Some(subscription.catalog()).filter(|key| case.observed.lacks(key))?;
    let fix = "create it, or correct spec.source and spec.sourceNamespace; kubectl get catalogsources -A lists them";
    Some(Diagnosis::fault(Reason::NoCatalogSource, key, "does not exist", fix))
}

fn of_catalog(case: &Case, catalog: &CatalogSource) -> Option<Diagnosis> {
    match catalog_state(catalog) {
        (Health::Ok, _) => None,
        (Health::Waiting, "") => Some(case.unreported(catalog)),
        (Health::Waiting, state) => Some(case.quote(Health::Waiting, state, catalog, "it is being read")),
        (health, state) => {
            let [reason, message] =
                [catalog.reason(), catalog.message()].map(|text| if text.is_empty() { state } else { text });
            Some(case.quote(health, reason, catalog, message))
        }
    }
}

fn of_plan(case: &Case) -> Option<Diagnosis> {
    let Case { operator, observed, .. } = case;
    let (awaited, plan) = (operator.awaited()?, observed.find::<InstallPlan>(&operator.plan()?)?);
    if operator.needs_approval(observed) {
        let (object, fix) =
            (format!("{}, which installs {awaited},", plan.key), advice::fix(Some(Reason::RequiresApproval), operator));
        return Some(Diagnosis::warning(Reason::RequiresApproval, object, "waits for approval", fix));
    }
    plan.obstacle().map(|obstacle| case.quote(Health::Fault, obstacle.reason(), plan, obstacle.message()))
}

fn not_ready(case: &Case, subscription: &Subscription) -> Option<Diagnosis> {
    let (ready, is_installed) = (subscription.condition(Ready), case.operator.newest().is_some());
    let quote = |health| Some(case.quote(health, ready.reason(), subscription, ready.message()));
    match case.operator.awaited() {
        _ if subscription.status().is_zero() => Some(case.unreported(subscription)),
        None if ready.has_reason(Reason::OutOfRange) => quote(Health::Warning),
        _ if ready.is_false() && !is_installed => quote(Health::Waiting),
        Some(csv) => {
            Some(case.quote(Health::Waiting, Reason::UpgradePending, subscription, &format!("{csv} comes next")))
        }
        None => (!is_installed).then(|| case.quote(Health::Waiting, Reason::NotReported, subscription, "no CSV yet")),
    }
}

/// With the name of its gRPC state, which is empty before the first report.
pub fn catalog_state(catalog: &CatalogSource) -> (Health, &str) {
    let health = match catalog.state() {
        CatalogSource::READY => Health::Ok,
        "" | CatalogSource::CONNECTING | "IDLE" if catalog.reason().is_empty() => Health::Waiting,
        _ => Health::Fault,
    };
    (health, catalog.state())
}
