//! What Kubernetes adds to OpenAPI: CEL rules, keyed lists, and the dropping of fields that a schema does not have.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use cel::{Context, Program};
use serde_json::Value;

use crate::json::Json;

/// CEL rules, each compiled when it is first needed.
#[derive(Default)]
pub struct Rules(RefCell<HashMap<String, Option<Program>>>);

impl Rules {
    pub fn faults(&self, object: &Value, schema: &Value) -> Vec<String> {
        let mut faults = Vec::new();
        self.check("", object, schema, &mut faults);
        faults
    }

    fn check(&self, path: &str, value: &Value, schema: &Value, faults: &mut Vec<String>) {
        if value.is_null() || schema.is_null() {
            return;
        }
        let place = path.strip_prefix('.').unwrap_or("the object");
        let rules = schema["x-kubernetes-validations"].items().iter().map(|rule| rule["rule"].text());
        faults.extend(
            rules.filter(|rule| self.is_broken(rule, value)).map(|rule| format!("{place}: breaks the rule {rule}")),
        );

        let (keys, mut seen) = (&schema["x-kubernetes-list-map-keys"], HashSet::new());
        if !keys.is_null()
            && !value.items().iter().all(|item| seen.insert(keys.texts().map(|key| &item[key]).collect::<Vec<_>>()))
        {
            faults.push(format!("{place}: two items have the same keys"));
        }
        for (index, item) in value.items().iter().enumerate() {
            self.check(&format!("{path}.{index}"), item, &schema["items"], faults);
        }
        for (name, field) in value.entries() {
            self.check(&format!("{path}.{name}"), field, field_schema(schema, name), faults);
        }
    }

    /// A rule that cannot be evaluated here, for it needs `oldSelf` or one of Kubernetes' own functions, counts
    /// as kept.
    fn is_broken(&self, rule: &str, value: &Value) -> bool {
        let mut programs = self.0.borrow_mut();
        let program = programs
            .entry(rule.to_owned())
            .or_insert_with(|| Program::compile(rule).ok().filter(|_| !rule.contains("oldSelf")));
        let mut context = Context::default();
        context.add_variable_from_value("self", to_cel(value));
        program.as_ref().is_some_and(|program| program.execute(&context) == Ok(false.into()))
    }
}

/// serde would make every positive number a `uint`, which CEL does not mix with `int`.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), to_cel(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

pub fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

/// The path of `name`, or of the first field below it, that `parent` has no place for.
pub fn dropped(name: &str, value: &Value, parent: &Value) -> Option<String> {
    let mut schema = field_schema(parent, name);
    if !schema.is_object() {
        let is_embedded =
            parent["x-kubernetes-embedded-resource"] == true && ["apiVersion", "kind", "metadata"].contains(&name);
        return (parent["x-kubernetes-preserve-unknown-fields"] != true && *schema != true && !is_embedded)
            .then(|| name.to_owned());
    }
    let values = if value.is_array() {
        schema = &schema["items"];
        value.items()
    } else {
        std::slice::from_ref(value)
    };
    let below = values.iter().flat_map(Json::entries).find_map(|(field, value)| dropped(field, value, schema))?;
    Some(format!("{name}.{below}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_dropped_unless_the_schema_has_a_place_for_it() {
        let cases = [
            (json!({ "properties": { "a": {} } }), json!({ "a": 1, "b": 2 }), Some("spec.b")),
            (json!({ "items": { "properties": { "a": {} } } }), json!([{ "a": 1 }, { "b": 2 }]), Some("spec.b")),
            (json!({ "additionalProperties": { "type": "string" } }), json!({ "b": "x" }), None),
            (json!({ "x-kubernetes-preserve-unknown-fields": true }), json!({ "b": { "c": 1 } }), None),
        ];
        for (schema, spec, path) in cases {
            assert_eq!(
                dropped("spec", &spec, &json!({ "properties": { "spec": schema } })).as_deref(),
                path,
                "{schema}"
            );
        }
    }
}
