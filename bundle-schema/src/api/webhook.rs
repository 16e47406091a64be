use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::macros::objects;

const DEFAULT_PORT: i32 = 443;

objects! {
    /// An admission or conversion webhook that one of the operator's Deployments serves.
    pub struct WebhookDescription {
        required {
            /// The AdmissionReview or ConversionReview versions that the webhook understands, best first.
            admission_review_versions: Vec<String>,
            /// The webhook's name, such as `validate.widgets.example.com`.
            generate_name: String,
            /// None or NoneOnDryRun.
            side_effects: String,
            #[serde(rename = "type")]
            type_: WebhookType,
        }
        optional {
            /// The port of the webhook's Service.
            #[schemars(range(min = 1, max = 65535), extend("default" = DEFAULT_PORT))]
            container_port: i32,
            /// The owned CRDs that a conversion webhook converts.
            #[serde(rename = "conversionCRDs")]
            conversion_crds: Vec<String>,
            /// The Deployment, from the install strategy, that serves the webhook.
            deployment_name: String,
            /// Fail (the default) or Ignore.
            failure_policy: String,
            /// Equivalent (the default) or Exact.
            match_policy: String,
            /// Limits the webhook to objects with these labels.
            object_selector: Option<LabelSelector>,
            /// Never (the default) or IfNeeded, for a mutating webhook.
            reinvocation_policy: String,
            /// The requests that an admission webhook intercepts.
            rules: Vec<RuleWithOperations>,
            /// The pod's port, by number or name. It defaults to containerPort.
            target_port: Option<IntOrString>,
            /// From 1 to 30; the API server's default is 10.
            timeout_seconds: Option<i32>,
            /// The URL path that requests are sent to.
            webhook_path: String,
        }
    }
}

/// What a webhook does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum WebhookType {
    #[default]
    ValidatingAdmissionWebhook,
    MutatingAdmissionWebhook,
    ConversionWebhook,
}

impl WebhookDescription {
    /// The Service's port, with the default applied.
    pub fn port(&self) -> i32 {
        if self.container_port == 0 { DEFAULT_PORT } else { self.container_port }
    }

    /// The pod's port. As in a Service, 0 and the empty name mean the Service's own port.
    pub fn pod_port(&self) -> IntOrString {
        match &self.target_port {
            Some(IntOrString::Int(number)) if *number != 0 => IntOrString::Int(*number),
            Some(IntOrString::String(name)) if !name.is_empty() => IntOrString::String(name.clone()),
            _ => IntOrString::Int(self.port()),
        }
    }

    /// Whether this is a validating or mutating webhook.
    pub fn is_admission(&self) -> bool {
        self.type_ != WebhookType::ConversionWebhook
    }
}
