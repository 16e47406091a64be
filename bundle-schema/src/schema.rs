//! Structural schemas of the API types, as CustomResourceDefinitions need them.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

pub(crate) const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub(crate) const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The schema of `T` in the form that Kubernetes calls structural: no references, and one type per node.
pub(crate) fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    for_each_node(&mut schema, &|node| {
        node.remove("$schema");
        node.remove("title");
        // The API server prunes a null in a field that is not nullable, so an `Option` needs no `null` type.
        if let Some(Value::Array(types)) = node.get("type") {
            let main = types.iter().find(|type_| *type_ != "null").cloned().unwrap_or_default();
            node.insert("type".to_owned(), main);
        }
        let is_open_object = node.get("additionalProperties") == Some(&Value::Bool(true));
        if is_open_object {
            node.remove("additionalProperties");
        }
        if is_open_object || !(node.contains_key("type") || node.contains_key(INT_OR_STRING)) {
            node.insert(PRESERVE_UNKNOWN.to_owned(), true.into());
        }
        if node.get("properties").is_some_and(|fields| fields.get("matchExpressions").is_some()) {
            node.insert("x-kubernetes-map-type".to_owned(), "atomic".into());
        }
    });
    schema
}

/// Visits a schema and every schema inside it, outermost first.
pub(crate) fn for_each_node(schema: &mut Value, visit: &impl Fn(&mut Map<String, Value>)) {
    let Some(node) = schema.as_object_mut() else { return };
    visit(node);
    for (keyword, inner) in node {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(|field| for_each_node(field, visit)),
            ("items" | "additionalProperties", inner) => for_each_node(inner, visit),
            _ => {}
        }
    }
}
