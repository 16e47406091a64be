//! One write to one object, with its preconditions.

use std::fmt;

use serde_json::{Value, json};

use crate::json::Json;
use crate::names::{BACKUP_PREFIX, SYSTEM_NAMESPACE};
use crate::{Key, Kind, Object};

/// The UID and resourceVersion of the object that a write was planned against. The server refuses the write for any
/// other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    pub uid: String,
    pub resource_version: String,
}

impl Version {
    pub fn of(object: &Object) -> Self {
        Self { uid: object.uid().into(), resource_version: object["metadata"]["resourceVersion"].text().into() }
    }
}

#[derive(Clone, PartialEq)]
pub enum Action {
    /// Server-side apply. Without a [`Version`] it only creates.
    Apply(Value),
    Create(Value),
    Replace(Value),
    /// A JSON merge patch.
    Merge(Value),
    /// The operations of a JSON patch.
    Patch(Vec<Value>),
    /// Replaces the status.
    Status(Value),
    Delete,
    /// Deletes the object and leaves its dependents running.
    Orphan,
    /// Passes the fields that OLM or a patch owns to marline's apply.
    MergeManagers,
    /// Rewrites a CRD's objects in its storage version, and then records that no other is stored. Only the objects are
    /// written as [`Write::account`].
    Migrate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Required,
    /// The operator runs without it, so a refusal does not change the CSV's phase.
    Optional,
    /// Optional, and also put off while new CSVs wait for their first reconcile.
    Deferrable,
}

#[derive(Clone)]
pub struct Write {
    pub key: Key,
    /// `None` for an object that must not exist yet.
    pub seen: Option<Version>,
    pub action: Action,
    /// For a repair, the first field that differs, to name in a fight with another manager.
    pub field: Option<String>,
    /// A field that someone else has changed, and that this changes back.
    pub reverts: Option<String>,
    /// The user to write as, in place of marline.
    pub account: Option<String>,
    pub need: Need,
    /// For when another manager's fields make the result of `action` invalid.
    pub fallback: Option<Action>,
    /// Follows `action` on the same object, for a result that a later plan could not see.
    pub then: Option<Action>,
    /// Other writes that must pass a dry run first. A webhook is deleted only if the Deployment that drops it can
    /// follow.
    pub dry_runs: Vec<Write>,
    /// A smaller write to the same object, made while this one keeps being refused, so that a rotation goes on.
    pub meanwhile: Option<Box<Write>>,
    /// Created once the write has succeeded.
    pub events: Vec<Object>,
}

impl Write {
    fn with(key: Key, seen: Option<Version>, action: Action) -> Self {
        Self {
            key,
            seen,
            action,
            field: None,
            reverts: None,
            account: None,
            need: Need::Required,
            fallback: None,
            then: None,
            dry_runs: Vec::new(),
            meanwhile: None,
            events: Vec::new(),
        }
    }

    pub fn to(live: &Object, action: Action) -> Self {
        Self::with(live.key.clone(), Some(Version::of(live)), action)
    }

    pub fn create(wanted: Object) -> Self {
        Self::with(wanted.key, None, Action::Create(wanted.value))
    }

    pub fn apply(wanted: Object, live: Option<&Object>) -> Self {
        Self::with(wanted.key, live.map(Version::of), Action::Apply(wanted.value))
    }

    pub fn merge(live: &Object, patch: Value) -> Self {
        Self::to(live, Action::Merge(patch))
    }

    /// Sets or, with null, removes one annotation.
    pub fn annotate(live: &Object, key: &str, value: impl Into<Value>) -> Self {
        Self::merge(live, json!({ "metadata": { "annotations": { key: value.into() } } }))
    }

    /// Nothing, if the object is on its way out already.
    pub fn delete(live: &Object) -> Option<Self> {
        (!live.is_deleting()).then(|| Self::to(live, Action::Delete))
    }

    /// For a change to a field that is immutable.
    pub fn remake(live: &Object, wanted: Value) -> Self {
        Self { then: Some(Action::Apply(wanted)), ..Self::to(live, Action::Delete) }
    }

    pub fn optional(self) -> Self {
        Self { need: Need::Optional, ..self }
    }

    pub fn is_optional(&self) -> bool {
        self.need != Need::Required
    }

    pub fn with_events(self, events: impl IntoIterator<Item = Object>) -> Self {
        Self { events: events.into_iter().collect(), ..self }
    }

    /// Makes this write, and all that come with it, another user's. A release record and the backups beside it stay
    /// marline's to write, since no tenant may. So do pods, which no account is expected to have a right to.
    pub fn make_as(&mut self, account: Option<&str>) {
        let Key { kind, namespace, name } = &self.key;
        let is_backup = *kind == Kind::SECRET && name.starts_with(BACKUP_PREFIX);
        // OLM needs no right of the account's to clean up after an upgrade.
        let is_clean_up = self.action == Action::Delete && (*kind == Kind::CSV || is_backup);
        let is_marlines = matches!(*kind, Kind::RECORD | Kind::POD) || is_backup && namespace == SYSTEM_NAMESPACE;
        self.account = account.filter(|_| !is_marlines && !is_clean_up).map(String::from);
        self.dry_runs.iter_mut().chain(self.meanwhile.as_deref_mut()).for_each(|write| write.make_as(account));
    }

    /// Names the field that this write repairs.
    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn verb(&self) -> &'static str {
        match self.action {
            _ if self.seen.is_none() => "create",
            Action::Delete | Action::Orphan if self.then.is_none() => "delete",
            Action::Status(_) => "update the status of",
            Action::Migrate => "migrate the objects of",
            Action::MergeManagers if self.then.is_none() => "adopt",
            _ => "update",
        }
    }
}

impl Action {
    /// The JSON patch operation that puts `value` at `pointer`.
    pub fn set(pointer: &str, value: impl Into<Value>) -> Value {
        json!({ "op": "add", "path": pointer, "value": value.into() })
    }

    pub fn unset(pointer: &str) -> Value {
        json!({ "op": "remove", "path": pointer })
    }

    /// The JSON patch operation that sets or, with `None`, removes annotations of `live`.
    pub fn set_annotations(live: &Object, changes: &[(&str, Option<&str>)]) -> Vec<Value> {
        let has_map = live["metadata"].get("annotations").is_some_and(Value::is_object);
        let mut operations = if has_map { Vec::new() } else { vec![Self::set("/metadata/annotations", json!({}))] };
        for (key, value) in changes {
            let pointer = format!("/metadata/annotations/{}", key.replace('~', "~0").replace('/', "~1"));
            match value {
                Some(value) => operations.push(Self::set(&pointer, *value)),
                None if live.annotation(key).is_some() => operations.push(Self::unset(&pointer)),
                None => {}
            }
        }
        operations
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb(), self.key)?;
        self.field.as_ref().map_or(Ok(()), |field| write!(f, " ({field})"))
    }
}

/// Without the body: a Secret's content must reach no log.
impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
