//! What becomes of a deleted CSV's objects that no other release of its operator takes.

use marline_model::json::Json;
use marline_model::typed::Csv;
use marline_model::{Index, Key, Kind, Object, Write, names, status};
use marline_render::Owner;
use serde_json::{Value, json};

use super::observed::Observed;
use super::ownership;
use super::step::Step;
use crate::group;
use crate::install::values;
use crate::lineage::{self, is_owned_by};
use crate::record::{self, Record};

/// All that is cached of what this CSV owns.
pub fn owned_objects<'a>(observed: &Observed<'a>) -> Vec<&'a Object> {
    let Observed { view, csv, .. } = observed;
    let local = [Kind::SERVICE, Kind::SECRET, Kind::CONFIG_MAP, Kind::SERVICE_ACCOUNT, Kind::ROLE, Kind::ROLE_BINDING];
    let here = Kind::WORKLOADS.iter().chain(&local).flat_map(|kind| view.within(*kind, csv.namespace()));
    let elsewhere = Kind::REGISTRATIONS.iter().chain(&Kind::RBAC).flat_map(|kind| view.labelled(*kind, &csv.key));
    here.filter(|object| is_owned_by(object, csv))
        .chain(elsewhere.filter(|object| object.namespace() != csv.namespace()))
        .chain(left_by_olm(observed))
        .collect()
}

/// OLM gives a bundle's accounts and RBAC no owner, or only a part of the labels that name one. That they came with
/// this CSV is known from its InstallPlan, by way of the release record.
fn left_by_olm<'a>(observed: &Observed<'a>) -> Vec<&'a Object> {
    let Observed { view, csv, .. } = observed;
    let Some(record) = Record::stored(csv, view).filter(|record| record.adopted) else { return Vec::new() };
    let keys = record.access.iter().filter_map(|manifest| record::key_of_manifest(manifest, csv.namespace()));
    let has_no_owner = |live: &&Object| {
        live.label(names::MANAGED).is_some() && live.labelled_owner().is_none() && live.owner_references().is_empty()
    };
    // A tenant's plan may name what the tenant had no right to write.
    let is_scoped = group::scoped_user(csv.namespace(), view).is_some();
    keys.filter(|key| key.kind.namespaced || !is_scoped).filter_map(|key| view.get(&key)).filter(has_no_owner).collect()
}

/// Deletes `objects`, and the bundle's cluster-wide objects that no cache holds and no garbage collector would remove.
/// One that another operator uses too becomes that one's.
pub fn step(observed: &Observed, objects: &[&Object]) -> Step {
    let Observed { view, csv, .. } = observed;
    let unwatched =
        record::objects(csv, view).into_iter().flatten().filter(|key| !key.kind.namespaced && !key.kind.is_watched());
    let read: Vec<_> = unwatched.filter_map(|key| view.whole(&key)).filter(|live| is_owned_by(live, csv)).collect();
    let all = || objects.iter().copied().chain(&read);
    let used_by = |other: &Csv| -> Vec<&Key> {
        let listed = record::objects(other, view).unwrap_or_default();
        all()
            .filter(|object| listed.contains(&object.key) || is_owned_by(object, other))
            .map(|object| &object.key)
            .collect()
    };
    // A tenant can list any object on a CSV of their own, and must not come to own it that way.
    let is_trusted = |other: &&Csv| {
        other.namespace() == csv.namespace()
            || group::scoped_user(other.namespace(), view).is_none() && lineage::has_started(other, view)
    };
    let others = view.matching(Index::All, |other: &Csv| !other.is_deleting() && !used_by(other).is_empty());
    let others: Vec<_> = others.into_iter().filter(is_trusted).map(|other| (other, used_by(other))).collect();
    Step::of(all().filter_map(|object| match others.iter().find(|(_, used)| used.contains(&&object.key)) {
        Some((other, _)) => ownership::hand_over(object, &Owner::of(other)),
        None => remove(object),
    }))
}

/// As [`step`], after an upgrade or a rollback. A Secret or ConfigMap that someone has filled in stays.
pub fn of_dropped(observed: &Observed, objects: Vec<&Object>) -> Step {
    let (kept, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| values::is_filled_in(&object.key, observed.view));
    let keep = |object: &Object| {
        disown(object).with_events([status::warning(object, &values::left_behind(&object.key), observed.now())])
    };
    Step::of(kept.into_iter().map(keep)).and(step(observed, &others))
}

/// Deletes an object, unless a user made it.
pub fn remove(object: &Object) -> Option<Write> {
    if object.annotation(names::USERS_OWN).is_some() { Some(disown(object)) } else { Write::delete(object) }
}

/// Takes off all that ties an object to an operator, so that neither marline nor the garbage collector removes it.
fn disown(object: &Object) -> Write {
    let is_owners =
        |key: &&str| key.starts_with(names::OWNER) || key.starts_with(names::OPERATOR_PREFIX) || *key == names::MANAGED;
    let labels: Value =
        object.labels().entries().map(|(key, _)| key).filter(is_owners).map(|key| (key, Value::Null)).collect();
    let annotations: Value =
        [names::INTENT, names::ADOPTED_SPEC, names::USERS_OWN].map(|key| (key, Value::Null)).into_iter().collect();
    let references: Vec<_> = object.owners().filter(|owner| owner.kind() != Kind::CSV.name).collect();
    let metadata = json!({ "labels": labels, "annotations": annotations, "ownerReferences": references });
    Write::merge(object, json!({ "metadata": metadata })).about("metadata")
}
