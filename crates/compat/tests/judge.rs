//! What is found for each kind of change to a CRD.

use marline_compat::{Change, Conversion, Impact, ObjectCheck, Owner, Severity, judge};
use marline_model::typed::CrdSpec;
use marline_model::{Kind, Object, Problem, Reason, SchemaChange};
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
    let edit = |change: &mut Change| (change.conversion, change.others) = (conversion, others.into());
    judged(live, next, edit, |schema| impact(schema, readable), false)
}

fn impact(schema: &SchemaChange, readable: &str) -> Impact {
    let (check, mut impact) = (ObjectCheck::new(schema), Impact::default());
    let object = json!({ "spec": { "size": "large", "backupKey": "hunter2" }, "status": { "reason": "" } });
    for name in ["red/web", "blue/secret-project"] {
        let effect = check.effect_on(&object);
        effect.into_iter().for_each(|effect| impact.add(name.starts_with(readable).then_some(name), effect));
    }
    impact
}

fn judged(
    live: &Value,
    next: &[Value],
    edit: impl FnOnce(&mut Change),
    impact: impl Fn(&SchemaChange) -> Impact,
    has_no_objects: bool,
) -> Vec<Problem> {
    let (live, spec) = (&Object::new(Kind::CRD, live.clone()).into(), json!({ "versions": next }));
    let mut change = Change {
        live,
        spec: Some(CrdSpec::of(&spec)),
        conversion: Conversion::None,
        release: owner("widgets", 2),
        others: Vec::new(),
        csv: "widgets.v2",
        is_forced: false,
    };
    edit(&mut change);
    judge(&change, impact, || has_no_objects)
}

/// A version with more in the schema of one of its top-level fields.
fn with(mut version: Value, field: &str, keyword: &str, value: Value) -> Value {
    version["schema"]["openAPIV3Schema"]["properties"][field][keyword] = value;
    version
}

fn strict(version: Value) -> Value {
    with(version, "spec", "required", json!(["group"]))
}

fn reasons_of(findings: &[Problem]) -> Vec<Reason> {
    findings.iter().map(|finding| finding.reason).collect()
}

fn reasons(live: &Value, next: &[Value], conversion: Conversion, others: &[Owner]) -> Vec<Reason> {
    reasons_of(&findings(live, next, conversion, others, ""))
}

const BOTH: &[&str] = &["size", "backupKey"];

