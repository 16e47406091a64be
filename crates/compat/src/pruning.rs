//! Which of the values that pruning removes are a loss to a user.

use std::cell::OnceCell;

use marline_model::json::Json;
use serde_json::Value;

use crate::budget::Budget;
use crate::fields::{META_FIELDS, field_schema, fill_defaults};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub struct Dropped {
    /// Where it is in the object, such as `spec.disks.0.labels.team`.
    pub path: String,
    /// The same with `*` for each index and for each key that the old schema does not name.
    pub field: String,
}

/// The values that `pruned` lacks, other than those in `status` and those that are only a default of the `old` schema.
pub fn users_values(object: &Value, pruned: &Value, old: &Value) -> Vec<Dropped> {
    let mut walk = Walk { object, last_applied: OnceCell::new(), steps: Vec::new(), dropped: Vec::new() };
    for (name, value) in object.entries().filter(|(name, _)| !META_FIELDS.contains(name) && *name != "status") {
        walk.field(name, value, pruned, old);
    }
    walk.dropped
}

struct Walk<'a> {
    object: &'a Value,
    last_applied: OnceCell<Value>,
    /// Each key or index on the way down, and whether the old schema names it.
    steps: Vec<(String, bool)>,
    dropped: Vec<Dropped>,
}

impl Walk<'_> {
    fn value(&mut self, value: &Value, pruned: &Value, old: &Value) {
        for (index, item) in value.items().iter().enumerate() {
            self.steps.push((index.to_string(), false));
            self.value(item, &pruned[index], &old["items"]);
            self.steps.pop();
        }
        value.entries().for_each(|(name, field)| self.field(name, field, pruned, old));
    }

    /// `pruned` and `old` are of the map that holds the field.
    fn field(&mut self, name: &str, value: &Value, pruned: &Value, old: &Value) {
        self.steps.push((name.to_owned(), old["properties"].get(name).is_some()));
        let old = field_schema(old, name);
        if let Some(kept) = pruned.get(name) {
            self.value(value, kept, old);
        } else if !value.is_null() && (!is_default(value, old) || self.was_written_out()) {
            let keys = |is_shown: fn(bool) -> bool| {
                let keys = self.steps.iter().map(|(key, is_named)| if is_shown(*is_named) { key } else { "*" });
                keys.collect::<Vec<_>>().join(".")
            };
            self.dropped.push(Dropped { path: keys(|_| true), field: keys(|is_named| is_named) });
        }
        self.steps.pop();
    }

    /// Whether an applied manifest holds the current field. Any other write owns the defaults that it was given too,
    /// so it does not tell.
    fn was_written_out(&self) -> bool {
        let metadata = &self.object["metadata"];
        let is_in = |manifest: &Value, prefix: &str| {
            let found = self.steps.iter().try_fold(manifest, |parent, (key, _)| match parent {
                Value::Array(items) => items.get(key.parse::<usize>().ok()?),
                _ => parent.get(format!("{prefix}{key}")),
            });
            found.is_some()
        };
        let mut applies = metadata["managedFields"].items().iter().filter(|entry| entry["operation"] == "Apply");
        let last_applied = || serde_json::from_str(metadata["annotations"][LAST_APPLIED].text()).unwrap_or_default();
        applies.any(|entry| is_in(&entry["fieldsV1"], "f:")) || is_in(self.last_applied.get_or_init(last_applied), "")
    }
}

fn is_default(value: &Value, schema: &Value) -> bool {
    let mut default = schema["default"].clone();
    fill_defaults(&mut default, schema, &Budget::default()).is_some() && *value == default
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fields::{PRESERVE_UNKNOWN, prune};

    fn users_values(object: &Value, old: &Value, new: &Value) -> Vec<Dropped> {
        let mut pruned = object.clone();
        prune(&mut pruned, new, false);
        super::users_values(object, &pruned, old)
    }

    fn dropped(object: &Value, old: &Value, new: &Value) -> Vec<String> {
        let root = |spec: &Value| json!({ "properties": { "spec": spec } });
        users_values(object, &root(old), &root(new)).into_iter().map(|value| value.path).collect()
    }

    #[test]
    fn a_value_is_dropped_unless_the_schema_has_a_place_for_it() {
        let only_a = json!({ "properties": { "a": {} } });
        let cases: [(Value, Value, &[&str]); 8] = [
            (only_a.clone(), json!({ "a": 1, "b": 2, "c": false, "d": null }), &["spec.b", "spec.c"]),
            (json!({ "items": only_a }), json!([{ "a": 1 }, { "b": 2 }]), &["spec.1.b"]),
            (json!({ "items": { "items": only_a } }), json!([[{ "b": 2 }]]), &["spec.0.0.b"]),
            (json!({ "additionalProperties": { "type": "string" } }), json!({ "b": "x" }), &[]),
            (json!({ "additionalProperties": true }), json!({ "a": 1, "b": { "c": 1 } }), &["spec.b.c"]),
            (json!({ PRESERVE_UNKNOWN: true, "items": only_a }), json!([{ "b": { "c": 1 } }]), &[]),
            (json!({ PRESERVE_UNKNOWN: true, "properties": { "a": {} } }), json!({ "a": { "b": 1 } }), &["spec.a.b"]),
            (json!({ "x-kubernetes-embedded-resource": true }), json!({ "kind": "A", "b": 1 }), &["spec.b"]),
        ];
        for (schema, spec, paths) in cases {
            assert_eq!(dropped(&json!({ "spec": spec }), &json!({}), &schema), paths, "{schema}");
        }
    }

    #[test]
    fn a_status_and_a_default_that_nobody_wrote_out_are_no_loss() {
        let old = json!({ "properties": {
            "a": { "default": 1 }, "b": { "default": {}, "properties": { "c": { "default": 2 } } },
        } });
        let applied = json!({ "operation": "Apply", "fieldsV1": { "f:spec": { "f:a": {} } } });
        let updated = json!({ "operation": "Update", "fieldsV1": applied["fieldsV1"] });
        let last_applied = json!({ LAST_APPLIED: r#"{"spec": {"a": 1}}"# });
        let cases: [(Value, &[&str]); 5] = [
            (json!({ "spec": { "a": 1, "b": { "c": 2 } }, "status": { "phase": "Ready" } }), &[]),
            (json!({ "spec": { "a": 3, "b": { "c": 3 } } }), &["spec.a", "spec.b"]),
            (json!({ "spec": { "a": 1 }, "metadata": { "managedFields": [updated] } }), &[]),
            (json!({ "spec": { "a": 1 }, "metadata": { "managedFields": [applied] } }), &["spec.a"]),
            (json!({ "spec": { "a": 1 }, "metadata": { "annotations": last_applied } }), &["spec.a"]),
        ];
        for (object, paths) in cases {
            assert_eq!(dropped(&object, &old, &json!({})), paths, "{object}");
        }
    }

    #[test]
    fn the_field_of_a_dropped_value_holds_none_of_the_users_keys() {
        let schema = |entry: Value| json!({ "properties": { "spec": { "additionalProperties": entry } } });
        let (old, new) = (schema(json!({ "properties": { "key": {} } })), schema(json!({})));
        let dropped = users_values(&json!({ "spec": { "customer": { "key": 1 } } }), &old, &new);
        assert_eq!([&dropped[0].path, &dropped[0].field], ["spec.customer.key", "spec.*.key"]);
    }
}
