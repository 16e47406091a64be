//! The parts of a ClusterServiceVersion, each with the path of its field.

use std::collections::HashSet;
use std::hash::Hash;

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentSpec, WebhookDescription};
use marline_model::json::Json;
use serde_json::Value;

/// A value and where it lies.
pub struct At<'a, T> {
    pub value: &'a T,
    pub path: String,
}

impl<T> At<'_, T> {
    pub fn field(&self, name: &str) -> String {
        format!("{}.{name}", self.path)
    }
}

impl<T> std::ops::Deref for At<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}

impl<'a> At<'a, Value> {
    /// The elements of the list under `key`.
    pub fn items(&self, key: &str) -> impl Iterator<Item = At<'a, Value>> + use<'a> {
        each(self.value[key].items(), self.field(key))
    }
}

pub fn each<T>(items: &[T], path: String) -> impl Iterator<Item = At<'_, T>> {
    items.iter().enumerate().map(move |(index, value)| At { value, path: format!("{path}[{index}]") })
}

pub fn webhooks(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, WebhookDescription>> {
    each(&csv.spec.webhookdefinitions, "spec.webhookdefinitions".to_owned())
}

pub fn admission_webhooks(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, WebhookDescription>> {
    webhooks(csv).filter(|hook| hook.is_admission())
}

pub fn deployments(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, StrategyDeploymentSpec>> {
    each(&csv.spec.install.spec.deployments, "spec.install.spec.deployments".to_owned())
}

/// The Deployments that get a Service and a certificate.
pub fn serving_deployments(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, StrategyDeploymentSpec>> {
    deployments(csv).filter(|deployment| serves(csv, &deployment.name))
}

pub fn serves(csv: &ClusterServiceVersion, deployment: &str) -> bool {
    csv.spec.webhookdefinitions.iter().any(|hook| hook.deployment_name == deployment)
        || csv.spec.apiservicedefinitions.owned.iter().any(|api| api.deployment_name == deployment)
}

pub fn pod_spec<'a>(deployment: &At<'a, StrategyDeploymentSpec>) -> At<'a, Value> {
    At { value: &deployment.value.spec["template"]["spec"], path: deployment.field("spec.template.spec") }
}

pub fn annotation<'a>(csv: &'a ClusterServiceVersion, key: &str) -> Option<&'a str> {
    csv.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The items whose key an earlier item has.
pub fn repeats<T, K: Eq + Hash>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    items.filter(move |item| !seen.insert(key(item)))
}
