//! A sound bundle, and a short way to break it.

use std::fs;

use bundle_schema::Finding;
use bundle_schema::yaml::{self, to_yaml};
use marline_render::validate;
use serde_json::Value;
use tempfile::TempDir;

pub const SOUND: &str = include_str!("widgets.yaml");

/// Short names for places in the fixture, as JSON pointers into its list of documents.
const PLACES: [(&str, &str); 12] = [
    ("csv", "/0"),
    ("spec", "/0/spec"),
    ("strategy", "/0/spec/install/spec"),
    ("deployment", "/0/spec/install/spec/deployments/0"),
    ("pod", "/0/spec/install/spec/deployments/0/spec/template/spec"),
    ("container", "/0/spec/install/spec/deployments/0/spec/template/spec/containers/0"),
    ("hook", "/0/spec/webhookdefinitions/0"),
    ("rule", "/0/spec/webhookdefinitions/0/rules/0"),
    ("converter", "/0/spec/webhookdefinitions/1"),
    ("crd", "/1"),
    ("object", "/2"),
    ("metadata", "/3"),
];

/// The findings after a change: YAML that maps places to what is merged into them.
pub fn findings_after(change: &str) -> Vec<Finding> {
    let mut documents: Value = parse(SOUND).collect();
    for (place, patch) in parse(change).flat_map(|change| change.as_object().cloned().expect("a map of places")) {
        let (_, pointer) = PLACES.iter().find(|(name, _)| *name == place).expect("a known place");
        merge(documents.pointer_mut(pointer).expect("the place exists"), patch);
    }
    let folder = TempDir::new().expect("a temporary folder");
    let files = ["manifests/csv.yaml", "manifests/crd.yaml", "manifests/object.yaml", "metadata/annotations.yaml"];
    for (index, path) in files.map(|name| folder.path().join(name)).iter().enumerate() {
        fs::create_dir_all(path.parent().expect("a parent")).expect("a new folder");
        fs::write(path, to_yaml(&documents[index])).expect("a new file");
    }
    validate::path(folder.path()).findings
}

/// Checks that each change gives exactly the listed codes. A warning's code ends in `?`.
pub fn assert_codes(cases: &[(&str, &str)]) {
    let mismatch = |(change, expected): &(&str, &str)| {
        let findings = findings_after(change);
        assert!(findings.iter().all(|each| each.file.is_some() && !each.fix.is_empty()), "{change}: {findings:#?}");
        let mut codes: Vec<_> =
            findings.iter().map(|each| format!("{}{}", each.code, if each.is_error() { "" } else { "?" })).collect();
        codes.sort();
        (codes.join(" ") != *expected).then(|| format!("{change} gave {codes:?}, not {expected:?}"))
    };
    let mismatches: Vec<_> = cases.iter().filter_map(mismatch).collect();
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

fn parse(text: &str) -> impl Iterator<Item = Value> {
    yaml::parse(text).expect("valid YAML").into_iter().map(|document| document.value)
}

fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if target.is_object() => {
            fields.into_iter().for_each(|(key, patch)| merge(&mut target[key], patch));
        }
        other => *target = other,
    }
}
