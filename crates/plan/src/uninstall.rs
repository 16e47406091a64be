//! What `marline uninstall` deletes, and in which order. The controller does the rest: see `csv/uninstall.rs`.

use std::collections::BTreeSet;

use marline_model::json::Json;
use marline_model::typed::{Crd, Csv, OperatorGroup, Subscription};
use marline_model::{Key, Kind, View, names};
use serde_json::Value;

use crate::{Lineage, dependencies, package};

pub struct Uninstall {
    /// To be deleted in this order: Subscriptions first, or they would bring the operator back. Then the CSVs, oldest
    /// first, since deleting a newer one first would be a rollback.
    pub objects: Vec<Key>,
    /// The operator's CRDs, which stay unless the admin asks otherwise.
    pub crds: Vec<Key>,
    /// Another CSV that owns or requires one of the CRDs, and that CRD.
    pub shared: Option<(Key, Key)>,
    /// The CRDs that another CSV owns too, whose operator goes on serving their objects.
    pub kept_by_others: Vec<Key>,
    /// A sentence for each other operator that depends on this one.
    pub dependents: Vec<String>,
}

pub fn plan(lineage: &Lineage, view: &View) -> Uninstall {
    let csvs = &lineage.members;
    // A Subscription that has no status yet would adopt the CSV, and then restore it.
    let follows = |subscription: &&Subscription| {
        csvs.iter().any(|csv| {
            subscription.follows(csv) || package::stated(csv).is_some_and(|package| subscription.package() == package)
        })
    };
    let subscriptions = view.list(csvs[0].namespace()).into_iter().filter(follows).map(|found| found.key.clone());
    let objects = subscriptions.chain(csvs.iter().map(|csv| csv.key.clone())).collect();
    let owned: BTreeSet<&str> =
        csvs.iter().flat_map(|csv| csv.owned_crds()).map(|crd| crd.name()).filter(|name| !name.is_empty()).collect();
    let mut others = view.list::<Csv>("");
    others.retain(|other| !lineage.contains(&other.key));
    let is_kept = |crd: &&&str| others.iter().any(|other| other.owns_crd(crd));
    let kept_by_others = owned.iter().filter(is_kept).map(|crd| Kind::CRD.named(crd)).collect();
    let shared = others.iter().find_map(|other| {
        let crd = other.owned_crds().chain(other.required_crds()).find(|crd| owned.contains(crd.name()))?;
        Some((other.key.clone(), Kind::CRD.named(crd.name())))
    });
    let crds = owned.into_iter().map(|name| Kind::CRD.named(name)).collect();
    Uninstall { objects, crds, shared, kept_by_others, dependents: dependents(lineage, view) }
}

fn dependents(lineage: &Lineage, view: &View) -> Vec<String> {
    let describe = |(csv, need): (&Csv, _)| {
        let is_subscribed = view.list::<Subscription>(csv.namespace()).iter().any(|found| found.follows(csv));
        let result = if is_subscribed { "so its Subscription will install that again" } else { "and may stop working" };
        format!("{} depends on {need}, {result}", csv.key)
    };
    dependencies::dependents(lineage, view).into_iter().map(describe).collect()
}

/// Whether a user's object has a finalizer that Kubernetes itself does not remove.
pub fn needs_its_operator(object: &Value) -> bool {
    object["metadata"]["finalizers"].texts().any(|finalizer| !matches!(finalizer, "foregroundDeletion" | "orphan"))
}

/// Whether a CRD's objects must be rewritten in the storage version first. Objects that are stored in several versions
/// can be read only while the operator converts them.
pub fn needs_migration(crd: &Crd) -> bool {
    crd.annotation(names::CONVERSION).is_some() && crd.stored_versions().len() > 1
}

/// Once the operator is gone, the OperatorGroups that `marline install` made and that nothing needs any more. One that
/// an admin has since given a ServiceAccount is the admin's.
pub fn unused_groups(namespace: &str, view: &View) -> Vec<Key> {
    let is_in_use = [Kind::CSV, Kind::SUBSCRIPTION].iter().any(|kind| !view.within(*kind, namespace).is_empty());
    let is_unused = |group: &&OperatorGroup| {
        !is_in_use && group.annotation(names::MADE_BY_INSTALL).is_some() && group.service_account().is_none()
    };
    view.list(namespace).into_iter().filter(is_unused).map(|group| group.key.clone()).collect()
}
