//! The plan for a CSV that no longer exists.

use super::conversion;
use super::lineage::is_owned_by;
use crate::json::Json;
use crate::model::{Index, Key, Kind, Object, Plan, View, Write};

/// A CSV that went without its finalizer leaves webhooks that point at nothing.
pub fn plan(csv: &Key, view: &View) -> Plan {
    let mut plan = Plan::default();
    let mut left: Vec<_> = Kind::REGISTRATIONS.iter().flat_map(|kind| view.labelled(*kind, csv)).collect();
    // An installer makes its RBAC before the CSV, so of the bindings only the controller's own can be told to be left.
    let bindings =
        [Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING].into_iter().flat_map(|kind| view.labelled(kind, csv));
    left.extend(bindings.filter(|binding| {
        binding.name().contains("-service-") && binding.name().ends_with(&format!(":{}", csv.namespace))
    }));
    if left.is_empty() {
        return plan;
    }
    view.confirm(csv);
    // A relative takes them over instead.
    let is_relative = |other: &&Object| {
        other["spec"]["replaces"] == csv.name
            || view
                .within(Kind::DEPLOYMENT, &csv.namespace)
                .iter()
                .any(|live| live.is_labelled_for(csv) && is_owned_by(live, other))
    };
    let others = view.within(Kind::CSV, &csv.namespace);
    if others.iter().any(is_relative) {
        return plan;
    }
    let is_declared = |crd: &Object| {
        others
            .iter()
            .flat_map(|other| other["spec"]["webhookdefinitions"].items())
            .any(|webhook| webhook["conversionCRDs"].texts().any(|name| name == crd.name()))
    };
    let crds = view.by_index(Kind::CRD, Index::Calls(csv.namespace.clone())).into_iter();
    plan.writes.extend(
        crds.filter(|crd| conversion::is_marked(crd) && !is_declared(crd))
            .filter_map(|crd| conversion::switch_off(crd).ok()),
    );
    if plan.writes.is_empty() {
        plan.writes.extend(left.into_iter().filter_map(Write::delete));
    }
    plan
}
