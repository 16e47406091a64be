//! The bundles and requirements of one resolution. Catalogs are read only as far as a requirement leads into them.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use bundle_schema::Dependency;
use bundle_schema::catalog::{Catalog, Package};

use crate::bundle::{Bundle, Item, Origin, Slot};
use crate::lane::{self, Lane};
use crate::requirement::{Clue, Need};
use crate::rules::Rules;
use crate::steps::Route;
use crate::work::Work;
use crate::{Failure, Problem, Source};

type Cache<K, V> = RefCell<HashMap<K, Rc<V>>>;

pub struct Universe<'a> {
    pub problem: &'a Problem<'a>,
    /// The namespace's CSVs and then those of other namespaces, each sorted by name.
    pub installed: Vec<Item<'a>>,
    pub lanes: Vec<Lane<'a>>,
    pub work: Work,
    rules: Rules,
    last_id: Cell<usize>,
    needs: Cache<(*const Dependency, Option<usize>), Need<'a>>,
    offers: Cache<(usize, &'a str), [Item<'a>]>,
    /// By the bundle's id.
    objections: RefCell<HashMap<usize, Option<Failure>>>,
}

/// Why two bundles cannot be in one namespace.
pub enum Clash<'a> {
    Slot(Slot<'a>),
    /// This bundle has a negative constraint that forbids the other.
    Forbidden(Item<'a>, Rc<Need<'a>>),
}

