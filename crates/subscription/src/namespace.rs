//! The plan for one namespace's Subscriptions: resolve them, and keep the InstallPlans that this calls for.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use marline_plan::json::Json;
use marline_plan::model::{Action, Kind, Object, View, Write};
use marline_plan::{group, names, record};
use marline_resolve::{Choice, Resolution};
use serde_json::json;

use crate::install_plan::{COMPLETE, InstallPlan, Item};
use crate::resolve_request::catalog_key;
use crate::subscriber::{self, Subscriber};
use crate::{Catalogs, LoadedCatalog, PriorResults, ResolveRequest, Work, dependents, proposal};

/// Besides those that are still needed.
const PLANS_KEPT: usize = 5;

/// One look at one namespace.
pub struct Pass<'a, 'v> {
    pub view: &'v View<'a>,
    pub namespace: &'v str,
    pub catalogs: &'a Catalogs,
    pub loaded_catalogs: Vec<&'a LoadedCatalog>,
    /// Oldest first.
    pub subscribers: Vec<Subscriber<'a>>,
    /// Newest first.
    pub plans: Vec<InstallPlan<'a>>,
    pub fails_forward: bool,
    /// An error says why nothing can be resolved here.
    pub resolution: Result<Resolution, String>,
}

pub fn plan<'a>(
    namespace: &str,
    view: &View<'a>,
    catalogs: &'a Catalogs,
    prior_results: &PriorResults,
    now: Timestamp,
) -> Work {
    let mut work = Work::default();
    let mut subscriptions = view.within(Kind::SUBSCRIPTION, namespace);
    subscriptions.retain(|subscription| !subscription.is_deleting());
    if subscriptions.is_empty() || !view.is_open(namespace) {
        return work;
    }
    let loaded_catalogs = catalogs.watched_from(namespace, view);
    if !catalogs.is_listed {
        return work;
    }
    subscriptions.sort_by_key(|subscription| subscription.created());

    let plans = view.within(Kind::INSTALL_PLAN, namespace).into_iter().filter(|plan| !plan.is_deleting());
    let mut plans: Vec<_> = plans.map(|plan| InstallPlan::of(plan, &subscriptions)).collect();
    plans.sort_by_key(|plan| std::cmp::Reverse((plan.generation(), plan.object.created())));
    let mut subscribers: Vec<_> =
        subscriptions.iter().map(|subscription| Subscriber::of(subscription, &loaded_catalogs, view)).collect();
    dependents::share_approval(&mut subscribers);
    let group = group::sole(namespace, view).map_err(|fault| fault.message);
    let fails_forward =
        group.as_ref().is_ok_and(|group| group["spec"]["upgradeStrategy"] == "TechPreviewUnsafeFailForward");
    let resolve_request = ResolveRequest {
        namespace: namespace.into(),
        loaded_catalogs: loaded_catalogs
            .iter()
            .map(|loaded| catalogs.loaded_catalogs[&loaded.source.key].clone())
            .collect(),
        wants: subscribers.iter().map(|subscriber| subscriber.want(fails_forward)).collect(),
        installed: subscriber::installed(namespace, &subscribers, view),
    };
    let resolution = match (group, prior_results.solved.as_ref().and_then(|solved| solved.answer_to(&resolve_request)))
    {
        (Err(why), _) => Err(why),
        (Ok(_), Some(resolution)) => Ok(resolution.clone()),
        (Ok(_), None) => return Work { resolve_request: Some(resolve_request), ..work },
    };

    let pass = Pass { view, namespace, catalogs, loaded_catalogs, subscribers, plans, fails_forward, resolution };
    work.plan.writes = pass.keep_plans();
    let labels = pass.subscribers.iter().filter(|subscriber| !pass.is_about_to_install(subscriber)).filter_map(label);
    work.plan.writes.extend(pass.old_plans().chain(labels).map(Write::optional));
    work.reports = pass
        .subscribers
        .iter()
        .filter_map(|subscriber| pass.report(subscriber, prior_results.refusal.as_ref(), now))
        .collect();
    work
}

/// The label that makes a Subscription a component of its Operator.
fn label(subscriber: &Subscriber) -> Option<Write> {
    let subscription = subscriber.subscription;
    let key = format!("{}{}", names::OPERATOR_PREFIX, names::operator(subscriber.package(), subscription.namespace()));
    let is_due = subscriber.listed().is_some() && subscription.label(&key).is_none();
    is_due
        .then(|| Write::merge(subscription, json!({ "metadata": { "labels": { key: "" } } })).about("metadata.labels"))
}

