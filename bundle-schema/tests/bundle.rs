//! Bundles are read in every layout, and each problem in their files is reported with its file and line.

use std::fs;

use bundle_schema::{Bundle, Constraint, Dependency, Finding, Layout, Manifest, Reading};
use tempfile::TempDir;

const CSV: &str =
    "apiVersion: operators.coreos.com/v1alpha1\nkind: ClusterServiceVersion\nmetadata: {name: widgets.v1}\n";
const SERVICE: &str = "kind: Service\nmetadata: {name: metrics}\n";
const ANNOTATIONS: &str =
    "annotations:\n  operators.operatorframework.io.bundle.package.v1: widgets\n  certified: no\n";

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a new folder");
        fs::write(path, text).expect("a new file");
    }
    folder
}

/// Formats each finding as `code file:line`.
fn places(findings: &[Finding]) -> Vec<String> {
    let place = |finding: &Finding| {
        let file = finding.file.as_ref().and_then(|file| file.file_name()).unwrap_or_default();
        format!("{} {}:{}", finding.code, file.display(), finding.line.unwrap_or_default())
    };
    findings.iter().map(place).collect()
}

fn dependencies(entries: &str) -> Result<Vec<Dependency>, Vec<Finding>> {
    let files =
        folder(&[("manifests/csv.yaml", CSV), ("metadata/dependencies.yaml", &format!("dependencies:\n{entries}"))]);
    Bundle::read(files.path()).map(|bundle| bundle.dependencies)
}

#[test]
fn every_layout_gives_the_same_objects() {
    let both = format!("{SERVICE}---\n{CSV}");
    let list = r#"{"kind": "List", "items": [{"kind": "Service", "metadata": {"name": "metrics"}}]}"#;
    let registry =
        folder(&[("manifests/csv.yml", CSV), ("manifests/list.json", list), ("metadata/any.yaml", ANNOTATIONS)]);
    let flat = folder(&[
        ("all.yaml", &both),
        ("package.yaml", "packageName: widgets"),
        (".old.yaml", CSV),
        ("README.md", "["),
    ]);
    let cases = [
        (registry.path().to_owned(), Layout::RegistryV1, Some("widgets")),
        (flat.path().to_owned(), Layout::Flat, None),
        (flat.path().join("all.yaml"), Layout::File, None),
    ];
    for (path, layout, package) in cases {
        let Reading { bundle, findings } = Reading::of(&path);
        let bundle = bundle.unwrap();
        assert_eq!((bundle.layout, bundle.package(), findings), (layout, package, vec![]));
        assert_eq!(bundle.csv.metadata.name.as_deref(), Some("widgets.v1"));
        assert_eq!(bundle.manifests.iter().map(Manifest::name).collect::<Vec<_>>(), ["metrics"]);
    }
}

#[test]
fn one_bad_file_hides_nothing_in_the_others() {
    let csv = format!("{CSV}spec:\n  displayName: 7\n  keywords: [null, {{}}]\n  colour: red\nstatus: stale\n");
    let files = folder(&[
        ("manifests/.hidden", ""),
        ("manifests/a.yaml", "a: 1\nb: c: d"),
        ("manifests/csv.yaml", &csv),
        ("manifests/empty.yaml", "---"),
        ("manifests/notes.txt", "just words"),
        ("manifests/second.yaml", CSV),
        ("metadata/properties.yaml", "properties: 3"),
    ]);
    let expected = [
        "stray-file .hidden:0",
        "syntax a.yaml:2",
        "not-an-object empty.yaml:0",
        "not-an-object notes.txt:1",
        "invalid-metadata properties.yaml:1",
        "several-csvs second.yaml:2",
        "unknown-field csv.yaml:7",
        "wrong-type csv.yaml:5",
        "wrong-type csv.yaml:6",
    ];
    assert_eq!(places(&Reading::of(files.path()).findings), expected);
}

#[test]
fn keys_match_whatever_their_case() {
    let files = folder(&[("csv.yaml", &format!("{CSV}spec:\n  MinKubeVersion: 1.30.0\n"))]);
    let reading = Reading::of(files.path());
    assert_eq!(places(&reading.findings), ["field-case csv.yaml:5"]);
    assert_eq!(reading.bundle.unwrap().csv.spec.min_kube_version, "1.30.0");
}

