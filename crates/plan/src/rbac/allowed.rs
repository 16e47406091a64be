//! What RBAC allows a ServiceAccount. As in OLM, its groups do not count.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use marline_model::json::Json;
use marline_model::typed::{Binding, Csv, Role};
use marline_model::{Index, View};
use serde::Deserialize;
use serde_json::Value;

/// An index key beside the fields of a rule: the namespace that the rule holds in, or empty for the whole cluster.
const SCOPE: &str = "scope";
/// Another: under an empty word, it lists the rules that have no `resourceNames`.
const ANY_NAME: &str = "any name";

/// An operator may ask for thousands of rights and hold hundreds of rules, so the rules are indexed.
#[derive(Default)]
pub struct Allowed<'a> {
    count: usize,
    /// For a field and a word, the numbers of the rules that list it there.
    index: BTreeMap<&'static str, BTreeMap<&'a str, Vec<usize>>>,
}

/// A bit for each rule.
#[derive(Clone, PartialEq)]
struct Rules(Vec<u64>);

impl<'a> Allowed<'a> {
    pub fn of(namespace: &str, account: &str, view: &View<'a>) -> Self {
        let mut allowed = Self::default();
        for binding in view.select::<Binding>(Index::Binds(namespace.into())) {
            let role = binding.binds(namespace, account).then(|| view.find::<Role>(&binding.role())).flatten();
            role.into_iter().flat_map(Role::rules).for_each(|rule| allowed.add(binding.namespace(), rule));
        }
        allowed
    }

    /// What a CSV's `permissions` or `clusterPermissions` ask for one account.
    pub fn asked_for(csv: &'a Csv, account: &str, cluster_wide: bool) -> Self {
        let entries = if cluster_wide { csv.cluster_permissions() } else { csv.permissions() };
        let own = entries.filter(|entry| entry.service_account().unwrap_or("default") == account);
        Self::of_rules(own.flat_map(|entry| entry.rules()))
    }

    /// As if they held everywhere.
    pub fn of_rules(rules: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut allowed = Self::default();
        rules.into_iter().for_each(|rule| allowed.add("", rule));
        allowed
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

/// Those of `rules` that a role does not allow, however it spells its own.
pub fn lacking(role: &Role, rules: &[Value]) -> Vec<Value> {
    let mut lacking: Vec<_> = rules.iter().filter(|rule| !role.rules().contains(rule)).cloned().collect();
    if !lacking.is_empty() {
        let covered = Allowed::of_rules(role.rules()).among(&lacking);
        lacking.retain(|rule| !covered.contains(rule));
    }
    lacking
}

pub fn has_rules(role: &Role, rules: &[Value]) -> bool {
    lacking(role, rules).is_empty()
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
        let (mut allowed, other) = (Allowed::default(), json!({ "verbs": ["get"], "resources": ["nodes"] }));
        // So that the rules that matter lie on both sides of a word's end.
        (0..62).for_each(|_| allowed.add("", &other));
        granted.iter().for_each(|(scope, rule)| allowed.add(scope, rule));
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
                allowed.cover(&serde_json::from_value(wanted.clone()).unwrap(), namespace),
                covered,
                "{wanted} in {namespace:?}"
            );
        }
    }
}
