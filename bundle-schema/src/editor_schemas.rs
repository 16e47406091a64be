//! The JSON Schemas that are published for editors.

use serde_json::{Value, json};

use crate::crd::crds;
use crate::schema::{INT_OR_STRING, for_each_node};

/// Draft-07 schemas by file stem: one for each kind, and one for each file in a bundle's `metadata/`.
pub fn editor_schemas() -> Vec<(String, Value)> {
    let mut schemas: Vec<_> = crds().iter().map(|crd| kind_schema(&json!(crd.spec))).collect();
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
