//! What RBAC allows a service account. As in OLM, its groups do not count.

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;

use crate::json::Json;
use crate::model::{Kind, Object, Tag, View};

pub struct Grants<'a> {
    /// Each rule, with the namespace that it holds in; empty for the whole cluster.
    rules: Vec<(&'a str, &'a Value)>,
}

impl<'a> Grants<'a> {
    pub fn of(namespace: &str, account: &str, view: &View<'a>) -> Self {
        let binds_account = |binding: &&Object| {
            binding["subjects"]
                .items()
                .iter()
                .any(|subject| binding.bound_account(subject) == Some((namespace, account)))
        };
        let rules = bindings(namespace, view).into_iter().filter(binds_account).flat_map(|binding| {
            role(binding, view)
                .into_iter()
                .flat_map(|role| role["rules"].items())
                .map(|rule| (binding.namespace(), rule))
        });
        Self { rules: rules.collect() }
    }

    /// Whether all that `wanted` asks for is allowed in `namespace` or, if that is empty, everywhere.
    pub fn cover(&self, wanted: &PolicyRule, namespace: &str) -> bool {
        let rules: Vec<&Value> = self
            .rules
            .iter()
            .filter(|(scope, _)| scope.is_empty() || *scope == namespace)
            .map(|(_, rule)| *rule)
            .collect();
        let lists =
            |rule: &Value, field: &str, item: &str| rule[field].texts().any(|listed| listed == "*" || listed == item);
        fn items(list: &Option<Vec<String>>) -> &[String] {
            list.as_deref().unwrap_or_default()
        }

        wanted.verbs.iter().all(|verb| {
            let rules: Vec<_> = rules.iter().filter(|rule| lists(rule, "verbs", verb)).collect();
            let allows_url = |url: &String| {
                let covers = |listed: &str| {
                    listed == url || listed.strip_suffix('*').is_some_and(|prefix| url.starts_with(prefix))
                };
                rules.iter().any(|rule| rule["nonResourceURLs"].texts().any(covers))
            };
            let allows = |group: &str, resource: &str, name: Option<&str>| {
                let of_any = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
                rules.iter().any(|rule| {
                    lists(rule, "apiGroups", group)
                        && (lists(rule, "resources", resource)
                            || of_any.as_ref().is_some_and(|any| lists(rule, "resources", any)))
                        && (rule["resourceNames"].is_zero()
                            || rule["resourceNames"].texts().any(|listed| Some(listed) == name))
                })
            };
            let allows_resource = |group: &str, resource: &str| match items(&wanted.resource_names) {
                [] => allows(group, resource, None),
                names => names.iter().all(|name| allows(group, resource, Some(name))),
            };
            items(&wanted.non_resource_urls).iter().all(allows_url)
                && items(&wanted.api_groups)
                    .iter()
                    .all(|group| items(&wanted.resources).iter().all(|resource| allows_resource(group, resource)))
        })
    }
}

fn bindings<'a>(namespace: &str, view: &View<'a>) -> Vec<&'a Object> {
    [Kind::ROLE_BINDING, Kind::CLUSTER_ROLE_BINDING]
        .map(|kind| view.tagged(kind, Tag::Binds(namespace.into())))
        .concat()
}

fn role<'a>(binding: &Object, view: &View<'a>) -> Option<&'a Object> {
    let kind = if binding["roleRef"]["kind"] == Kind::ROLE.name { Kind::ROLE } else { Kind::CLUSTER_ROLE };
    view.get(&kind.key(binding.namespace(), binding["roleRef"]["name"].text()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_is_covered_only_if_each_of_its_parts_is() {
        let granted = [
            ("", json!({ "verbs": ["get"], "apiGroups": [""], "resources": ["pods", "*/status"] })),
            ("", json!({ "verbs": ["get"], "nonResourceURLs": ["/metrics/*"] })),
            ("a", json!({ "verbs": ["list"], "apiGroups": ["*"], "resources": ["*"] })),
            ("a", json!({ "verbs": ["*"], "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["x"] })),
        ];
        let grants = Grants { rules: granted.iter().map(|(scope, rule)| (*scope, rule)).collect() };
        let cases = [
            ("a", json!({ "verbs": ["get", "list"], "apiGroups": [""], "resources": ["pods"] }), true),
            ("b", json!({ "verbs": ["get", "list"], "apiGroups": [""], "resources": ["pods"] }), false),
            ("", json!({ "verbs": ["list"], "apiGroups": [""], "resources": ["pods"] }), false),
            ("", json!({ "verbs": ["get"], "apiGroups": [""], "resources": ["nodes/status"] }), true),
            ("", json!({ "verbs": ["get"], "apiGroups": [""], "resources": ["pods/log"] }), false),
            ("a", json!({ "verbs": ["*"], "apiGroups": [""], "resources": ["pods"] }), false),
            (
                "a",
                json!({ "verbs": ["delete"], "apiGroups": [""], "resources": ["secrets"], "resourceNames": ["x"] }),
                true,
            ),
            ("a", json!({ "verbs": ["delete"], "apiGroups": [""], "resources": ["secrets"] }), false),
            ("", json!({ "verbs": ["get"], "nonResourceURLs": ["/metrics/slis"] }), true),
            ("", json!({ "verbs": ["get"], "nonResourceURLs": ["/healthz"] }), false),
        ];
        for (namespace, wanted, covered) in cases {
            assert_eq!(
                grants.cover(&serde_json::from_value(wanted.clone()).unwrap(), namespace),
                covered,
                "{wanted} in {namespace:?}"
            );
        }
    }
}