impl<'a> Universe<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Self {
        let (installed, lanes, work, rules, last_id, needs, offers, objections) = Default::default();
        let mut universe = Self { problem, installed, lanes, work, rules, last_id, needs, offers, objections };
        let mut csvs: Vec<_> = problem.installed.iter().map(|csv| Bundle::installed(universe.next_id(), csv)).collect();
        csvs.sort_by_key(|csv| csv.name);
        lane::adopt(problem, &mut csvs);
        let mut others: Vec<_> =
            problem.elsewhere.iter().map(|csv| Bundle::elsewhere(universe.next_id(), csv)).collect();
        others.sort_by_key(|csv| csv.name);
        universe.installed = csvs.into_iter().chain(others).map(Rc::new).collect();
        let own = |index| universe.installed.iter().find(|csv| csv.lane == Some(index)).cloned();
        let lane = |index| Lane::new(problem, index, own(index), &universe.work, || universe.next_id());
        universe.lanes = (0..problem.wants.len()).map(lane).collect();
        universe
    }

    pub fn next_id(&self) -> usize {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    pub fn names(&self, need: &Need, bundle: &Bundle) -> bool {
        need.names(bundle, &self.rules, &self.work)
    }

    /// Why a catalog's bundle cannot run at the site. This reads a file, so ask only of a bundle that would be chosen.
    pub fn objection(&self, bundle: &Bundle) -> Option<Failure> {
        let site = self.problem.site.filter(|_| !bundle.is_installed())?;
        let judge = || {
            let catalog = self.problem.sources[bundle.source?].content?;
            let listing = catalog.package(bundle.package.as_ref()?)?.bundle(bundle.name)?;
            site.objection(bundle.name, &catalog.metadata(listing))
        };
        self.objections.borrow_mut().entry(bundle.id).or_insert_with(judge).clone()
    }

    fn requirements(&self, bundle: &Item<'a>) -> impl Iterator<Item = Rc<Need<'a>>> {
        bundle.requires.iter().map(|dependency| {
            let new = || Rc::new(Need::new(self.next_id(), dependency.clone(), bundle.clone()));
            self.needs.borrow_mut().entry((Arc::as_ptr(dependency), bundle.source)).or_insert_with(new).clone()
        })
    }

    /// The requirements that other bundles must meet for `bundle`. This leaves out negative constraints, and
    /// requirements that it meets itself.
    pub fn needs(&self, bundle: &Item<'a>) -> Vec<Rc<Need<'a>>> {
        self.requirements(bundle).filter(|need| !need.forbids && !self.names(need, bundle)).collect()
    }

    /// The requirements of `bundle` that a solution must meet. If an installed CSV has a requirement that is unmet
    /// today, that counts only if `restore` is set for its Subscription's lane.
    pub fn binding_needs(&self, bundle: &Item<'a>, restore: &[bool]) -> Vec<Rc<Need<'a>>> {
        let all = !bundle.is_installed() || bundle.lane.is_some_and(|lane| restore[lane]);
        self.needs(bundle).into_iter().filter(|need| all || self.is_met_now(need)).collect()
    }

    pub fn bans(&self, bundle: &Item<'a>) -> Vec<Rc<Need<'a>>> {
        self.requirements(bundle).filter(|need| need.forbids).collect()
    }

    pub fn is_met_now(&self, need: &Need) -> bool {
        self.installed.iter().any(|csv| self.names(need, csv))
    }

    /// The installed CSV that `bundle` would replace.
    pub fn predecessor(&self, bundle: &Bundle) -> Option<&Item<'a>> {
        self.lanes[bundle.lane?].installed.as_ref().filter(|_| !bundle.is_installed())
    }

    /// Why two bundles cannot both be installed, if they cannot. A conflict between two installed CSVs is ignored,
    /// because the resolver cannot undo it.
    pub fn clash(&self, a: &Item<'a>, b: &Item<'a>) -> Option<Clash<'a>> {
        if a == b || (a.is_installed() && b.is_installed()) {
            return None;
        }
        let forbids = |holder: &Item<'a>, other: &Item<'a>| {
            let ban = self.bans(holder).into_iter().find(|ban| self.names(ban, other))?;
            Some(Clash::Forbidden(holder.clone(), ban))
        };
        self.work.note(a.provides.len() + b.provides.len());
        let slots: HashSet<_> = b.slots().collect();
        a.slots().find(|slot| slots.contains(slot)).map(Clash::Slot).or_else(|| forbids(a, b)).or_else(|| forbids(b, a))
    }

    /// The installed CSVs and the Subscriptions' candidates that `need` selects. Using one of these adds no new
    /// dependency.
    pub fn near<'n>(&self, need: &'n Need<'a>) -> &'n [Item<'a>] {
        need.near.get_or_init(|| {
            let all = self.installed.iter().chain(self.lanes.iter().flat_map(Lane::steps));
            all.filter(|bundle| self.names(need, bundle)).cloned().collect()
        })
    }

    /// The catalog bundles that `need` may select as a new dependency, the most preferred first. The caller must still
    /// test each with `names`.
    pub fn far<'n>(&self, need: &'n Need<'a>) -> &'n [Item<'a>] {
        need.far.get_or_init(|| {
            let mut found = Vec::new();
            for (index, source) in self.ranked(need.dependent.source) {
                let Some(catalog) = source.content else {
                    let unread = || Bundle::blank(self.next_id(), Origin::Unread { need: need.id }, Some(index));
                    found.extend(self.may_hold(source, need).then(|| Rc::new(unread())));
                    continue;
                };
                let mut others = Vec::new();
                for package in packages(catalog, need).into_iter().filter(|package| self.is_free(&package.name)) {
                    let default = Origin::Listed { channel: &package.default_channel };
                    for bundle in self.offers(index, package).iter() {
                        if bundle.origin == default { &mut found } else { &mut others }.push(bundle.clone());
                    }
                }
                found.append(&mut others);
            }
            self.work.note(found.len());
            found
        })
    }

    pub fn ranked(&self, first: Option<usize>) -> Vec<(usize, &'a Source<'a>)> {
        let mut sources: Vec<_> = self.problem.sources.iter().enumerate().collect();
        sources.sort_by_key(|&(index, Source { id, priority, .. })| {
            (Some(index) != first, Reverse(*priority), id.namespace != self.problem.namespace, &id.name, &id.namespace)
        });
        sources
    }

    pub fn lane_of(&self, package: &str) -> Option<&Lane<'a>> {
        self.lanes.iter().find(|lane| lane.want.package == package)
    }

    /// Whether a package may be added as a new dependency. One that has a Subscription is installed only through that
    /// Subscription, and one that is installed without a Subscription is left as it is.
    fn is_free(&self, package: &str) -> bool {
        self.lane_of(package).is_none() && !self.installed.iter().any(|csv| csv.package.as_deref() == Some(package))
    }

    fn may_hold(&self, unread: &Source, need: &Need) -> bool {
        let may_come = |clue: &Clue| match clue {
            Clue::Package(name) => {
                self.is_free(name) || self.lane_of(name).is_some_and(|it| it.want.source == unread.id)
            }
            Clue::Api(_) => true,
        };
        !need.forbids && need.clues().is_none_or(|clues| clues.iter().any(may_come))
    }

    fn offers(&self, source: usize, package: &'a Package) -> Rc<[Item<'a>]> {
        let read = || {
            let mut seen = HashSet::new();
            let stops = Route::new(package, "").into_iter().flat_map(|route| route.ordered);
            let stops = stops.filter(|stop| seen.insert(&stop.listing.name));
            stops.map(|it| Rc::new(Bundle::listed(self.next_id(), source, package, it.channel, it.listing))).collect()
        };
        self.offers.borrow_mut().entry((source, &package.name)).or_insert_with(read).clone()
    }
}

/// The packages that may hold a bundle which `need` selects, sorted by name.
pub fn packages<'a>(catalog: &'a Catalog, need: &Need) -> Vec<&'a Package> {
    let Some(clues) = need.clues() else { return catalog.packages().iter().collect() };
    let mut found = Vec::new();
    for clue in &clues {
        match clue {
            Clue::Package(name) => found.extend(catalog.package(name)),
            Clue::Api(api) => found.extend(catalog.providers(api)),
        }
    }
    found.sort_by_key(|package| &package.name);
    found.dedup_by_key(|package| package.name.clone());
    found
}
