//! Picks the most preferred of the possible solutions. The solver only says whether a solution exists. Each decision
//! here takes the best option that still has one, and is never revisited.
//!
//! The decisions come in this order: which Subscriptions can be satisfied, oldest first; then the bundle for each
//! Subscription; then the dependencies, breadth first.

use std::collections::BTreeMap;

use crate::bundle::Item;
use crate::outcome::Outcome;
use crate::solver::{Node, Solution, Terms};
use crate::universe::Universe;
use crate::words::list;
use crate::work::Exhausted;
use crate::{Failure, Problem, Resolution, explain, groups};

struct Search<'s, 'a> {
    universe: &'s Universe<'a>,
    /// The Subscriptions, by lane, that wait for a catalog to be loaded. They are left unchanged in this search.
    waiting: &'s BTreeMap<usize, Failure>,
    terms: Terms<'a>,
    /// The latest solution, which always satisfies `terms`.
    solution: Solution<'a>,
    /// By lane: why a Subscription could not be satisfied, or could not be upgraded.
    rejections: BTreeMap<usize, Rejection<'a>>,
}

enum Rejection<'a> {
    /// The search hit its work limit.
    Exhausted,
    /// The solver found no solution under these terms.
    Impossible(Terms<'a>),
}

pub fn run(problem: &Problem) -> Resolution {
    let universe = Universe::new(problem);
    let mut waiting = BTreeMap::new();
    loop {
        let mut search = Search::new(&universe, &waiting);
        search.admit();
        let bundles = search.choose();
        let outcome = Outcome::new(&universe, bundles, &search.terms.met);
        let more = outcome.waiting();
        if more.is_empty() {
            return search.report(&outcome);
        }
        waiting.extend(more);
    }
}

impl<'s, 'a> Search<'s, 'a> {
    fn new(universe: &'s Universe<'a>, waiting: &'s BTreeMap<usize, Failure>) -> Self {
        let lanes = universe.lanes.iter().enumerate();
        let frozen = lanes.map(|(at, lane)| waiting.contains_key(&at) || (lane.want.stays && lane.installed.is_some()));
        let met = vec![false; universe.lanes.len()];
        let terms = Terms { met, frozen: frozen.collect(), present: Vec::new(), better: None };
        Self { universe, waiting, terms, solution: universe.installed.iter().cloned().collect(), rejections: [].into() }
    }

