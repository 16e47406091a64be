//! A Subscription, with the CSVs that are its operator's.

use bundle_schema::Range;
use bundle_schema::catalog::{Package, RawProperty};
use marline_model::typed::{Csv, Subscription};
use marline_model::{Key, Phase, Problem, Reason, View, names};
use marline_plan::{Lineage, package};
use marline_resolve::{Installed, SourceId, Want};
use serde_json::{Value, json};

use crate::LoadedCatalog;

pub struct Subscriber<'a> {
    pub subscription: &'a Subscription,
    /// Oldest first. There are several during an upgrade.
    pub csvs: Vec<&'a Csv>,
    pub loaded: Option<&'a LoadedCatalog>,
    /// An error is about either of marline's annotations.
    pub range: Result<Option<Range>, Problem>,
    /// For a dependency's Subscription, the Manual one whose approval it shares. See [`crate::dependents`].
    pub waits_with: Option<&'a str>,
}

impl<'a> Subscriber<'a> {
    /// A CSV of the package is adopted, however it came to be there.
    pub fn of(subscription: &'a Subscription, loaded_catalogs: &[&'a LoadedCatalog], view: &View<'a>) -> Self {
        let mut subscriber =
            Self { subscription, csvs: Vec::new(), loaded: None, range: range(subscription), waits_with: None };
        let key = subscription.catalog();
        subscriber.loaded = loaded_catalogs.iter().copied().find(|loaded| loaded.source.key == key);

        let is_of_package = |csv: &&Csv| match package::stated(csv) {
            Some(package) => package == subscriber.package(),
            None => {
                subscription.follows(csv)
                    || subscriber.listed().is_some_and(|listed| listed.bundle(csv.name()).is_some())
            }
        };
        let csvs = view.list(subscription.namespace()).into_iter().filter(is_of_package);
        let own = csvs.min_by_key(|csv| (!subscription.follows(csv), csv.created()));
        subscriber.csvs = own.map(|csv| Lineage::of(csv, view).members).unwrap_or_default();
        subscriber
    }

    pub fn name(&self) -> &'a str {
        self.subscription.name()
    }

    pub fn package(&self) -> &'a str {
        self.subscription.package()
    }

    pub fn source(&self) -> SourceId {
        let Key { namespace, name, .. } = self.subscription.catalog();
        SourceId { namespace, name }
    }

    /// The package in the Subscription's catalog.
    pub fn listed(&self) -> Option<&'a Package> {
        self.loaded?.content.as_ref()?.package(self.package())
    }

    pub fn installed(&self) -> Option<&'a Csv> {
        newest(&self.csvs)
    }

    /// Whether its CSV exists, and has neither succeeded nor failed yet.
    pub fn is_coming_up(&self) -> bool {
        self.installed().is_some_and(|csv| !matches!(csv.phase(), Some(Phase::Succeeded | Phase::Failed)))
    }

    pub fn is_manual(&self) -> bool {
        self.subscription.is_manual() || self.waits_with.is_some()
    }

    /// Whether it neither waits for its neighbours' approval nor makes them wait.
    pub fn is_apart(&self) -> bool {
        self.subscription.annotation(names::APPROVAL_SCOPE) == Some("subscription") || self.waits_with.is_some()
    }

    pub fn is_upgrade_failed(&self) -> bool {
        self.csvs.len() > 1 && self.installed().is_some_and(|csv| csv.is_in(Phase::Failed))
    }

    /// One step at a time: each version gets to run, and to migrate its data, before the next comes.
    pub fn is_busy(&self, fails_forward: bool) -> bool {
        let Some(csv) = self.installed() else { return false };
        let is_starting = matches!(csv.phase(), None | Some(Phase::InstallReady | Phase::Installing));
        csv.is_deleting() || is_starting || self.csvs.len() > 1 && !(fails_forward && self.is_upgrade_failed())
    }

    pub fn want(&self, fails_forward: bool) -> Want {
        // A version range that cannot be read admits no version, not even for an operator that depends on this one.
        let range = self.range.clone().unwrap_or_else(|_| "<0.0.0-0".parse().ok());
        let named = self.subscription.channel();
        // A CSV that was deleted comes back in the version that it had, and never as the older `startingCSV`.
        let lost = self.subscription.installed_csv().unwrap_or_default();
        let is_offered = self.listed().is_some_and(|package| {
            let mut channels =
                package.channels.iter().filter(|channel| named.is_none_or(|name| *name == *channel.name));
            let is_in_range = |version| range.as_ref().is_none_or(|range| range.contains(version));
            channels.any(|channel| channel.entry(lost).is_some())
                && package.bundle(lost).is_some_and(|bundle| is_in_range(&bundle.version))
        });
        Want {
            name: self.name().into(),
            package: self.package().into(),
            channel: named.unwrap_or_default().into(),
            source: self.source(),
            starting_csv: match lost {
                "" => self.subscription.starting_csv(),
                _ if is_offered => lost,
                _ => "",
            }
            .into(),
            range,
            installed: self.installed().map(|csv| csv.name().into()),
            stays: self.is_busy(fails_forward),
        }
    }
}

