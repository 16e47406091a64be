//! Splits the chosen changes into groups that can be applied independently. Whichever groups have been applied, no
//! requirement that is met today breaks and no two bundles conflict.

use std::collections::BTreeMap;

use crate::bundle::Origin;
use crate::outcome::Outcome;
use crate::{Choice, Group};

/// Two indexes into `Outcome::bundles`, whose changes belong in the same group.
type Tie = (usize, usize);

pub fn split(outcome: &Outcome) -> Vec<Group> {
    let mut parts: Vec<usize> = (0..outcome.bundles.len()).collect();
    let mut conditions = conditions(outcome);
    // Handle the conditions with the fewest alternatives first. A forced merge may already satisfy a later condition,
    // which keeps the groups small.
    conditions.sort_by_key(Vec::len);
    for ties in conditions {
        if !ties.iter().any(|(a, b)| parts[*a] == parts[*b])
            && let Some((a, b)) = ties.first()
        {
            let (kept, merged) = (parts[*a].min(parts[*b]), parts[*a].max(parts[*b]));
            parts.iter_mut().filter(|part| **part == merged).for_each(|part| *part = kept);
        }
    }
    let mut groups: BTreeMap<usize, Group> = BTreeMap::new();
    for position in dependencies_first(outcome) {
        groups.entry(parts[position]).or_default().choices.extend(choice(outcome, position));
    }
    for (position, bundle) in outcome.bundles.iter().enumerate() {
        let name = bundle.lane.map(|lane| outcome.universe.lanes[lane].want.name.clone());
        groups.entry(parts[position]).or_default().subscriptions.extend(name);
    }
    groups.into_values().filter(|group| !group.choices.is_empty()).collect()
}

/// The conditions for a safe split. Each lists alternative pairs of bundles, at least one of which must share a group.
fn conditions(outcome: &Outcome) -> Vec<Vec<Tie>> {
    let Outcome { universe, bundles, links, .. } = outcome;
    let pairs = |these: &[usize], those: &[usize]| -> Vec<Tie> {
        these.iter().flat_map(|this| those.iter().map(|that| (*this, *that))).collect()
    };
    let is_steady = |need: &_| (0..bundles.len()).any(|position| outcome.is_steady(position, need));
    let mut conditions = Vec::new();
    for link in links.iter().filter(|link| !is_steady(&link.need)) {
        let is_installed = bundles[link.dependent].is_installed();
        if is_installed && universe.is_met_now(&link.need) {
            // An installed CSV depends on this, so the upgrade that removes today's provider must be applied together
            // with a new provider.
            conditions.push(pairs(&outcome.leavers(&link.need), &link.providers));
        } else if !is_installed || link.providers.iter().all(|provider| outcome.is_dependency(*provider)) {
            // Group the dependent with a provider. That is not needed if one Subscription's upgrade stops providing it
            // in the same group in which another Subscription starts to, since it is then met at all times.
            let subscribed: Vec<_> = link.providers.iter().copied().filter(|it| !outcome.is_dependency(*it)).collect();
            let handovers = pairs(&outcome.leavers(&link.need), &subscribed);
            conditions.push([pairs(&[link.dependent], &link.providers), handovers].concat());
        }
    }
    for (position, bundle) in bundles.iter().enumerate() {
        let Some(old) = universe.predecessor(bundle) else { continue };
        // Until its upgrade is applied, the old CSV is still installed: it still conflicts with other bundles, and its
        // requirements must still be met.
        let conflicting = (0..bundles.len()).filter(|other| universe.clash(old, &bundles[*other]).is_some());
        conditions.extend(conflicting.map(|other| vec![(position, other)]));
        for need in universe.needs(old).iter().filter(|need| universe.is_met_now(need) && !is_steady(need)) {
            let providers = (0..bundles.len()).filter(|other| universe.names(need, &bundles[*other]));
            let remedies: Vec<_> = [position].into_iter().chain(providers).collect();
            conditions.push(pairs(&outcome.leavers(need), &remedies));
        }
    }
    conditions
}

fn dependencies_first(outcome: &Outcome) -> Vec<usize> {
    fn visit(outcome: &Outcome, position: usize, seen: &mut [bool], order: &mut Vec<usize>) {
        if std::mem::replace(&mut seen[position], true) {
            return;
        }
        if !outcome.bundles[position].is_installed() {
            let links = outcome.links.iter().filter(|link| link.dependent == position);
            links.flat_map(|link| &link.providers).for_each(|provider| visit(outcome, *provider, seen, order));
        }
        order.push(position);
    }
    let (mut seen, mut order) = (vec![false; outcome.bundles.len()], Vec::new());
    (0..outcome.bundles.len()).for_each(|position| visit(outcome, position, &mut seen, &mut order));
    order
}

fn choice(Outcome { universe, bundles, .. }: &Outcome, position: usize) -> Option<Choice> {
    let bundle = &bundles[position];
    let Origin::Listed { channel } = bundle.origin else { return None };
    Some(Choice {
        package: bundle.package.as_deref()?.to_owned(),
        csv: bundle.name.to_owned(),
        version: bundle.version.clone()?,
        channel: channel.to_owned(),
        source: universe.problem.sources[bundle.source?].id.clone(),
        replaces: universe.predecessor(bundle).map(|csv| csv.name.to_owned()),
        subscription: bundle.lane.map(|lane| universe.lanes[lane].want.name.clone()),
    })
}
