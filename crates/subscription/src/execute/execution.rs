//! An InstallPlan in its namespace, and what can keep it from going on.

use k8s_openapi::jiff::Timestamp;
use marline_model::typed::{Csv, Subscription};
use marline_model::{Kind, Problem, Reason, View, names};
use marline_plan::install::Refusal;

use crate::parsed_plan::{Item, ParsedPlan};

pub struct Execution<'a> {
    pub view: &'a View<'a>,
    pub plan: ParsedPlan<'a>,
    pub subscriptions: Vec<&'a Subscription>,
    pub now: Timestamp,
}

/// Why an InstallPlan does not go on. None is final.
pub enum Obstacle {
    /// A catalog or a bundle is on its way, and there is nothing to say yet.
    Loading,
    /// Its bundles are no longer those that were approved.
    Outdated,
    Waiting(String),
    Lookup(String),
    Refused(String),
    /// The installer will not write this CSV.
    Judged(String, Refusal),
}

impl<'a> Execution<'a> {
    pub fn namespace(&self) -> &'a str {
        self.plan.object.namespace()
    }

    pub fn subscription_of(&self, item: &Item) -> Option<&'a Subscription> {
        item.subscriber(&self.subscriptions)
    }

    /// An InstallPlan counts only once its Subscriptions name it. So one that was given up does nothing, and
    /// `spec.config` is known for a CSV from its first pod on. One that lists no bundle is still waiting for its first
    /// status.
    pub fn is_current(&self) -> bool {
        let is_followed = |item: &Item| {
            item.subscription.is_some()
                || self.subscription_of(item).is_some_and(|own| own.current_csv() == Some(&item.csv))
        };
        !self.plan.items.is_empty()
            && self.subscriptions.iter().any(|subscription| subscription.install_plan_uid() == self.plan.uid())
            && self.plan.items.iter().all(is_followed)
            && !self.plan.is_outdated(&self.subscriptions, self.view)
    }

    /// Why an InstallPlan that is no Subscription's will never run. One whose Subscription is gone is about to be
    /// collected.
    pub fn why_ignored(&self) -> Option<Problem> {
        let has_subscription = self.plan.owners().any(|owner| owner.kind() == Kind::SUBSCRIPTION.name)
            || self.subscriptions.iter().any(|subscription| self.plan.involves(subscription));
        (!has_subscription).then(|| {
            let cause = "belongs to no Subscription, and so is not run";
            let fix = "delete it, and create a Subscription with spec.startingCSV or run marline install";
            Problem::new(Reason::InstallPlanIgnored, &self.plan.object.key, cause, fix)
        })
    }

    /// Whether an admin has overruled the checks of this release's schemas, on the InstallPlan or the Subscription.
    pub fn is_forced(&self, item: &Item) -> bool {
        // A new dependency has no Subscription yet, so any that the InstallPlan is for may name it.
        let involved = self.subscriptions.iter().filter(|subscription| self.plan.involves(subscription));
        let lists = involved.filter_map(|own| own.annotation(names::FORCE)).chain(self.plan.annotation(names::FORCE));
        lists.flat_map(|list| list.split(',')).any(|name| name.trim() == item.csv)
    }

    pub fn is_begun(&self, item: &Item) -> bool {
        self.view.get(&Kind::CSV.key(self.namespace(), &item.csv)).is_some()
    }

    pub fn replaced(&self, item: &Item) -> Option<&'a Csv> {
        self.view.find(&Kind::CSV.key(self.namespace(), &item.replaces))
    }
}
