//! Generates small random problems, and states the rules of resolution independently of the resolver's code.

use std::fmt::Write;

use fastrand::Rng;

use crate::constraints::{gvk, of, package};

const PACKAGES: [char; 5] = ['a', 'b', 'c', 'd', 'e'];
const APIS: [char; 4] = ['W', 'X', 'Y', 'Z'];
/// The highest priority first.
pub const CATALOGS: [&str; 3] = ["olm/high", "olm/main", "olm/low"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    /// A package, with the lowest and highest version that is accepted.
    Package(char, u8, u8),
    Api(char),
    Label,
    Either(char, char),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub package: char,
    pub version: u8,
    /// `None` if it is installed.
    pub catalog: Option<usize>,
    gives: Option<char>,
    label: bool,
    deprecated: bool,
    /// Whether its skipRange covers all earlier versions.
    leaps: bool,
    pub needs: Vec<Test>,
    forbids: Option<char>,
}

pub struct Want {
    pub package: char,
    catalog: usize,
    stays: bool,
    at_most: Option<u8>,
}

pub struct Case {
    pub listed: Vec<Bundle>,
    pub installed: Vec<Bundle>,
    pub wants: Vec<Want>,
}

pub type World<'a> = Vec<&'a Bundle>;

impl Bundle {
    fn random(rng: &mut Rng, package: char, version: u8, catalog: Option<usize>) -> Self {
        let test = |rng: &mut Rng| {
            let (package, api, from) = (rng.choice(PACKAGES).unwrap(), rng.choice(APIS).unwrap(), rng.u8(1..=2));
            let range = Test::Package(package, from, rng.u8(from..=3));
            rng.choice([range, range, range, Test::Api(api), Test::Api(api), Test::Label]).unwrap()
        };
        let mut needs: Vec<_> = (0..rng.usize(0..=2)).map(|_| test(rng)).collect();
        let (other, api, kind) = (rng.choice(PACKAGES).unwrap(), rng.choice(APIS).unwrap(), rng.u8(..12));
        needs.extend((kind == 0).then_some(Test::Either(other, api)));
        let gives = rng.choice(APIS).filter(|_| rng.u8(..3) > 0);
        let [label, deprecated, leaps] = [3, 15, 3].map(|odds| rng.u8(..odds) == 0);
        let forbids = (kind == 1).then_some(other);
        Self { package, version, catalog, gives, label, deprecated, leaps, needs, forbids }
    }

    pub fn name(&self) -> String {
        format!("{}{}", self.package, self.version)
    }

    pub fn passes(&self, test: Test) -> bool {
        match test {
            Test::Package(package, from, to) => self.package == package && (from..=to).contains(&self.version),
            Test::Api(api) => self.gives == Some(api),
            Test::Label => self.label,
            Test::Either(package, api) => self.package == package || self.gives == Some(api),
        }
    }

    fn line(&self) -> String {
        let mut words = vec![self.name()];
        words.extend(self.gives.map(|api| format!("gives={api}")));
        words.extend(self.label.then(|| "label=l".to_owned()));
        words.extend(self.deprecated.then(|| "deprecated".to_owned()));
        words.extend(self.leaps.then(|| format!("skipRange=<{}.0.0", self.version)));
        let any_release = |name: char| package(&name.to_string(), ">=0.0.0");
        words.extend(self.needs.iter().map(|need| match *need {
            Test::Package(name, from, to) => {
                let versions: Vec<_> = (from..=to).map(|version| format!("{version}.x")).collect();
                format!("needs={name}:{}", versions.join("||"))
            }
            Test::Api(api) => format!("uses={api}"),
            Test::Label => "seeks=l".to_owned(),
            Test::Either(name, api) => format!("? {}", of("any", &[any_release(name), gvk(&api.to_string())])),
        }));
        words.extend(self.forbids.map(|name| format!("? {}", of("not", &[any_release(name)]))));
        words.join(" ")
    }
}

pub fn meets(world: &[&Bundle], test: Test) -> bool {
    world.iter().any(|bundle| bundle.passes(test))
}

