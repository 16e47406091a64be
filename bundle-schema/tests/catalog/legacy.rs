//! Package manifests, in a tree and in a ConfigMap.

use std::collections::BTreeMap;

use bundle_schema::catalog::{self, CatalogReading};
use bundle_schema::yaml::to_yaml;
use serde_json::{Value, json};

use crate::fixture::{codes, objects, read, spilled, usable, yaml};

const PACKAGE: &str = "packageName: gears\nchannels:\n- {name: stable, currentCSV: gears.v3}\n";

fn csv(number: u8, edges: Value) -> Value {
    let mut csv = json!({
        "apiVersion": "operators.coreos.com/v1alpha1",
        "kind": "ClusterServiceVersion",
        "metadata": { "name": format!("gears.v{number}"), "annotations": { "olm.skipRange": "<0.5.0" } },
        "spec": {
            "displayName": "Gears",
            "version": format!("v{number}.0"),
            "icon": [{ "base64data": format!("AAA{number}"), "mediatype": "image/png" }],
            "customresourcedefinitions": {
                "owned": [{ "name": "gears.example.com", "kind": "Gear", "version": "v1" }],
                "required": [{ "name": "axles.example.com", "kind": "Axle", "version": "v1" }],
            },
        },
    });
    csv["spec"].as_object_mut().expect("a spec").extend(edges.as_object().expect("a map").clone());
    csv
}

fn csvs() -> [Value; 3] {
    [csv(1, json!({})), csv(2, json!({})), csv(3, json!({ "replaces": "gears.v1", "skips": ["gears.v2", "gone"] }))]
}

fn crd(plural: &str, kind: &str) -> Value {
    let versions = json!([{ "name": "v1", "served": true }, { "name": "v0", "served": false }]);
    let spec = json!({ "group": "example.com", "names": { "kind": kind }, "versions": versions });
    json!({ "kind": "CustomResourceDefinition", "metadata": { "name": format!("{plural}.example.com") }, "spec": spec })
}

/// Reads a tree of package manifests next to a file-based package, with the files in `changes` added or replaced.
fn tree(changes: &[(&str, &str)]) -> CatalogReading {
    let mut files = BTreeMap::from([("gears/package.yaml".to_owned(), PACKAGE.to_owned())]);
    files.insert("widgets/catalog.yaml".to_owned(), yaml(&objects("widgets")));
    for (index, csv) in csvs().iter().enumerate() {
        files.insert(format!("gears/{}/csv.yaml", index + 1), to_yaml(csv));
        files.insert(format!("gears/{}/crd.yaml", index + 1), to_yaml(&crd("gears", "Gear")));
    }
    files.extend(changes.iter().map(|(name, text)| (name.to_string(), text.to_string())));
    read(&files.iter().map(|(name, text)| (&**name, text)).collect::<Vec<_>>())
}

fn config_map() -> BTreeMap<String, String> {
    let data = [
        ("packages", format!("- {}", PACKAGE.replace('\n', "\n  "))),
        ("clusterServiceVersions", to_yaml(&json!(csvs()))),
        ("customResourceDefinitions", to_yaml(&json!([crd("gears", "Gear"), crd("others", "Other")]))),
        ("widgets.yaml", yaml(&objects("widgets"))),
    ];
    data.into_iter().map(|(key, text)| (key.to_owned(), text)).collect()
}

fn texts<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

#[test]
fn a_tree_and_a_config_map_give_the_same_package() {
    for reading in [tree(&[]), catalog::from_config_map("ours", &config_map(), Default::default())] {
        assert_eq!((codes(&reading), usable(&reading)), (vec![], vec!["gears", "widgets"]));
        let (catalog, package) = (&reading.catalog, reading.catalog.package("gears").unwrap());
        let channel = package.channel(&package.default_channel).unwrap();
        let order: Vec<_> = channel.order().unwrap().iter().map(|entry| &*entry.name).collect();
        assert_eq!((order, channel.entries.len()), (vec!["gears.v3", "gears.v1"], 3));
        assert_eq!(channel.head().unwrap().skip_range.as_ref().unwrap().to_string(), "<0.5.0");
        assert_eq!(spilled(catalog, package.about)["icon"]["base64data"], "AAA3");

        let head = package.bundle("gears.v3").unwrap();
        assert_eq!(head.version.to_string(), "3.0.0");
        assert_eq!(texts(&head.provides), ["Gear.example.com/v1"]);
        assert_eq!(texts(&head.requires), ["API Axle.example.com/v1"]);
        assert_eq!(spilled(catalog, head.metadata)["crdDescriptions"]["owned"][0]["kind"], "Gear");
        let bundle = catalog.inline_bundle(head).unwrap().bundle.unwrap();
        assert_eq!(bundle.manifests.iter().map(|each| each.name()).collect::<Vec<_>>(), ["gears.example.com"]);
    }
}

#[test]
fn all_that_lies_beside_a_csv_is_part_of_its_bundle() {
    let dependencies = "dependencies:
- {type: olm.label, value: {label: fast}}
- {type: olm.package, value: {packageName: oil, version: '>1.0.0'}}";
    let reading = tree(&[("gears/3/dependencies.yaml", dependencies), ("gears/3/more.yaml", "kind: Service")]);
    let head = reading.catalog.package("gears").unwrap().bundle("gears.v3").unwrap();
    assert_eq!(texts(&head.requires)[1..], ["an operator with the label fast", "package oil >1.0.0"]);
    assert_eq!(reading.catalog.inline_bundle(head).unwrap().bundle.unwrap().manifests.len(), 2);
}

