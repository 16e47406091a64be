//! What RBAC allows a service account. As in OLM, its groups do not count.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde::Deserialize;
use serde_json::Value;

use crate::json::Json;
use crate::model::{Index, Kind, Object, View};
use crate::rbac;

/// Not a field of a rule: the namespace that it holds in, or empty for the whole cluster.
const SCOPE: &str = "scope";
/// Nor is this: it lists the rules that name no resource, under an empty word.
const ANY_NAME: &str = "any name";

/// An operator may ask for thousands of rights and hold hundreds of rules, so the rules are indexed.
#[derive(Default)]
pub struct Grants<'a> {
    count: usize,
    /// For a field and a word, the numbers of the rules that list it there.
    index: BTreeMap<&'static str, BTreeMap<&'a str, Vec<usize>>>,
}

/// A bit for each rule.
#[derive(Clone, PartialEq)]
struct Rules(Vec<u64>);

impl<'a> Grants<'a> {
    pub fn of(namespace: &str, account: &str, view: &View<'a>) -> Self {
        let binds_account = |binding: &&Object| rbac::binds(binding, namespace, account);
        let mut grants = Self::default();
        for binding in bindings(namespace, view).into_iter().filter(binds_account) {
            let rules = role(binding, view).into_iter().flat_map(|role| role["rules"].items());
            rules.for_each(|rule| grants.add(binding.namespace(), rule));
        }
        grants
    }

    /// What a CSV's `permissions` or `clusterPermissions` ask for one account.
    pub fn asked_for(csv: &'a Object, account: &str, cluster_wide: bool) -> Self {
        let entries = &csv["spec"]["install"]["spec"][if cluster_wide { "clusterPermissions" } else { "permissions" }];
        let is_for_it = |entry: &&Value| match entry["serviceAccountName"].text() {
            "" => account == "default",
            name => name == account,
        };
        Self::of_rules(entries.items().iter().filter(is_for_it).flat_map(|entry| entry["rules"].items()))
    }

    /// As if they held everywhere.
    pub fn of_rules(rules: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut grants = Self::default();
        rules.into_iter().for_each(|rule| grants.add("", rule));
        grants
    }

    /// Those of `rules` that are covered everywhere.
    pub fn among(&self, rules: &[Value]) -> Vec<Value> {
        rules.iter().filter(|rule| self.cover_json(rule, "")).cloned().collect()
    }

    pub fn cover_json(&self, rule: &Value, namespace: &str) -> bool {
        PolicyRule::deserialize(rule).is_ok_and(|rule| self.cover(&rule, namespace))
    }

    fn add(&mut self, scope: &'a str, rule: &'a Value) {
        let fields = ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"];
        let words = fields.into_iter().flat_map(|field| rule[field].texts().map(move |word| (field, word)));
        for (field, word) in
            words.chain([(SCOPE, scope)]).chain(rule["resourceNames"].is_zero().then_some((ANY_NAME, "")))
        {
            self.index.entry(field).or_default().entry(word).or_default().push(self.count);
        }
        self.count += 1;
    }

    /// Whether all that `wanted` asks for is allowed in `namespace` or, if that is empty, everywhere.
    pub fn cover(&self, wanted: &PolicyRule, namespace: &str) -> bool {
        let each = |list: &Option<Vec<String>>, rules: &dyn Fn(&str) -> Rules| -> Vec<Rules> {
            let mut all: Vec<_> = list.iter().flatten().map(|word| rules(word)).collect();
            all.dedup();
            all
        };
        let groups = each(&wanted.api_groups, &|group| self.listing([("apiGroups", group), ("apiGroups", "*")]));
        let resources = each(&wanted.resources, &|resource| {
            let of_any = resource.split_once('/').map_or("*".into(), |(_, subresource)| format!("*/{subresource}"));
            self.listing([resource, "*", &of_any].map(|word| ("resources", word)))
        });
        let mut names = each(&wanted.resource_names, &|name| self.listing([("resourceNames", name), (ANY_NAME, "")]));
        if names.is_empty() {
            names.push(self.listing([(ANY_NAME, "")]));
        }
        let urls = each(&wanted.non_resource_urls, &|url| {
            let listed = self.index.get("nonResourceURLs").into_iter().flat_map(BTreeMap::keys);
            let covers = |word: &&&str| **word == url || word.strip_suffix('*').is_some_and(|it| url.starts_with(it));
            self.listing(listed.filter(covers).map(|word| ("nonResourceURLs", *word)))
        });

        let scope = self.listing([(SCOPE, namespace), (SCOPE, "")]);
        wanted.verbs.iter().all(|verb| {
            let rules = scope.and(&self.listing([("verbs", verb.as_str()), ("verbs", "*")]));
            rules.meet_all(&[&urls]) && rules.meet_all(&[&groups, &resources, &names])
        })
    }

    /// The rules that list any of these words, each in its field.
    fn listing<'w>(&self, words: impl IntoIterator<Item = (&'w str, &'w str)>) -> Rules {
        let mut bits = vec![0; self.count.div_ceil(64)];
        for number in words.into_iter().filter_map(|(field, word)| self.index.get(field)?.get(word)).flatten() {
            bits[number / 64] |= 1 << (number % 64);
        }
        Rules(bits)
    }
}

impl Rules {
    fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours & theirs).collect())
    }

    /// Whether, for every choice of one set from each list, one of these rules is in all that were chosen.
    fn meet_all(&self, lists: &[&[Self]]) -> bool {
        match lists {
            [] => self.0.iter().any(|bits| *bits != 0),
            [first, rest @ ..] => first.iter().all(|chosen| self.and(chosen).meet_all(rest)),
        }
    }
}

fn bindings<'a>(namespace: &str, view: &View<'a>) -> Vec<&'a Object> {
    [Kind::ROLE_BINDING, Kind::CLUSTER_ROLE_BINDING]
        .map(|kind| view.by_index(kind, Index::Binds(namespace.into())))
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
        let (mut grants, other) = (Grants::default(), json!({ "verbs": ["get"], "resources": ["nodes"] }));
        // So that the rules that matter lie on both sides of a word's end.
        (0..62).for_each(|_| grants.add("", &other));
        granted.iter().for_each(|(scope, rule)| grants.add(scope, rule));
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
