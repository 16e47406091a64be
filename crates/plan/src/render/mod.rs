//! From a ClusterServiceVersion to the objects that it stands for. Nothing here looks at a cluster.

pub mod admission;
pub mod apis;
pub mod backend;
pub mod condition;
pub mod deployment;
mod lockout;
mod owner;
pub mod permissions;
mod subscription_config;
pub mod user_roles;

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentSpec, SubscriptionConfig, WebhookDescription};
use serde_json::{Value, json};

pub use self::backend::Backend;
pub use self::owner::Owner;
use crate::group::Membership;
use crate::json::Json;
use crate::model::Object;
use crate::names;

/// A CSV in its place: everything that its objects depend on.
#[derive(Clone, Debug)]
pub struct Release {
    pub csv: ClusterServiceVersion,
    pub owner: Owner,
    pub membership: Membership,
    pub config: SubscriptionConfig,
}

impl Release {
    pub fn name(&self) -> &str {
        &self.owner.csv.name
    }

    pub fn namespace(&self) -> &str {
        &self.owner.csv.namespace
    }

    pub fn deployments(&self) -> &[StrategyDeploymentSpec] {
        &self.csv.spec.install.spec.deployments
    }

    pub fn admission_webhooks(&self) -> impl Iterator<Item = &WebhookDescription> {
        self.csv.spec.webhookdefinitions.iter().filter(|webhook| webhook.is_admission())
    }

    /// Each CRD with the conversion webhook that the CSV declares for it.
    pub fn conversions(&self) -> Vec<(&str, &WebhookDescription)> {
        conversions(&self.csv)
    }

    pub fn backends(&self) -> Vec<Backend<'_>> {
        self.deployments().iter().filter_map(|deployment| Backend::of(self, deployment)).collect()
    }

    /// The CSV's annotations, with those that say which group it is a member of.
    pub fn annotations(&self) -> Value {
        let mut annotations = json!(self.csv.metadata.annotations.clone().unwrap_or_default());
        annotations.extend(&self.membership.annotations());
        annotations
    }

    /// An annotation of the CSV that holds JSON, or null.
    pub fn json_annotation(&self, key: &str) -> Value {
        let text = self.csv.metadata.annotations.as_ref().and_then(|annotations| annotations.get(key));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// All that the controller creates, in order, without certificates or what only a cluster can fill in.
    pub fn objects(&self) -> Vec<Object> {
        let backends = self.backends();
        let mut objects = condition::objects(self, None);
        for backend in &backends {
            objects.extend([backend.empty_secret(), backend.service(&Value::Null)]);
            objects.extend(backend.bindings());
        }
        for spec in self.deployments() {
            let mut deployment = deployment::render(self, spec);
            if let Some(backend) = Backend::of(self, spec) {
                let labels = &mut deployment.value["spec"]["template"]["metadata"]["labels"];
                labels[names::SERVICE_LABEL] = backend.service_name.into();
            }
            objects.push(deployment);
        }
        let marline = names::account_user(names::SYSTEM_NAMESPACE, names::MANAGER);
        objects.extend(self.admission_webhooks().map(|webhook| admission::render(self, webhook, &[self], &marline)));
        objects.extend(self.csv.spec.apiservicedefinitions.owned.iter().map(|api| apis::api_service(self, api)));
        objects.extend(user_roles::render(self, |_| None));
        // An APIService or a role may be declared once for each of its kinds.
        let mut seen = std::collections::BTreeSet::new();
        objects.retain(|object| seen.insert(object.key.clone()));
        objects
    }
}

/// Each CRD with the conversion webhook that `csv` declares for it. As in OLM, the last declaration wins.
pub fn conversions(csv: &ClusterServiceVersion) -> Vec<(&str, &WebhookDescription)> {
    let webhooks = csv.spec.webhookdefinitions.iter().filter(|webhook| !webhook.is_admission());
    let pairs = webhooks.flat_map(|webhook| webhook.conversion_crds.iter().map(move |crd| (crd.as_str(), webhook)));
    pairs.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect()
}

/// The `service` of a webhook's `clientConfig`.
fn service_reference(namespace: &str, webhook: &WebhookDescription) -> Value {
    let name = names::service(&webhook.deployment_name);
    let mut service = json!({ "namespace": namespace, "name": name, "port": webhook.port() });
    if !webhook.webhook_path.is_empty() {
        service["path"] = json!(webhook.webhook_path);
    }
    service
}