#[test]
fn every_way_to_prune_a_value_is_found() {
    let (old_v1, lacking_v2) = (version("v1", "served", BOTH), |flags| version("v2", flags, &["size"]));
    let mut unpruned = crd(&[v1(&["size"])]);
    unpruned["spec"]["preserveUnknownFields"] = true.into();
    let cases = [
        ("the field goes", crd(&[v1(BOTH)]), vec![v1(&["size"])]),
        ("only a new version is served", crd(&[v1(BOTH)]), vec![version("v1", "storage", BOTH), lacking_v2("served")]),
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
    assert_eq!(reasons(&live, &unserved, Conversion::None, &[owner("elder", 1)]), [Reason::VersionNotServed]);
    assert_eq!(reasons(&live, &[v1(BOTH)], Conversion::Conflict("a URL".into()), &[]), [Reason::OwnerConflict]);
}

#[test]
fn a_version_holds_an_upgrade_up_only_if_the_objects_will_be_used_in_it() {
    use Reason::{FieldsDropped, NewVersionRejectsObjects as Warned, ObjectsRejected};
    let (old_v1, v2) = (version("v1", "served", BOTH), |flags| strict(version("v2", flags, &["group"])));
    let (alone, pair) = (crd(&[v1(BOTH)]), crd(&[v1(BOTH), version("v2", "served", BOTH)]));
    // The live CRD, the next versions, the one that the release owns, its conversion, and what is found.
    let cases: [(_, _, _, _, &[Reason]); 6] = [
        (&alone, [v1(BOTH), v2("served")], "v1", Conversion::None, &[Warned, Warned]),
        (&alone, [v1(BOTH), v2("served")], "v2", Conversion::None, &[ObjectsRejected, FieldsDropped]),
        (&alone, [old_v1, v2("served storage")], "v1", Conversion::None, &[Warned, FieldsDropped]),
        (&pair, [v1(BOTH), v2("served")], "v1", Conversion::None, &[ObjectsRejected, FieldsDropped]),
        (&pair, [v1(BOTH), v2("served")], "v1", Conversion::Webhook, &[Warned, Warned]),
        (&pair, [strict(v1(BOTH)), v2("")], "v1", Conversion::Webhook, &[ObjectsRejected, Warned]),
    ];
    for (live, next, owned, conversion, expected) in cases {
        let edit =
            |change: &mut Change| (change.release.crd_versions, change.conversion) = (vec![owned.into()], conversion);
        assert_eq!(reasons_of(&judged(live, &next, edit, |schema| impact(schema, ""), false)), expected, "{next:?}");
    }
}

#[test]
fn a_conversion_may_go_once_all_objects_are_stored_in_one_version() {
    let mut live = crd(&[version("v0", "served", &["other"]), v1(BOTH)]);
    let next = |fields| [version("v1", "served", BOTH), version("v2", "served storage", fields)];
    assert_eq!(reasons(&live, &next(BOTH), Conversion::Dropped, &[]), []);
    assert_eq!(reasons(&live, &next(&["size"]), Conversion::Dropped, &[]), [Reason::FieldsDropped]);
    live["status"]["storedVersions"] = json!(["v0", "v1"]);
    let found = findings(&live, &[version("v0", "", &["other"]), v1(BOTH)], Conversion::Dropped, &[], "");
    assert!(found[0].reason == Reason::StoredVersionLost && found[0].fix.starts_with("run marline migrate"));
}

#[test]
fn a_stored_version_may_go_if_no_object_is_worse_off() {
    let (live, v2) = (crd(&[v1(BOTH)]), [version("v2", "served storage", BOTH)]);
    assert_eq!(judged(&live, &v2, |_| {}, |_| Impact::default(), true), []);
    let mut retired = crd(&[v2[0].clone(), version("v1", "", BOTH)]);
    retired["status"]["storedVersions"] = json!(["v1", "v2"]);
    assert_eq!(reasons(&retired, &v2, Conversion::None, &[]), []);
    assert_eq!(reasons(&retired, &v2, Conversion::Webhook, &[]), [Reason::StoredVersionLost]);
}

#[test]
fn a_rejected_status_is_a_warning() {
    let next = with(v1(BOTH), "status", "properties", json!({ "reason": { "pattern": "^[A-Z]" } }));
    let found = findings(&crd(&[v1(BOTH)]), &[next], Conversion::None, &[], "");
    assert_eq!((reasons_of(&found), Severity::of(&found[0])), (vec![Reason::StatusRejected], Severity::Warning));
}

#[test]
fn new_prose_has_no_object_listed() {
    let ruled = |text: &str| {
        let version = with(v1(BOTH), "spec", "x-kubernetes-validations", json!([{ "rule": "true", "message": text }]));
        with(version, "spec", "description", text.into())
    };
    assert_eq!(judged(&crd(&[ruled("old")]), &[ruled("new")], |_| {}, |_| panic!("they were listed"), false), []);
}

#[test]
fn force_overrules_only_a_check_of_a_schema() {
    let (live, stricter) = (crd(&[v1(BOTH)]), strict(v1(BOTH)));
    let found = findings(&live, std::slice::from_ref(&stricter), Conversion::None, &[], "");
    assert!(found[0].fix.contains("--force") && found[0].fix.ends_with("marline/force=widgets.v2"));
    // The next version, whether a failure to list the objects is for want of a right, and what is found.
    let cases = [
        (stricter.clone(), None, Reason::Overruled),
        (stricter.clone(), Some(false), Reason::Overruled),
        (stricter, Some(true), Reason::ObjectsUnchecked),
        (v1(&["size"]), None, Reason::FieldsDropped),
        (version("v2", "served storage", BOTH), None, Reason::StoredVersionLost),
    ];
    for (next, is_forbidden, expected) in cases {
        let impact = |schema: &SchemaChange| {
            is_forbidden.map_or_else(|| impact(schema, ""), |is_forbidden| Impact::unknown("no".into(), is_forbidden))
        };
        assert_eq!(reasons_of(&judged(&live, &[next], |change| change.is_forced = true, impact, false)), [expected]);
    }
}
