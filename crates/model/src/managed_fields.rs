//! Who owns an object's fields.

use serde_json::{Value, json};

use crate::json::Json;
use crate::names::{INSTALL_MANAGER, MANAGER};

const OLM_MANAGERS: [&str; 3] = ["olm", "catalog", "olm.install"];

/// All that is kept of `managedFields`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Managers {
    /// The other manager that wrote last.
    pub other_manager: Option<String>,
    /// OLM or a patch of marline's owns fields, which an apply could not remove.
    pub unmerged: bool,
    /// Another manager, such as an autoscaler, owns `spec.replicas`.
    pub scaled_by_other: bool,
    pub has_status: bool,
    pub status_edited_by_other: bool,
}

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER || OLM_MANAGERS.contains(&entry["manager"].text())
}

fn is_status(entry: &Value) -> bool {
    entry["subresource"] == "status"
}

fn is_our_apply(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply" && !is_status(entry)
}

/// Whether the entry is of a write that put a bundle's content into the object.
pub fn is_installers(entry: &Value) -> bool {
    entry["manager"] == INSTALL_MANAGER || OLM_MANAGERS.contains(&entry["manager"].text())
}

fn is_installers_replace(entry: &Value) -> bool {
    entry["manager"] == INSTALL_MANAGER && entry["operation"] == "Update"
}

pub(crate) fn summarize(entries: &[Value]) -> Managers {
    let others = || entries.iter().filter(|entry| !is_ours(entry));
    let other_manager = others().filter(|entry| !is_status(entry)).max_by_key(|entry| entry["time"].text());
    Managers {
        other_manager: other_manager.map(|entry| entry["manager"].text().to_owned()),
        unmerged: entries
            .iter()
            .any(|entry| !is_status(entry) && (is_ours(entry) && !is_our_apply(entry) || is_installers_replace(entry))),
        scaled_by_other: others().any(|entry| !entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()),
        has_status: entries.iter().any(is_status),
        status_edited_by_other: others().any(is_status),
    }
}

/// The `managedFields` of `object` in which the apply of `manager` owns all that OLM or a patch of marline's did.
pub fn merged(object: &Value, manager: &str) -> Value {
    let (ours, mut entries): (Vec<_>, Vec<_>) = object["metadata"]["managedFields"]
        .items()
        .iter()
        .cloned()
        .partition(|entry| (is_ours(entry) || entry["manager"] == manager) && !is_status(entry));
    let mut fields = json!({});
    for entry in &ours {
        unite(&mut fields, &entry["fieldsV1"]);
    }
    entries.push(json!({
        "manager": manager, "operation": "Apply", "apiVersion": object["apiVersion"],
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    }));
    entries.into()
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, children) in more.entries() {
        match fields.get_mut(key) {
            None => fields[key] = children.clone(),
            Some(existing) if existing == children => {}
            Some(existing) => {
                // An empty set means "the field itself", which beside children is spelled ".".
                if existing.entries().next().is_none() || children.entries().next().is_none() {
                    existing["."] = json!({});
                }
                unite(existing, children);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn olms_fields_pass_to_marline_and_other_managers_keep_theirs() {
        let scaler =
            json!({ "manager": "hpa", "subresource": "scale", "fieldsV1": { "f:spec": { "f:replicas": {} } } });
        let status = json!({ "manager": "olm", "subresource": "status", "fieldsV1": { "f:status": {} } });
        let entries = json!([
            { "manager": "catalog", "operation": "Update", "fieldsV1": { "f:a": {}, "f:b": { "f:x": {} } } },
            scaler,
            { "manager": "olm", "operation": "Update", "fieldsV1": { "f:a": { "f:y": {} }, "f:b": { "f:z": {} } } },
            status,
        ]);
        let before = summarize(entries.items());
        assert!(before.unmerged && before.scaled_by_other && !before.status_edited_by_other);
        assert_eq!(before.other_manager.as_deref(), Some("hpa"));

        let after = merged(&json!({ "apiVersion": "v1", "metadata": { "managedFields": entries } }), MANAGER);
        assert_eq!(after.items()[..2], [scaler, status]);
        assert_eq!(after[2]["fieldsV1"], json!({ "f:a": { ".": {}, "f:y": {} }, "f:b": { "f:x": {}, "f:z": {} } }));
        assert!(!summarize(after.items()).unmerged);
    }
}