fn range(subscription: &Subscription) -> Result<Option<Range>, Problem> {
    let problem =
        |key, cause, fix| Problem::new(Reason::ErrorPreventedResolution, format!("the annotation {key}"), cause, fix);
    if let Some(scope) =
        subscription.annotation(names::APPROVAL_SCOPE).filter(|scope| !["subscription", "namespace"].contains(scope))
    {
        return Err(problem(names::APPROVAL_SCOPE, format!("is {scope:?}"), "set it to subscription or namespace"));
    }
    let read = |text: &str| {
        Range::pin(text).map_err(|error| {
            problem(names::VERSION_RANGE, format!("is {text:?}: {error}"), "write a range such as \">=1.2.0 <2.0.0\"")
        })
    };
    subscription.annotation(names::VERSION_RANGE).map(read).transpose()
}

fn newest<'a>(lineage: &[&'a Csv]) -> Option<&'a Csv> {
    lineage.iter().rfind(|csv| !csv.is_deleting()).or(lineage.last()).copied()
}

/// The namespace's operators as the resolver sees them: of each lineage, the newest CSV.
pub fn installed(namespace: &str, subscribers: &[Subscriber], view: &View) -> Vec<Installed> {
    let (mut installed, mut seen) = (Vec::new(), Vec::new());
    for csv in view.list::<Csv>(namespace) {
        if seen.contains(&csv.name()) {
            continue;
        }
        let lineage = Lineage::of(csv, view).members;
        seen.extend(lineage.iter().map(|member| member.name()));
        let csv = newest(&lineage).unwrap_or(csv);
        let subscriber =
            subscribers.iter().find(|subscriber| subscriber.installed().is_some_and(|own| own.key == csv.key));
        installed.push(Installed {
            name: csv.name().into(),
            package: subscriber.map(|subscriber| subscriber.package().into()).or_else(|| package::stated(csv)),
            version: csv.version(),
            properties: properties(csv)
                .into_iter()
                .map(|(type_, value)| RawProperty { type_: type_.into(), value: value.to_string().into() })
                .collect(),
        });
    }
    installed
}

/// Those that a catalog gave the CSV, or else those that its APIs imply.
pub fn properties(csv: &Csv) -> Vec<(String, Value)> {
    csv.properties().unwrap_or_else(|| {
        let apis = csv
            .owned_apis()
            .map(|api| ("olm.gvk", api))
            .chain(csv.required_apis().map(|api| ("olm.gvk.required", api)));
        apis.map(|(type_, api)| (type_.into(), json!({ "group": api.group, "kind": api.kind, "version": api.version })))
            .collect()
    })
}