    fn failure(&self, lane: usize) -> Option<&'s Failure> {
        self.universe.lanes[lane].failure.as_ref().or(self.waiting.get(&lane))
    }

    fn is_met(&self, lane: usize) -> bool {
        let (universe, lane) = (self.universe, &self.universe.lanes[lane]);
        let is_whole = |csv: &Item<'a>| universe.needs(csv).iter().all(|need| universe.is_met_now(need));
        lane.installed.as_ref().is_some_and(is_whole) || lane.steps().iter().any(|step| self.solution.contains(step))
    }

    fn admit(&mut self) {
        let lanes: Vec<_> = (0..self.universe.lanes.len()).filter(|lane| self.failure(*lane).is_none()).collect();
        // Usually all Subscriptions can be satisfied together, so try that in one search before going through them one
        // by one.
        let mut all = self.terms.clone();
        lanes.iter().for_each(|lane| all.met[*lane] = true);
        let is_settled = |lane: &usize| self.is_met(*lane) && self.universe.lanes[*lane].steps().is_empty();
        self.universe.work.renew();
        if !lanes.iter().all(is_settled)
            && let Ok(Some(solution)) = all.solve(self.universe, &Solution::new())
        {
            (self.terms, self.solution) = (all, solution);
            return;
        }
        for lane in lanes {
            self.universe.work.renew();
            self.terms.met[lane] = true;
            if !self.is_met(lane)
                && let Err(rejection) = self.attempt(self.terms.clone())
            {
                (self.terms.met[lane], self.terms.frozen[lane]) = (false, true);
                self.rejections.insert(lane, rejection);
            }
        }
    }

    fn attempt(&mut self, terms: Terms<'a>) -> Result<(), Rejection<'a>> {
        let solution = terms.solve(self.universe, &self.solution).map_err(|Exhausted| Rejection::Exhausted)?;
        self.solution = solution.ok_or(Rejection::Impossible(terms))?;
        Ok(())
    }

    /// Commits to the best option of `node` that has a solution. Also returns why a more preferred option was rejected,
    /// if one was.
    fn settle(&mut self, node: &Node<'a>) -> Option<(Item<'a>, Option<Rejection<'a>>)> {
        let (universe, options) = (self.universe, node.options(self.universe));
        loop {
            let accepts = |option: &Item| node.accepts(option, universe, &self.terms);
            let position = options.iter().position(|option| self.solution.contains(option) && accepts(option))?;
            let has_better = options[..position].iter().any(accepts);
            let better = || Terms { better: Some((node.clone(), position)), ..self.terms.clone() };
            let rejection = match has_better {
                true => match self.attempt(better()) {
                    Ok(()) => continue,
                    Err(rejection) => Some(rejection),
                },
                false => (position > 0 && matches!(node, Node::Lane(_))).then(|| Rejection::Impossible(better())),
            };
            self.terms.present.push(options[position].clone());
            return Some((options[position].clone(), rejection));
        }
    }

    /// Chooses every bundle that the namespace should end up with, including the installed CSVs that stay.
    fn choose(&mut self) -> Vec<Item<'a>> {
        let (universe, mut bundles) = (self.universe, Vec::new());
        for lane in 0..universe.lanes.len() {
            universe.work.renew();
            let Some((bundle, rejection)) = self.settle(&Node::Lane(lane)) else { continue };
            if bundle.is_installed() && !self.terms.frozen[lane] {
                self.rejections.extend(rejection.map(|rejection| (lane, rejection)));
            }
            bundles.push(bundle);
        }
        bundles.extend(universe.installed.iter().filter(|csv| csv.lane.is_none()).cloned());
        universe.work.renew();
        let mut next = 0;
        while let Some(dependent) = bundles.get(next) {
            for need in universe.binding_needs(dependent, &self.terms.met) {
                if !bundles.iter().any(|bundle| universe.names(&need, bundle)) {
                    bundles.extend(self.settle(&Node::Far(need)).map(|(bundle, _)| bundle));
                }
            }
            next += 1;
        }
        bundles
    }

    fn report(&self, outcome: &Outcome<'_, 'a>) -> Resolution {
        let mut resolution = Resolution { groups: groups::split(outcome), ..Resolution::default() };
        for (index, lane) in self.universe.lanes.iter().enumerate() {
            let name = lane.want.name.clone();
            let rejection = self.rejections.get(&index).map(|rejection| self.explain(index, rejection, outcome));
            if self.terms.met[index] {
                let why = rejection.or_else(|| lane.withheld.clone());
                resolution.withheld.extend(why.map(|why| (name, why)));
            } else {
                resolution.failures.extend(self.failure(index).cloned().or(rejection).map(|failure| (name, failure)));
            }
        }
        resolution
    }

    fn explain(&self, index: usize, rejection: &Rejection<'a>, outcome: &Outcome<'_, 'a>) -> Failure {
        let Rejection::Impossible(terms) = rejection else { return Failure::plain(Exhausted.to_string()) };
        self.universe.work.renew();
        if let Some(message) = self.held_up(index, terms) {
            return Failure::plain(message);
        }
        self.universe.work.renew();
        let lane = &self.universe.lanes[index];
        let options = if self.terms.met[index] { lane.steps() } else { &lane.options[..] };
        let options = if lane.want.stays && lane.installed.is_some() { lane.installed.as_slice() } else { options };
        explain::why_not(outcome, options, self.waiting)
    }

    /// If `terms` fails only because other Subscriptions' upgrades are on hold (`Want::stays`), returns a message that
    /// names those Subscriptions.
    fn held_up(&self, index: usize, terms: &Terms<'a>) -> Option<String> {
        let mut staying: Vec<_> = self.universe.lanes.iter().enumerate().collect();
        staying.retain(|(at, lane)| lane.want.stays && *at != index && self.failure(*at).is_none());
        staying.retain(|(_, lane)| lane.installed.is_some() && !lane.steps().is_empty());
        if staying.is_empty() {
            return None;
        }
        let mut freed = terms.clone();
        staying.iter().for_each(|(at, _)| freed.frozen[*at] = false);
        freed.present.retain(|bundle| !staying.iter().any(|(at, _)| bundle.lane == Some(*at)));
        let solution = freed.solve(self.universe, &self.solution).ok()??;
        let moves = staying.iter().filter_map(|(_, lane)| {
            let step = lane.steps().iter().find(|step| solution.contains(*step))?;
            Some(format!("Subscription {} to move from {} to {step}", lane.want.name, lane.installed.as_ref()?))
        });
        Some(format!(
            "It waits for {}, which is on hold just now. If this lasts, see what holds up that upgrade.",
            list(moves)
        ))
    }
}
