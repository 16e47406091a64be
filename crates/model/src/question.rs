//! What a planner asks of the API server, past the cache.

use std::collections::BTreeMap;

use marline_pki::Authority;
use serde::{Deserialize, Serialize};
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
    /// Whether this CRD is known to have no objects.
    HasNoObjects(Key),
    /// Whether a ServiceAccount is known to lack a right.
    Lacks(Box<Right>),
    /// What a pod serves on a port, as a [`Served`].
    Handshake(Handshake),
    /// The pod template that a Deployment would have after an apply, or null if that is refused.
    TemplateAfter(Box<DryRun>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handshake {
    pub pod: Key,
    pub port: u16,
    /// The name to ask for.
    pub host: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Served {
    /// In DER.
    Certificate(Vec<u8>),
    /// Nothing listens.
    Refused,
    /// No handshake could be made, which says nothing of the pod.
    #[default]
    Unknown,
}

impl Served {
    pub fn is_signed_by(&self, authority: &Authority) -> bool {
        matches!(self, Self::Certificate(certificate) if authority.has_signed(certificate))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DryRun {
    pub key: Key,
    /// JSON text.
    pub body: String,
    /// The user to apply it as, in place of marline.
    pub account: Option<String>,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// A ServiceAccount's user name.
    pub user: String,
    pub verb: &'static str,
    pub group: String,
    pub resource: String,
    /// Empty for the whole cluster.
    pub namespace: String,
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
    /// Both without their prose, and as JSON text, which is a tenth of the size of a parsed schema.
    pub old: String,
    pub new: String,
}
