//! The writes for a CSV that no longer exists.

use marline_model::typed::{Crd, Csv};
use marline_model::{Index, Key, Kind, View, Write};

use crate::conversion;
use crate::lineage::is_owned_by;

/// A CSV whose finalizer someone removed leaves webhooks that point at nothing.
pub fn writes(csv: &Key, view: &View) -> Vec<Write> {
    let mut left: Vec<_> = Kind::REGISTRATIONS.iter().flat_map(|kind| view.labelled(*kind, csv)).collect();
    // An installer makes its RBAC before the CSV, so only the controller's own bindings can be told to be left over.
    let bindings =
        [Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING].into_iter().flat_map(|kind| view.labelled(kind, csv));
    left.extend(bindings.filter(|binding| {
        binding.name().contains("-service-") && binding.name().ends_with(&format!(":{}", csv.namespace))
    }));
    if left.is_empty() {
        return Vec::new();
    }
    view.confirm(csv);
    // Another release of the same operator takes them over instead.
    let is_related = |other: &&Csv| {
        other.replaces() == Some(&csv.name)
            || view
                .within(Kind::DEPLOYMENT, &csv.namespace)
                .iter()
                .any(|live| live.is_labelled_for(csv) && is_owned_by(live, other))
    };
    let others = view.list::<Csv>(&csv.namespace);
    if others.iter().any(is_related) {
        return Vec::new();
    }
    // The conversions go first: the objects that are left are all that tells of this CSV.
    let is_left = |crd: &&Crd| crd.is_wired_by_marline() && !others.iter().any(|other| other.converts(crd.name()));
    let crds = view.select(Index::Calls(csv.namespace.clone())).into_iter().filter(is_left);
    let conversions: Vec<_> = crds.filter_map(|crd| conversion::switch_off(crd).ok()).collect();
    if conversions.is_empty() { left.into_iter().filter_map(Write::delete).collect() } else { conversions }
}
