//! What a bundle depends on. `marline install` has no catalog to take it from, so it must be there already.

use std::collections::BTreeSet;

use bundle_schema::{Bundle, Constraint, Dependency, Range, parse_version};

use crate::csv::requirements::serves;
use crate::json::Json;
use crate::model::{Kind, Object, View};
use crate::package::{self, properties};

/// A sentence for each dependency that is not installed.
pub fn unmet_dependencies(bundle: &Bundle, view: &View) -> Vec<String> {
    let is_met = |dependency: &&Dependency| match dependency {
        Dependency::Package { name, range } => has_package(name, range, view),
        Dependency::Gvk(api) => serves(&api.group, &api.version, &api.kind, view),
        Dependency::Label(label) => view
            .all(Kind::CSV)
            .iter()
            .flat_map(|csv| properties(csv, "olm.label"))
            .any(|value| value["label"] == *label),
        Dependency::Constraint { constraint, .. } => may_hold(constraint, view),
    };
    let unmet = bundle.dependencies.iter().filter(|dependency| !is_met(dependency));
    unmet
        .map(|dependency| {
            format!(
                "the bundle depends on {dependency}, which is not installed; \
                 install it first, or pass --ignore-dependencies"
            )
        })
        .collect()
}

/// A sentence for each kind of the bundle's objects that the cluster does not serve.
pub fn unserved_kinds(bundle: &Bundle, coming_crds: Option<&BTreeSet<String>>, view: &View) -> Vec<String> {
    let mut kinds: Vec<_> =
        bundle.manifests.iter().filter_map(|manifest| Some((Kind::bundled(manifest.kind())?, manifest))).collect();
    kinds.sort_by_key(|(kind, _)| *kind);
    kinds.dedup_by_key(|(kind, _)| *kind);
    let is_bundled = |kind: Kind| {
        let name = format!("{}.{}", kind.plural, kind.group());
        bundle.crds().any(|crd| crd.name() == name) || coming_crds.is_some_and(|coming| coming.contains(&name))
    };
    let is_served = |kind: Kind| serves(kind.group(), kind.version(), kind.name, view);
    kinds.retain(|(kind, _)| !kind.is_watched() && !is_bundled(*kind) && !is_served(*kind));
    let sentence = |(kind, manifest): (Kind, &bundle_schema::Manifest)| {
        format!(
            "{} is a {}, and the cluster does not serve that in {}; install its CRD first",
            manifest.file().display(),
            kind.name,
            kind.api_version
        )
    };
    kinds.into_iter().map(sentence).collect()
}

fn has_package(name: &str, range: &Range, view: &View) -> bool {
    let is_in_range =
        |csv: &Object| parse_version(csv["spec"]["version"].text()).is_ok_and(|version| range.contains(&version));
    view.all(Kind::CSV).iter().any(|csv| package::of(csv) == name && is_in_range(csv))
}

/// CEL and `not` choose among a catalog's bundles, so without one they rule nothing out.
fn may_hold(constraint: &Constraint, view: &View) -> bool {
    match constraint {
        Constraint::Package { name, range } => has_package(name, range, view),
        Constraint::Gvk(api) => serves(&api.group, &api.version, &api.kind, view),
        Constraint::All(parts) => parts.iter().all(|part| may_hold(part, view)),
        Constraint::Any(parts) => parts.iter().any(|part| may_hold(part, view)),
        Constraint::Cel(_) | Constraint::Not(_) => true,
    }
}
