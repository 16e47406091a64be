//! Asks pubgrub whether there is a set of bundles that meets every requirement and has no conflict.
//!
//! The problem is encoded as pubgrub packages ([`Node`]). A Subscription or a requirement is a package whose versions
//! are the indexes of its candidates. A bundle is a package with two versions, absent and present. A [`Slot`], such as
//! a provided API, is a package too: each bundle that has it depends on it at a version equal to the bundle's id, so
//! two such bundles conflict.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use pubgrub::{Dependencies, DependencyProvider, PackageResolutionStatistics, PubGrubError, Ranges};

use crate::bundle::{Item, Slot};
use crate::requirement::Need;
use crate::universe::Universe;
use crate::work::Exhausted;

const ABSENT: usize = 0;
const PRESENT: usize = 1;
const STEP_COST: usize = 5;
const CONFLICT_COST: usize = 20;
const MOST_NEW_DEPENDENCIES: usize = 1000;

pub type Solution<'a> = HashSet<Item<'a>>;
type Pin<'a> = (Node<'a>, Ranges<usize>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Node<'a> {
    Root,
    Lane(usize),
    /// A requirement. Its versions are the candidates from `Universe::near`, plus a last one that depends on `Far`, so
    /// catalogs are searched only if none of those fits.
    Need(Rc<Need<'a>>),
    /// The same requirement, met by a new dependency. Its versions are the candidates from `Universe::far`.
    Far(Rc<Need<'a>>),
    Bundle(Item<'a>),
    Slot(Slot<'a>),
}

/// Extra conditions for one run of the solver, on top of the bundles' own requirements and conflicts.
#[derive(Clone)]
pub struct Terms<'a> {
    /// By lane: whether the Subscription must be satisfied. One that need not be may still change, if another bundle
    /// requires that.
    pub met: Vec<bool>,
    /// By lane: whether the Subscription must keep what it has, with no install or upgrade.
    pub frozen: Vec<bool>,
    pub present: Vec<Item<'a>>,
    /// Restricts this node to its first so many options, to test whether a more preferred one is possible.
    pub better: Option<(Node<'a>, usize)>,
}

struct Provider<'p, 'a> {
    universe: &'p Universe<'a>,
    terms: &'p Terms<'a>,
    /// An earlier solution. Its bundles are tried first, so that the parts that are already solved need no new search.
    hint: &'p Solution<'a>,
    conflicts: RefCell<HashMap<Node<'a>, u32>>,
}

impl<'a> Terms<'a> {
    pub fn allows(&self, bundle: &Item) -> bool {
        bundle.is_installed() || !(bundle.is_withdrawn() || bundle.lane.is_some_and(|lane| self.frozen[lane]))
    }

    pub fn solve(&self, universe: &Universe<'a>, hint: &Solution<'a>) -> Result<Option<Solution<'a>>, Exhausted> {
        let provider = Provider { universe, terms: self, hint, conflicts: RefCell::default() };
        let selected = match pubgrub::resolve(&provider, Node::Root, PRESENT) {
            Ok(selected) => selected,
            Err(PubGrubError::NoSolution(_)) => return Ok(None),
            Err(_) => return Err(Exhausted),
        };
        let bundles = selected.into_iter().filter_map(|selection| match selection {
            (Node::Bundle(bundle), PRESENT) => Some(bundle),
            _ => None,
        });
        let solution: Solution = bundles.collect();
        let added = solution.iter().filter(|bundle| bundle.lane.is_none() && !bundle.is_installed()).count();
        if added > MOST_NEW_DEPENDENCIES { Err(Exhausted) } else { Ok(Some(solution)) }
    }
}

impl<'a> Node<'a> {
    pub fn options<'n>(&'n self, universe: &'n Universe<'a>) -> &'n [Item<'a>] {
        match self {
            Self::Lane(lane) => &universe.lanes[*lane].options,
            Self::Need(need) => universe.near(need),
            Self::Far(need) => universe.far(need),
            Self::Root | Self::Bundle(_) | Self::Slot(_) => &[],
        }
    }

    /// Whether one of its options is worth trying.
    pub fn accepts(&self, option: &Item, universe: &Universe, terms: &Terms) -> bool {
        terms.allows(option)
            && !matches!(self, Self::Far(need) if !universe.names(need, option))
            && universe.objection(option).is_none()
    }
}

fn pin<'a>(bundle: &Item<'a>, state: usize) -> Pin<'a> {
    (Node::Bundle(bundle.clone()), Ranges::singleton(state))
}

