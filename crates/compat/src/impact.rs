//! What a new schema does to the objects that exist.

use std::collections::BTreeSet;

use marline_model::{SchemaChange, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::constraint::Evaluator;
use crate::fields::{EMBEDDED, fill_defaults, prune};
use crate::pruning::{self, Dropped};
use crate::schema::{Faults, Part};

const OBJECTS_NAMED: usize = 10;

/// A [`SchemaChange`], ready to be tried on objects. Its work is bounded, but can take seconds, and CEL's parser needs
/// a stack of [`ObjectCheck::STACK_BYTES`].
pub struct ObjectCheck {
    api_version: String,
    old: Value,
    new: Value,
    evaluator: Evaluator,
}

/// What a new schema does to one object.
pub struct Effect {
    faults: Faults,
    dropped: Vec<Dropped>,
}

/// The sum of the [`Effect`]s on all objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Impact {
    pub(crate) rejected: Affected,
    pub(crate) rejected_in_status: Affected,
    pub(crate) unchecked: Affected,
    pub(crate) pruned: Affected,
    pub(crate) fields: BTreeSet<String>,
    pub(crate) error: Option<String>,
    /// The error is for want of a right.
    pub(crate) is_forbidden: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Affected {
    count: usize,
    pub examples: Vec<String>,
    /// Some are not for the reader of the finding to see, and are not counted either.
    has_hidden: bool,
}

impl ObjectCheck {
    pub const STACK_BYTES: usize = 64 << 20;

    pub fn new(change: &SchemaChange) -> Self {
        let [old, new] = [&change.old, &change.new].map(|text| {
            let mut schema = serde_json::from_str::<serde_json::Map<_, _>>(text).unwrap_or_default();
            // The root has its type and metadata as an embedded resource has.
            schema.insert(EMBEDDED.into(), true.into());
            Value::Object(schema)
        });
        Self { api_version: format!("{}/{}", change.group, change.version), old, new, evaluator: Evaluator::default() }
    }

    /// `None` if the object is unharmed. A fault that the old schema found too is not the new one's doing.
    pub fn effect_on(&self, object: &Value) -> Option<Effect> {
        let budget = &self.evaluator.budget;
        budget.next_object();
        // As in the API server, pruning comes first, then defaults, and validation last.
        let mut next = Value::Object(object.as_object()?.clone());
        prune(&mut next, &self.new, false);
        let dropped = pruning::users_values(object, &next, &self.old);
        next["apiVersion"] = self.api_version.as_str().into();
        let mut faults = Faults::default();
        match fill_defaults(&mut next, &self.new, budget) {
            Some(()) => {
                let (old, new) = (Part { value: object, schema: &self.old }, Part { value: &next, schema: &self.new });
                faults = Faults::find(&self.evaluator, old, new);
            }
            None => faults.give_up(),
        }
        let has_fault = faults.rejected.is_some() || faults.rejected_in_status.is_some() || faults.unchecked.is_some();
        (has_fault || !dropped.is_empty()).then_some(Effect { faults, dropped })
    }
}

impl Impact {
    /// For objects that could not be listed.
    pub fn unknown(why: String, is_forbidden: bool) -> Self {
        Self { error: Some(why), is_forbidden, ..Self::default() }
    }

    /// `name` is `None` for an object that the reader of the findings may not read.
    pub fn add(&mut self, name: Option<&str>, Effect { faults, dropped }: Effect) {
        faults.rejected.iter().for_each(|fault| self.rejected.add(name, fault));
        faults.rejected_in_status.iter().for_each(|fault| self.rejected_in_status.add(name, fault));
        faults.unchecked.iter().for_each(|fault| self.unchecked.add(name, fault));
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
