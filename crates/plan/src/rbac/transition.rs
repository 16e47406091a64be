//! A bundled role during an upgrade. It holds the rules of both releases until the old pods are gone, and an annotation
//! holds the new release's alone.

use marline_model::json::Json;
use marline_model::typed::{Csv, Role};
use marline_model::{Object, names};
use marline_render::permissions;
use serde_json::{Value, json};

/// Adds to `wanted` the rules that only `live` has.
pub fn keep_old_rules(wanted: &mut Object, live: &Role, csv: &str) {
    let Some(own) = wanted["rules"].as_array() else { return };
    let own: Vec<Value> = own.iter().map(permissions::as_stored).collect();
    let old: Vec<_> = live.rules().iter().filter(|rule| !own.contains(rule)).cloned().collect();
    if !old.is_empty() {
        wanted.value["metadata"]["annotations"][names::FINAL_FORM] =
            json!({ "csv": csv, "rules": own }).to_string().into();
        wanted.value["rules"] = [own, old].concat().into();
    }
}

/// The rules that a role is to end with, if it is in transition to this CSV.
pub fn final_rules(role: &Role, csv: &Csv) -> Option<Vec<Value>> {
    let form = role.json_annotation(names::FINAL_FORM);
    (form["csv"] == csv.name()).then(|| form["rules"].items().to_vec())
}
