//! A Subscription, with the CSVs that are its operator's.

use bundle_schema::catalog::{Package, RawProperty};
use bundle_schema::{Range, parse_version};
use marline_plan::json::Json;
use marline_plan::model::{Kind, Object, View};
use marline_plan::{Lineage, names, package};
use marline_resolve::{Installed, SourceId, Want};
use serde_json::{Value, json};

use crate::LoadedCatalog;
use crate::resolve_request::catalog_key;

pub struct Subscriber<'a> {
    pub subscription: &'a Object,
    /// Oldest first. There are several during an upgrade.
    pub csvs: Vec<&'a Object>,
    pub loaded: Option<&'a LoadedCatalog>,
    /// An error is a sentence about either of marline's annotations.
    pub range: Result<Option<Range>, String>,
    /// For a dependency's Subscription, the Manual one whose approval it shares. See [`crate::dependents`].
    pub waits_with: Option<&'a str>,
}

impl<'a> Subscriber<'a> {
    /// A CSV of the package is adopted, however it came to be there.
    pub fn of(subscription: &'a Object, loaded_catalogs: &[&'a LoadedCatalog], view: &View<'a>) -> Self {
        let mut subscriber =
            Self { subscription, csvs: Vec::new(), loaded: None, range: range(subscription), waits_with: None };
        let key = catalog_key(&subscriber.source());
        subscriber.loaded = loaded_catalogs.iter().copied().find(|loaded| loaded.source.key == key);

        let is_of_package = |csv: &&Object| match package::stated(csv) {
            Some(package) => package == subscriber.package(),
            None => {
                subscription.follows(csv)
                    || subscriber.listed().is_some_and(|listed| listed.bundle(csv.name()).is_some())
            }
        };
        let csvs = view.within(Kind::CSV, subscription.namespace()).into_iter().filter(is_of_package);
        let own = csvs.min_by_key(|csv| (!subscription.follows(csv), csv.created()));
        subscriber.csvs = own.map(|csv| Lineage::of(csv, view).members).unwrap_or_default();
        subscriber
    }

    pub fn name(&self) -> &'a str {
        self.subscription.name()
    }

    pub fn package(&self) -> &'a str {
        self.subscription["spec"]["name"].text()
    }

    pub fn source(&self) -> SourceId {
        let [namespace, name] = ["sourceNamespace", "source"].map(|field| self.subscription["spec"][field].text());
        SourceId {
            namespace: if namespace.is_empty() { self.subscription.namespace() } else { namespace }.into(),
            name: name.into(),
        }
    }

    /// The package in the Subscription's catalog.
    pub fn listed(&self) -> Option<&'a Package> {
        self.loaded?.content.as_ref()?.package(self.package())
    }

    pub fn installed(&self) -> Option<&'a Object> {
        newest(&self.csvs)
    }

    /// Whether its CSV exists, and has neither succeeded nor failed yet.
    pub fn is_coming_up(&self) -> bool {
        self.installed().is_some_and(|csv| !matches!(csv["status"]["phase"].text(), "Succeeded" | "Failed"))
    }

    pub fn is_manual(&self) -> bool {
        self.subscription["spec"]["installPlanApproval"] == "Manual" || self.waits_with.is_some()
    }

    /// Whether it neither waits for its neighbours' approval nor makes them wait.
    pub fn is_apart(&self) -> bool {
        self.subscription.annotation(names::APPROVAL_SCOPE) == Some("subscription") || self.waits_with.is_some()
    }

    pub fn is_upgrade_failed(&self) -> bool {
        self.csvs.len() > 1 && self.installed().is_some_and(|csv| csv["status"]["phase"] == "Failed")
    }

    /// One step at a time: each version gets to run, and to migrate its data, before the next comes.
    pub fn is_busy(&self, fails_forward: bool) -> bool {
        let Some(csv) = self.installed() else { return false };
        let is_starting = matches!(csv["status"]["phase"].text(), "" | "InstallReady" | "Installing");
        csv.is_deleting() || is_starting || self.csvs.len() > 1 && !(fails_forward && self.is_upgrade_failed())
    }

    pub fn want(&self, fails_forward: bool) -> Want {
        // A pin that cannot be read admits nothing, also for a dependent.
        let range = self.range.clone().unwrap_or_else(|_| "<0.0.0-0".parse().ok());
        let spec = &self.subscription["spec"];
        // A CSV that was deleted comes back in the version that it had, and never as the older `startingCSV`.
        let lost = self.subscription["status"]["installedCSV"].text();
        let is_offered = self.listed().is_some_and(|package| {
            let mut channels =
                package.channels.iter().filter(|channel| spec["channel"].is_zero() || spec["channel"] == *channel.name);
            let is_in_range = |version| range.as_ref().is_none_or(|range| range.contains(version));
            channels.any(|channel| channel.entry(lost).is_some())
                && package.bundle(lost).is_some_and(|bundle| is_in_range(&bundle.version))
        });
        Want {
            name: self.name().into(),
            package: self.package().into(),
            channel: spec["channel"].text().into(),
            source: self.source(),
            starting_csv: match lost {
                "" => spec["startingCSV"].text(),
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

fn range(subscription: &Object) -> Result<Option<Range>, String> {
    if let Some(scope) =
        subscription.annotation(names::APPROVAL_SCOPE).filter(|scope| !["subscription", "namespace"].contains(scope))
    {
        return Err(format!(
            "the annotation {} is {scope:?}; set it to subscription or namespace",
            names::APPROVAL_SCOPE
        ));
    }
    let read = |text: &str| {
        Range::pin(text).map_err(|error| {
            format!(
                "the annotation {} is {text:?}: {error}; write a range such as \">=1.2.0 <2.0.0\"",
                names::VERSION_RANGE
            )
        })
    };
    subscription.annotation(names::VERSION_RANGE).map(read).transpose()
}

fn newest<'a>(lineage: &[&'a Object]) -> Option<&'a Object> {
    lineage.iter().rfind(|csv| !csv.is_deleting()).or(lineage.last()).copied()
}

/// The namespace's operators as the resolver sees them: of each lineage, the newest CSV.
pub fn installed(namespace: &str, subscribers: &[Subscriber], view: &View) -> Vec<Installed> {
    let (mut installed, mut seen) = (Vec::new(), Vec::new());
    for csv in view.within(Kind::CSV, namespace) {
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
            version: parse_version(csv["spec"]["version"].text()).ok(),
            properties: properties(csv),
        });
    }
    installed
}

/// Those that a catalog gave the CSV, or else those that its APIs imply.
pub fn properties(csv: &Object) -> Vec<RawProperty> {
    let property = |type_: &str, value: &Value| RawProperty { type_: type_.into(), value: value.to_string().into() };
    if let Some(stated) = csv.json_annotation(names::PROPERTIES)["properties"].as_array() {
        return stated.iter().map(|each| property(each["type"].text(), &each["value"])).collect();
    }
    let mut implied = Vec::new();
    for (side, type_) in [("owned", "olm.gvk"), ("required", "olm.gvk.required")] {
        let crds = csv["spec"]["customresourcedefinitions"][side].items().iter();
        let services = csv["spec"]["apiservicedefinitions"][side].items().iter();
        let apis = crds
            .map(|crd| (names::group_of_crd(crd["name"].text()), crd))
            .chain(services.map(|api| (api["group"].text(), api)));
        implied.extend(apis.map(|(group, api)| {
            property(type_, &json!({ "group": group, "kind": api["kind"], "version": api["version"] }))
        }));
    }
    implied
}
