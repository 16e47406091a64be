//! The two other ways in which the API server calls an operator: CRD conversion, and APIServices.

use bundle_schema::api::{ApiServiceDescription, WebhookDescription};
use marline_model::{Key, Kind, Object, names};
use serde_json::{Value, json};

use crate::release::service_reference;
use crate::{Release, backend};

/// A CRD's `spec.conversion`, without the `caBundle`.
pub fn conversion(namespace: &str, webhook: &WebhookDescription) -> Value {
    let mut service = service_reference(namespace, webhook);
    if service["path"].is_null() {
        service["path"] = "/".into();
    }
    json!({
        "strategy": "Webhook",
        "webhook": {
            "clientConfig": { "service": service }, "conversionReviewVersions": webhook.admission_review_versions,
        },
    })
}

pub fn api_service_key(api: &ApiServiceDescription) -> Key {
    Kind::API_SERVICE.named(&format!("{}.{}", api.version, api.group))
}

pub fn api_service(release: &Release, api: &ApiServiceDescription) -> Object {
    let service = json!({
        "namespace": release.namespace(), "name": names::service(&api.deployment_name),
        "port": backend::api_port(api.container_port),
    });
    let spec = json!({
        "group": api.group, "version": api.version, "groupPriorityMinimum": 2000, "versionPriority": 15,
        "service": service, "insecureSkipTLSVerify": false,
    });
    release.owner.own(api_service_key(api), json!({ "spec": spec }))
}
