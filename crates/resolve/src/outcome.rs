//! The bundles that the namespace should end up with, and which of them meet each requirement.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use crate::Failure;
use crate::bundle::Item;
use crate::requirement::Need;
use crate::universe::Universe;

pub struct Outcome<'o, 'a> {
    pub universe: &'o Universe<'a>,
    /// The Subscriptions' bundles, the other installed CSVs, and then new dependencies.
    pub bundles: Vec<Item<'a>>,
    pub links: Vec<Link<'a>>,
    /// For each bundle, the indexes into `links` of the requirements that it meets.
    serves: Vec<Vec<usize>>,
}

/// A requirement, with the bundle that has it and those that meet it as indexes into [`Outcome::bundles`].
pub struct Link<'a> {
    pub dependent: usize,
    pub need: Rc<Need<'a>>,
    pub providers: Vec<usize>,
}

impl<'o, 'a> Outcome<'o, 'a> {
    /// Links requirements to their providers, and drops each new dependency that a later choice has made unnecessary.
    pub fn new(universe: &'o Universe<'a>, bundles: Vec<Item<'a>>, restore: &[bool]) -> Self {
        let whole = Self::linked(universe, bundles, restore);
        let mut dropped = HashSet::new();
        for position in (0..whole.bundles.len()).rev().filter(|position| whole.is_dependency(*position)) {
            let mut without = dropped.clone();
            if whole.take_out(position, &mut without).is_empty() {
                dropped = without;
            }
        }
        if dropped.is_empty() {
            return whole;
        }
        let kept = whole.bundles.into_iter().enumerate().filter(|(position, _)| !dropped.contains(position));
        Self::linked(universe, kept.map(|(_, bundle)| bundle).collect(), restore)
    }

    fn linked(universe: &'o Universe<'a>, bundles: Vec<Item<'a>>, restore: &[bool]) -> Self {
        let (mut links, mut serves) = (Vec::new(), vec![Vec::new(); bundles.len()]);
        for (dependent, bundle) in bundles.iter().enumerate() {
            for need in universe.binding_needs(bundle, restore) {
                let providers: Vec<_> = (0..bundles.len()).filter(|at| universe.names(&need, &bundles[*at])).collect();
                providers.iter().for_each(|provider| serves[*provider].push(links.len()));
                links.push(Link { dependent, need, providers });
            }
        }
        Self { universe, bundles, links, serves }
    }

    pub fn is_dependency(&self, position: usize) -> bool {
        self.bundles[position].lane.is_none() && !self.bundles[position].is_installed()
    }

    /// Whether `need` is met at `position` both before and after the change: by a CSV that stays, or by both an upgrade
    /// and the CSV that it replaces.
    pub fn is_steady(&self, position: usize, need: &Need) -> bool {
        let bundle = &self.bundles[position];
        let today = self.universe.predecessor(bundle).or(bundle.is_installed().then_some(bundle));
        today.is_some_and(|today| self.universe.names(need, today) && self.universe.names(need, bundle))
    }

    /// The positions of the upgrades that replace a CSV which meets `need` today.
    pub fn leavers(&self, need: &Need) -> Vec<usize> {
        let leaves = |bundle| self.universe.predecessor(bundle).is_some_and(|csv| self.universe.names(need, csv));
        (0..self.bundles.len()).filter(|position| leaves(&self.bundles[*position])).collect()
    }

    /// Simulates removing a bundle: adds it to `gone`, along with the new dependencies whose requirements would then be
    /// unmet. Returns the requirements that this breaks for installed CSVs and for Subscriptions' bundles.
    fn take_out(&self, position: usize, gone: &mut HashSet<usize>) -> Vec<&Link<'a>> {
        let (mut pending, mut broken) = (vec![position], Vec::new());
        while let Some(position) = pending.pop() {
            if !gone.insert(position) {
                continue;
            }
            for link in self.serves[position].iter().map(|link| &self.links[*link]) {
                if link.providers.iter().all(|at| gone.contains(at) && !self.is_steady(*at, &link.need)) {
                    match self.is_dependency(link.dependent) {
                        true => pending.push(link.dependent),
                        false => broken.push(link),
                    }
                }
            }
        }
        broken
    }

    /// The Subscriptions, by lane, whose change relies on a placeholder for a catalog that has not been loaded yet.
    pub fn waiting(&self) -> BTreeMap<usize, Failure> {
        let mut waiting = BTreeMap::new();
        for (position, guess) in self.bundles.iter().enumerate().filter(|(_, bundle)| bundle.is_unread()) {
            let (Some(source), Some(link)) = (guess.source, self.serves[position].first()) else { continue };
            let (id, link) = (&self.universe.problem.sources[source].id, &self.links[*link]);
            let message = format!(
                "{} needs {}. That may have to come from catalog {id}, which has not been read yet. If this lasts, \
                 see that CatalogSource's status, or delete it.",
                self.bundles[link.dependent], link.need
            );
            let (mut gone, mut pending) = (HashSet::new(), vec![position]);
            while let Some(position) = pending.pop() {
                for link in self.take_out(position, &mut gone) {
                    let is_kept = self.bundles[link.dependent].is_installed() && self.universe.is_met_now(&link.need);
                    for cause in if is_kept { self.leavers(&link.need) } else { vec![link.dependent] } {
                        let failure = Failure::awaiting(id, &message);
                        waiting.extend(self.bundles[cause].lane.map(|lane| (lane, failure)));
                        pending.extend((!self.bundles[cause].is_installed()).then_some(cause));
                    }
                }
            }
        }
        waiting
    }
}
