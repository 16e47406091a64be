//! Says why a bundle cannot be installed, once the solver has shown that it cannot.
//!
//! It adds the bundle and its dependencies one by one, and reports the first obstacle. It makes up to three passes,
//! each of which checks for conflicts with more of the other bundles. That way a cause that no other choice could
//! remove, such as a missing package, is reported before one that depends on a choice.

use std::collections::BTreeMap;

use crate::bundle::{Item, Slot};
use crate::outcome::Outcome;
use crate::requirement::Need;
use crate::universe::{Clash, Universe};
use crate::work::Exhausted;
use crate::{Failure, missing};

const LONGEST_CHAIN: usize = 6;

/// Which other bundles a pass checks for conflicts.
#[derive(Clone, Copy, PartialEq)]
enum Minding {
    Nothing,
    /// Only installed CSVs that cannot change, because they have no Subscription or no upgrade.
    Unchangeable,
    Everything,
}

struct Walk<'w, 'a> {
    universe: &'w Universe<'a>,
    waiting: &'w BTreeMap<usize, Failure>,
    minding: Minding,
    /// The bundle whose failure is being explained. The walk never replaces it with an upgrade.
    subject: &'w Item<'a>,
}

struct Obstacle {
    /// The chain of requirements that leads to the obstacle, the innermost first.
    chain: Vec<String>,
    failure: Failure,
}

pub fn why_not<'a>(outcome: &Outcome<'_, 'a>, options: &[Item<'a>], waiting: &BTreeMap<usize, Failure>) -> Failure {
    let universe = outcome.universe;
    let obstacle = |option: &Item<'a>| {
        [Minding::Nothing, Minding::Unchangeable, Minding::Everything].into_iter().find_map(|minding| {
            let present = if minding == Minding::Everything { &outcome.bundles } else { &universe.installed };
            Walk { universe, waiting, minding, subject: option }.add(option, &mut present.clone()).err()
        })
    };
    let Some(Obstacle { mut chain, failure }) = options.iter().find_map(obstacle) else {
        return Failure::plain("Its requirements conflict with those of other operators here. Use another namespace.");
    };
    chain.reverse();
    if chain.len() > LONGEST_CHAIN {
        let hidden = format!("That leads through {} more requirements.", chain.len() - 4);
        chain.splice(2..chain.len() - 2, [hidden]);
    }
    chain.push(failure.message);
    chain.extend((options.len() > 1).then(|| "No other candidate fits either.".to_owned()));
    Failure { message: chain.join(" "), ..failure }
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self { chain: Vec::new(), failure }
    }
}

impl From<String> for Obstacle {
    fn from(message: String) -> Self {
        Failure::plain(message).into()
    }
}

impl From<Exhausted> for Obstacle {
    fn from(why: Exhausted) -> Self {
        why.to_string().into()
    }
}

