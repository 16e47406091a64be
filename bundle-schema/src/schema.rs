//! JSON Schemas of the API types, and those published for editors.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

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

/// Draft-07 schemas by file stem: one for each kind, and one for each file in a bundle's `metadata/`.
pub fn editor_schemas() -> Vec<(String, Value)> {
    let mut schemas: Vec<_> = crate::crds().iter().map(|crd| kind_schema(&json!(crd.spec))).collect();
    schemas.push(("annotations".to_owned(), annotations_schema()));
    schemas.push(("dependencies".to_owned(), dependencies_schema()));
    schemas.push(("properties".to_owned(), typed_list("properties", json!({ "type": "string" }))));
    for (name, schema) in &mut schemas {
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema["title"] = name.as_str().into();
    }
    schemas
}

fn kind_schema(crd_spec: &Value) -> (String, Value) {
    let mut schema = crd_spec["versions"][0]["schema"]["openAPIV3Schema"].clone();
    for_each_node(&mut schema, &|node| {
        if node.contains_key(INT_OR_STRING) {
            node.insert("type".to_owned(), json!(["integer", "string"]));
        }
        node.retain(|keyword, _| !keyword.starts_with("x-kubernetes-") && keyword != "format");
    });
    schema["properties"]["kind"]["const"] = crd_spec["names"]["kind"].clone();
    (crd_spec["names"]["singular"].as_str().unwrap_or_default().to_owned(), schema)
}

fn annotations_schema() -> Value {
    let key = |name| format!("operators.operatorframework.io.bundle.{name}.v1");
    json!({
        "type": "object",
        "required": ["annotations"],
        "properties": { "annotations": {
            "type": "object",
            "required": (["mediatype", "manifests", "metadata", "package", "channels"].map(key)),
            "properties": {
                key("mediatype"): { "const": "registry+v1" },
                key("manifests"): { "type": "string", "default": "manifests/" },
                key("metadata"): { "type": "string", "default": "metadata/" },
                key("package"): { "type": "string", "description": "The package's name." },
                key("channels"): { "description": "Channel names, separated by commas without spaces." },
                key("channel.default"): { "description": "The package's default channel." },
            },
        }},
    })
}

fn dependencies_schema() -> Value {
    let values: [(&str, &[&str]); 4] = [
        ("olm.package", &["packageName", "version"]),
        ("olm.gvk", &["group", "kind", "version"]),
        ("olm.label", &["label"]),
        ("olm.constraint", &[]),
    ];
    let mut schema = typed_list("dependencies", json!({ "enum": values.map(|(type_, _)| type_) }));
    schema["properties"]["dependencies"]["items"]["allOf"] = json!(values.map(|(type_, required)| json!({
        "if": { "properties": { "type": { "const": type_ } } },
        "then": { "properties": { "value": { "type": "object", "required": required } } },
    })));
    schema
}

fn typed_list(key: &str, type_: Value) -> Value {
    let entry =
        json!({ "type": "object", "required": ["type", "value"], "properties": { "type": type_, "value": {} } });
    json!({ "type": "object", "required": [key], "properties": { key: { "type": "array", "items": entry } } })
}
