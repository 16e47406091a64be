//! What makes the API server call a Service: admission webhooks, conversions and APIServices.

use marline_pki::Authority;
use serde_json::Value;

use super::field::{Items, part};
use super::kinds::{Typed, kind};
use crate::json::Json;
use crate::{Key, Kind, Object, secret};

part! {
    /// A webhook's `clientConfig`, or the `spec` of an APIService, which has the same fields.
    ClientConfig {
        service_name: &str = service.name;
        service_namespace: &str = service.namespace;
        /// The API server fills in 443.
        port: Option<i64> = service.port;
        path: Option<&str> = service.path;
        url: Option<&str> = url;
        /// In base64.
        ca_bundle: &Value = caBundle;
        skips_verification: bool = insecureSkipTLSVerify;
    }
}

impl ClientConfig {
    pub fn service(&self) -> Option<Key> {
        self.0["service"].is_object().then(|| Kind::SERVICE.key(self.service_namespace(), self.service_name()))
    }

    pub fn authorities(&self) -> Vec<Authority> {
        secret::authorities(self.ca_bundle())
    }

    /// Whether it has a URL, or a `caBundle` that is more than a placeholder.
    pub fn can_work(&self) -> bool {
        self.url().is_some() || !self.authorities().is_empty()
    }
}

kind! {
    WebhookConfiguration = [MUTATING, VALIDATING] {
        webhooks: Items<'_, &Webhook> = webhooks;
    }
}

impl WebhookConfiguration {
    /// marline and OLM make one configuration for each webhook.
    pub fn first(&self) -> &Webhook {
        Webhook::of(&self["webhooks"][0])
    }

    pub fn webhook(&self, name: &str) -> &Webhook {
        Webhook::of(self["webhooks"].find("name", name))
    }
}

part! {
    Webhook {
        name: &str = name;
        client_config: &ClientConfig = clientConfig;
        rules: &Value = rules;
        failure_policy: &str = failurePolicy;
        namespace_selector: &Value = namespaceSelector;
        namespace_labels: &Value = namespaceSelector.matchLabels;
        namespace_expressions: &[Value] = namespaceSelector.matchExpressions;
        object_selector: &Value = objectSelector;
        match_conditions: Items<'_, &MatchCondition> = matchConditions;
    }
}

part! {
    MatchCondition {
        name: &str = name;
    }
}

/// One place from which the API server calls a Service or a URL.
pub struct Caller<'a> {
    pub object: &'a Object,
    /// The name of an admission webhook, and otherwise empty.
    pub webhook: &'a str,
    /// The JSON pointer to `config`.
    pub pointer: String,
    pub config: &'a ClientConfig,
}

impl<'a> Caller<'a> {
    pub const KINDS: [Kind; 4] = [Kind::MUTATING, Kind::VALIDATING, Kind::CRD, Kind::API_SERVICE];

    /// The webhook's, or else the object's.
    pub fn name(&self) -> &'a str {
        if self.webhook.is_empty() { self.object.name() } else { self.webhook }
    }

    /// All those in a webhook configuration, a CRD or an APIService.
    pub fn within(object: &'a Object) -> Vec<Self> {
        let at = |webhook, pointer: String| {
            Some(Self { object, webhook, config: ClientConfig::of(object.pointer(&pointer)?), pointer })
        };
        match object.key.kind {
            Kind::CRD => Vec::from_iter(at("", "/spec/conversion/webhook/clientConfig".into())),
            Kind::API_SERVICE => Vec::from_iter(at("", "/spec".into())),
            _ => {
                let webhooks = WebhookConfiguration::of(object).webhooks().enumerate();
                webhooks
                    .filter_map(|(index, webhook)| at(webhook.name(), format!("/webhooks/{index}/clientConfig")))
                    .collect()
            }
        }
    }
}
