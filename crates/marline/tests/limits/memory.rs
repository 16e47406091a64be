//! Input that is small as text and large in memory. Whether it is read or refused, it fits in the controller's pod.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Content::Text;
use crate::capped::{self, assert_refused};
use crate::{aliased, folder, marline};

/// Half of the pod's limit, which leaves the other half to the cache and to other catalogs.
const MEMORY_MIB: usize = 512;
const PACKAGE: &str = "schema: olm.package\nname: a\ndefaultChannel: stable\n";
const TOO_MANY: &str = "error[too-many-values]";
const CSV: &str = r#""apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion""#;

fn list(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

fn tiny_maps(count: usize) -> String {
    list(r#"{"a":1}"#, count)
}

fn validate(files: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> std::process::Output {
    let files = files.into_iter().map(|(name, text)| (name.as_ref().to_owned(), Text(text)));
    marline(&folder(files), MEMORY_MIB, "validate .")
}

fn validate_catalog(text: String) -> std::process::Output {
    validate([("a.yaml", PACKAGE.into()), ("b.yaml", text)])
}

fn catalog_bundle(name: &str, properties: impl IntoIterator<Item = Value>) -> String {
    let identity = json!({ "type": "olm.package", "value": { "packageName": "a", "version": "1.0.0" } });
    let properties: Value = [identity].into_iter().chain(properties).collect();
    format!("{}\n", json!({ "schema": "olm.bundle", "package": "a", "name": name, "properties": properties }))
}

#[test]
fn the_cap_is_half_of_what_the_pod_may_have() {
    let pod = include_str!("../../manifests/controller.yaml");
    assert!(pod.contains(&format!("limits:\n              memory: {}Gi\n", 2 * MEMORY_MIB / 1024)));
}

#[test]
fn a_bundle_of_tiny_values_is_refused() {
    let as_json = |count| format!(r#"{{"kind": "ConfigMap", "a": {}}}"#, tiny_maps(count));
    let as_yaml = format!("kind: ConfigMap\na: {}", tiny_maps(1_000_000));
    for text in [as_json(3_900_000), as_yaml, format!("{{}}{}", " 1".repeat(8 << 20))] {
        assert_refused(&validate([("manifests/a.yaml", text)]), TOO_MANY);
    }
    let in_parts = (0..30).map(|index| (format!("manifests/{index}.json"), as_json(40_000)));
    assert_refused(&validate(in_parts), TOO_MANY);
    let not_maps = format!(r#"{{{CSV}, "spec": {{"webhookdefinitions": {}}}}}"#, list("1", 900_000));
    assert_refused(&validate([("manifests/a.json", not_maps)]), "an object of over 120000 values");
}

#[test]
fn json_and_ranges_inside_text_count_too() {
    let annotated = |key: &str, text: String| {
        let metadata = json!({ "name": "a", "annotations": { key: text } });
        validate([("manifests/a.json", format!(r#"{{{CSV}, "metadata": {metadata}}}"#))])
    };
    let property = format!(r#"[{{"type": "a", "value": {}}}]"#, tiny_maps(1_000_000));
    assert_refused(&annotated("olm.properties", property), "it has too many values");
    assert_refused(&annotated("alm-examples", tiny_maps(1_000_000)), "it has too many values");

    let range = "1.x||".repeat(3_000_000) + "1.x";
    let channel = json!({ "schema": "olm.channel", "package": "a", "name": "a", "entries": [{ "skipRange": range }] });
    let object = BASE64_STANDARD.encode(format!(r#"{{"kind": "ConfigMap", "a": {}}}"#, tiny_maps(40_000)));
    let inline = vec![json!({ "type": "olm.bundle.object", "value": { "data": object } }); 20];
    let required = json!({ "type": "olm.package.required", "value": { "packageName": "b", "versionRange": range } });
    for text in [channel.to_string(), catalog_bundle("a.v1", inline), catalog_bundle("a.v1", [required])] {
        assert_refused(&validate_catalog(text), TOO_MANY);
    }
}

#[test]
fn a_bundle_just_within_the_limits_is_checked_whole() {
    let role =
        |index| format!(r#"{{"kind": "Role", "metadata": {{"name": "a{index}"}}, "rules": {}}}"#, list("1", 115_000));
    let csv = format!(r#"{{{CSV}, "spec": {{"webhookdefinitions": {}}}}}"#, list("null", 115_000));
    let roles = || (0..7).map(|index| (format!("manifests/{index}.json"), role(index)));
    assert_refused(&validate(roles()), "more findings are left out");
    let output = validate(roles().chain([("manifests/csv.json".into(), csv)]));
    assert_refused(&output, "error[");
    assert!(!capped::text(&output).contains(TOO_MANY));
}

#[test]
fn a_catalogs_large_documents_take_turns() {
    let document = |count| format!("{{\"schema\": \"other\", \"a\": {}}}\n", tiny_maps(count));
    assert_refused(&validate_catalog(document(3_900_000)), TOO_MANY);
    let within = validate_catalog(document(140_000).repeat(6));
    assert_refused(&within, "error[no-channels]");
    assert!(!capped::text(&within).contains(TOO_MANY));

    let flawed = format!(r#"{{"schema": "olm.channel", "package": "a", "entries": {}}}"#, list("1", 900_000));
    assert_refused(&validate_catalog(flawed), TOO_MANY);
}

#[test]
fn a_catalog_whose_index_is_too_large_is_refused() {
    // These 2.5 MB of files would make an index of 1.2 GB.
    assert_refused(&validate_catalog((0..300).map(aliased::bundle).collect()), "error[catalog-too-large]");
}

#[test]
fn package_manifests_are_limited_as_bundles_are() {
    let files = [
        ("package.yaml".to_owned(), "packageName: a\nchannels: [{name: stable, currentCSV: a.v1}]".to_owned()),
        ("1/csv.json".to_owned(), format!(r#"{{{CSV}, "metadata": {{"name": "a.v1"}}}}"#)),
    ];
    let part = |index| (format!("1/{index}.json"), format!(r#"{{"kind": "ConfigMap", "a": {}}}"#, tiny_maps(40_000)));
    assert_refused(&validate(files.into_iter().chain((0..20).map(part))), TOO_MANY);
}
