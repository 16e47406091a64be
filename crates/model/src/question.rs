//! What a planner asks of the API server, past the cache.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Key, Kind};

/// Something that no cache holds. A plan that leaves a question open is thrown away, and made again with the answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// The server's `gitVersion`.
    ServerVersion,
    /// marline's own user name.
    Identity,
    /// Whether discovery lists this `apiVersion` and kind.
    Serves(String, String),
    /// Whether an object exists.
    Exists(Key),
    /// An object with nothing trimmed, or null.
    Whole(Key),
    /// The objects of a kind in a namespace.
    List(Kind, String),
    /// Read this object into the cache, without waiting for its watch.
    Confirm(Key),
    /// Read the pods of this namespace into the cache, without waiting for their watch.
    ConfirmPods(String),
    /// What a new schema does to a CRD's objects, as a `marline_compat::Impact`.
    Impact(Box<Inspection>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inspection {
    pub schema: SchemaChange,
    pub crd: Key,
    /// The whole new CRD as JSON text. marline runs a schema's rules only once the API server has passed their cost.
    pub replacement: String,
    /// The user that the change is made as, in place of marline. The answer names only what that user may list.
    pub account: Option<String>,
}

impl Question {
    /// Whether the answer may be kept from one plan to the next.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::ServerVersion | Self::Identity | Self::Serves(..))
    }
}

pub type Answers = BTreeMap<Question, Value>;

/// A schema that the objects of one version are about to be held to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchemaChange {
    pub group: String,
    pub plural: String,
    /// The version in which the objects are to be listed.
    pub listed_version: String,
    /// The version that has the new schema.
    pub version: String,
    /// Both as JSON text, which is a tenth of the size of a parsed schema.
    pub old: String,
    pub new: String,
}
