//! The validating and defaulting webhooks.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use serde_json::{Value, json};

/// What `/default` adds to a new Template.
pub const FINALIZER: &str = "example.com/cleanup";
/// `/validate-label` denies an object of any kind that has this label.
pub const FORBIDDEN_LABEL: &str = "example.com/forbidden";
/// `/validate` denies a Template with more replicas. The CRD's schema does not, so only the webhook can.
pub const MAX_REPLICAS: u64 = 10;

type Request = AdmissionRequest<DynamicObject>;
type Review = AdmissionReview<DynamicObject>;
/// The JSON patch with which a request is admitted, if any, or why it is denied.
type Verdict = Result<Option<Value>>;

pub(super) fn review(review: Review, webhook: fn(&Request) -> Verdict) -> Result<Review> {
    let request: Request = review.try_into()?;
    let response = AdmissionResponse::from(&request);
    let response = match webhook(&request) {
        Ok(None) => response,
        Ok(Some(patch)) => response.with_patch(serde_json::from_value(patch)?)?,
        Err(reason) => response.deny(reason),
    };
    Ok(response.into_review())
}

/// A Template's spec must be valid when it is created, and never changes. Its metadata may.
pub(super) fn validate(request: &Request) -> Verdict {
    match (&request.old_object, &request.object) {
        (Some(old), Some(new)) => ensure!(old.data["spec"] == new.data["spec"], "a Template's spec is immutable"),
        (None, Some(new)) => {
            let replicas = super::conversion::replicas(&new.data["spec"]).unwrap_or_default();
            ensure!(replicas <= MAX_REPLICAS, "a Template may have at most {MAX_REPLICAS} replicas, not {replicas}");
        }
        (_, None) => {}
    }
    Ok(None)
}

pub(super) fn validate_label(request: &Request) -> Verdict {
    let is_forbidden = request.object.as_ref().is_some_and(|object| object.labels().contains_key(FORBIDDEN_LABEL));
    ensure!(!is_forbidden, "the label {FORBIDDEN_LABEL} is not allowed");
    Ok(None)
}

/// Adds the finalizer on CREATE only. On an UPDATE, it would put back the finalizer that the operator is removing.
pub(super) fn default(request: &Request) -> Verdict {
    let Some(created) = request.object.as_ref().filter(|_| request.operation == Operation::Create) else {
        return Ok(None);
    };
    let mut finalizers = created.finalizers().to_vec();
    if finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        return Ok(None);
    }
    finalizers.push(FINALIZER.to_owned());
    Ok(Some(json!([{"op": "add", "path": "/metadata/finalizers", "value": finalizers}])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(replicas: u64, metadata: Value) -> Value {
        json!({"metadata": metadata, "spec": {"scale": {"replicas": replicas}}})
    }

    fn respond(webhook: fn(&Request) -> Verdict, old: Option<Value>, new: Option<Value>) -> AdmissionResponse {
        let operation = match (&old, &new) {
            (None, _) => "CREATE",
            (_, None) => "DELETE",
            _ => "UPDATE",
        };
        let asked = json!({
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "request": {
                "uid": "1",
                "kind": {"group": "sample.example.com", "version": "v1", "kind": "Template"},
                "resource": {"group": "sample.example.com", "version": "v1", "resource": "templates"},
                "operation": operation,
                "userInfo": {},
                "oldObject": old,
                "object": new,
            },
        });
        review(serde_json::from_value(asked).unwrap(), webhook).unwrap().response.unwrap()
    }

    #[test]
    fn too_many_replicas_are_denied_on_create() {
        assert!(respond(validate, None, Some(template(MAX_REPLICAS, json!({})))).allowed);

        let denied = respond(validate, None, Some(template(MAX_REPLICAS + 1, json!({}))));
        assert!(!denied.allowed);
        assert_eq!(denied.result.message, "a Template may have at most 10 replicas, not 11");
    }

    #[test]
    fn the_spec_is_immutable_while_metadata_may_change() {
        let update = |new| respond(validate, Some(template(1, json!({}))), Some(new)).allowed;

        assert!(update(template(1, json!({"labels": {"team": "a"}}))));
        assert!(!update(template(2, json!({}))));
    }

    #[test]
    fn the_finalizer_is_added_once_beside_others() {
        let create = |finalizers| respond(default, None, Some(template(1, json!({"finalizers": finalizers})))).patch;

        let patch: Value = serde_json::from_slice(&create(json!(["example.com/other"])).unwrap()).unwrap();
        assert_eq!(patch[0]["value"], json!(["example.com/other", FINALIZER]));
        assert_eq!(create(json!([FINALIZER])), None);
    }

    #[test]
    fn a_released_finalizer_is_not_put_back() {
        let old = template(1, json!({"finalizers": [FINALIZER]}));

        let response = respond(default, Some(old), Some(template(1, json!({}))));

        assert_eq!((response.allowed, response.patch), (true, None));
    }

    #[test]
    fn an_object_with_the_forbidden_label_is_denied_but_may_be_deleted() {
        let labelled = json!({"metadata": {"labels": {FORBIDDEN_LABEL: ""}}});

        assert!(respond(validate_label, None, Some(json!({"metadata": {}}))).allowed);
        assert!(!respond(validate_label, None, Some(labelled.clone())).allowed);
        assert!(respond(validate_label, Some(labelled), None).allowed);
    }
}
