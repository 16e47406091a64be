//! The OperatorCondition through which an operator holds back its own upgrade, and the right to write it.

use marline_model::{Kind, Object, names};
use serde_json::json;

use crate::{Owner, Release, permissions};

/// The OperatorCondition, its Role and its RoleBinding. `live` is the condition, which owns the other two.
pub fn objects(release: &Release, live: Option<&Object>) -> Vec<Object> {
    let key = |kind: Kind| kind.key(release.namespace(), release.name());
    let install = &release.csv.spec.install.spec;
    let mut accounts: Vec<_> =
        install.cluster_permissions.iter().chain(&install.permissions).map(permissions::grantee).collect();
    if accounts.is_empty() {
        accounts.push("default");
    }
    let deployments: Vec<_> = install.deployments.iter().map(|deployment| &deployment.name).collect();

    let mut metadata = json!({ "labels": release.owner.operator_labels() });
    // It is this CSV's alone, also during an upgrade.
    if let Some(own) = release.owner.references.iter().find(|reference| reference["name"] == release.name()) {
        metadata["ownerReferences"] = json!([own]);
        metadata["ownerReferences"][0]["controller"] = true.into();
    }
    let condition =
        json!({ "metadata": metadata, "spec": { "deployments": deployments, "serviceAccounts": accounts } });

    let mut metadata = json!({ "labels": { names::MANAGED: "true" } });
    if let Some(live) = live {
        metadata["ownerReferences"] = json!([Owner::reference(live)]);
        metadata["ownerReferences"][0]["controller"] = true.into();
    }
    let rule = json!({
        "verbs": ["get", "update", "patch"], "apiGroups": [Kind::OPERATOR_CONDITION.group()],
        "resources": [Kind::OPERATOR_CONDITION.plural], "resourceNames": [release.name()],
    });
    let mut binding = permissions::binding(Kind::ROLE, release.name(), "", "");
    binding["subjects"] = accounts.iter().map(|name| json!({ "kind": "ServiceAccount", "name": name })).collect();
    binding["metadata"] = metadata.clone();
    vec![
        Object::at(key(Kind::OPERATOR_CONDITION), condition),
        Object::at(key(Kind::ROLE), json!({ "metadata": metadata, "rules": [rule] })),
        Object::at(key(Kind::ROLE_BINDING), binding),
    ]
}
