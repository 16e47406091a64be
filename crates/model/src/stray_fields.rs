//! Fields that the API server does not know.
//!
//! A create drops them, so OLM installs bundles that have some. An apply is refused for them instead, and the
//! refusal names them. Leaving out only those keeps every field that is merely newer than marline.

use serde_json::Value;

const COMPLAINT: &str = ": field not declared in schema";

/// Removes the fields that `refusal` names. False if there were none.
pub fn remove(object: &mut Value, refusal: &str) -> bool {
    let paths = refusal.lines().filter_map(|line| {
        let line = line.trim().strip_suffix(COMPLAINT)?;
        Some(line.rfind("): .").map_or(line, |end| &line[end + 3..]))
    });
    paths.map(|path| remove_path(object, path)).filter(|removed| *removed).count() > 0
}

/// `path` is like `.spec.containers[name="a"].stray`. A list's items share a schema, so it applies to all of them.
fn remove_path(value: &mut Value, path: &str) -> bool {
    match value {
        Value::Array(items) => {
            let Some((_, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) else { return false };
            items.iter_mut().map(|item| remove_path(item, rest)).filter(|removed| *removed).count() > 0
        }
        Value::Object(fields) => {
            let Some(path) = path.strip_prefix('.') else { return false };
            fields.remove(path).is_some()
                || fields
                    .iter_mut()
                    .any(|(name, field)| path.strip_prefix(name).is_some_and(|rest| remove_path(field, rest)))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_fields_go() {
        let mut object = json!({ "spec": { "a.b": 1, "newer": 2, "containers": [{ "name": "x", "stray": 3 }] } });
        let one = "failed to create typed patch object (ns/x; \
             apps/v1, Kind=Deployment): .spec.a.b: field not declared in schema";
        let many = "failed to create typed patch object (ns/x; apps/v1, Kind=Deployment): errors:\n  \
                    .spec.containers[name=\"x\"].stray: field not declared in schema";
        assert!(remove(&mut object, one) && remove(&mut object, many));
        assert_eq!(object, json!({ "spec": { "newer": 2, "containers": [{ "name": "x" }] } }));
        assert!(!remove(&mut object, one) && !remove(&mut object, "forbidden"));
    }
}
