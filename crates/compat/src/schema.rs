//! What a CRD's schema finds wrong with an object.

use jsonschema::Validator;
use marline_model::json::Json;
use serde_json::{Value, json};

use crate::fields::field_schema;
use crate::rules::Rules;

pub struct Schema {
    pub source: Value,
    validator: Option<Validator>,
    rules: Rules,
}

impl Schema {
    pub fn new(source: Value) -> Self {
        // Go's regular expressions are RE2, as are this engine's.
        let build = |with_patterns| {
            let options = jsonschema::draft4::options().with_pattern_options(jsonschema::PatternOptions::regex());
            options.should_validate_formats(true).build(&json_schema(&source, with_patterns)).ok()
        };
        Self { validator: build(true).or_else(|| build(false)), source, rules: Rules::default() }
    }

    /// Values are left out of the messages, since users' objects may hold secrets.
    pub fn faults(&self, object: &Value) -> Vec<String> {
        let mut object = object.clone();
        fill_defaults(&mut object, &self.source);
        let errors = self.validator.iter().flat_map(|validator| validator.iter_errors(&object));
        let field =
            |pointer: &str| if pointer.is_empty() { "the object".to_owned() } else { pointer[1..].replace('/', ".") };
        errors
            .map(|error| format!("{}: {}", field(error.instance_path().as_str()), error.masked()))
            .chain(self.rules.faults(&object, &self.source))
            .collect()
    }
}

/// An OpenAPI v3 schema as JSON Schema draft 4, of which it is a dialect.
fn json_schema(source: &Value, with_patterns: bool) -> Value {
    let convert = |schema| json_schema(schema, with_patterns);
    let mut schema = json!({});
    for (keyword, value) in source.entries() {
        schema[keyword] = match keyword {
            "properties" => {
                Value::Object(value.entries().map(|(name, field)| (name.to_owned(), convert(field))).collect())
            }
            "items" | "additionalProperties" | "not" if value.is_object() => convert(value),
            "allOf" | "anyOf" | "oneOf" => value.items().iter().map(convert).collect(),
            "type" if source["nullable"] == true => json!([value, "null"]),
            "required" | "enum" if value.items().is_empty() => continue,
            "pattern" if !with_patterns => continue,
            "default" | "description" | "example" | "id" | "$schema" | "$ref" => continue,
            _ => value.clone(),
        };
    }
    if source["x-kubernetes-list-type"] == "set" {
        schema["uniqueItems"] = true.into();
    }
    schema
}

/// The API server fills in defaults when it reads an object, so a new required field with one breaks nothing.
pub fn fill_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_defaults(item, &schema["items"])),
        Value::Object(fields) => {
            fields.retain(|name, field| !field.is_null() || schema["properties"][name]["nullable"] == true);
            for (name, field) in schema["properties"].entries().filter(|(_, field)| !field["default"].is_null()) {
                fields.entry(name).or_insert_with(|| field["default"].clone());
            }
            for (name, field) in fields {
                fill_defaults(field, field_schema(schema, name));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Impact, ObjectCheck};
    use marline_model::SchemaChange;

    fn faults(old: &Value, new: &Value, spec: &Value) -> Vec<String> {
        let [old, new] = [old, new].map(|spec| json!({ "type": "object", "properties": { "spec": spec } }).to_string());
        let [group, plural, listed_version, version] = Default::default();
        let check = ObjectCheck::new(&SchemaChange { group, plural, listed_version, version, old, new });
        let mut impact = Impact::default();
        check.effect_on(&json!({ "spec": spec })).into_iter().for_each(|effect| impact.add(Some("a"), effect));
        impact.rejected.examples
    }

    #[test]
    fn only_faults_that_the_new_schema_brings_count() {
        let field = |schema: Value| json!({ "properties": { "size": schema } });
        let rule = |rule: &str| json!({ "x-kubernetes-validations": [{ "rule": rule }] });
        let cases = [
            (json!({}), field(json!({ "maximum": 3 })), json!({ "size": 4 }), Some("spec.size")),
            (
                json!({}),
                field(json!({ "maximum": 4, "exclusiveMaximum": true })),
                json!({ "size": 4 }),
                Some("spec.size"),
            ),
            (json!({}), field(json!({ "pattern": "^a" })), json!({ "size": "b" }), Some("spec.size")),
            (json!({}), json!({ "required": ["size"] }), json!({}), Some("\"size\" is a required property")),
            (json!({}), json!({ "required": ["size"], "properties": { "size": { "default": 1 } } }), json!({}), None),
            (json!({}), field(json!({ "type": "string", "nullable": true })), json!({ "size": null }), None),
            (json!({}), rule("self.size + 1 <= 4"), json!({ "size": 4 }), Some("spec: breaks the rule")),
            (json!({}), rule("self.size <= 4"), json!({ "size": 4 }), None),
            (json!({}), rule("self.size == oldSelf.size + 1"), json!({ "size": 4 }), None),
            (json!({}), rule("isCIDR(self.size)"), json!({ "size": "a" }), None),
            (
                json!({}),
                field(json!({ "x-kubernetes-list-map-keys": ["a"] })),
                json!({ "size": [{ "a": 1, "b": 1 }, { "a": 1 }] }),
                Some("same keys"),
            ),
            (field(json!({ "maximum": 3 })), field(json!({ "maximum": 3, "minimum": 1 })), json!({ "size": 4 }), None),
        ];
        for (old, new, spec, expected) in cases {
            let found = faults(&old, &new, &spec);
            assert_eq!(found.len(), usize::from(expected.is_some()), "{new}: {found:?}");
            assert!(expected.is_none_or(|text| found[0].contains(text)), "{found:?}");
        }
    }
}