impl<'a> Pass<'a, '_> {
    /// The plans that are not done, and that no later one has overtaken.
    pub fn open_plans(&self) -> impl Iterator<Item = &InstallPlan<'a>> {
        self.plans.iter().filter(|plan| {
            let overtakes = |later: &InstallPlan| {
                later.phase() == COMPLETE
                    && later.generation() > plan.generation()
                    && plan.items.iter().any(|item| later.item(&item.package).is_some())
            };
            plan.phase() != COMPLETE && !plan.items.is_empty() && !self.plans.iter().any(overtakes)
        })
    }

    pub fn csv(&self, name: &str) -> Option<&'a Object> {
        self.view.get(&Kind::CSV.key(self.namespace, name))
    }

    /// Whether a first CSV may be moments away. The label can wait for it: until then, each of the plan's writes would
    /// be followed by one to the Operator.
    fn is_about_to_install(&self, subscriber: &Subscriber) -> bool {
        let goes_ahead = |plan: &InstallPlan| {
            plan.involves(subscriber.subscription) && plan.is_approved() && plan.obstacle().is_none()
        };
        subscriber.csvs.is_empty() && (subscriber.subscription["status"].is_null() || self.open_plans().any(goes_ahead))
    }

    /// Whether this very upgrade was made before, and rolled back. Making it again unasked would undo the rollback.
    pub fn was_undone(&self, item: &Item) -> bool {
        let Some(older) = self.csv(&item.replaces) else { return false };
        let made_it =
            |plan: &InstallPlan| plan.items.iter().any(|done| done.csv == item.csv && done.replaces == item.replaces);
        // The plan tells of a rollback that was over before the controller could record it.
        record::was_rolled_back(&item.csv, older, self.view)
            || self
                .plans
                .iter()
                .any(|plan| plan.phase() == COMPLETE && plan.object.created() >= older.created() && made_it(plan))
    }

    /// Deletes the plans that are no longer wanted and, once they are gone, makes those that are.
    fn keep_plans(&self) -> Vec<Write> {
        let Ok(resolution) = &self.resolution else { return Vec::new() };
        let propose =
            |groups: &[_]| proposal::of(groups, &self.subscribers, &self.loaded_catalogs, |item| self.was_undone(item));
        let is_wanted = |item: &Item| {
            let mut choices = resolution.groups.iter().flat_map(|group| &group.choices);
            choices.any(|Choice { csv, source, .. }| *csv == item.csv && catalog_key(source) == item.catalog)
        };

        let subscriptions: Vec<_> = self.subscribers.iter().map(|subscriber| subscriber.subscription).collect();
        let (mut preconditions, mut unsettled, mut obsolete) = (Vec::new(), Vec::new(), Vec::new());
        for plan in self.open_plans() {
            let missing: Vec<_> = plan.items.iter().filter(|item| self.csv(&item.csv).is_none()).collect();
            let is_stuck = plan.obstacle().is_some();
            if plan.is_outdated(&subscriptions, self.view) {
                obsolete.push(plan);
            } else if self.is_undecided(plan, resolution) {
                preconditions.push(plan);
            } else if !plan.is_approved() {
                unsettled.push(plan);
            } else if is_stuck && missing.iter().any(|item| !is_wanted(item)) {
                obsolete.push(plan);
            } else if !is_stuck || !missing.is_empty() {
                preconditions.push(plan);
            }
        }

        let mut groups = resolution.groups.clone();
        groups.retain(|group| {
            group.choices.iter().all(|choice| preconditions.iter().all(|plan| plan.item(&choice.package).is_none()))
        });
        let mut proposals = propose(&groups);
        let is_blank = |plan: &&InstallPlan| {
            plan.items.is_empty() && self.subscribers.iter().any(|subscriber| plan.involves(subscriber.subscription))
        };
        let mut writes = Vec::new();
        for plan in unsettled.into_iter().chain(self.plans.iter().filter(is_blank)) {
            match proposals.iter().position(|proposal| proposal.is(plan)).map(|index| proposals.remove(index)) {
                Some(proposal) if plan.items.is_empty() => {
                    writes.push(Write::to(plan.object, Action::Status(proposal.first_status(plan))))
                }
                Some(_) => {}
                None if plan.items.is_empty() && self.is_undecided(plan, resolution) => {}
                None => obsolete.push(plan),
            }
        }
        // A delete names the version that was seen, so an approval that gets there first stands.
        writes.extend(obsolete.iter().filter_map(|plan| Write::delete(plan.object)));
        if obsolete.is_empty() {
            let known = self
                .subscribers
                .iter()
                .map(|subscriber| subscriber.subscription["status"]["installPlanGeneration"].number());
            let last = known.chain(self.plans.iter().map(InstallPlan::generation)).max().unwrap_or_default();
            let generations = (1..).map(|step| last.saturating_add(step));
            writes.extend(proposals.iter().zip(generations).map(|(proposal, generation)| {
                Write::create(proposal.object(self.namespace, generation, &subscriptions))
            }));
        }
        writes
    }

    /// Whether the resolver could not say just now what one of the plan's Subscriptions needs.
    fn is_undecided(&self, plan: &InstallPlan, resolution: &Resolution) -> bool {
        self.subscribers.iter().filter(|subscriber| plan.involves(subscriber.subscription)).any(|subscriber| {
            subscriber.is_busy(self.fails_forward) && plan.item(subscriber.package()).is_some()
                || resolution.failures.get(subscriber.name()).is_some_and(|failure| failure.awaits.is_some())
        })
    }

    /// The plan that installed a CSV stays: a release record can be made from it again, and it tells of a rollback.
    fn old_plans(&self) -> impl Iterator<Item = Write> {
        let mut claimed = BTreeSet::new();
        let is_needed = move |plan: &InstallPlan| {
            let concerns = plan.items.iter().filter(|item| self.csv(&item.csv).or(self.csv(&item.replaces)).is_some());
            let claims =
                plan.phase() == COMPLETE && concerns.filter(|item| claimed.insert(item.csv.clone())).count() > 0;
            let is_referred_to = |subscriber: &Subscriber| {
                subscriber.subscription["status"]["installPlanRef"]["uid"] == plan.object.uid()
            };
            claims
                || plan.items.is_empty()
                || self.subscribers.iter().any(is_referred_to)
                || self.open_plans().any(|open| open.object.key == plan.object.key)
        };
        let needed: Vec<bool> = self.plans.iter().map(is_needed).collect();
        let plans = self.plans.iter().zip(needed).skip(PLANS_KEPT);
        plans.filter(|(_, is_needed)| !is_needed).filter_map(|(plan, _)| Write::delete(plan.object))
    }
}
