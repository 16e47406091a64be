//! Roles and bindings, namespaced or not.

use serde_json::Value;

use super::field::{Items, part};
use super::kinds::kind;
use crate::{Key, Kind};

kind! {
    Role = [ROLE, CLUSTER_ROLE] {
        rules: &[Value] = rules;
        aggregation_rule: &Value = aggregationRule;
    }
}

part! {
    Rule {
        verbs: Items<'_, &str> = verbs;
        api_groups: Items<'_, &str> = apiGroups;
        resources: Items<'_, &str> = resources;
        resource_names: Items<'_, &str> = resourceNames;
        non_resource_urls: Items<'_, &str> = nonResourceURLs;
    }
}

kind! {
    Binding = [ROLE_BINDING, CLUSTER_ROLE_BINDING] {
        role_kind: &str = roleRef.kind;
        role_name: &str = roleRef.name;
        subjects: Items<'_, &Subject> = subjects;
    }
}

impl Binding {
    pub fn role(&self) -> Key {
        let kind = if self.role_kind() == Kind::CLUSTER_ROLE.name { Kind::CLUSTER_ROLE } else { Kind::ROLE };
        kind.key(self.namespace(), self.role_name())
    }

    /// For each subject, the namespace and name of the ServiceAccount that it stands for, or `None` for anyone else.
    pub fn service_accounts(&self) -> impl Iterator<Item = Option<(&str, &str)>> {
        self.subjects().map(|subject| match subject.kind() {
            "ServiceAccount" => Some((subject.namespace().unwrap_or(self.namespace()), subject.name())),
            "User" => subject.name().strip_prefix("system:serviceaccount:")?.split_once(':'),
            _ => None,
        })
    }

    pub fn binds(&self, namespace: &str, account: &str) -> bool {
        self.service_accounts().any(|bound| bound == Some((namespace, account)))
    }
}

part! {
    Subject {
        kind: &str = kind;
        name: &str = name;
        namespace: Option<&str> = namespace;
    }
}
