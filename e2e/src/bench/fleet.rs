//! The operator that the benchmarks install many of, and what must exist before its CSV.
//!
//! It has one CRD in two versions, one Deployment of two pods that run nothing, a validating and a mutating webhook.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{Cluster, SampleBundle, kind};

const PREFIX: &str = "op";
const DIGITS: usize = 5;
/// Enough to keep the API server busy.
const CONCURRENCY: usize = 16;
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    OwnNamespace,
    /// The same with no CRD, since the API server's work on each CRD grows with their number.
    WithoutCrd,
    /// Installed in AllNamespaces mode. Only this shape has the conversion webhook, which requires that mode.
    Global,
}

pub struct Operator {
    /// Also the name of its namespace and its OperatorGroup, and part of the names of its objects outside that
    /// namespace.
    pub name: String,
    pub bundle: SampleBundle,
    shape: Shape,
}

pub fn fleet(operators: usize, shape: Shape) -> Vec<Operator> {
    (0..operators).map(|index| Operator::new(format!("{PREFIX}{index:0DIGITS$}"), shape)).collect()
}

/// The name of the operator that `text` mentions.
pub fn operator_in(text: &str) -> Option<&str> {
    let mut candidates = text.match_indices(PREFIX).filter_map(|(at, _)| text.get(at..at + PREFIX.len() + DIGITS));
    candidates.find(|name| name[PREFIX.len()..].bytes().all(|byte| byte.is_ascii_digit()))
}

/// Does `work` on several items at a time.
pub async fn for_each<T, F: Future<Output = Result<()>>>(
    items: impl IntoIterator<Item = T>,
    work: impl FnMut(T) -> F,
) -> Result<()> {
    stream::iter(items).map(work).buffer_unordered(CONCURRENCY).try_collect().await
}

pub async fn create_namespace(cluster: &Cluster, name: String) -> Result<()> {
    cluster.all(kind::NAMESPACE).create(&json!({ "metadata": { "name": name } })).await.map(drop)
}

/// Grants `rules` to the ServiceAccount `name` in `namespace`: with a ClusterRole if `everywhere` is set, or else with
/// a Role.
pub async fn grant(cluster: &Cluster, namespace: &str, name: &str, rules: &Value, everywhere: bool) -> Result<()> {
    let (role_kind, roles, bindings) = match everywhere {
        true => ("ClusterRole", cluster.all(kind::CLUSTER_ROLE), cluster.all(kind::CLUSTER_ROLE_BINDING)),
        false => ("Role", cluster.namespaced(kind::ROLE, namespace), cluster.namespaced(kind::ROLE_BINDING, namespace)),
    };
    roles.create(&json!({ "metadata": { "name": name }, "rules": rules })).await?;
    let binding = json!({
        "metadata": { "name": name },
        "roleRef": { "apiGroup": RBAC, "kind": role_kind, "name": name },
        "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": namespace }],
    });
    bindings.create(&binding).await.map(drop)
}

impl Operator {
    fn new(name: String, shape: Shape) -> Self {
        let bundle = SampleBundle::new(&name)
            .edit_container(|container| *container = json!({ "name": "manager", "image": "example.com/idle:1" }))
            .edit_csv(|csv| {
                csv["metadata"] = json!({ "name": csv["metadata"]["name"] });
                let Some(spec) = csv["spec"].as_object_mut() else { return };
                spec.remove("minKubeVersion");
                if shape == Shape::WithoutCrd {
                    spec.remove("customresourcedefinitions");
                }
                if let Some(webhooks) = spec["webhookdefinitions"].as_array_mut() {
                    webhooks.retain(|webhook| shape == Shape::Global || webhook["type"] != "ConversionWebhook");
                    for webhook in webhooks {
                        (webhook["containerPort"], webhook["targetPort"]) = (443.into(), 9443.into());
                    }
                }
                if shape != Shape::Global {
                    spec["installModes"] = json!([{ "type": "OwnNamespace", "supported": true }]);
                }
            });
        Self { name, bundle, shape }
    }

    /// Creates its namespace and its OperatorGroup.
    pub async fn create_namespace_and_group(&self, cluster: &Cluster) -> Result<()> {
        create_namespace(cluster, self.name.clone()).await?;
        let spec = if self.shape == Shape::Global { json!({}) } else { json!({ "targetNamespaces": [self.name] }) };
        let group = json!({
            "apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup",
            "metadata": { "name": self.name }, "spec": spec,
        });
        cluster.namespaced(kind::OPERATOR_GROUP, &self.name).create(&group).await.map(drop)
    }

    /// Creates everything that must exist before the CSV: the namespace, OperatorGroup, CRD, ServiceAccount and RBAC.
    pub async fn prepare(&self, cluster: &Cluster) -> Result<()> {
        self.create_namespace_and_group(cluster).await?;
        if self.shape != Shape::WithoutCrd {
            cluster.all(kind::CRD).create(self.bundle.crd()).await?;
        }
        let account = self.bundle.package();
        let accounts = cluster.namespaced(kind::SERVICE_ACCOUNT, &self.name);
        accounts.create(&json!({ "metadata": { "name": account } })).await?;

        let install = &self.bundle.csv()["spec"]["install"]["spec"];
        let [own, everywhere] = ["permissions", "clusterPermissions"].map(|list| &install[list][0]["rules"]);
        let spread = (self.shape == Shape::Global).then_some(own);
        let everywhere = spread.into_iter().chain([everywhere]).filter_map(Value::as_array).flatten();
        grant(cluster, &self.name, &account, own, false).await?;
        grant(cluster, &self.name, &account, &everywhere.cloned().collect(), true).await
    }

    pub async fn create_csv(&self, cluster: &Cluster) -> Result<()> {
        cluster.namespaced(kind::CSV, &self.name).create(self.bundle.csv()).await.map(drop)
    }
}
