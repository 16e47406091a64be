//! What a new schema does to the objects that exist.

use std::collections::BTreeSet;

use marline_model::{SchemaChange, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::pruning::{self, Dropped};
use crate::schema::Schema;

const OBJECTS_NAMED: usize = 10;

/// A [`SchemaChange`], ready to be tried on objects.
pub struct ObjectCheck {
    old: Schema,
    new: Schema,
}

/// What a new schema does to one object.
pub struct Effect {
    fault: Option<String>,
    dropped: Vec<Dropped>,
}

/// The sum of the [`Effect`]s on all objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Impact {
    pub(crate) rejected: Affected,
    pub(crate) pruned: Affected,
    pub(crate) fields: BTreeSet<String>,
    pub(crate) error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Affected {
    count: usize,
    pub examples: Vec<String>,
    /// Some are not for the reader of the finding to see, and are not counted either.
    has_hidden: bool,
}

impl ObjectCheck {
    pub fn new(change: &SchemaChange) -> Self {
        let [old, new] =
            [&change.old, &change.new].map(|text| Schema::new(serde_json::from_str(text).unwrap_or_default()));
        Self { old, new }
    }

    /// `None` if the object is unharmed. A fault that the old schema found too is not the new one's doing.
    pub fn effect_on(&self, object: &Value) -> Option<Effect> {
        let mut faults = self.new.faults(object);
        if !faults.is_empty() {
            let known = self.old.faults(object);
            faults.retain(|fault| !known.contains(fault));
        }
        let dropped = pruning::users_values(object, &self.old.source, &self.new.source);
        (!faults.is_empty() || !dropped.is_empty()).then(|| Effect { fault: faults.into_iter().next(), dropped })
    }
}

impl Impact {
    /// For objects that could not be listed.
    pub fn unknown(why: String) -> Self {
        Self { error: Some(why), ..Self::default() }
    }

    /// `name` is `None` for an object that the reader of the findings may not read.
    pub fn add(&mut self, name: Option<&str>, Effect { fault, dropped }: Effect) {
        if let Some(fault) = fault {
            self.rejected.add(name, &fault);
        }
        if !dropped.is_empty() {
            self.pruned.add(name, &text::listing(dropped.iter().map(|value| &value.path)));
            self.fields.extend(dropped.into_iter().map(|value| value.field));
        }
    }
}

impl Affected {
    fn add(&mut self, name: Option<&str>, detail: &str) {
        let Some(name) = name else { return self.has_hidden = true };
        self.count += 1;
        if self.count <= OBJECTS_NAMED {
            self.examples.push(format!("{name}: {detail}"));
        }
    }

    /// Such as `3 of its objects`, unless there are none.
    pub fn how_many(&self) -> Option<String> {
        const HIDDEN: &str = "that the OperatorGroup's ServiceAccount may not list";
        match (self.count, self.has_hidden) {
            (0, false) => None,
            (0, true) => Some(format!("objects {HIDDEN}")),
            (count, false) => Some(format!("{count} of its objects")),
            (count, true) => Some(format!("{count} of its objects, and others {HIDDEN}")),
        }
    }
}
