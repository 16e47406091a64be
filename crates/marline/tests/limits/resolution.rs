//! The limits of the resolver's work.

use serde_json::{Value, json};

use crate::capped::{MEMORY_MIB, assert_refused};
use crate::{Content, folder, marline};

/// The threads of the CEL parser and the resolver have these stacks, which count against the cap though they stay
/// untouched.
const CEL_STACK_MIB: usize = 512;
const RESOLVER_STACK_MIB: usize = 64;
const TOO_MANY: &str = "more combinations of versions and requirements than marline will search";

/// A package with a version for each list of properties.
fn package(name: &str, versions: impl IntoIterator<Item = Vec<Value>>) -> String {
    let mut objects = vec![json!({ "schema": "olm.package", "name": name, "defaultChannel": "stable" })];
    let mut entries = Vec::new();
    for (major, mut properties) in (1..).zip(versions) {
        let (csv, version) = (format!("{name}.v{major}"), format!("{major}.0.0"));
        properties.push(json!({ "type": "olm.package", "value": { "packageName": name, "version": version } }));
        entries.push(json!({ "name": csv, "replaces": format!("{name}.v{}", major - 1) }));
        objects.push(json!({
            "schema": "olm.bundle", "package": name, "name": csv, "image": "example.com/a:1", "properties": properties,
        }));
    }
    objects.push(json!({ "schema": "olm.channel", "package": name, "name": "stable", "entries": entries }));
    objects.iter().map(|object| format!("{object}\n")).collect()
}

fn needs(index: usize) -> Value {
    json!({ "type": "olm.package.required", "value": { "packageName": format!("p{index}"), "versionRange": ">0.0.0" } })
}

#[track_caller]
fn assert_unresolved(catalog: String, memory_mib: usize, reason: &str) {
    let folder = folder([("a.json", Content::Text(catalog))]);
    assert_refused(&marline(&folder, memory_mib + RESOLVER_STACK_MIB, "resolve --catalog . a"), reason);
}

#[test]
fn a_search_that_would_never_end_is_cut_off() {
    // One more package than there are APIs, and each version takes one of the APIs.
    let api = |hole| json!({ "group": "example.com", "version": "v1", "kind": format!("Hole{hole}") });
    let holes = || (0..20).map(|hole| vec![json!({ "type": "olm.gvk", "value": api(hole) })]);
    let pigeons: String = (0..=20).map(|index| package(&format!("p{index}"), holes())).collect();
    assert_unresolved(package("a", [(0..=20).map(needs).collect()]) + &pigeons, MEMORY_MIB, TOO_MANY);
}

#[test]
fn too_many_new_dependencies_are_refused() {
    let others: String = (0..1500).map(|index| package(&format!("p{index}"), [Vec::new()])).collect();
    assert_unresolved(package("a", [(0..1500).map(needs).collect()]) + &others, MEMORY_MIB, TOO_MANY);
}

#[test]
fn a_costly_or_deep_cel_rule_is_cut_off() {
    let nest = |step: fn(String) -> String, core: &str| (0..24).fold(core.to_owned(), |inner, _| step(inner));
    let costly = "Its CEL rule costs more than marline allows.";
    for (rule, reason) in [
        (nest(|inner| format!("[1, 2, 3, 4, 5, 6, 7, 8].all(x, {inner})"), "true"), costly),
        (nest(|inner| format!("{inner}.map(s, s + s + s + s)"), "['text']") + " == []", costly),
        ("[".repeat(20_000) + &"]".repeat(20_000), "the CEL rule does not compile"),
    ] {
        let constraint = json!({ "type": "olm.constraint", "value": { "cel": { "rule": rule } } });
        let catalog = package("a", [vec![constraint]]) + &package("b", [Vec::new()]);
        assert_unresolved(catalog, MEMORY_MIB + CEL_STACK_MIB, reason);
    }
}