impl<'a> Walk<'_, 'a> {
    fn minds(&self, other: &Item) -> bool {
        let is_fixed = other.is_installed() && other.lane.is_none_or(|at| self.universe.lanes[at].steps().is_empty());
        self.minding == Minding::Everything || (self.minding == Minding::Unchangeable && is_fixed)
    }

    fn add(&self, bundle: &Item<'a>, present: &mut Vec<Item<'a>>) -> Result<(), Obstacle> {
        let universe = self.universe;
        universe.work.spend(50 + present.len())?;
        if bundle.is_withdrawn() {
            return Err(format!(
                "{bundle} is marked olm.deprecated in its catalog, and cannot be installed. Use another version or \
                 channel."
            )
            .into());
        }
        if let Some(objection) = universe.objection(bundle) {
            return Err(objection.into());
        }
        if let Some(flaw) = universe.needs(bundle).iter().find_map(|need| need.flaw()) {
            return Err(
                format!("{bundle} cannot be installed: {flaw}. Mend the catalog, or use another version.").into()
            );
        }
        if let Some((lane, failure)) = bundle.lane.and_then(|lane| self.waiting.get_key_value(&lane)) {
            return Err(missing::behind(&universe.lanes[*lane], failure).into());
        }
        let old = universe.predecessor(bundle).filter(|old| *old != self.subject && present.contains(old));
        present.retain(|other| Some(other) != old && other != bundle);
        for other in present.iter().filter(|other| self.minds(other)) {
            if let Some(clash) = universe.clash(bundle, other) {
                return Err(self.describe(bundle, other, &clash, present).into());
            }
        }
        present.push(bundle.clone());
        for ban in universe.bans(bundle).iter().filter(|ban| ban.too_costly.get() && !bundle.is_installed()) {
            self.supply(ban, present).map_err(|obstacle| obstacle.under(bundle, ban))?;
        }
        for need in universe.needs(bundle) {
            self.supply(&need, present).map_err(|obstacle| obstacle.under(bundle, &need))?;
        }
        old.map_or(Ok(()), |old| self.make_up_for(old, bundle, present))
    }

    fn supply(&self, need: &Need<'a>, present: &mut Vec<Item<'a>>) -> Result<(), Obstacle> {
        let universe = self.universe;
        if need.forbids {
            return Err(missing::why(universe, need).into());
        }
        if present.iter().any(|other| universe.names(need, other)) {
            return Ok(());
        }
        let mut first = None;
        // An installed CSV that is not in `present` has been replaced by an upgrade. Try it last, since any other
        // candidate's obstacle is more informative.
        let (replaced, near): (Vec<_>, Vec<_>) = universe.near(need).iter().partition(|it| it.is_installed());
        for candidate in near.into_iter().chain(universe.far(need)).chain(replaced) {
            if let Err(exhausted) = universe.work.spend(0) {
                return Err(first.unwrap_or(exhausted.into()));
            }
            if universe.names(need, candidate) {
                let mut with = present.clone();
                match self.add(candidate, &mut with) {
                    Ok(()) => {
                        *present = with;
                        return Ok(());
                    }
                    Err(obstacle) => first.get_or_insert(obstacle),
                };
            }
        }
        Err(first.unwrap_or_else(|| missing::why(universe, need).into()))
    }

    /// Checks that every requirement that `old` meets today can still be met once `new` has replaced it.
    fn make_up_for(&self, old: &Item<'a>, new: &Item<'a>, present: &mut Vec<Item<'a>>) -> Result<(), Obstacle> {
        let strict = Walk { minding: Minding::Everything, ..*self };
        for other in present.clone().iter().filter(|other| self.minds(other)) {
            for need in self.universe.needs(other).iter().filter(|need| self.universe.names(need, old)) {
                strict.supply(need, present).map_err(|_| {
                    format!(
                        "{} needs {need}, which {old} meets and {new} does not. Upgrade or remove {other} first.",
                        self.introduce(other)
                    )
                })?;
            }
        }
        Ok(())
    }

    fn introduce(&self, bundle: &Item) -> String {
        match bundle.lane {
            Some(lane) => format!("{bundle} (Subscription {})", self.universe.lanes[lane].want.name),
            None if bundle.is_installed() => format!("{bundle} (installed, with no Subscription)"),
            None => bundle.to_string(),
        }
    }

    fn describe(&self, bundle: &Item<'a>, other: &Item<'a>, clash: &Clash, present: &[Item<'a>]) -> String {
        let (universe, conflicting) = (self.universe, self.introduce(other));
        let cause = match clash {
            Clash::Slot(Slot::Api(api)) => {
                format!(
                    "{bundle} and {conflicting} both provide API {api}, and a namespace may have only one provider."
                )
            }
            Clash::Slot(Slot::Package(package)) => {
                format!("{bundle} and {conflicting} are both of package {package}, and a namespace may have only one.")
            }
            Clash::Slot(Slot::Name(_)) => format!("The name {bundle} is taken by {conflicting}."),
            Clash::Forbidden(holder, ban) if holder == bundle => {
                format!("{bundle} forbids {conflicting}: it needs {ban}.")
            }
            Clash::Forbidden(_, ban) => format!("{conflicting} forbids {bundle}: it needs {ban}."),
        };
        let reliance = present.iter().find_map(|dependent| {
            let needs = universe.needs(dependent);
            let need = needs.iter().find(|need| universe.names(need, other) && !universe.names(need, bundle))?;
            Some(format!(" {other} is there for {}, which needs {need}.", self.introduce(dependent)))
        });
        let reliance = reliance.unwrap_or_default();
        format!("{cause}{reliance} Choose other versions, remove one of the operators, or use another namespace.")
    }
}

impl Obstacle {
    fn under(mut self, dependent: &Item, need: &Need) -> Self {
        self.chain.push(format!("{dependent} needs {need}."));
        self
    }
}
