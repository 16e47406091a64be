//! Whether a CRD's new schema would reject objects that exist.

use std::cell::OnceCell;

use jsonschema::Validator;
use serde_json::{Value, json};

use super::crd::storage_version;
use super::extensions::{self, Rules};
use crate::json::Json;
use crate::model::Object;

/// One version whose schema an install changes.
pub struct SchemaChange {
    pub crd: String,
    pub version: String,
    /// The path at which all objects of that version are listed.
    pub list_path: String,
    old: Schema,
    new: Schema,
}

struct Schema {
    source: Value,
    /// Built for the first object: an install is planned several times, and many CRDs have none.
    validator: OnceCell<Option<Validator>>,
    rules: Rules,
}

impl SchemaChange {
    pub fn between(live: &Object, next: &Object) -> Vec<Self> {
        let stored = live["spec"]["versions"].find("name", storage_version(&live["spec"]));
        let change = |new: &Value| {
            // With no conversion webhook, a new version shows the stored objects as they are.
            let shown =
                Some(stored).filter(|_| next["spec"]["conversion"]["strategy"] != "Webhook" && new["served"] == true);
            let old = Some(live["spec"]["versions"].find("name", new["name"].text()))
                .filter(|old| !old.is_null())
                .or(shown)?;
            let (group, plural) = (live["spec"]["group"].text(), live["spec"]["names"]["plural"].text());
            (old["served"] == true && new["schema"] != old["schema"]).then(|| Self {
                crd: live.name().into(),
                version: new["name"].text().into(),
                list_path: format!("/apis/{group}/{}/{plural}", old["name"].text()),
                old: Schema::new(&old["schema"]["openAPIV3Schema"]),
                new: Schema::new(&new["schema"]["openAPIV3Schema"]),
            })
        };
        next["spec"]["versions"].items().iter().filter_map(change).collect()
    }

    /// A field of `object` that the new schema does not have, and that the API server would therefore drop.
    pub fn dropped_field(&self, object: &Value) -> Option<String> {
        let mut content = object.entries().filter(|(field, _)| !["apiVersion", "kind", "metadata"].contains(field));
        content.find_map(|(field, value)| extensions::dropped(field, value, &self.new.source))
    }

    /// What the new schema finds wrong with `object`, apart from what the old one did too.
    pub fn new_faults(&self, object: &Value) -> Vec<String> {
        let known = self.old.faults(object);
        self.new.faults(object).into_iter().filter(|fault| !known.contains(fault)).collect()
    }
}

impl Schema {
    fn new(source: &Value) -> Self {
        Self { source: source.clone(), validator: OnceCell::new(), rules: Rules::default() }
    }

    fn validator(&self) -> Option<&Validator> {
        // Go's regular expressions are RE2, as are this engine's.
        let build = |with_patterns| {
            let options = jsonschema::draft4::options().with_pattern_options(jsonschema::PatternOptions::regex());
            options.should_validate_formats(true).build(&json_schema(&self.source, with_patterns)).ok()
        };
        self.validator.get_or_init(|| build(true).or_else(|| build(false))).as_ref()
    }

    /// Values are left out of the messages, since users' objects may hold secrets.
    fn faults(&self, object: &Value) -> Vec<String> {
        let mut object = object.clone();
        fill_defaults(&mut object, &self.source);
        let errors = self.validator().into_iter().flat_map(|validator| validator.iter_errors(&object));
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
fn fill_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_defaults(item, &schema["items"])),
        Value::Object(fields) => {
            fields.retain(|name, field| !field.is_null() || schema["properties"][name]["nullable"] == true);
            for (name, field) in schema["properties"].entries().filter(|(_, field)| !field["default"].is_null()) {
                fields.entry(name).or_insert_with(|| field["default"].clone());
            }
            for (name, field) in fields {
                fill_defaults(field, extensions::field_schema(schema, name));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    fn faults(old: &Value, new: &Value, spec: &Value) -> Vec<String> {
        let crd = |spec: &Value| {
            let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": { "spec": spec } } });
            Object::at(
                Kind::CRD.named("a.example.com"),
                json!({ "spec": { "versions": [{ "name": "v1", "served": true, "schema": schema }] } }),
            )
        };
        SchemaChange::between(&crd(old), &crd(new))
            .iter()
            .flat_map(|change| change.new_faults(&json!({ "spec": spec })))
            .collect()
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
