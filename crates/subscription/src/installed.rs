//! The installed operators, as the resolver sees them.

use bundle_schema::catalog::RawProperty;
use marline_model::typed::{Csv, OperatorGroup, Subscription};
use marline_model::{Index, Kind, View};
use marline_plan::{Lineage, package};
use marline_render::Targets;
use marline_resolve::Installed;
use serde_json::{Value, json};

use crate::Catalogs;
use crate::subscriber::{Subscriber, newest};

/// Of each lineage in the namespace, the newest CSV.
pub fn within(namespace: &str, subscribers: &[Subscriber], view: &View) -> Vec<Installed> {
    let installed = |csv: &Csv| {
        let is_its = |it: &&Subscriber| it.installed().is_some_and(|own| own.key == csv.key) && it.is_of_package(csv);
        describe(csv, subscribers.iter().find(is_its).map(Subscriber::package))
    };
    lineages(namespace, view).iter().filter_map(|lineage| newest(lineage)).map(installed).collect()
}

/// Whether anything that is installed or subscribed to could have a dependency.
pub fn may_have_dependencies(installed: &[Installed], subscribers: &[Subscriber]) -> bool {
    let is_requirement = |it: &RawProperty| it.type_.ends_with(".required") || &*it.type_ == "olm.constraint";
    let mut listings = subscribers.iter().filter_map(Subscriber::listed).flat_map(|package| &package.bundles);
    installed.iter().flat_map(|csv| &csv.properties).any(is_requirement) || listings.any(|it| !it.requires.is_empty())
}

/// The operators of other namespaces that provide APIs to this one. A second install of one would be refused, since an
/// API has one provider in each namespace.
pub fn elsewhere(namespace: &str, catalogs: &Catalogs, view: &View) -> Vec<Installed> {
    let Some(own) = view.get(&Kind::NAMESPACE.named(namespace)) else { return Vec::new() };
    let groups = [Index::Binds(namespace.into()), Index::UNLISTED].map(|index| view.select::<OperatorGroup>(index));
    let reaches = |group: &&OperatorGroup| group.picks(own) || !group.lists_targets() && !group.has_selector();
    let watches = |csv: &&Csv| Targets::last(csv).is_some_and(|targets| targets.contains(namespace));
    let mut found = Vec::new();
    for group in groups.into_iter().flatten().filter(|group| group.namespace() != namespace).filter(reaches) {
        let watching = lineages(group.namespace(), view).into_iter().filter(|lineage| lineage.iter().any(watches));
        let csvs = watching.filter_map(|lineage| newest(&lineage)).filter(|csv| csv.owned_apis().next().is_some());
        found.extend(csvs.map(|csv| describe(csv, None)));
        found.extend(view.list(group.namespace()).into_iter().filter_map(|other| returning(other, catalogs, view)));
    }
    found
}

/// A provider whose CSV was deleted, and which its Subscription brings back. Nothing must take its APIs meanwhile.
fn returning(subscription: &Subscription, catalogs: &Catalogs, view: &View) -> Option<Installed> {
    let is_gone = |name: &&str| view.outline(&Kind::CSV.key(subscription.namespace(), name)).is_none();
    let name = subscription.installed_csv().filter(is_gone)?;
    let catalog = catalogs.loaded_catalogs.get(&subscription.catalog())?.content.as_ref()?;
    let listing = catalog.package(subscription.package())?.bundle(name).filter(|it| !it.provides.is_empty())?;
    Some(Installed::listed(subscription.package(), listing))
}

fn lineages<'a>(namespace: &str, view: &View<'a>) -> Vec<Vec<&'a Csv>> {
    let mut lineages: Vec<Vec<&Csv>> = Vec::new();
    for csv in view.list::<Csv>(namespace) {
        if lineages.iter().flatten().all(|seen| seen.name() != csv.name()) {
            lineages.push(Lineage::of(csv, view).members);
        }
    }
    lineages
}

/// `subscribed` is the package of its Subscription.
fn describe(csv: &Csv, subscribed: Option<&str>) -> Installed {
    let raw = |(type_, value): (String, Value)| RawProperty { type_: type_.into(), value: value.to_string().into() };
    Installed {
        name: csv.name().into(),
        package: subscribed.map(String::from).or_else(|| package::stated(csv)),
        version: csv.version(),
        properties: properties(csv).into_iter().map(raw).collect(),
    }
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
