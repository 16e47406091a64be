//! The conversion webhook.
//!
//! | `v1alpha1`      | `v1`                   |
//! |-----------------|------------------------|
//! | `spec.image`    | `spec.container.image` |
//! | `spec.replicas` | `spec.scale.replicas`  |

use anyhow::{Context, Result, bail};
use kube::core::Status;
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use serde_json::{Map, Value, json};

/// Pairs of a section in the `v1` spec and the `v1alpha1` field that moves into it.
const MOVED_FIELDS: [(&str, &str); 2] = [("container", "image"), ("scale", "replicas")];

/// Converts the whole batch or none of it. A failure is told in `result`, not by the HTTP status.
pub(super) fn review(review: ConversionReview) -> Result<ConversionReview> {
    let mut request = ConversionRequest::from_review(review)?;
    let objects = std::mem::take(&mut request.objects).into_iter();
    let converted: Result<_> = objects.map(|object| convert(object, &request.desired_api_version)).collect();
    let response = ConversionResponse::for_request(request);
    let response = match converted {
        Ok(objects) => response.success(objects),
        Err(error) => response.failure(Status::failure(&error.to_string(), "ConversionFailed")),
    };
    Ok(response.into_review())
}

/// The replicas in a spec of either version.
pub(super) fn replicas(spec: &Value) -> Option<u64> {
    spec["scale"]["replicas"].as_u64().or(spec["replicas"].as_u64())
}

fn convert(mut object: Value, desired: &str) -> Result<Value> {
    let current = object["apiVersion"].as_str().context("an object has no apiVersion")?;
    let reshape: fn(&mut Map<String, Value>) = match (version(current), version(desired)) {
        ("v1alpha1", "v1") => nest,
        ("v1", "v1alpha1") => flatten,
        (from, to) if from == to => return Ok(object),
        (from, to) => bail!("cannot convert a Template from {from} to {to}"),
    };
    if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
        reshape(spec);
    }
    object["apiVersion"] = desired.into();
    Ok(object)
}

fn version(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or(api_version, |(_group, version)| version)
}

fn nest(spec: &mut Map<String, Value>) {
    for (section, field) in MOVED_FIELDS {
        if let Some(value) = spec.remove(field) {
            spec.insert(section.to_owned(), json!({field: value}));
        }
    }
}

fn flatten(spec: &mut Map<String, Value>) {
    for (section, field) in MOVED_FIELDS {
        if let Some(value) = spec.remove(section).and_then(|mut section| section.get_mut(field).map(Value::take)) {
            spec.insert(field.to_owned(), value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(version: &str, spec: Value) -> Value {
        json!({"apiVersion": format!("any.example.com/{version}"), "metadata": {"name": "one"}, "spec": spec})
    }

    fn respond(objects: &[Value], version: &str) -> ConversionResponse {
        let asked = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "ConversionReview",
            "request": {"uid": "1", "desiredAPIVersion": format!("any.example.com/{version}"), "objects": objects},
        });
        review(serde_json::from_value(asked).unwrap()).unwrap().response.unwrap()
    }

    #[test]
    fn a_mixed_batch_is_converted_both_ways_without_loss() {
        let old = template("v1alpha1", json!({"image": "web", "replicas": 3, "note": "kept"}));
        let new = template("v1", json!({"container": {"image": "web"}, "scale": {"replicas": 3}, "note": "kept"}));
        let batch = [old.clone(), new.clone()];

        assert_eq!(respond(&batch, "v1").converted_objects, [new.clone(), new]);
        assert_eq!(respond(&batch, "v1alpha1").converted_objects, [old.clone(), old]);
    }

    #[test]
    fn one_unknown_version_fails_the_whole_batch_in_the_result() {
        let response = respond(&[template("v1alpha1", json!({})), template("v9", json!({}))], "v1");

        assert!(response.result.is_failure());
        assert_eq!(response.result.message, "cannot convert a Template from v9 to v1");
        assert!(response.converted_objects.is_empty());
    }
}
