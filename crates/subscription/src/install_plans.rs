//! Which InstallPlans a namespace gets, and which it loses.

use std::collections::BTreeSet;

use marline_model::typed::Subscription;
use marline_model::{Action, Write};
use marline_resolve::{Choice, Resolution};

use crate::parsed_plan::{Item, ParsedPlan};
use crate::proposal;
use crate::resolve_request::catalog_key;
use crate::resolved::Resolved;

/// Besides those that are still needed.
const PLANS_KEPT: usize = 5;

/// What becomes of an InstallPlan that is not Complete.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// It stays, and no other is made for its packages.
    Stands,
    /// It awaits approval, and stays only if it is just what would be proposed now.
    Compared,
    /// It is stuck, though it has written all its CSVs. It stays, and holds up no other.
    Ignored,
    Deleted,
}

/// Deletes the InstallPlans that are no longer wanted and, once they are gone, makes those that are.
pub fn keep(resolved: &Resolved) -> Vec<Write> {
    let Ok(resolution) = &resolved.resolution else { return Vec::new() };
    let subscriptions: Vec<_> = resolved.subscribers.iter().map(|subscriber| subscriber.subscription).collect();
    let fates: Vec<_> =
        resolved.open_plans().map(|plan| (plan, fate(resolved, resolution, &subscriptions, plan))).collect();
    let with = |wanted: Fate| fates.iter().filter(move |(_, fate)| *fate == wanted).map(|(plan, _)| *plan);

    let mut groups = resolution.groups.clone();
    groups.retain(|group| {
        group.choices.iter().all(|choice| with(Fate::Stands).all(|plan| plan.item(&choice.package).is_none()))
    });
    let mut proposals =
        proposal::of(resolved.namespace, &groups, &resolved.subscribers, &resolved.loaded_catalogs, |item| {
            resolved.was_undone(item)
        });

    // An InstallPlan is created without a status, and a second write lists its bundles there.
    let lacks_status = |plan: &&ParsedPlan| {
        plan.items.is_empty() && subscriptions.iter().any(|subscription| plan.involves(subscription))
    };
    let (mut writes, mut deleted) = (Vec::new(), Vec::from_iter(with(Fate::Deleted)));
    for plan in with(Fate::Compared).chain(resolved.plans.iter().filter(lacks_status)) {
        match proposals.iter().position(|proposal| proposal.is(plan)).map(|index| proposals.remove(index)) {
            Some(proposal) if plan.items.is_empty() => {
                writes.push(Write::to(plan, Action::Status(proposal.first_status(plan))))
            }
            Some(_) => {}
            None if plan.items.is_empty() && is_undecided(resolved, resolution, plan) => {}
            None => deleted.push(plan),
        }
    }
    // A delete carries the resourceVersion that was seen, so an approval that gets there first stands.
    writes.extend(deleted.iter().filter_map(|plan| Write::delete(plan)));
    if deleted.is_empty() {
        let known = subscriptions.iter().map(|subscription| subscription.install_plan_generation());
        let last = known.chain(resolved.plans.iter().map(|plan| plan.plan_generation())).max().unwrap_or_default();
        let generations = (1..).map(|step| last.saturating_add(step));
        writes.extend(proposals.iter().zip(generations).map(|(proposal, generation)| {
            Write::create(proposal.object(resolved.namespace, generation, &subscriptions))
        }));
    }
    writes
}

fn fate(resolved: &Resolved, resolution: &Resolution, subscriptions: &[&Subscription], plan: &ParsedPlan) -> Fate {
    let is_wanted = |item: &&Item| {
        let mut choices = resolution.groups.iter().flat_map(|group| &group.choices);
        choices.any(|Choice { csv, source, .. }| *csv == item.csv && catalog_key(source) == item.catalog)
    };
    let unwritten: Vec<_> = plan.items.iter().filter(|item| resolved.csv(&item.csv).is_none()).collect();
    match plan.obstacle() {
        _ if plan.is_outdated(subscriptions, resolved.view) => Fate::Deleted,
        _ if is_undecided(resolved, resolution, plan) => Fate::Stands,
        _ if !plan.is_approved() => Fate::Compared,
        Some(_) if unwritten.is_empty() => Fate::Ignored,
        Some(_) if !unwritten.iter().all(is_wanted) => Fate::Deleted,
        _ => Fate::Stands,
    }
}

/// Whether the resolver could not say just now what one of the InstallPlan's Subscriptions needs.
fn is_undecided(resolved: &Resolved, resolution: &Resolution, plan: &ParsedPlan) -> bool {
    resolved.subscribers.iter().filter(|subscriber| plan.involves(subscriber.subscription)).any(|subscriber| {
        subscriber.is_busy(resolved.fails_forward) && plan.item(subscriber.package()).is_some()
            || resolution.failures.get(subscriber.name()).is_some_and(|failure| failure.awaits.is_some())
    })
}

/// The InstallPlan that installed a CSV stays: a release record can be made from it again, and it tells of a rollback.
pub fn collect_old(resolved: &Resolved) -> Vec<Write> {
    let mut accounted_for = BTreeSet::new();
    let is_needed = |plan: &ParsedPlan| {
        let concerns =
            plan.items.iter().filter(|item| resolved.csv(&item.csv).or(resolved.csv(&item.replaces)).is_some());
        let installed_one =
            plan.is_complete() && concerns.filter(|item| accounted_for.insert(item.csv.clone())).count() > 0;
        installed_one
            || plan.items.is_empty()
            || resolved.subscribers.iter().any(|subscriber| subscriber.subscription.install_plan_uid() == plan.uid())
            || resolved.open_plans().any(|open| open.key == plan.key)
    };
    let needed: Vec<bool> = resolved.plans.iter().map(is_needed).collect();
    let plans = resolved.plans.iter().zip(needed).skip(PLANS_KEPT);
    plans.filter(|(_, is_needed)| !is_needed).filter_map(|(plan, _)| Write::delete(plan)).collect()
}
