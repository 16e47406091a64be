//! The accounts and RBAC that a CSV asks for. Only an installer creates these: marline never grants on a CSV's word.

use std::collections::BTreeSet;

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentPermissions};
use serde_json::{Value, json};

use super::{Owner, deployment};
use crate::group::Targets;
use crate::json::Json;
use crate::model::{Kind, Object};
use crate::names;

const MAX_NAME: usize = 63;

/// Every account that the CSV grants something to or runs a pod as.
pub fn accounts(csv: &ClusterServiceVersion) -> BTreeSet<&str> {
    let install = &csv.spec.install.spec;
    let granted = install.permissions.iter().chain(&install.cluster_permissions).map(grantee);
    granted
        .chain(
            install
                .deployments
                .iter()
                .map(|entry| deployment::account(&entry.spec))
                .filter(|account| *account != "default"),
        )
        .collect()
}

pub fn grantee(permission: &StrategyDeploymentPermissions) -> &str {
    if permission.service_account_name.is_empty() { "default" } else { &permission.service_account_name }
}

/// Each role followed by its binding.
pub fn render(csv: &ClusterServiceVersion, owner: &Owner, targets: &Targets) -> Vec<Object> {
    let (name, namespace) = (&owner.csv.name, &owner.csv.namespace);
    let install = &csv.spec.install.spec;
    let mut objects = Vec::new();
    for permission in &install.permissions {
        let account = grantee(permission);
        let role = names::with_hash(
            &format!("{name}-{account}"),
            &names::digest(&json!([name, namespace, permission])),
            MAX_NAME,
        );
        let rules = json!(permission.rules);
        objects.extend(grant(owner, Some(namespace), &role, &rules, account));
        objects.extend(spread(owner, targets, &role, &rules, account));
    }
    for permission in &install.cluster_permissions {
        let role = names::with_hash(name, &names::digest(&json!(["cluster", name, namespace, permission])), MAX_NAME);
        objects.extend(grant(owner, None, &role, &json!(permission.rules), grantee(permission)));
    }
    objects
}

/// What gives an account the rules of one of its Roles in the group's other targets.
pub fn spread(owner: &Owner, targets: &Targets, role: &str, rules: &Value, account: &str) -> Vec<Object> {
    match targets {
        Targets::All => {
            let mut rules = rules.clone();
            rules
                .list()
                .push(json!({ "verbs": ["get", "list", "watch"], "apiGroups": [""], "resources": ["namespaces"] }));
            grant(owner, None, role, &rules, account).into()
        }
        Targets::Some(namespaces) => {
            let others = namespaces.iter().filter(|namespace| **namespace != owner.csv.namespace);
            others.flat_map(|namespace| grant(owner, Some(namespace), role, rules, account)).collect()
        }
    }
}

fn grant(owner: &Owner, namespace: Option<&str>, name: &str, rules: &Value, account: &str) -> [Object; 2] {
    let kinds = match namespace {
        Some(_) => [Kind::ROLE, Kind::ROLE_BINDING],
        None => [Kind::CLUSTER_ROLE, Kind::CLUSTER_ROLE_BINDING],
    };
    let bodies = [json!({ "rules": rules }), binding(kinds[0], name, &owner.csv.namespace, account)];
    [0, 1].map(|index| {
        let mut body = bodies[index].clone();
        body["metadata"]["labels"][names::PERMISSIONS_HASH] = names::digest(&bodies[index]).into();
        if namespace.is_some_and(|namespace| namespace != owner.csv.namespace) {
            body["metadata"]["labels"][names::COPIED_FROM] = json!(owner.csv.namespace);
        }
        owner.own(kinds[index].key(namespace.unwrap_or_default(), name), body)
    })
}

pub fn binding(role_kind: Kind, role: &str, namespace: &str, account: &str) -> Value {
    json!({
        "roleRef": { "apiGroup": role_kind.group(), "kind": role_kind.name, "name": role },
        "subjects": [{ "kind": "ServiceAccount", "name": account, "namespace": namespace }],
    })
}
