//! The ServiceAccounts and RBAC that a CSV asks for. marline never grants these on a CSV's word: an installer does,
//! and the controller restores what the release record holds.

use std::collections::BTreeSet;

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentPermissions};
use marline_model::json::Json;
use marline_model::typed::DeploymentSpec;
use marline_model::{Key, Kind, Object, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Owner, Targets};

const MAX_NAME: usize = 63;

/// Every ServiceAccount that the CSV grants something to or runs a pod as.
pub fn accounts(csv: &ClusterServiceVersion) -> BTreeSet<&str> {
    let install = &csv.spec.install.spec;
    let granted = install.permissions.iter().chain(&install.cluster_permissions).map(grantee);
    granted
        .chain(
            install
                .deployments
                .iter()
                .map(|entry| DeploymentSpec::of(&entry.spec).template().service_account())
                .filter(|account| *account != "default"),
        )
        .collect()
}

pub fn grantee(permission: &StrategyDeploymentPermissions) -> &str {
    if permission.service_account_name.is_empty() { "default" } else { &permission.service_account_name }
}

/// One entry of a CSV's `permissions` or `clusterPermissions`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// Of its role and its binding.
    pub name: String,
    pub service_account_name: String,
    pub rules: Vec<Value>,
    /// It is one of `clusterPermissions`.
    pub cluster_wide: bool,
    /// Set where nothing shows that an administrator approved it for the OperatorGroup's targets. It then holds only in
    /// the namespaces where it was found, with an empty name for the whole cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limited_to: Option<BTreeSet<String>>,
}

pub fn grants(csv: &ClusterServiceVersion, Key { name, namespace, .. }: &Key) -> Vec<Grant> {
    let grant = |permission: &StrategyDeploymentPermissions, cluster_wide: bool| {
        let account = grantee(permission);
        let (prefix, hashed) = match cluster_wide {
            true => (name.clone(), json!(["cluster", name, namespace, permission])),
            false => (format!("{name}-{account}"), json!([name, namespace, permission])),
        };
        Grant {
            name: names::with_hash(&prefix, &names::digest(&hashed), MAX_NAME),
            service_account_name: account.into(),
            rules: permission.rules.iter().map(|rule| json!(rule)).collect(),
            cluster_wide,
            limited_to: None,
        }
    };
    let install = &csv.spec.install.spec;
    let namespaced = install.permissions.iter().map(|permission| grant(permission, false));
    namespaced.chain(install.cluster_permissions.iter().map(|permission| grant(permission, true))).collect()
}

/// Each role followed by its binding.
pub fn render(csv: &ClusterServiceVersion, owner: &Owner, targets: &Targets) -> Vec<Object> {
    let objects = |grant: Grant| -> Vec<Object> {
        let scopes = grant.scopes(&owner.csv.namespace, targets);
        scopes.into_iter().flat_map(|scope| grant.objects(owner, scope, &grant.name)).collect()
    };
    grants(csv, &owner.csv).into_iter().flat_map(objects).collect()
}

impl Grant {
    /// The namespaces that it is to hold in, the operator's own first. An empty name stands for the whole cluster.
    pub fn scopes<'a>(&self, own: &'a str, targets: &'a Targets) -> Vec<&'a str> {
        let mut scopes = match targets {
            _ if self.cluster_wide => vec![""],
            Targets::All => vec![own, ""],
            Targets::Some(all) => {
                [own].into_iter().chain(all.iter().map(String::as_str).filter(|name| *name != own)).collect()
            }
        };
        scopes.retain(|scope| self.limited_to.as_ref().is_none_or(|found| found.contains(*scope)));
        scopes
    }

    /// As in OLM, an operator that watches all namespaces may also read them.
    pub fn rules_in(&self, scope: &str) -> Vec<Value> {
        let read = json!({ "verbs": ["get", "list", "watch"], "apiGroups": [""], "resources": ["namespaces"] });
        self.rules.iter().cloned().chain((scope.is_empty() && !self.cluster_wide).then_some(read)).collect()
    }

    /// The role and its binding.
    pub fn objects(&self, owner: &Owner, scope: &str, name: &str) -> [Object; 2] {
        let [role, binding_key] = keys(scope, name);
        let bound = binding(role.kind, name, &owner.csv.namespace, &self.service_account_name);
        [(role, json!({ "rules": self.rules_in(scope) })), (binding_key, bound)].map(|(key, mut body)| {
            body["metadata"]["labels"][names::PERMISSIONS_HASH] = names::digest(&body).into();
            if !scope.is_empty() && scope != owner.csv.namespace {
                body["metadata"]["labels"][names::COPIED_FROM] = json!(owner.csv.namespace);
            }
            owner.own(key, body)
        })
    }
}

/// A role and the binding of the same name, in a namespace or, if `scope` is empty, cluster-wide.
pub fn keys(scope: &str, name: &str) -> [Key; 2] {
    let kinds = if scope.is_empty() {
        [Kind::CLUSTER_ROLE, Kind::CLUSTER_ROLE_BINDING]
    } else {
        [Kind::ROLE, Kind::ROLE_BINDING]
    };
    kinds.map(|kind| kind.key(scope, name))
}

/// A rule as the API server spells it, with no empty lists.
pub fn as_stored(rule: &Value) -> Value {
    rule.entries().filter(|(_, list)| !list.is_zero()).map(|(field, list)| (field, list.clone())).collect()
}

pub fn binding(role_kind: Kind, role: &str, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": { "apiGroup": role_kind.group(), "kind": role_kind.name, "name": role },
        "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": namespace }],
    })
}
