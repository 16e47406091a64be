//! Saves a cluster's objects, and creates them again as they were.

use e2e::{Cluster, Kind, Objects, kind};
use serde_json::{Value, json};

use crate::support::*;

/// Owners come before what they own, and webhooks after their pods. A ReplicaSet is there for its Deployment to adopt.
const KINDS: [(&str, Kind); 19] = [
    ("Namespace", kind::NAMESPACE),
    ("CustomResourceDefinition", kind::CRD),
    ("OperatorGroup", kind::OPERATOR_GROUP),
    ("CatalogSource", kind::CATALOG_SOURCE),
    ("Subscription", kind::SUBSCRIPTION),
    ("InstallPlan", kind::INSTALL_PLAN),
    ("ClusterServiceVersion", kind::CSV),
    ("OperatorCondition", kind::OPERATOR_CONDITION),
    ("ServiceAccount", kind::SERVICE_ACCOUNT),
    ("Secret", kind::SECRET),
    ("ConfigMap", kind::CONFIG_MAP),
    ("Service", kind::SERVICE),
    ("Role", kind::ROLE),
    ("RoleBinding", kind::ROLE_BINDING),
    ("ClusterRole", kind::CLUSTER_ROLE),
    ("ClusterRoleBinding", kind::CLUSTER_ROLE_BINDING),
    ("ReplicaSet", kind::REPLICA_SET),
    ("Deployment", kind::DEPLOYMENT),
    ("ValidatingWebhookConfiguration", kind::VALIDATING_WEBHOOKS),
];

/// The objects that `picks`, other than those that Kubernetes makes in every namespace, in an order to create them in.
pub async fn take(cluster: &Cluster, picks: impl Fn(&Value) -> bool) -> Vec<Value> {
    let mut objects = Vec::new();
    for (name, kind) in KINDS.into_iter().chain([("MutatingWebhookConfiguration", kind::MUTATING_WEBHOOKS)]) {
        for mut object in cluster.all(kind.clone()).list().await.unwrap() {
            (object["apiVersion"], object["kind"]) = (kind.api_version().into(), name.into());
            let is_built_in = ["default", "kube-root-ca.crt"].contains(&name_of(&object));
            objects.extend((!is_built_in && picks(&object)).then_some(object));
        }
    }
    objects
}

pub fn objects_of(cluster: &Cluster, object: &Value) -> Objects {
    let plural = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
    let plural = plural.strip_suffix("ys").map_or(plural.clone(), |stem| format!("{stem}ies"));
    let kind = Kind::new(object["apiVersion"].as_str().unwrap(), &plural);
    Objects::new(cluster.client(), &kind, object["metadata"]["namespace"].as_str())
}

/// Creates an object with a new UID and no status, as a restore from backup does. One that exists is skipped.
pub async fn create(cluster: &Cluster, object: &Value) {
    let mut object = object.clone();
    let kept = ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"];
    object["metadata"].as_object_mut().unwrap().retain(|field, _| kept.contains(&field.as_str()));
    if object["kind"] == "Service" {
        object["spec"].as_object_mut().unwrap().retain(|field, _| !field.starts_with("clusterIP"));
    }
    if let Err(error) = objects_of(cluster, &object).create(&object).await {
        assert!(error.to_string().contains("already exists"), "{error}");
    }
}

/// The same with its status and its field managers, as if it had always been there.
pub async fn create_as_it_was(cluster: &Cluster, object: &Value) -> Value {
    create(cluster, object).await;
    let (objects, name) = (objects_of(cluster, object), name_of(object));
    if object["apiVersion"].as_str().unwrap().starts_with("operators.coreos.com") && !object["status"].is_null() {
        objects.patch_status(name, &object["status"]).await.unwrap();
    }
    let managers =
        json!({ "op": "add", "path": "/metadata/managedFields", "value": object["metadata"]["managedFields"] });
    objects.patch(name, &json!([managers])).await.unwrap()
}

/// Texts to replace in saved objects: above all the old UIDs of those that have been created again.
#[derive(Default)]
pub struct Replacements(pub Vec<(String, String)>);

impl Replacements {
    pub fn applied_to(&self, saved: &Value) -> Value {
        serde_json::from_str(&self.0.iter().fold(saved.to_string(), |text, (old, new)| text.replace(old, new))).unwrap()
    }

    pub fn add_uid(&mut self, saved: &Value, created: &Value) {
        self.0.push([saved, created].map(|object| object["metadata"]["uid"].as_str().unwrap().to_owned()).into());
    }
}
