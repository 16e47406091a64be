//! What is found for each kind of change to a CRD.

use marline_compat::{Change, Conversion, Impact, ObjectCheck, Owner, judge};
use marline_model::typed::CrdSpec;
use marline_model::{Kind, Object, Problem, Reason};
use semver::Version;
use serde_json::{Value, json};

/// `flags` holds `served`, `storage`, both or neither.
fn version(name: &str, flags: &str, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|field| (*field, json!({ "type": "string" }))).collect();
    let schema = json!({ "type": "object", "properties": { "spec": { "type": "object", "properties": fields } } });
    let [served, storage] = ["served", "storage"].map(|flag| flags.contains(flag));
    json!({ "name": name, "served": served, "storage": storage, "schema": { "openAPIV3Schema": schema } })
}

fn v1(fields: &[&str]) -> Value {
    version("v1", "served storage", fields)
}

fn crd(versions: &[Value]) -> Value {
    json!({
        "metadata": { "name": "widgets.example.com" },
        "spec": { "versions": versions }, "status": { "storedVersions": ["v1"] },
    })
}

fn owner(package: &str, major: u64) -> Owner {
    let (name, version) = (format!("{package}.v{major}"), Some(Version::new(major, 0, 0)));
    Owner { name, package: package.into(), version, crd_versions: vec!["v1".into()] }
}

/// The cluster has two objects that use `size` and `backupKey`, of which only those in `readable` may be named.
fn findings(live: &Value, next: &[Value], conversion: Conversion, others: &[Owner], readable: &str) -> Vec<Problem> {
    let spec = json!({ "versions": next });
    let live = &Object::new(Kind::CRD, live.clone()).into();
    let change = Change {
        live,
        spec: Some(CrdSpec::of(&spec)),
        conversion,
        release: owner("widgets", 2),
        others: others.into(),
    };
    judge(&change, |schema| {
        let (check, mut impact) = (ObjectCheck::new(schema), Impact::default());
        for name in ["red/web", "blue/secret-project"] {
            let effect = check.effect_on(&json!({ "spec": { "size": "large", "backupKey": "hunter2" } }));
            effect.into_iter().for_each(|effect| impact.add(name.starts_with(readable).then_some(name), effect));
        }
        impact
    })
}

fn reasons(live: &Value, next: &[Value], conversion: Conversion, others: &[Owner]) -> Vec<Reason> {
    findings(live, next, conversion, others, "").iter().map(|finding| finding.reason).collect()
}

const BOTH: &[&str] = &["size", "backupKey"];

#[test]
fn every_way_to_prune_a_value_is_found() {
    let (old_v1, lacking_v2) = (version("v1", "served", BOTH), |flags| version("v2", flags, &["size"]));
    let mut unpruned = crd(&[v1(&["size"])]);
    unpruned["spec"]["preserveUnknownFields"] = true.into();
    let cases = [
        ("the field goes", crd(&[v1(BOTH)]), vec![v1(&["size"])]),
        ("a new version lacks it", crd(&[v1(BOTH)]), vec![v1(BOTH), lacking_v2("served")]),
        ("an unserved one is stored", crd(&[v1(BOTH)]), vec![old_v1.clone(), lacking_v2("storage")]),
        ("storage moves", crd(&[v1(BOTH), lacking_v2("served")]), vec![old_v1, lacking_v2("served storage")]),
        ("pruning begins", unpruned, vec![v1(&["size"])]),
        (
            "an unserved storage version loses it",
            crd(&[version("v1", "storage", BOTH), version("v2", "served", BOTH)]),
            vec![version("v1", "storage", &["size"]), version("v2", "served", BOTH)],
        ),
    ];
    for (name, live, next) in cases {
        assert_eq!(reasons(&live, &next, Conversion::None, &[]), [Reason::FieldsDropped], "{name}");
    }
}

#[test]
fn what_loses_nothing_gives_no_finding() {
    let live = crd(&[v1(&["size", "backupKey", "unused"])]);
    assert_eq!(reasons(&live, &[v1(BOTH)], Conversion::None, &[]), []);
    // The webhook gives the new version its own shape.
    let converted = [version("v1", "served", BOTH), version("v2", "served storage", &["other"])];
    assert_eq!(reasons(&live, &converted, Conversion::Webhook, &[]), []);
}

#[test]
fn a_loss_names_objects_and_fields_but_only_to_those_who_may_read_them() {
    let said = |readable| findings(&crd(&[v1(BOTH)]), &[v1(&["size"])], Conversion::None, &[], readable)[0].to_string();
    assert_eq!(
        said(""),
        "CustomResourceDefinition widgets.example.com has a new v1 schema that drops values from 2 of its objects \
         (red/web: spec.backupKey; blue/secret-project: spec.backupKey); copy what you need of them first"
    );
    assert!(said("red/").contains("1 of its objects, and others") && !said("red/").contains("blue"));
    assert!(!said("nothing").contains("backupKey") && said("nothing").contains("may not list"));
}

#[test]
fn versions_are_compared_within_a_package_only() {
    let (live, next) = (crd(&[v1(BOTH)]), [v1(&["size", "backupKey", "colour"])]);
    let cases: [(Owner, &[Reason]); 3] = [
        (owner("widgets", 9), &[Reason::NotApplied]),
        (owner("widgets", 1), &[]),
        (owner("elder", 9), &[Reason::SharedCrdReplaced]),
    ];
    for (other, expected) in cases {
        assert_eq!(reasons(&live, &next, Conversion::None, &[other]), expected);
    }
}

#[test]
fn what_would_break_objects_or_another_operator_is_refused() {
    let (live, v2) = (crd(&[v1(BOTH)]), version("v2", "served storage", BOTH));
    let unserved = [version("v1", "", BOTH), v2.clone()];
    assert_eq!(reasons(&live, &[v2], Conversion::None, &[]), [Reason::StoredVersionLost]);
    assert_eq!(reasons(&live, &unserved, Conversion::Dropped, &[]), [Reason::StoredVersionLost]);
    assert_eq!(reasons(&live, &unserved, Conversion::None, &[owner("elder", 1)]), [Reason::VersionNotServed]);
    assert_eq!(reasons(&live, &[v1(BOTH)], Conversion::Conflict("a URL".into()), &[]), [Reason::OwnerConflict]);
}
