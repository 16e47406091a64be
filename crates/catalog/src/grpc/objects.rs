//! Converts the messages of the registry API to the objects of a file-based catalog.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bundle_schema::catalog::csv_metadata;
use bundle_schema::kinds;
use bundle_schema::yaml::Allowance;
use serde_json::{Map, Value, json};

use super::messages::{Bundle, GroupVersionKind, Property};

pub(super) fn entry(bundle: &Bundle) -> Value {
    let mut entry = json!({"name": bundle.csv_name});
    // A server backed by a SQLite index sends `[""]` when a bundle skips nothing.
    entry["skips"] = bundle.skips.iter().filter(|name| !name.is_empty()).cloned().collect();
    for (field, text) in [("replaces", &bundle.replaces), ("skipRange", &bundle.skip_range)] {
        if !text.is_empty() {
            entry[field] = text.as_str().into();
        }
    }
    entry
}

/// Gives a package the icon and the description of its default channel's head.
pub(super) fn present(package: &mut Value, csv: &Value) {
    for (field, pointer) in [("icon", "/spec/icon/0"), ("description", "/spec/description")] {
        if let Some(value) = csv.pointer(pointer) {
            package[field] = value.clone();
        }
    }
}

/// `csv` is null where the server sent none. The result is incomplete if the allowance runs out.
pub(super) fn bundle(bundle: &Bundle, csv: &Value, allowance: &Allowance) -> Value {
    let mut properties: Vec<_> = bundle.properties.iter().map(|each| (&*each.r#type, value(each, allowance))).collect();
    if !properties.iter().any(|(kind, _)| *kind == "olm.package") {
        let version = Some(&*bundle.version).filter(|version| !version.is_empty()).or(csv["spec"]["version"].as_str());
        properties.push(("olm.package", json!({"packageName": bundle.package_name, "version": version})));
    }
    // A server may report an API or a requirement in `properties`, in the dedicated fields, or in both. Merge them and
    // drop duplicates.
    let gvk = |api: &GroupVersionKind| json!({"group": api.group, "kind": api.kind, "version": api.version});
    properties.extend(bundle.provided_apis.iter().map(|api| ("olm.gvk", gvk(api))));
    properties.extend(bundle.required_apis.iter().map(|api| ("olm.gvk.required", gvk(api))));
    properties.extend(bundle.dependencies.iter().map(|each| requirement(each, allowance)));
    let mut seen = HashSet::new();
    properties.retain(|(kind, value)| seen.insert((*kind, identity(kind, value))));

    if bundle.bundle_path.is_empty() {
        let parsed = |text: &String| Allowance::default().json::<Value>(text);
        let is_csv = |text: &String| parsed(text).is_ok_and(|value| value["kind"] == kinds::CSV);
        let apart = Some(&bundle.csv_json).filter(|text| !text.is_empty() && !bundle.object.iter().any(is_csv));
        let inline = |text: &String| ("olm.bundle.object", json!({"data": BASE64_STANDARD.encode(text)}));
        properties.extend(bundle.object.iter().chain(apart).map(inline));
    } else if csv.is_object() && !properties.iter().any(|(kind, _)| *kind == "olm.csv.metadata") {
        properties.push(("olm.csv.metadata", csv_metadata(csv)));
    }

    let property = |(kind, value): (&str, Value)| {
        Value::Object(Map::from_iter([("type".to_owned(), kind.into()), ("value".to_owned(), value)]))
    };
    let mut object = json!({
        "schema": "olm.bundle",
        "package": bundle.package_name,
        "name": bundle.csv_name,
        "image": bundle.bundle_path,
        "relatedImages": bundle_schema::catalog::related_images(csv),
    });
    object["properties"] = properties.into_iter().map(property).collect();
    object
}

/// Parses a property's value. Invalid JSON is kept as a string, so that validation reports it if the property's type is
/// a known one.
fn value(property: &Property, allowance: &Allowance) -> Value {
    allowance.json(&property.value).unwrap_or_else(|_| property.value.as_str().into())
}

fn requirement<'a>(dependency: &'a Property, allowance: &Allowance) -> (&'a str, Value) {
    let value = value(dependency, allowance);
    match &*dependency.r#type {
        "olm.gvk" => ("olm.gvk.required", value),
        "olm.label" => ("olm.label.required", value),
        "olm.package" => {
            ("olm.package.required", json!({"packageName": value["packageName"], "versionRange": value["version"]}))
        }
        other => (other, value),
    }
}

/// The key by which properties of one type are deduplicated.
fn identity(kind: &str, value: &Value) -> String {
    match kind {
        "olm.gvk" | "olm.gvk.required" => json!([value["group"], value["version"], value["kind"]]).to_string(),
        "olm.package.required" => json!([value["packageName"], value["versionRange"]]).to_string(),
        _ => value.to_string(),
    }
}
