//! Whether a live object is as wanted, and the write that makes it so.
//!
//! A hash of the wanted object shows a change of intent, and the live object shows drift. The server's defaults,
//! its spelling of quantities, and other managers' fields are neither.

use k8s_openapi::api::apps::v1::Deployment;
use marline_pki::store::HASH_ANNOTATION;
use serde::Deserialize;
use serde_json::Value;

use crate::json::Json;
use crate::{Action, Kind, Object, Write, names, quantity};

/// Lists in which other managers may have items of their own.
const SHARED_LISTS: [&str; 13] = [
    "containers",
    "env",
    "finalizers",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "ownerReferences",
    "ports",
    "resourceClaims",
    "schedulingGates",
    "topologySpreadConstraints",
    "volumeMounts",
    "volumes",
];

/// Fields with one owner and no defaults, where an addition changes the meaning.
const EXACT_FIELDS: [&str; 6] =
    ["aggregationRule", "namespaceSelector", "nodeSelector", "objectSelector", "rules", "selector"];

/// Maps of names, where an empty value still counts.
const NAME_MAPS: [&str; 5] = ["annotations", "labels", "matchLabels", "nodeSelector", "selector"];

/// What a rotation, a drain or a handover changes, with the intent as it was.
const SET_AFTER_STAMP: [(&str, &[&str]); 4] = [
    ("/metadata", &["annotations", "ownerReferences"]),
    ("/spec", &["caBundle", "minReadySeconds", "paused", "progressDeadlineSeconds", "replicas", "strategy"]),
    ("/spec/template/metadata/annotations", &[HASH_ANNOTATION]),
    ("/webhooks/0/clientConfig", &["caBundle"]),
];

/// Records the hash of what is wanted so far. Fields that are set afterwards are checked for drift only.
pub fn stamp(mut wanted: Object) -> Object {
    if wanted.annotation(names::INTENT).is_none() {
        wanted.value["metadata"]["annotations"][names::INTENT] = names::digest(&wanted.value).into();
    }
    wanted
}

/// Leaves a hash label as OLM wrote it, so that OLM would still know the object. `wanted` is stamped.
pub fn keep_olms_hash(wanted: &mut Object, live: Option<&Object>, label: &str) {
    let olms = live.and_then(|live| match live.annotation(names::INTENT) {
        None => live.label(label),
        intent if intent == wanted.annotation(names::INTENT) => live.annotation(names::OLM_HASH),
        Some(_) => None,
    });
    if let Some(hash) = olms {
        wanted.value["metadata"]["labels"][label] = hash.into();
        wanted.value["metadata"]["annotations"][names::OLM_HASH] = hash.into();
    }
}

/// The write that brings `live` to `wanted`, if one is needed.
pub fn ensure(wanted: Object, live: Option<&Object>) -> Option<Write> {
    let wanted = stamp(wanted);
    let Some(live) = live else { return Some(Write::apply(wanted, None)) };
    if live.is_deleting() {
        return None;
    }
    if needs_new_binding(&wanted, live) {
        return Write::delete(live);
    }
    let field = difference(&wanted, live)?;
    if live.managers.unmerged {
        return Some(Write::to(live, Action::MergeManagers));
    }
    Some(Write { reverts: edited_field(&wanted, live), ..Write::apply(wanted, Some(live)).about(field) })
}

/// A field that differs though marline wants what it wanted before.
fn edited_field(wanted: &Object, live: &Object) -> Option<String> {
    let mut stamped = (wanted.annotation(names::INTENT) == live.annotation(names::INTENT)).then(|| wanted.clone())?;
    for (parent, fields) in SET_AFTER_STAMP {
        if let Some(Value::Object(all)) = stamped.value.pointer_mut(parent) {
            all.retain(|field, _| !fields.contains(&field.as_str()));
        }
    }
    difference(&stamped, live)
}

/// A binding's role cannot be changed.
pub fn needs_new_binding(wanted: &Value, live: &Value) -> bool {
    ["kind", "name"].iter().any(|field| wanted["roleRef"][field] != live["roleRef"][field])
}

/// The path of the first wanted field that `live` lacks.
pub fn difference(wanted: &Object, live: &Object) -> Option<String> {
    let compare = |known: Option<&Value>| first_difference("", wanted, live, known);
    let found = compare(None)?;
    // The server drops a field that it does not know, and bundles have such fields. Only what marline knows too
    // can be told to be missing.
    let typed = (wanted.key.kind == Kind::DEPLOYMENT).then(|| Deployment::deserialize(&wanted.value).ok()).flatten();
    let found = match typed.and_then(|typed| serde_json::to_value(typed).ok()) {
        Some(known) => compare(Some(&known))?,
        None => found,
    };
    Some(found.trim_start_matches('.').to_owned())
}

