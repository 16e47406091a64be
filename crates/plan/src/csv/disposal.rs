//! What becomes of a deleted CSV's objects that no other release of its operator takes.

use serde_json::{Value, json};

use super::lineage::{self, is_owned_by};
use super::{Pass, ownership};
use crate::install::values;
use crate::json::Json;
use crate::model::{Index, Key, Kind, Object, Write};
use crate::render::Owner;
use crate::{group, names, record, status};

impl<'a> Pass<'a, '_> {
    /// All that is cached of what this CSV owns.
    pub(super) fn owned_objects(&self) -> Vec<&'a Object> {
        let local =
            [Kind::SERVICE, Kind::SECRET, Kind::CONFIG_MAP, Kind::SERVICE_ACCOUNT, Kind::ROLE, Kind::ROLE_BINDING];
        let mut objects: Vec<_> =
            Kind::WORKLOADS.iter().chain(&local).flat_map(|kind| self.view.within(*kind, self.namespace())).collect();
        objects.retain(|object| is_owned_by(object, self.csv));
        let elsewhere =
            Kind::REGISTRATIONS.iter().chain(&Kind::RBAC).flat_map(|kind| self.view.labelled(*kind, &self.csv.key));
        objects.extend(elsewhere.filter(|object| object.namespace() != self.namespace()));
        objects
    }

    /// Deletes objects, and those of the record that no cache holds and no garbage collector would remove. One that
    /// another operator uses too becomes that one's.
    pub(super) fn dispose(&mut self, objects: &[&Object]) {
        let unwatched = record::objects(self.csv, self.view)
            .unwrap_or_default()
            .into_iter()
            .filter(|key| !key.kind.namespaced && !key.kind.is_watched());
        let read = unwatched.filter_map(|key| self.view.whole(&key));
        let read: Vec<_> = read.filter(|live| is_owned_by(live, self.csv)).collect();

        // A tenant's list is only its word, and would be a way to claim what is another's.
        let is_trusted = |other: &&Object| {
            other.namespace() == self.namespace()
                || group::scoped_user(other.namespace(), self.view).is_none() && lineage::has_started(other, self.view)
        };
        let all = || objects.iter().copied().chain(&read);
        let used_by = |other: &Object| -> Vec<&Key> {
            let listed = record::objects(other, self.view).unwrap_or_default();
            let used = all().filter(|object| listed.contains(&object.key) || is_owned_by(object, other));
            used.map(|object| &object.key).collect()
        };
        let others =
            self.view.matching(Kind::CSV, Index::All, |other| !other.is_deleting() && !used_by(other).is_empty());
        let others: Vec<_> = others.into_iter().filter(is_trusted).map(|other| (other, used_by(other))).collect();
        for object in all() {
            let user = others.iter().find(|(_, used)| used.contains(&&object.key));
            self.write(match user {
                Some((other, _)) => ownership::hand_over(object, &Owner::of(other)),
                None => remove(object),
            });
        }
    }

    /// As [`Self::dispose`], after an upgrade or a rollback. A Secret or ConfigMap that someone has filled in stays.
    pub(super) fn dispose_of_dropped(&mut self, objects: Vec<&Object>) {
        let (kept, others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| values::is_filled_in(&object.key, self.view));
        for object in kept {
            let events = status::finding_events(object, &[values::left_behind(&object.key)], "", self.now);
            self.write([disown(object).with_events(events)]);
        }
        self.dispose(&others);
    }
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
    let references: Vec<_> = object.owner_references().iter().filter(|owner| owner["kind"] != Kind::CSV.name).collect();
    let metadata = json!({ "labels": labels, "annotations": annotations, "ownerReferences": references });
    Write::merge(object, json!({ "metadata": metadata })).about("metadata")
}