#[test]
fn each_flaw_of_a_tree_has_its_code() {
    let package = |rest: &str| format!("{PACKAGE}{rest}");
    let cases: [(&str, String, &[&str], bool); 12] = [
        ("gears/.hidden.yaml", "[".into(), &[], true),
        ("gears/.old/csv.yaml", to_yaml(&csvs()[0]), &[], true),
        ("gears/README.md", "Gears".into(), &["stray-file"], true),
        ("gears/4/csv.yaml", to_yaml(&csv(4, json!({}))), &["unlisted-bundle"], true),
        ("gears/3/crd.yaml", String::new(), &["owned-crd-missing"], true),
        ("gears/3/dependencies.yaml", "dependencies: [".into(), &["syntax"], true),
        ("gears/3/role.yaml", "kind: [".into(), &["syntax"], false),
        ("gears/package.yaml", package("- {name: old, currentCSV: gears.v1}"), &["missing-field"], true),
        ("gears/package.yaml", package("defaultChannel: fast"), &["default-channel"], true),
        (
            "gears/package.yaml",
            package("- {name: a, currentCSV: b}\ndefaultChannel: stable"),
            &["missing-bundle"],
            false,
        ),
        ("gears/package.yaml", package("- {name: a}\ndefaultChannel: stable"), &["missing-field"], false),
        (
            "gears/package.yaml",
            package("- {name: stable, currentCSV: gears.v3}\ndefaultChannel: stable"),
            &["duplicate-channel"],
            false,
        ),
    ];
    for (name, text, expected, is_usable) in cases {
        let reading = tree(&[(name, &text)]);
        assert_eq!((codes(&reading), usable(&reading).contains(&"gears")), (expected.to_vec(), is_usable), "{text}");
        assert!(usable(&reading).contains(&"widgets"));
    }
}

#[test]
fn a_config_map_with_a_broken_list_names_its_key() {
    for key in ["packages", "clusterServiceVersions", "customResourceDefinitions"] {
        let mut data = config_map();
        data.insert(key.to_owned(), "- a\n- [".to_owned());
        let reading = catalog::from_config_map("ours", &data, Default::default());
        assert_eq!(reading.losses().next().unwrap().file, Some(format!("ours/{key}").into()));
        assert_eq!(usable(&reading), ["widgets"], "{key}");
    }
}

#[test]
fn each_release_in_a_config_map_gets_the_first_crd_that_has_its_versions() {
    let crd = |mark: &str, versions: &[&str]| {
        let mut crd = crd("gears", "Gear");
        crd["metadata"]["labels"] = json!({ "mark": mark });
        crd["spec"]["versions"] = versions.iter().map(|name| json!({ "name": name, "served": true })).collect();
        crd
    };
    let mut csvs = csvs();
    csvs[2]["spec"]["customresourcedefinitions"]["owned"][0]["version"] = "v2".into();
    let mut data = config_map();
    let crds = json!([crd("first", &["v1"]), crd("again", &["v1"]), crd("next", &["v1", "v2"])]);
    data.insert("customResourceDefinitions".into(), to_yaml(&crds));
    data.insert("clusterServiceVersions".into(), to_yaml(&json!(csvs)));

    let CatalogReading { catalog, findings } = catalog::from_config_map("ours", &data, Default::default());

    assert_eq!(findings, []);
    for (name, mark, apis) in [("gears.v1", "first", 1), ("gears.v3", "next", 2)] {
        let listing = catalog.package("gears").unwrap().bundle(name).unwrap();
        let manifests = catalog.inline_bundle(listing).unwrap().bundle.unwrap().manifests;
        let marks: Vec<_> = manifests.iter().map(|crd| &crd.value["metadata"]["labels"]["mark"]).collect();
        assert_eq!((marks, listing.provides.len()), (vec![&json!(mark)], apis), "{name}");
    }
}

#[test]
fn in_a_config_map_the_last_package_and_the_first_csv_of_a_name_are_used() {
    let package =
        |channel, head| json!({ "packageName": "gears", "channels": [{ "name": channel, "currentCSV": head }] });
    let mut csvs = csvs().to_vec();
    csvs.push(csv(3, json!({ "version": "9.0.0" })));
    let mut data = config_map();
    data.insert("packages".into(), to_yaml(&json!([package("old", "gears.v1"), package("stable", "gears.v3")])));
    data.insert("clusterServiceVersions".into(), to_yaml(&json!(csvs)));

    let reading = catalog::from_config_map("ours", &data, Default::default());

    assert_eq!(
        (codes(&reading), usable(&reading)),
        (vec!["duplicate-bundle", "duplicate-package"], vec!["gears", "widgets"])
    );
    assert!(!reading.findings.iter().any(|finding| finding.is_error()));
    let gears = reading.catalog.package("gears").unwrap();
    assert_eq!((&*gears.default_channel, gears.channels.len()), ("stable", 1));
    assert_eq!(gears.bundle("gears.v3").unwrap().version.to_string(), "3.0.0");
}
