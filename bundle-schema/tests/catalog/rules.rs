//! Each validation rule of file-based catalogs: its finding code, and whether a violation makes the package, one bundle
//! or nothing uninstallable.

use base64::prelude::{BASE64_STANDARD, Engine};
use bundle_schema::catalog::{Builder, CatalogReading};
use bundle_schema::{Constraint, Dependency};
use serde_json::{Value, json};

use crate::fixture::{codes, objects, read, spilled, usable, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cost {
    Nothing,
    Bundle,
    Package,
}

/// The sample objects, with the value at a JSON pointer replaced. An index past the end of a list, or `-`, appends to
/// it, and `null` removes a whole object.
fn changed(pointer: &str, value: Value) -> Vec<Value> {
    let mut all = Value::from(objects("widgets"));
    let (parent, key) = pointer.rsplit_once('/').expect("a pointer");
    match (all.pointer_mut(parent).expect("a parent"), key.parse::<usize>()) {
        (Value::Array(items), Ok(index)) if index < items.len() => items[index] = value,
        (Value::Array(items), _) => items.push(value),
        (map, _) => map[key] = value,
    }
    all.as_array().expect("a list").iter().filter(|object| !object.is_null()).cloned().collect()
}

fn built(objects: Vec<Value>) -> CatalogReading {
    let mut builder = Builder::new();
    objects.into_iter().for_each(|object| builder.add(object, "memory"));
    builder.finish()
}

fn cost(reading: &CatalogReading) -> Cost {
    let package = reading.catalog.package("widgets").expect("the package");
    let nothing = Constraint::Any(Vec::new());
    let is_unmeetable = |required: &Dependency| match required {
        Dependency::Constraint { constraint, .. } => *constraint == nothing,
        _ => false,
    };
    match package.bundles.iter().flat_map(|bundle| &bundle.requires).any(|required| is_unmeetable(required)) {
        _ if package.fault.is_some() => Cost::Package,
        true => Cost::Bundle,
        false => Cost::Nothing,
    }
}

fn property(type_: &str, value: Value) -> Value {
    json!({ "type": type_, "value": value })
}

fn deprecations(references: &[(&str, &str)]) -> Value {
    let entry =
        |(schema, name): &(&str, &str)| json!({ "reference": { "schema": schema, "name": name }, "message": schema });
    let entries: Value = references.iter().map(entry).collect();
    json!({ "schema": "olm.deprecations", "package": "widgets", "entries": entries })
}

fn inline(manifest: &str) -> Value {
    property("olm.bundle.object", json!({ "data": BASE64_STANDARD.encode(manifest) }))
}

#[test]
fn each_flaw_has_its_code_and_costs_no_more_than_it_must() {
    use Cost::{Bundle, Nothing, Package};
    let sound = objects("widgets");
    let channel = |entries| json!({ "schema": "olm.channel", "package": "widgets", "name": "a", "entries": entries });
    let (old, new, added) = ("widgets.v1.0.0", "widgets.v2.0.0", "/3/properties/-");
    let release = |version, release| json!({ "packageName": "widgets", "version": version, "release": release });
    let cases: Vec<(&str, Value, &[&str], Cost)> = vec![
        ("/0", Value::Null, &["unknown-package"], Package),
        ("/-", sound[0].clone(), &["duplicate-package"], Package),
        ("/0/Name", json!("other"), &["duplicate-key"], Package),
        ("/0/defaultChannel", json!("fast"), &["default-channel"], Nothing),
        ("/0/defaultChannel", json!(""), &["missing-field"], Nothing),
        ("/0/description", json!([]), &["wrong-type"], Nothing),
        ("/0/properties", json!([{ "type": "a" }]), &["invalid-property"], Nothing),
        ("/1", Value::Null, &["no-channels", "unlisted-bundle", "unlisted-bundle"], Package),
        ("/-", sound[1].clone(), &["duplicate-channel"], Package),
        ("/-", channel(json!([])), &["empty-channel"], Nothing),
        ("/-", channel(json!([{ "name": "absent" }])), &["missing-bundle"], Package),
        ("/-", channel(json!([{ "name": old }, { "name": new }])), &["channel-head"], Nothing),
        ("/1/entries/0/replaces", json!(new), &["channel-head"], Nothing),
        ("/1/entries/0/replaces", json!(old), &["channel-cycle"], Nothing),
        ("/1/entries/0/replaces", json!("absent"), &[], Nothing),
        ("/1/entries/0/replaces", json!(1.5), &["wrong-type"], Package),
        ("/1/entries/-", json!({ "name": old }), &["duplicate-entry"], Package),
        ("/1/entries/1/skips", json!([""]), &["empty-skip"], Nothing),
        ("/1/entries/1/skipRange", json!("~1"), &["invalid-skip-range"], Nothing),
        ("/1/entries", json!([{ "name": new }]), &["unlisted-bundle"], Nothing),
        ("/-", sound[2].clone(), &["duplicate-bundle"], Package),
        ("/3/image", json!(""), &["no-content"], Nothing),
        ("/3/image", json!("a b"), &["invalid-image"], Nothing),
        ("/3/relatedImages/0/image", json!("a@b"), &["invalid-image"], Nothing),
        ("/3/properties/0/type", json!("other"), &["package-property", "missing-bundle"], Package),
        (added, sound[2]["properties"][0].clone(), &["package-property", "missing-bundle"], Package),
        ("/3/properties/0/value/packageName", json!("other"), &["package-property"], Package),
        ("/3/properties/0/value/version", json!("two"), &["package-property", "missing-bundle"], Package),
        ("/3/properties/0/value/version", json!("v2.0"), &["version"], Nothing),
        ("/3/properties/0/value/version", json!("1.0.0"), &["duplicate-version"], Nothing),
        ("/3/properties/0/value", release("1.0.0", "1"), &["release-name"], Nothing),
        ("/3/properties/0/value", release("2.0.0", "01"), &["invalid-release"], Nothing),
        ("/3/properties/0/value", release("2.0.0+a", "1"), &["invalid-release"], Nothing),
        ("/3/properties/1/value/kind", json!(true), &["wrong-type"], Bundle),
        ("/3/properties/3/value/versionRange", json!("^1"), &["invalid-dependency"], Bundle),
        ("/3/properties/3/type", json!(""), &["missing-field"], Bundle),
        (added, property("olm.constraint", json!({ "cel": { "rule": "(" } })), &["invalid-dependency"], Bundle),
        (added, property("olm.csv.metadata", json!({})), &["invalid-property"], Nothing),
        (added, property("olm.bundle.object", json!({ "data": "?" })), &["invalid-object"], Nothing),
        ("/-", deprecations(&[("olm.package", "widgets")]), &["invalid-deprecation"], Nothing),
        ("/-", deprecations(&[("olm.channel", "")]), &["invalid-deprecation"], Nothing),
        ("/-", deprecations(&[("olm.bundle", "absent")]), &["invalid-deprecation"], Nothing),
        ("/-", deprecations(&[("olm.other", "a")]), &["invalid-deprecation"], Nothing),
        ("/-", deprecations(&[("olm.bundle", old), ("olm.bundle", old)]), &["invalid-deprecation"], Nothing),
    ];
    for (pointer, value, expected, expected_cost) in cases {
        let reading = built([changed(pointer, value.clone()), objects("other")].concat());
        assert_eq!((codes(&reading), cost(&reading)), (expected.to_vec(), expected_cost), "{pointer}: {value}");
        assert!(reading.is_whole() && usable(&reading).contains(&"other"));
        assert!(reading.findings.iter().all(|finding| finding.is_error() && !finding.fix.is_empty()));
    }
}

#[test]
fn a_package_is_named_by_a_dns_label() {
    assert!(codes(&built(objects("a_b"))).contains(&"invalid-name"));
}

#[test]
fn an_entry_behind_a_skipped_one_is_stranded() {
    let mut all = changed("/1/entries/1/skips", json!(["middle"]));
    all[1]["entries"][1]["replaces"] = "middle".into();
    all[1]["entries"].as_array_mut().unwrap().push(json!({ "name": "middle", "replaces": "widgets.v1.0.0" }));
    assert_eq!(codes(&built(all)), ["missing-bundle", "stranded-entry"]);
}

#[test]
fn a_finding_names_its_object_line_and_fix() {
    let text = yaml(&objects("widgets")).replace("\nname: stable", "\nname: 4.10");
    let reading = read(&[("catalog.yaml", &text)]);
    let finding = reading.findings.iter().find(|finding| finding.code == "wrong-type").unwrap();
    assert_eq!(finding.line, text.lines().position(|line| line == "name: 4.10").map(|index| index + 1));
    let expected = "in an olm.channel object of the package \"widgets\", name is not text; put it in quotes";
    assert_eq!(reading.catalog.packages()[0].fault.as_deref(), Some(expected));
}

#[test]
fn deprecations_mark_what_they_name() {
    let named = deprecations(&[("olm.package", ""), ("olm.channel", "stable"), ("olm.bundle", "widgets.v1.0.0")]);
    let reading = built(changed("/-", named.clone()));
    let package = &reading.catalog.packages()[0];
    let [old, new] = &package.bundles[..] else { panic!("two bundles") };
    let marks = [&package.deprecation, &package.channels[0].deprecation, &old.deprecation, &new.deprecation];
    assert_eq!(marks.map(Option::as_deref), [Some("olm.package"), Some("olm.channel"), Some("olm.bundle"), None]);
    assert_eq!(reading.findings, []);
    assert_eq!(codes(&built([changed("/-", named.clone()), vec![named]].concat())), ["invalid-deprecation"]);
}

#[test]
fn a_label_is_provided_and_only_a_required_one_is_required() {
    let required = |type_| {
        let reading = built(changed("/3/properties/3", property(type_, json!({ "Label": "fast" }))));
        reading.catalog.packages()[0].bundles[1].requires.iter().map(|each| (**each).clone()).collect::<Vec<_>>()
    };
    assert_eq!(required("olm.label"), []);
    assert_eq!(required("olm.label.required"), [Dependency::Label("fast".to_owned())]);
}

#[test]
fn inline_objects_make_a_bundle_only_if_all_decode() {
    let csv = "kind: ClusterServiceVersion\nmetadata: {name: widgets.v2.0.0}\nspec: {displayName: Inline}";
    let mut all = changed("/3/properties/2", inline(csv));
    all[3]["image"] = Value::Null;
    all[3]["properties"][3] = inline(r#"{"kind": "Service", "metadata": {"name": "metrics"}}"#);
    let CatalogReading { catalog, findings } = built(all.clone());
    let listing = &catalog.packages()[0].bundles[1];
    let bundle = catalog.inline_bundle(listing).unwrap().bundle.unwrap();
    assert_eq!((findings, &*bundle.csv.spec.display_name, bundle.manifests[0].name()), (vec![], "Inline", "metrics"));
    assert_eq!(spilled(&catalog, listing.metadata)["displayName"], "Inline");
    assert!(!listing.properties_json().contains("olm.bundle.object"));

    let tenfold = |item: &str| [item; 10].join(",");
    let bomb = format!("kind: Service\na: &a [{}]\nb: &b [{}]\nc: [{}]", tenfold("x"), tenfold("*a"), tenfold("*b"));
    for flawed in ["kind: [", &bomb] {
        all[3]["properties"][3] = inline(flawed);
        let reading = built(all.clone());
        assert_eq!((codes(&reading), cost(&reading)), (vec!["invalid-object"], Cost::Bundle));
        assert!(reading.catalog.packages()[0].bundles[1].objects.is_none());
    }
}

#[test]
fn findings_are_bounded_in_number_and_length() {
    let entries: Value = (0..1500).map(|index| json!({ "name": format!("{index}{}", "é".repeat(400)) })).collect();
    let reading = built(changed("/1/entries", entries));
    assert_eq!(codes(&reading).iter().filter(|code| **code == "missing-bundle").count(), 1000);
    assert!(reading.findings.last().unwrap().message.starts_with("500 more"));
    assert!(reading.findings.iter().all(|finding| finding.message.len() < 700));
    assert!(reading.catalog.packages()[0].fault.as_ref().unwrap().len() < 700);
}
