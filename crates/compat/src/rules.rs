//! What Kubernetes adds to OpenAPI: CEL rules and keyed lists.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use cel::{Context, Program};
use marline_model::json::Json;
use serde_json::Value;

use crate::fields::field_schema;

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
