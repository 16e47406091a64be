//! A Subscription's status.

mod catalogs;
mod readiness;
mod troubles;

use k8s_openapi::jiff::Timestamp;
use marline_plan::json::{self, Json};
use marline_plan::model::{Action, Object, Write};
use marline_plan::status;
use serde_json::{Value, json};

use self::catalogs::{catalog_health, deprecations};
use self::readiness::readiness;
use crate::install_plan::{self, COMPLETE, FAILED, INSTALLING, InstallPlan};
use crate::namespace::Pass;
use crate::resolve_request::catalog_key;
use crate::subscriber::Subscriber;
use crate::{Health, LoadedCatalog, Refusal};

const MAX_MESSAGE: usize = 4096;
const PENDING: &str = "InstallPlanPending";

struct Condition {
    type_: &'static str,
    holds: bool,
    reason: String,
    message: String,
}

fn holding(type_: &'static str, reason: &str, message: impl Into<String>) -> Condition {
    Condition { type_, holds: true, reason: reason.into(), message: message.into() }
}

/// Argo CD takes a Subscription with no pending plan for healthy, so this lasts until the operator serves.
fn not_serving_yet() -> Condition {
    holding(PENDING, INSTALLING, "the operator does not serve yet")
}

impl<'a> Pass<'a, '_> {
    /// The write that brings the status up to date, if one is needed.
    pub fn report(&self, subscriber: &Subscriber<'a>, refusal: Option<&Refusal>, now: Timestamp) -> Option<Write> {
        let (subscription, old) = (subscriber.subscription, &subscriber.subscription["status"]);
        let awaited = self.awaited(subscriber);
        // What was said before a restart stands until the catalog has been tried again.
        if awaited.is_some_and(|loaded| loaded.health == Health::Loading) && !old["conditions"].is_zero() {
            return None;
        }

        // A first CSV has a status within seconds, and in a quick install that is its only one.
        let is_starting = |csv: &Object| csv["status"].is_null() && old["currentCSV"] == csv.name();
        if old["installedCSV"].is_null()
            && subscription.holds(PENDING)
            && subscriber.installed().is_some_and(is_starting)
        {
            return None;
        }

        let open = self.open_plans().find(|plan| plan.involves(subscription));
        let mut status = self.progress(subscriber, open);
        let mut troubles: Vec<_> = self.resolution_trouble(subscriber, awaited).into_iter().collect();
        troubles.extend(match open {
            Some(plan) => self.plan_troubles(subscriber, plan),
            None => self.lack_of_plan(subscriber, &status, refusal).into_iter().collect(),
        });
        let ready = readiness(subscriber, open, troubles.first());
        if open.is_none() && subscriber.is_coming_up() && subscription.holds(PENDING) {
            troubles.push(not_serving_yet());
        }

        let conditions = [self.catalog_condition()]
            .into_iter()
            .chain(troubles)
            .chain(self.withheld(subscriber))
            .chain(deprecations(subscriber));
        status["conditions"] = conditions
            .chain([ready])
            .map(|condition| {
                let Condition { type_, holds, reason, message } = condition;
                status::condition(subscription, type_, holds, &reason, &status::shorten(&message, MAX_MESSAGE), now)
            })
            .collect();
        status["catalogHealth"] = self.loaded_catalogs.iter().map(|loaded| catalog_health(loaded, old, now)).collect();
        status["lastUpdated"] = old["lastUpdated"].clone();
        json::drop_nulls(&mut status);
        if status == *old {
            return None;
        }
        status["lastUpdated"] = json::time(now);
        let failure = status["conditions"].find("type", "ResolutionFailed");
        let is_news = !failure.is_null() && failure["message"] != subscription.condition("ResolutionFailed")["message"];
        let event =
            is_news.then(|| status::event(subscription, true, "ResolutionFailed", failure["message"].text(), now));
        Some(Write::to(subscription, Action::Status(status)).with_events(event))
    }

    /// The catalog without which this Subscription cannot be resolved.
    fn awaited(&self, subscriber: &Subscriber) -> Option<&'a LoadedCatalog> {
        let id = self.resolution.as_ref().ok()?.failures.get(subscriber.name())?.awaits.as_ref()?;
        self.catalogs.loaded_catalogs.get(&catalog_key(id)).map(|loaded| &**loaded)
    }

    /// The state, the CSVs and the plan.
    fn progress(&self, subscriber: &Subscriber, open: Option<&InstallPlan>) -> Value {
        let old = &subscriber.subscription["status"];
        let installed = subscriber.installed().map(Object::name);
        // The name of a CSV that was deleted is kept, so that the same version comes back.
        let last = installed.or(old["installedCSV"].as_str().filter(|name| self.csv(name).is_none()));
        let current = open.and_then(|plan| plan.item(subscriber.package())).map(|item| item.csv.as_str()).or(last);
        let has_failed = subscriber.is_upgrade_failed() || open.is_some_and(|plan| plan.phase() == FAILED);
        let state = current.map(|_| match current == installed {
            _ if self.fails_forward && has_failed => "UpgradeFailed",
            true => "AtLatestKnown",
            false => "UpgradePending",
        });
        let mut status = json!({ "state": state, "currentCSV": current, "installedCSV": last });

        let installed_it = |plan: &&InstallPlan| {
            plan.phase() == COMPLETE && plan.items.iter().any(|item| Some(item.csv.as_str()) == last)
        };
        if let Some(plan) = open.or_else(|| self.plans.iter().find(installed_it)) {
            let object = plan.object;
            status["installPlanRef"] = install_plan::reference(object);
            status["installplan"] = json!({
                "apiVersion": object["apiVersion"], "kind": object["kind"], "name": object.name(), "uuid": object.uid(),
            });
        } else if old["state"] == "AtLatestKnown" && installed.is_some() {
            status["installPlanRef"] = old["installPlanRef"].clone();
            status["installplan"] = old["installplan"].clone();
        }
        let generation = open.map_or(0, InstallPlan::generation).max(old["installPlanGeneration"].number());
        status["installPlanGeneration"] = json!((generation > 0).then_some(generation));
        status
    }
}
