//! One Kubernetes object as JSON, so that fields newer than marline pass through.

use std::fmt;
use std::ops::Deref;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::json::Json;
use crate::typed::field::{Field, Items};
use crate::typed::meta::{Condition, OwnerReference};
use crate::{Key, Kind, Managers, managed_fields, names};

#[derive(Clone, PartialEq)]
pub struct Object {
    pub key: Key,
    pub value: Value,
    pub managers: Managers,
}

impl Object {
    pub fn new(kind: Kind, mut value: Value) -> Self {
        let managers = value["metadata"].remove("managedFields");
        let metadata = &value["metadata"];
        let is_copy = kind.plural == Kind::CSV.plural && !metadata["labels"][names::COPIED_FROM].is_null();
        let kind = match kind {
            Kind::CSV | Kind::COPIED_CSV if is_copy => Kind::COPIED_CSV,
            Kind::COPIED_CSV => Kind::CSV,
            other => other,
        };
        let key = kind.key(metadata["namespace"].text(), metadata["name"].text());
        value["apiVersion"] = kind.api_version.into();
        value["kind"] = kind.on_the_wire().into();
        Self { key, value, managers: managed_fields::summarize(managers.items()) }
    }

    /// An object to be written at `key`: `body` holds all but its kind and name.
    pub fn at(key: Key, mut body: Value) -> Self {
        body["apiVersion"] = key.kind.api_version.into();
        body["kind"] = key.kind.on_the_wire().into();
        body["metadata"]["name"] = json!(key.name);
        if key.kind.namespaced {
            body["metadata"]["namespace"] = json!(key.namespace);
        } else {
            body["metadata"].remove("namespace");
        }
        Self { key, value: body, managers: Managers::default() }
    }

    pub fn name(&self) -> &str {
        &self.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    pub fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    /// Its `resourceVersion`, which orders the versions of one object.
    pub fn revision(&self) -> u128 {
        self["metadata"]["resourceVersion"].text().parse().unwrap_or(0)
    }

    pub fn generation(&self) -> i64 {
        self["metadata"]["generation"].number()
    }

    pub fn created(&self) -> Timestamp {
        self["metadata"]["creationTimestamp"].time().unwrap_or_default()
    }

    pub fn deleted(&self) -> Option<Timestamp> {
        self["metadata"]["deletionTimestamp"].time()
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn labels(&self) -> &Value {
        &self["metadata"]["labels"]
    }

    pub fn annotations(&self) -> &Value {
        &self["metadata"]["annotations"]
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn time_annotation(&self, key: &str) -> Option<Timestamp> {
        self.annotations()[key].time()
    }

    /// An annotation that holds JSON, or null.
    pub fn json_annotation(&self, key: &str) -> Value {
        self.annotation(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().any(|held| held == finalizer)
    }

    pub fn finalizers(&self) -> Items<'_, &str> {
        Field::read(&self["metadata"]["finalizers"])
    }

    pub fn owners(&self) -> Items<'_, &OwnerReference> {
        Field::read(&self["metadata"]["ownerReferences"])
    }

    /// Whether an owner reference has the UID of `owner`.
    pub fn refers_to(&self, owner: &Self) -> bool {
        self.owners().any(|reference| reference.uid() == owner.uid())
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller().is_some_and(|reference| reference.uid() == owner.uid())
    }

    /// As JSON, to write back with others added or left out.
    pub fn owner_references(&self) -> &[Value] {
        self["metadata"]["ownerReferences"].items()
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners().find(|owner| owner.is_controller())
    }

    /// The CSV or OperatorGroup that the owner labels name.
    pub fn labelled_owner(&self) -> Option<Key> {
        let kind = [Kind::CSV, Kind::OPERATOR_GROUP]
            .into_iter()
            .find(|kind| self.label(names::OWNER_KIND) == Some(kind.name))?;
        Some(kind.key(self.label(names::OWNER_NAMESPACE)?, self.label(names::OWNER)?))
    }

    pub fn is_labelled_for(&self, owner: &Key) -> bool {
        let labels = self.labels();
        labels[names::OWNER] == owner.name
            && labels[names::OWNER_NAMESPACE] == owner.namespace
            && labels[names::OWNER_KIND] == owner.kind.name
    }

    /// The Operators that this is labelled as a component of.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.labels().entries().filter_map(|(key, _)| key.strip_prefix(names::OPERATOR_PREFIX))
    }

    /// As JSON, to compare with the wanted status or to write back.
    pub fn status(&self) -> &Value {
        &self["status"]
    }

    pub fn conditions(&self) -> Items<'_, &Condition> {
        Field::read(&self.status()["conditions"])
    }

    /// The entry of `status.conditions` with this type, or an empty one.
    pub fn condition(&self, type_: impl AsRef<str>) -> &Condition {
        Field::read(self.status()["conditions"].find("type", type_.as_ref()))
    }

    pub fn holds(&self, type_: impl AsRef<str>) -> bool {
        self.condition(type_).is_true()
    }
}

/// For what is passed through as its author wrote it. Decisions read an object through [`crate::typed`].
impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

/// The address only: a Secret's content must reach no log.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.key)
    }
}