impl<'a> Provider<'_, 'a> {
    fn of_root(&self) -> Vec<Pin<'a>> {
        let Self { universe, terms, .. } = self;
        let lanes = universe.lanes.iter().enumerate().filter(|(at, lane)| terms.met[*at] || lane.installed.is_some());
        let fixed = universe.installed.iter().filter(|csv| csv.lane.is_none()).chain(&terms.present);
        let better = terms.better.iter().map(|(node, count)| (node.clone(), Ranges::strictly_lower_than(*count)));
        let lanes = lanes.map(|(at, _)| (Node::Lane(at), Ranges::full()));
        lanes.chain(fixed.map(|bundle| pin(bundle, PRESENT))).chain(better).collect()
    }

    /// The pubgrub dependencies of a bundle that is present. `None` if it cannot be installed, because one of its
    /// negative constraints is too costly to evaluate.
    fn of_bundle(&self, bundle: &Item<'a>) -> Result<Option<Vec<Pin<'a>>>, Exhausted> {
        let universe = self.universe;
        // All installed CSVs use version 0 of a slot, so that an existing conflict between two of them does not make
        // the whole namespace unsolvable.
        let holder = if bundle.is_installed() { 0 } else { bundle.id };
        let mut pins: Vec<Pin> = bundle.slots().map(|slot| (Node::Slot(slot), Ranges::singleton(holder))).collect();
        if let Some(lane) = bundle.lane {
            let position = universe.lanes[lane].options.iter().position(|option| option == bundle);
            pins.extend(position.map(|position| (Node::Lane(lane), Ranges::singleton(position))));
        }
        let needs = universe.binding_needs(bundle, &self.terms.met);
        pins.extend(needs.into_iter().map(|need| (Node::Need(need), Ranges::full())));
        for ban in universe.bans(bundle) {
            for other in universe.near(&ban).iter().chain(universe.far(&ban)) {
                universe.work.spend(0)?;
                if other != bundle && !(other.is_installed() && bundle.is_installed()) && universe.names(&ban, other) {
                    pins.push(pin(other, ABSENT));
                }
            }
            if ban.too_costly.get() && !bundle.is_installed() {
                return Ok(None);
            }
        }
        Ok(Some(pins))
    }
}

impl<'a> DependencyProvider for Provider<'_, 'a> {
    type P = Node<'a>;
    type V = usize;
    type VS = Ranges<usize>;
    type Priority = u8;
    type M = &'static str;
    type Err = Exhausted;

    /// Among nodes of equal priority, pubgrub decides the one that it encountered first.
    fn prioritize(&self, node: &Node<'a>, _: &Ranges<usize>, statistics: &PackageResolutionStatistics) -> u8 {
        // Count conflicts against the work limit: each adds a learned clause, which slows down every later step.
        let count = statistics.conflict_count();
        if count > 0 {
            let before = self.conflicts.borrow_mut().insert(node.clone(), count).unwrap_or(0);
            self.universe.work.note((count - before) as usize * CONFLICT_COST);
        }
        match node {
            Node::Root | Node::Bundle(_) => 4,
            Node::Lane(_) => 3,
            Node::Far(_) => 2,
            Node::Need(_) => 1,
            Node::Slot(_) => 0,
        }
    }

    fn choose_version(&self, node: &Node<'a>, range: &Ranges<usize>) -> Result<Option<usize>, Exhausted> {
        if matches!(node, Node::Root | Node::Bundle(_) | Node::Slot(_)) {
            return Ok(range.as_singleton().copied());
        }
        let options = node.options(self.universe);
        self.universe.work.spend(options.len() / 4)?;
        let all = options.iter().enumerate();
        for (position, option) in all.clone().filter(|(_, option)| self.hint.contains(*option)).chain(all) {
            self.universe.work.spend(0)?;
            if range.contains(&position) && node.accepts(option, self.universe, self.terms) {
                return Ok(Some(position));
            }
        }
        Ok((matches!(node, Node::Need(_)) && range.contains(&options.len())).then_some(options.len()))
    }

    fn get_dependencies(
        &self,
        node: &Node<'a>,
        version: &usize,
    ) -> Result<Dependencies<Node<'a>, Ranges<usize>, &'static str>, Exhausted> {
        let pins = match (node, node.options(self.universe).get(*version)) {
            (_, Some(option)) => vec![pin(option, PRESENT)],
            (Node::Root, _) => self.of_root(),
            (Node::Need(need), _) => vec![(Node::Far(need.clone()), Ranges::full())],
            (Node::Bundle(bundle), _) if *version == PRESENT => match self.of_bundle(bundle)? {
                Some(pins) => pins,
                None => return Ok(Dependencies::Unavailable("its constraint costs too much")),
            },
            _ => Vec::new(),
        };
        self.universe.work.spend(pins.len() * STEP_COST)?;
        Ok(Dependencies::Available(pins.into_iter().collect()))
    }

    fn should_cancel(&self) -> Result<(), Exhausted> {
        self.universe.work.spend(STEP_COST)
    }
}

impl fmt::Display for Node<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, out)
    }
}