impl Case {
    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut case = Self { listed: Vec::new(), installed: Vec::new(), wants: Vec::new() };
        for package in PACKAGES {
            let catalog = rng.usize(..3);
            for (catalog, count) in [(catalog, rng.u8(1..=3)), ((catalog + 1) % 3, rng.u8(..3) / 2)] {
                case.listed.extend((1..=count).map(|version| Bundle::random(rng, package, version, Some(catalog))));
            }
            if rng.u8(..5) < 2 {
                let version = 1 + rng.u8(..4) / 3;
                case.installed.push(Bundle::random(rng, package, version, None));
            }
            if rng.bool() {
                let at_most = (rng.u8(..6) == 0).then_some(2);
                case.wants.push(Want { package, catalog, stays: rng.u8(..8) == 0, at_most });
            }
        }
        rng.shuffle(&mut case.wants);
        case
    }

    pub fn scene(&self) -> String {
        let mut text = String::new();
        for (catalog, header) in [(1, ""), (0, "catalog olm/high priority=1;"), (2, "catalog olm/low priority=-1;")] {
            text += header;
            text.extend(self.listed.iter().filter(|it| it.catalog == Some(catalog)).map(|it| it.line() + ";\n"));
        }
        text.extend(self.installed.iter().map(|csv| format!("has {};\n", csv.line())));
        for Want { package, catalog, stays, at_most } in &self.wants {
            let range = at_most.map(|version| format!(" range=<={version}.0.0")).unwrap_or_default();
            let stays = if *stays { " stays" } else { "" };
            writeln!(text, "want {package} from={}{range}{stays};", CATALOGS[*catalog]).unwrap();
        }
        text
    }

    pub fn want(&self, package: char) -> Option<&Want> {
        self.wants.iter().find(|want| want.package == package)
    }

    /// The bundles that a package may end up at, the most preferred first. `None` means that it is not installed.
    pub fn options(&self, package: char) -> Vec<Option<&Bundle>> {
        let installed = self.installed.iter().find(|csv| csv.package == package);
        let is_option = |it: &&Bundle| match (self.want(package), installed) {
            (None, _) => installed.is_none(),
            (Some(want), _) if it.catalog != Some(want.catalog) || it.version > want.at_most.unwrap_or(9) => false,
            (Some(_), None) => true,
            (Some(want), Some(csv)) => {
                !want.stays && (it.version == csv.version + 1 || (it.leaps && it.version > csv.version))
            }
        };
        let listed = self.listed.iter().rev().filter(|it| it.package == package && !it.deprecated);
        listed.filter(is_option).map(Some).chain([installed]).collect()
    }

    /// Whether a set of bundles is valid: requirements are met and no two bundles conflict, apart from what was already
    /// broken among the installed CSVs.
    pub fn allows(&self, world: &[&Bundle]) -> bool {
        let was_met = |need| self.installed.iter().any(|csv| csv.passes(need));
        world.iter().all(|it| {
            let clashes = |other: &&Bundle| {
                other.package != it.package
                    && (it.catalog.is_some() || other.catalog.is_some())
                    && ((it.gives.is_some() && it.gives == other.gives) || it.forbids == Some(other.package))
            };
            let holds = |need: &Test| meets(world, *need) || (it.catalog.is_none() && !was_met(*need));
            it.needs.iter().all(holds) && !world.iter().any(clashes)
        })
    }

    /// Every valid set of bundles.
    pub fn worlds(&self) -> Vec<World<'_>> {
        let mut worlds = vec![World::new()];
        for options in PACKAGES.map(|package| self.options(package)) {
            let pairs = worlds.iter().flat_map(|world| options.iter().map(move |option| (world, *option)));
            worlds = pairs.map(|(world, option)| world.iter().copied().chain(option).collect()).collect();
        }
        worlds.retain(|world| self.allows(world));
        worlds
    }

    /// The catalog in which a bundle's dependencies are looked for first.
    pub fn home(&self, bundle: &Bundle) -> Option<usize> {
        bundle.catalog.or(self.want(bundle.package).map(|want| want.catalog))
    }
}
