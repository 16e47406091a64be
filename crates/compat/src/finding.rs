//! What a change would do that an admin must know.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The install goes on.
    Warning,
    /// The install waits until someone accepts the loss.
    NeedsApproval,
    /// Nothing is written.
    Refusal,
}

/// The name of each is the reason of its Event, and the type of its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    /// The CRD has a working conversion of someone else's.
    OwnerConflict,
    /// Objects may be stored in a version that the CRD would lose, or could no longer convert.
    StoredVersionLost,
    /// An operator owns a version that would not be served.
    VersionNotServed,
    ObjectsRejected,
    /// The objects could not be listed.
    ObjectsUnchecked,
    /// The API server would prune values that users set.
    FieldsDropped,
    /// The bundle's object is not written, since the one in its place is another's.
    NotApplied,
    /// The CRD takes the place of one that another package installed.
    SharedCrdReplaced,
    /// A Secret or ConfigMap keeps values that were set in the cluster, where the release has others.
    ValuesKept,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub reason: Reason,
    /// Such as `CustomResourceDefinition widgets.example.com`.
    pub object: String,
    /// What is so, as the rest of a sentence that starts with the object.
    pub cause: String,
    /// Some of the users' objects that it concerns, each with its field.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub examples: Vec<String>,
    pub fix: String,
    /// What an approval has to cover: the fields that would be dropped, as the schema names them.
    #[serde(skip)]
    pub fields: BTreeSet<String>,
}

impl Finding {
    pub fn new(reason: Reason, object: impl ToString, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        let (examples, fields) = Default::default();
        Self { reason, object: object.to_string(), cause: cause.into(), examples, fix: fix.into(), fields }
    }

    /// `target` is what the CRD's conversion calls.
    pub fn foreign_conversion(crd: impl ToString, target: &str) -> Self {
        let cause =
            format!("has a conversion webhook at {target}, which belongs to something other than this operator");
        Self::new(Reason::OwnerConflict, crd, cause, "to hand the CRD over, remove that webhook")
    }

    /// The finding with its reason before it, for where no condition or Event gives that.
    pub fn with_reason(&self) -> String {
        format!("{}: {self}", self.reason)
    }

    pub fn severity(&self) -> Severity {
        match self.reason {
            Reason::OwnerConflict
            | Reason::StoredVersionLost
            | Reason::VersionNotServed
            | Reason::ObjectsRejected
            | Reason::ObjectsUnchecked => Severity::Refusal,
            Reason::FieldsDropped => Severity::NeedsApproval,
            Reason::NotApplied | Reason::SharedCrdReplaced | Reason::ValuesKept => Severity::Warning,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.cause)?;
        if !self.examples.is_empty() {
            write!(f, " ({})", self.examples.join("; "))?;
        }
        write!(f, "; {}", self.fix)
    }
}
