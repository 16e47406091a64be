//! The limits of bundles and catalogs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Content::{Endless, Text};
use crate::capped::{self, MEMORY_MIB, assert_refused};
use crate::{Content, folder, marline};

const PACKAGE: &str = "schema: olm.package\nname: a\ndefaultChannel: stable\n";
const TOO_LARGE: &str = "is too large: the size limit is 32 MiB";
const TOO_DEEP: &str = "the nesting limit is 200 levels";
const ALIAS_BOMB: &str = "error[alias-bomb]";

/// Each level is nine times the one before.
fn laughs(core: &str, levels: usize) -> String {
    let level = |level: usize| format!("l{0}: &l{0} [{1}]\n", level + 1, format!("*l{level},").repeat(9));
    format!("l0: &l0 {core}\n{}", (0..levels).map(level).collect::<String>())
}

/// Comments raise what a text's aliases may copy to the most that any may.
fn padded(text: String) -> String {
    "# padding\n".repeat(5000) + &text
}

fn past_a_limit_of_yaml() -> Vec<(Content, &'static str)> {
    vec![
        (Endless("a: "), TOO_LARGE),
        (Endless("{\"a\": \""), TOO_LARGE),
        (Text("[".repeat(1 << 20)), TOO_DEEP),
        (Text("- ".repeat(1 << 20)), TOO_DEEP),
        (Text("{\"a\":".repeat(1 << 18)), TOO_DEEP),
        (Text(laughs("x", 20)), ALIAS_BOMB),
        (Text(padded(laughs("x", 20))), ALIAS_BOMB),
        (Text(padded(laughs("{a: {a: {a: 1}}}", 20))), ALIAS_BOMB),
        (Text(format!("- &a {}\n{}", "x".repeat(1 << 17), "- *a\n".repeat(100_000))), ALIAS_BOMB),
    ]
}

#[test]
fn a_bundles_file_past_a_limit_is_refused() {
    let places = ["manifests/a.yaml", "metadata/annotations.yaml", "manifests/no-extension"].into_iter().cycle();
    for ((content, reason), place) in past_a_limit_of_yaml().into_iter().zip(places) {
        let folder = folder([(place, content), ("manifests/empty.yaml", Text(String::new()))]);
        assert_refused(&marline(&folder, MEMORY_MIB, "validate ."), reason);
    }
}

#[test]
fn a_catalogs_document_past_a_limit_is_refused() {
    let as_patterns = (".indexignore", (Endless("*.md"), TOO_LARGE));
    for (name, (content, reason)) in
        past_a_limit_of_yaml().into_iter().map(|case| ("b.yaml", case)).chain([as_patterns])
    {
        let folder = folder([("a.yaml", Text(PACKAGE.into())), (name, content)]);
        assert_refused(&marline(&folder, MEMORY_MIB, "validate ."), reason);
    }
}

#[test]
fn a_bomb_is_refused_even_if_it_comes_in_small_parts() {
    let part = |levels| format!("kind: ConfigMap\n{}", laughs(&"x".repeat(200), levels));
    let commented = |text: String| format!("# {}\n{text}", "x".repeat(1000));
    let bundle = folder((0..2000).map(|index| (format!("manifests/{index}.yaml"), Text(commented(part(3))))));
    assert_refused(&marline(&bundle, MEMORY_MIB, "validate ."), ALIAS_BOMB);

    let catalog = folder([("a.yaml", Text(format!("{PACKAGE}{}", format!("---\n{}", part(5)).repeat(200))))]);
    assert_refused(&marline(&catalog, MEMORY_MIB, "validate ."), ALIAS_BOMB);
}

#[test]
fn an_object_that_the_api_server_would_not_take_is_refused() {
    let large = "x".repeat(8 << 20);
    for (metadata, data, reason) in [
        (json!({ "name": "a" }), json!({ "a": large }), "the API server accepts 3145728"),
        (json!({ "name": "a", "annotations": { "a": large[..2 << 20] } }), json!({}), "error[invalid-annotation]"),
    ] {
        let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
        assert_refused(
            &marline(&folder([("a.json", Text(object.to_string()))]), MEMORY_MIB, "validate a.json"),
            reason,
        );
    }
}

#[test]
fn a_csv_past_a_limit_is_refused() {
    let names = vec!["a"; 2000];
    let rules = [json!({ "verbs": names, "apiGroups": names, "resources": names })];
    let permissions = json!({ "permissions": [{ "serviceAccountName": "a", "rules": rules }] });
    for spec in [json!({ "skips": vec!["a"; 100_000] }), json!({ "install": { "spec": permissions } })] {
        let csv = json!({ "kind": "ClusterServiceVersion", "metadata": { "name": "a" }, "spec": spec });
        let folder = folder([("a.json", Text(csv.to_string()))]);
        assert_refused(&marline(&folder, MEMORY_MIB, "validate a.json"), "error[csv-too-large]");
    }
}

#[test]
fn a_property_past_a_limit_is_refused() {
    let object = BASE64_STANDARD.encode(format!("kind: ConfigMap\n{}", laughs(&"x".repeat(200), 2)));
    let rule = "(".repeat(4 << 20);
    for (type_, value, reason) in [
        ("olm.bundle.object", json!({ "data": object }), "over 16 times as large"),
        ("olm.constraint", json!({ "cel": { "rule": rule } }), "the constraint is over 131072 bytes"),
    ] {
        let identity = json!({ "type": "olm.package", "value": { "packageName": "a", "version": "1.0.0" } });
        let properties = [identity, json!({ "type": type_, "value": value })];
        let bundle: Value = json!({ "schema": "olm.bundle", "package": "a", "name": "a.v1", "properties": properties });
        let folder = folder([("a.yaml", Text(PACKAGE.into())), ("b.json", Text(bundle.to_string()))]);
        assert_refused(&marline(&folder, MEMORY_MIB, "validate ."), reason);
    }
}

#[test]
fn only_so_many_findings_are_kept() {
    let flawed = ["{\"schema\": \"olm.bundle\"}\n".repeat(10_000), "{\"a\": ]}\n".repeat(10_000)].map(Text);
    let output = marline(&folder(["a.json", "b.json"].into_iter().zip(flawed)), MEMORY_MIB, "validate .");
    assert_refused(&output, "9000 more findings with the code unidentified-object are left out");
    assert_eq!(capped::text(&output).matches("error[syntax]").count(), 100);
}

#[test]
fn a_long_list_of_flawed_objects_is_not_parsed_again_for_each() {
    let list = format!("kind: List\nitems:\n{}", "- kind: Pod\n".repeat(5000));
    assert_refused(&marline(&folder([("a.yaml", Text(list))]), MEMORY_MIB, "validate a.yaml"), "a.yaml:5002: error");
}