/// `known` is the part of `wanted` that a server is sure to keep; `None` stands for all of it.
fn first_difference(name: &str, wanted: &Value, live: &Value, known: Option<&Value>) -> Option<String> {
    if live.is_null() && known.is_some_and(Value::is_null) {
        return None;
    }
    let is_exact = EXACT_FIELDS.contains(&name);
    let is_name_map = NAME_MAPS.contains(&name);
    if is_exact && first_difference(if is_name_map { "labels" } else { "" }, live, wanted, None).is_some() {
        return Some(String::new());
    }
    match wanted {
        Value::Object(fields) => {
            // Metadata comes last: a changed hash says less than the field that changed.
            let others = fields.iter().filter(|(field, _)| *field != "metadata");
            others.chain(fields.get_key_value("metadata")).find_map(|(field, value)| {
                let path = if is_name_map && value.is_string() {
                    (live[field] != *value).then(String::new)
                } else {
                    first_difference(field, value, &live[field], known.map(|known| &known[field]))
                };
                Some(format!(".{field}{}", path?))
            })
        }
        Value::Array(items) if SHARED_LISTS.contains(&name) => items.iter().enumerate().find_map(|(index, item)| {
            let against = |candidate| first_difference("", item, candidate, known.map(|known| &known[index]));
            if live.items().iter().any(|candidate| against(candidate).is_none()) {
                return None;
            }
            Some(format!("[{index}]{}", against(&live[index]).unwrap_or_default()))
        }),
        Value::Array(items) if items.len() != live.items().len() => (!items.is_empty() || is_exact).then(String::new),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            let path = first_difference("", item, &live[index], known.map(|known| &known[index]))?;
            Some(format!("[{index}]{path}"))
        }),
        _ => (!is_same_scalar(name, wanted, live)).then(String::new),
    }
}

fn is_same_scalar(name: &str, wanted: &Value, live: &Value) -> bool {
    // These are plain numbers in Go, so the server replaces a zero with its default.
    const ZERO_MEANS_DEFAULT: [&str; 5] =
        ["failureThreshold", "periodSeconds", "successThreshold", "targetPort", "timeoutSeconds"];
    const QUANTITIES: [&str; 6] = ["cpu", "divisor", "ephemeral-storage", "memory", "sizeLimit", "storage"];
    let is_defaulted = wanted.is_string() && name != "value" || ZERO_MEANS_DEFAULT.contains(&name);
    let is_quantity = QUANTITIES.contains(&name) || name.starts_with("hugepages-") || wanted.is_number();
    wanted == live
        || wanted.is_null()
        || wanted.is_zero() && (live.is_null() || is_defaulted)
        || is_quantity && quantity::are_equal(wanted, live)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn container_difference(wanted: &Value, live: &Value) -> Option<String> {
        let deployment = |containers: &Value| {
            let spec = json!({ "selector": {}, "template": { "spec": { "containers": containers } } });
            Object::at(Kind::DEPLOYMENT.key("ns", "name"), json!({ "spec": spec }))
        };
        let path = difference(&deployment(wanted), &deployment(live))?;
        Some(path.replace("spec.template.spec.containers", ""))
    }

    #[test]
    fn defaults_spellings_and_additions_are_no_drift() {
        let cases = [
            (json!({ "name": "a" }), json!({ "name": "a", "imagePullPolicy": "Always" })),
            (json!({ "imagePullPolicy": "", "args": [], "stdin": false }), json!({ "imagePullPolicy": "Always" })),
            (
                json!({ "resources": { "limits": { "cpu": 0.5 } } }),
                json!({ "resources": { "limits": { "cpu": "500m" } } }),
            ),
            (
                json!({ "resources": { "limits": { "memory": "1024Mi" } } }),
                json!({ "resources": { "limits": { "memory": "1Gi" } } }),
            ),
            (json!({ "livenessProbe": { "timeoutSeconds": 0 } }), json!({ "livenessProbe": { "timeoutSeconds": 1 } })),
            (json!({ "env": [{ "name": "A", "value": "" }] }), json!({ "env": [{ "name": "B" }, { "name": "A" }] })),
            (json!({ "name": "a", "imagePullPolciy": "Always" }), json!({ "name": "a" })),
        ];
        for (wanted, live) in cases {
            assert_eq!(container_difference(&json!([wanted]), &json!([{ "name": "sidecar" }, live])), None, "{wanted}");
        }
    }

    #[test]
    fn drift_is_named_by_its_field() {
        let cases = [
            (json!({ "image": "a" }), json!({ "image": "b" }), "[0].image"),
            (json!({ "image": "a" }), json!({}), "[0].image"),
            (json!({ "args": ["a"] }), json!({ "args": ["a", "b"] }), "[0].args"),
            (
                json!({ "env": [{ "name": "A", "value": "1" }] }),
                json!({ "env": [{ "name": "A", "value": "1.0" }] }),
                "[0].env[0].value",
            ),
            (
                json!({ "env": [{ "name": "A", "value": "" }] }),
                json!({ "env": [{ "name": "A", "value": "x" }] }),
                "[0].env[0].value",
            ),
            (json!({ "stdin": false }), json!({ "stdin": true }), "[0].stdin"),
            (json!({ "newerThanMarline": 1 }), json!({ "newerThanMarline": 2 }), "[0].newerThanMarline"),
        ];
        for (wanted, live, path) in cases {
            assert_eq!(container_difference(&json!([wanted]), &json!([live])).as_deref(), Some(path));
        }
    }

    #[test]
    fn selectors_and_empty_labels_are_compared_exactly() {
        let service = |body| Object::at(Kind::SERVICE.key("ns", "name"), body);
        let cases = [
            (
                json!({ "spec": { "selector": { "a": "1" } } }),
                json!({ "spec": { "selector": { "a": "1", "b": "2" } } }),
            ),
            (json!({ "metadata": { "labels": { "a": "" } } }), json!({})),
            (json!({ "metadata": { "labels": { "a": "" } } }), json!({ "metadata": { "labels": { "a": "x" } } })),
            (json!({ "spec": { "selector": { "a": "1" } } }), json!({ "spec": { "selector": { "a": "1", "b": "" } } })),
        ];
        for (wanted, live) in cases {
            assert!(difference(&service(wanted.clone()), &service(live)).is_some(), "{wanted}");
        }
    }
}
