//! The write that brings a Subscription's status up to date.

use k8s_openapi::jiff::Timestamp;
use marline_model::ConditionType::{InstallPlanPending, ResolutionFailed};
use marline_model::typed::Subscription;
use marline_model::{Action, Kind, Problem, Reason, Write, json, status};
use serde_json::{Value, json};

use super::condition::Stated;
use super::readiness::readiness;
use super::{catalogs, troubles};
use crate::catalog_inputs::{LoadState, LoadedCatalog};
use crate::generation;
use crate::parsed_plan::{self, ParsedPlan};
use crate::resolve_request::catalog_key;
use crate::resolved::Resolved;
use crate::subscriber::Subscriber;

const MAX_MESSAGE: usize = 4096;

pub fn write(resolved: &Resolved, subscriber: &Subscriber, refusal: Option<&Problem>, now: Timestamp) -> Option<Write> {
    let subscription = subscriber.subscription;
    let awaited = awaited_catalog(resolved, subscriber);
    // After a restart, the stored status is kept until the catalog has been tried again.
    if awaited.is_some_and(|loaded| loaded.state == LoadState::Loading) && subscription.conditions().len() > 0 {
        return None;
    }
    let open = resolved.open_plans().find(|plan| plan.involves(subscription));
    let mut status = progress(resolved, subscriber, open);

    let mut troubles = Vec::from_iter(troubles::of_resolution(resolved, subscriber, awaited));
    let failure = troubles.first().filter(|trouble| trouble.type_ == ResolutionFailed);
    let failure = failure.map(|failure| status::shorten(&failure.message, MAX_MESSAGE));
    troubles.extend(match open {
        Some(plan) => troubles::of_plan(resolved, subscriber, plan),
        None => Vec::from_iter(troubles::of_no_plan(
            resolved,
            subscriber,
            status["installPlanRef"]["name"].as_str(),
            refusal,
        )),
    });
    let withheld = troubles::withheld(resolved, subscriber);
    let trouble = troubles.first().or(withheld.as_ref().filter(|_| subscriber.is_changing_package()));
    let ready = readiness(subscriber, open, trouble);
    if open.is_none() && subscriber.is_coming_up() && subscription.holds(InstallPlanPending) {
        troubles.push(Stated::not_serving_yet());
    }
    let conditions = [catalogs::health(resolved, subscriber)]
        .into_iter()
        .chain(troubles)
        .chain(withheld)
        .chain(catalogs::deprecations(subscriber))
        .chain([ready]);
    let with_time = |Stated { type_, holds, reason, message }| {
        status::condition(subscription, type_, holds, reason, &status::shorten(&message, MAX_MESSAGE), now)
    };
    status["conditions"] = conditions.map(with_time).collect();
    status["catalogHealth"] =
        resolved.loaded_catalogs.iter().map(|loaded| catalogs::entry(loaded, subscription, now)).collect();
    status["lastUpdated"] = subscription.status()["lastUpdated"].clone();
    json::drop_nulls(&mut status);
    let mut status = generation::changed_status(subscription, status, subscription.generation())?;
    status["lastUpdated"] = json::time(now);
    let news = failure.filter(|message| message != subscription.condition(ResolutionFailed).message());
    let event = news.map(|message| status::event(subscription, true, Reason::ResolutionFailed, &message, now));
    Some(Write::to(subscription, Action::Status(status)).with_events(event))
}

/// The catalog without which this Subscription cannot be resolved.
fn awaited_catalog<'a>(resolved: &Resolved<'a>, subscriber: &Subscriber) -> Option<&'a LoadedCatalog> {
    let id = resolved.resolution.as_ref().ok()?.failures.get(subscriber.name())?.awaits.as_ref()?;
    resolved.catalogs.loaded_catalogs.get(&catalog_key(id)).map(|loaded| &**loaded)
}

/// The state, the CSVs and the InstallPlan.
fn progress(resolved: &Resolved, subscriber: &Subscriber, open: Option<&ParsedPlan>) -> Value {
    let old = subscriber.subscription;
    let installed = subscriber.installed().map(|csv| csv.name());
    // The name of a CSV that was deleted is kept, so that the same version comes back.
    let last = installed.or(old.installed_csv().filter(|name| resolved.csv(name).is_none()));
    let current = open.and_then(|plan| plan.item(subscriber.package())).map(|item| item.csv.as_str()).or(last);
    let has_failed = subscriber.is_upgrade_failed() || open.is_some_and(|plan| plan.has_failed());
    let state = current.map(|_| match current == installed {
        _ if resolved.fails_forward && has_failed => "UpgradeFailed",
        true => Subscription::AT_LATEST,
        false => "UpgradePending",
    });
    let mut status = json!({ "state": state, "currentCSV": current, "installedCSV": last });
    let installed_it =
        |plan: &&ParsedPlan| plan.is_complete() && plan.items.iter().any(|item| Some(item.csv.as_str()) == last);
    if let Some(plan) = open.or_else(|| resolved.plans.iter().find(installed_it)) {
        let Kind { api_version, name: kind, .. } = plan.key.kind;
        status["installPlanRef"] = parsed_plan::reference(plan);
        status["installplan"] =
            json!({ "apiVersion": api_version, "kind": kind, "name": plan.name(), "uuid": plan.uid() });
    } else if old.state() == Subscription::AT_LATEST && installed.is_some() {
        ["installPlanRef", "installplan"].into_iter().for_each(|field| status[field] = old.status()[field].clone());
    }
    let generation = open.map_or(0, |plan| plan.plan_generation()).max(old.install_plan_generation());
    status["installPlanGeneration"] = json!((generation > 0).then_some(generation));
    status
}
