//! What a bundle depends on. `marline install` has no catalog to take it from, so it must be there already.

use std::collections::BTreeSet;

use bundle_schema::{Bundle, Constraint, Dependency, Range};
use marline_model::typed::Csv;
use marline_model::{Kind, Problem, Reason, View};

use crate::package::{self, properties};
use crate::requirements::serves;

/// The dependencies that are not installed.
pub fn unmet_dependencies(bundle: &Bundle, view: &View) -> Vec<Problem> {
    let is_met = |dependency: &&Dependency| match dependency {
        Dependency::Package { name, range } => has_package(name, range, view),
        Dependency::Gvk(api) => serves(&api.group, &api.version, &api.kind, view),
        Dependency::Label(label) => view
            .list::<Csv>("")
            .iter()
            .flat_map(|csv| properties(csv, "olm.label"))
            .any(|value| value["label"] == *label),
        Dependency::Constraint { constraint, .. } => may_hold(constraint, view),
    };
    let unmet = bundle.dependencies.iter().filter(|dependency| !is_met(dependency));
    unmet
        .map(|dependency| {
            let cause = format!("depends on {dependency}, which is not installed");
            Problem::new(
                Reason::RequirementsNotMet,
                "the bundle",
                cause,
                "install it first, or pass --ignore-dependencies",
            )
        })
        .collect()
}

/// The kinds of the bundle's objects that the cluster does not serve.
pub fn unserved_kinds(bundle: &Bundle, coming_crds: Option<&BTreeSet<String>>, view: &View) -> Vec<Problem> {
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
    let problem = |(kind, manifest): (Kind, &bundle_schema::Manifest)| {
        let cause = format!("is a {}, and the cluster does not serve that in {}", kind.name, kind.api_version);
        Problem::new(Reason::RequirementsNotMet, manifest.file().display(), cause, "install its CRD first")
    };
    kinds.into_iter().map(problem).collect()
}

fn has_package(name: &str, range: &Range, view: &View) -> bool {
    let is_in_range = |csv: &Csv| csv.version().is_some_and(|version| range.contains(&version));
    view.list::<Csv>("").iter().any(|csv| package::of(csv) == name && is_in_range(csv))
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
