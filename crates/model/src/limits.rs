//! How much a CSV may hold. Plans share one thread and some of their work grows faster than the CSV, so without limits
//! one CSV could hold up every rotation. Each is at least seven times the most that a bundle of the corpus has.

use std::fmt;

use serde_json::Value;

use crate::json::Json;

const LISTS: [(&str, usize); 10] = [
    ("/install/spec/deployments", 64),
    ("/install/spec/permissions", 128),
    ("/install/spec/clusterPermissions", 128),
    ("/webhookdefinitions", 256),
    ("/customresourcedefinitions/owned", 1024),
    ("/customresourcedefinitions/required", 1024),
    ("/apiservicedefinitions/owned", 256),
    ("/apiservicedefinitions/required", 256),
    ("/nativeAPIs", 128),
    ("/skips", 1024),
];
/// Within a deployment, a permission or a webhook.
const INNER_LIST: usize = 4096;
const RULES: usize = 4096;
/// Each verb, on each resource of each group, by each name.
const RIGHTS: usize = 100_000;

pub struct Excess {
    pub field: String,
    count: usize,
    unit: &'static str,
    limit: usize,
}

/// The first limit that a CSV's `spec` is past.
pub fn excess(spec: &Value) -> Option<Excess> {
    let install = &spec["install"]["spec"];
    let permissions = || ["permissions", "clusterPermissions"].into_iter().flat_map(|list| install[list].items());
    let rules = || permissions().flat_map(|permission| permission["rules"].items());
    let rights = |rule: &Value| {
        let lists = ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"];
        lists.iter().map(|list| rule[list].items().len().max(1)).fold(1, usize::saturating_mul)
    };
    let lists = |(pointer, limit): &(&str, usize)| {
        let field = || format!("spec{}", pointer.replace('/', "."));
        past(spec.pointer(pointer)?.items().len(), *limit, "entries", field)
    };
    let all_permissions = || "spec.install.spec.permissions".to_owned();
    (LISTS.iter().find_map(lists))
        .or_else(|| past(rules().count(), RULES, "rules with clusterPermissions", all_permissions))
        .or_else(|| {
            let count = rules().map(rights).fold(0, usize::saturating_add);
            past(count, RIGHTS, "combinations of verb, group, resource and name", all_permissions)
        })
        .or_else(|| long_list(&spec["install"]).map(|excess| excess.within("spec.install")))
        .or_else(|| long_list(&spec["webhookdefinitions"]).map(|excess| excess.within("spec.webhookdefinitions")))
}

fn past(count: usize, limit: usize, unit: &'static str, field: impl FnOnce() -> String) -> Option<Excess> {
    (count > limit).then(|| Excess { field: field(), count, unit, limit })
}

fn long_list(value: &Value) -> Option<Excess> {
    let mut items = value.items().iter().enumerate();
    past(value.items().len(), INNER_LIST, "entries", String::new)
        .or_else(|| items.find_map(|(index, item)| Some(long_list(item)?.within(&format!("[{index}]")))))
        .or_else(|| value.entries().find_map(|(field, inner)| Some(long_list(inner)?.within(&format!(".{field}")))))
}

impl Excess {
    fn within(self, parent: &str) -> Self {
        Self { field: format!("{parent}{}", self.field), ..self }
    }
}

/// Without the field.
impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "has {} {}, and at most {} are allowed", self.count, self.unit, self.limit)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_entry_past_a_limit_is_refused_by_its_field() {
        fn nulls(count: usize) -> Vec<Value> {
            vec![Value::Null; count]
        }
        fn permitting(rules: Vec<Value>) -> Value {
            json!({ "install": { "spec": { "clusterPermissions": [{ "rules": rules }] } } })
        }
        type Spec = fn(usize) -> Value;
        let cases: [(usize, &str, Spec); 5] = [
            (1024, "spec.skips", |count| json!({ "skips": nulls(count) })),
            (64, "spec.install.spec.deployments", |n| json!({ "install": { "spec": { "deployments": nulls(n) } } })),
            (4096, "spec.webhookdefinitions[0].rules", |n| json!({ "webhookdefinitions": [{ "rules": nulls(n) }] })),
            (4096, "spec.install.spec.permissions", |count| permitting(nulls(count))),
            (100, "spec.install.spec.permissions", |count| {
                permitting(vec![json!({ "verbs": nulls(count), "apiGroups": nulls(10), "resources": nulls(100) })])
            }),
        ];
        for (most, field, spec) in cases {
            assert!(excess(&spec(most)).is_none(), "{field}");
            assert_eq!(excess(&spec(most + 1)).unwrap().field, field);
        }
    }
}