#[test]
fn lines_are_found_in_later_documents_lists_and_json() {
    let yaml = format!("{CSV}---\n# é\nkind: List\nitems:\n- kind: Role\n  rules:\n  - {{}}\n  - verbs: []\n");
    let json = "{\"kind\": \"Secret\"}\n{\n\t\"kind\": \"Role\",\n\t\"rules\": [{},\n\t\t{\"verbs\": []}]\n}";
    let files = folder(&[("a.yaml", &yaml), ("b.json", json)]);
    let bundle = Bundle::read(files.path()).unwrap();
    let lines = |role: &Manifest| {
        let findings = ["rules[1].verbs", "rules[0].absent", "absent"].map(|field| Finding::error("test", field, ""));
        role.origin.place(findings.into()).iter().filter_map(|finding| finding.line).collect::<Vec<_>>()
    };
    assert_eq!(lines(&bundle.manifests[0]), [11, 10, 8]);
    assert_eq!(lines(&bundle.manifests[2]), [5, 4, 2]);
}

#[test]
fn all_four_types_of_dependency_are_read() {
    let read = dependencies(
        "- {type: olm.package, value: {packageName: gears, version: '>1.0.0'}}
- {type: olm.gvk, value: {group: example.com, version: v1, kind: Gear}}
- {type: olm.label, value: {label: fast}}
- {type: olm.constraint, value: {failureMessage: old, not: {constraints: [{cel: {rule: 'size(properties) > 1'}}]}}}",
    )
    .unwrap();
    let shown: Vec<_> = read[..3].iter().map(ToString::to_string).collect();
    assert_eq!(shown, ["package gears >1.0.0", "API Gear.example.com/v1", "an operator with the label fast"]);
    let constraint = Constraint::Not(vec![Constraint::Cel("size(properties) > 1".to_owned())]);
    assert_eq!(read[3], Dependency::Constraint { failure_message: "old".to_owned(), constraint });
}

#[test]
fn malformed_dependencies_are_errors() {
    let cel = |rule: &str| format!("{{type: olm.constraint, value: {{cel: {{rule: '{rule}'}}}}}}");
    let entries = [
        "{type: olm.package, value: {packageName: gears, version: ^1.0}}",
        "{type: olm.package, value: {version: 1.0.0}}",
        "{type: olm.gvk, value: {group: example.com, version: v1}}",
        "{type: olm.label}",
        "{type: olm.constraint, value: {all: {}}}",
        "{type: olm.constraint, value: {colour: red}}",
        &cel("properties.exists(p, "),
        &cel(&"(".repeat(500)),
        &cel(&("1+".repeat(5000) + "1")),
    ];
    for entry in entries {
        assert_eq!(
            places(&dependencies(&format!("- {entry}")).unwrap_err()),
            ["invalid-dependency dependencies.yaml:2"]
        );
    }
}

#[test]
fn dependencies_and_properties_that_do_not_parse_are_ignored_with_a_warning() {
    let broken = "dependencies:\n- type: olm.gvk\n    value: {}\n";
    for (csv, name, text, is_installed) in [
        ("manifests/csv.yaml", "metadata/dependencies.yaml", broken, true),
        ("manifests/csv.yaml", "metadata/dependencies.yaml", "dependencies: none", true),
        ("manifests/csv.yaml", "metadata/properties.yaml", broken, true),
        ("csv.yaml", "dependencies.yaml", broken, true),
        ("manifests/csv.yaml", "metadata/annotations.yaml", broken, false),
        ("manifests/csv.yaml", "manifests/dependencies.yaml", broken, false),
    ] {
        let files = folder(&[(csv, CSV), (name, text)]);
        let [finding] = &Reading::of(files.path()).findings[..] else { panic!("{name} has not one finding") };
        assert_eq!(Bundle::read(files.path()).is_ok(), is_installed, "{name}");
        assert_eq!(finding.message.ends_with("is ignored"), is_installed, "{finding}");
    }
}

#[test]
fn a_bundles_parsed_size_counts_its_maps() {
    let maps = r#"{"a":1},"#.repeat(1000);
    let text = format!(r#"{{"kind": "ClusterServiceVersion"}} {{"kind": "ConfigMap", "a": [{maps}1]}}"#);
    let source = bundle_schema::Source { path: "a".into(), text };
    let bundle = bundle_schema::Reading::of_source(source).bundle.unwrap();
    assert!(bundle.parsed_bytes > 1000 * 640, "{}", bundle.parsed_bytes);
}
