use serde_json::{Value, json};

use crate::scene::{api, resolves, says};

pub fn gvk(kind: &str) -> Value {
    json!({ "gvk": api(kind) })
}

pub fn package(name: &str, range: &str) -> Value {
    json!({ "package": { "packageName": name, "versionRange": range } })
}

pub fn of(word: &str, members: &[Value]) -> Value {
    json!({ word: { "constraints": members } })
}

pub fn cel(rule: &str) -> Value {
    json!({ "cel": { "rule": rule } })
}

pub fn scene(constraint: Value) -> String {
    format!("a1 ? {constraint}; b1 gives=X; b2 gives=X gives=Y; c1 gives=Z label=fast; want a")
}

#[test]
fn one_bundle_must_pass_the_whole_constraint() {
    resolves(&[
        (scene(gvk("Z")), "c1 a1 [a]"),
        (scene(package("b", "1.x")), "b1 a1 [a]"),
        (scene(of("all", &[gvk("X"), gvk("Y")])), "b2 a1 [a]"),
        (scene(of("all", &[gvk("X"), gvk("Z")])), "a fails"),
        (scene(of("any", &[gvk("Q"), gvk("Z")])), "c1 a1 [a]"),
        (scene(of("all", &[of("not", &[gvk("Y")]), gvk("X")])), "b1 a1 [a]"),
        (scene(of("not", &[of("not", &[gvk("Z")])])), "c1 a1 [a]"),
    ]);
}

#[test]
fn a_negative_constraint_installs_nothing_and_forbids_what_it_names() {
    let not = of("not", &[gvk("Y"), package("c", "1.x")]);
    let others = "b1; b2 gives=Y; c1";
    resolves(&[
        (format!("a1 ? {not}; {others}; want a"), "a1 [a]"),
        (format!("a1 gives=Y ? {not}; want a"), "a1 [a]"),
        (format!("a1 needs=b ? {not}; {others}; want a"), "b1 a1 [a]"),
        (format!("a1 ? {not}; {others}; want a; want c"), "a1 [a] | c fails"),
        (format!("a1 ? {not}; has c1; want a"), "a fails"),
        (format!("has a1 ? {not}; {others}; want b"), "b1 [b]"),
        (format!("has a1 ? {not}; has c1; {others}; want b"), "b1 [b]"),
        (format!("a1 ? {not}; c1; c2; has c1; want a; want c"), "a1 c1>c2 [a c]"),
    ]);
    let not = of("not", &[cel("properties.exists(p, p.type == 'olm.label')")]);
    resolves(&[(format!("a1 needs=c ? {not}; c1; c2 label=l; want a"), "c1 a1 [a]")]);
}

#[test]
fn cel_sees_the_properties_of_one_bundle() {
    let some = |test: &str| scene(cel(&format!("properties.exists(p, {test})")));
    resolves(&[
        (some("p.type == 'olm.label' && p.value.label == 'fast'"), "c1 a1 [a]"),
        (some("p.value.kind in ['Y', 'Q']"), "b2 a1 [a]"),
        (some("has(p.value.label) && p.value['label'].startsWith('f')"), "c1 a1 [a]"),
        (some("p.value.label.matches('^f.st$') && matches(p.type, 'olm')"), "c1 a1 [a]"),
        (some("type(p.value.label) == string"), "c1 a1 [a]"),
        (some("p.value.packageName == 'b' && semver_compare(p.value.version, '2.0.0') == -1"), "b1 a1 [a]"),
        (some("p.type == 'olm.package' && semver_compare(p.value.version, 'v1.5') == 1"), "b2 a1 [a]"),
        (some("p.type == 'olm.package' && semver_compare(p.value.version, 1.5) == 1"), "b2 a1 [a]"),
        (some("p.type == 'olm.package' && semver_compare(2, p.value.version) == 0"), "b2 a1 [a]"),
        (some("semver_compare(p.value, 1) == 0"), "a fails"),
        (some("properties.exists(q, q.type == p.type && q.value != p.value)"), "b2 a1 [a]"),
        (scene(cel("properties.filter(p, p.type == 'olm.gvk').map(p, p.value.kind) == ['X']")), "b1 a1 [a]"),
        (scene(cel("true")), "a1 [a]"),
        (some("semver_compare(p.type, '1.0.0') == 0"), "a fails"),
        (some("p.type.matches('(')"), "a fails"),
        (scene(cel("1 / 0 == 1")), "a fails"),
        (scene(cel("size(properties)")), "a fails"),
    ]);
}

#[test]
fn a_failure_quotes_the_constraints_own_message() {
    let told = |mut constraint: Value| {
        constraint["failureMessage"] = "Ask the vendor.".into();
        constraint
    };
    let not = told(of("not", &[package("b", "1.x")]));
    says(&[
        (scene(told(gvk("Q"))), "a1 needs an operator that matches API Q.x.io/v1 (\"Ask the vendor\")."),
        (scene(told(cel("false"))), "the rule `false` (\"Ask the vendor\")"),
        (scene(of("all", &[gvk("X"), gvk("Z")])), "all of (API X.x.io/v1 and API Z.x.io/v1). No catalog has"),
        (scene(of("any", &[told(gvk("Q")), gvk("R")])), "Ask the vendor"),
        (format!("a1 ? {not}; has b1; want a"), "a1 forbids b1 ... none of (package b 1.x) (\"Ask the vendor\")"),
        (format!("a1; has b1 ? {}; want a", told(of("not", &[package("a", "1.x")]))), "forbids a1 ... Ask the vendor"),
    ]);
}
