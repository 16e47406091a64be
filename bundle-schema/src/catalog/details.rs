//! A bundle's display metadata, as a PackageManifest shows it: its `olm.csv.metadata` and its related images.

use serde_json::{Map, Value, json};

use super::fields::get;
use crate::is_image_reference;
use crate::yaml::{self, Allowance};

/// Each field of `olm.csv.metadata`, with the top-level section of a ClusterServiceVersion that it comes from.
const FROM_CSV: [(&str, &str); 14] = [
    ("annotations", "metadata"),
    ("labels", "metadata"),
    ("apiServiceDefinitions", "spec"),
    ("crdDescriptions", "spec"),
    ("description", "spec"),
    ("displayName", "spec"),
    ("installModes", "spec"),
    ("keywords", "spec"),
    ("links", "spec"),
    ("maintainers", "spec"),
    ("maturity", "spec"),
    ("minKubeVersion", "spec"),
    ("nativeAPIs", "spec"),
    ("provider", "spec"),
];

/// Packs a bundle's display metadata as text, for [`complete`] to parse if the bundle turns out to be a channel head.
/// The first line is the related images as JSON. The rest is the metadata as JSON or YAML, taken from the first of
/// `set_aside`, `parsed` and `csv` that is present.
pub(super) fn pending(set_aside: Option<&str>, parsed: Option<&Value>, csv: Option<&Value>, related: &Value) -> String {
    let listed = related.as_array().into_iter().flatten().cloned();
    let images = listed.chain(csv.into_iter().flat_map(related_images)).collect::<Value>().to_string();
    match (set_aside, parsed.filter(|parsed| parsed.is_object()), csv) {
        (Some(text), ..) => [&images, text].join("\n"),
        (_, Some(parsed), _) => format!("{images}\n{parsed}"),
        (.., Some(csv)) => format!("{images}\n{}", csv_metadata(csv)),
        _ => images,
    }
}

/// Turns the text from [`pending`] into the JSON for `Listing::metadata`. If the metadata does not parse, the JSON has
/// only the related images, and the second value says why.
pub(super) fn complete(pending: &str, allowance: &Allowance) -> (String, Option<String>) {
    let (images, text) = pending.split_once('\n').unwrap_or((pending, ""));
    let parsed = yaml::parse_within(text, allowance)
        .map(|documents| documents.into_iter().next().map(|document| document.value));
    let (mut metadata, problem) = match parsed {
        Ok(Some(Value::Object(metadata))) => (metadata, None),
        Ok(None) => (Map::new(), None),
        Ok(Some(_)) => (Map::new(), Some("is not a map".to_owned())),
        Err(error) => (Map::new(), Some(error.to_string())),
    };
    if let Ok(images) = allowance.json::<Value>(images)
        && (images != Value::Array(Vec::new()) || !metadata.contains_key("relatedImages"))
    {
        metadata.insert("relatedImages".to_owned(), images);
    }
    (Value::from(metadata).to_string(), problem)
}

/// The `olm.csv.metadata` of a ClusterServiceVersion.
pub fn csv_metadata(csv: &Value) -> Value {
    let field = |(key, part): (&str, &str)| {
        let value = get(get(csv, part), if key == "crdDescriptions" { "customresourcedefinitions" } else { key });
        (!value.is_null()).then(|| (key.to_owned(), value.clone()))
    };
    Value::Object(FROM_CSV.into_iter().filter_map(field).collect())
}

/// The `relatedImages` of a ClusterServiceVersion, and an entry for the image of each container of its Deployments.
pub fn related_images(csv: &Value) -> Vec<Value> {
    fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
        value.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
    let containers = items(csv, "/spec/install/spec/deployments").iter().flat_map(|deployment| {
        ["containers", "initContainers"].map(|list| items(deployment, &format!("/spec/template/spec/{list}")))
    });
    let images = containers.flatten().filter_map(|container| container["image"].as_str());
    let images = images.filter(|image| is_image_reference(image)).map(|image| json!({ "image": image }));
    items(csv, "/spec/relatedImages").iter().cloned().chain(images).collect()
}
