//! One Kubernetes object as JSON, so that fields newer than marline pass through.

use std::fmt;
use std::ops::Deref;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Key, Kind, trim};
use crate::json::Json;
use crate::{managed_fields, names};

#[derive(Clone, PartialEq)]
pub struct Object {
    pub key: Key,
    pub value: Value,
    pub managers: Managers,
}

/// All that is kept of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Managers {
    /// The other manager that wrote last.
    pub other_manager: Option<String>,
    /// OLM or a patch of marline's owns fields, which an apply could not remove.
    pub unmerged: bool,
    /// Another manager, such as an autoscaler, owns `spec.replicas`.
    pub scaled_by_other: bool,
    pub has_status: bool,
    pub status_edited_by_other: bool,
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

    /// Without what no decision needs.
    pub fn trimmed(mut self) -> Self {
        trim::trim(&self.key, &mut self.value);
        self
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

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn labels(&self) -> &Value {
        &self["metadata"]["labels"]
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    /// An annotation that holds JSON, or null.
    pub fn json_annotation(&self, key: &str) -> Value {
        self.annotation(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self["metadata"]["finalizers"].texts().any(|held| held == finalizer)
    }

    pub fn owner_references(&self) -> &[Value] {
        self["metadata"]["ownerReferences"].items()
    }

    pub fn controller(&self) -> Option<&Value> {
        self.owner_references().iter().find(|owner| owner["controller"] == true)
    }

    /// The CSV or OperatorGroup that the owner labels name.
    pub fn labelled_owner(&self) -> Option<Key> {
        let kind = [Kind::CSV, Kind::OPERATOR_GROUP]
            .into_iter()
            .find(|kind| self.label(names::OWNER_KIND) == Some(kind.name))?;
        Some(kind.key(self.label(names::OWNER_NAMESPACE)?, self.label(names::OWNER)?))
    }

    pub(crate) fn is_labelled_for(&self, owner: &Key) -> bool {
        let labels = self.labels();
        labels[names::OWNER] == owner.name
            && labels[names::OWNER_NAMESPACE] == owner.namespace
            && labels[names::OWNER_KIND] == owner.kind.name
    }

    /// Whether this Subscription has installed `csv`, or is moving to it.
    pub fn follows(&self, csv: &Self) -> bool {
        ["installedCSV", "currentCSV"].iter().any(|field| self["status"][field] == csv.name())
    }

    /// The entry of `status.conditions` with this type, or null.
    pub fn condition(&self, type_: &str) -> &Value {
        self["status"]["conditions"].find("type", type_)
    }

    pub fn holds(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }
}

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
