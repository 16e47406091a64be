//! OperatorGroups: their status, the labels on their targets, and their roles.

pub mod copies;
mod membership;
pub mod provided;

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub use self::membership::{Membership, Targets, named_for, scoped_account, scoped_user, sole};
use crate::json::{self, Json};
use crate::model::{Action, Index, Key, Kind, Object, Plan, View, Write};
use crate::render::{Owner, user_roles};
use crate::status::PhaseStatus;
use crate::{drift, names, status};

const SEVERAL_GROUPS: &str = "MultipleOperatorGroup";
const NO_ACCOUNT: &str = "OperatorGroupServiceAccount";

pub fn plan(key: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let roles = view.labelled(Kind::CLUSTER_ROLE, key);
    let Some(group) = view.get(key) else {
        if !roles.is_empty() {
            view.confirm(key);
        }
        plan.writes.extend(roles.into_iter().filter_map(Write::delete));
        return plan;
    };
    if view.get(&Kind::NAMESPACE.named(&key.namespace)).is_some_and(Object::is_deleting) {
        return plan;
    }

    let apis = provided::by_group(group, view);
    let annotation = apis.iter().cloned().collect::<Vec<_>>().join(",");
    if let Some(write) = status_write(group, view, now) {
        plan.writes.push(write);
    } else if group["spec"]["staticProvidedAPIs"] != true
        && group.annotation(names::PROVIDED_APIS).unwrap_or("") != annotation
    {
        plan.writes.push(Write::annotate(group, names::PROVIDED_APIS, annotation));
    }
    // A group with no APIs would have empty roles, which its first operator would only have to write again.
    if !apis.is_empty() || !roles.is_empty() {
        for role in aggregating_roles(key, &apis) {
            let live = view.get(&role.key);
            plan.writes.extend(drift::ensure(role, live));
        }
    }
    plan
}

/// Gives a namespace the label of each group that targets it, and no other.
pub fn plan_labels(namespace: &Key, view: &View) -> Plan {
    let mut plan = Plan::default();
    let Some(namespace) = view.get(namespace).filter(|namespace| !namespace.is_deleting()) else { return plan };
    let groups =
        [Index::Binds(namespace.name().into()), Index::UNLISTED].map(|tag| view.by_index(Kind::OPERATOR_GROUP, tag));
    let groups = groups.into_iter().flatten().filter(|group| Targets::names(group, namespace));
    let wanted: BTreeSet<String> = groups.map(|group| format!("{}{}", names::GROUP_PREFIX, group.uid())).collect();

    let mut changes = json!({});
    for (key, _) in namespace.labels().entries().filter(|(key, _)| key.starts_with(names::GROUP_PREFIX)) {
        // While webhooks select on a deleted group's label, taking it off would switch them off.
        if !wanted.contains(key) && !is_last_trace_of_group(key, view) {
            changes[key] = Value::Null;
        }
    }
    for key in wanted.iter().filter(|key| namespace.label(key) != Some("")) {
        changes[key] = "".into();
    }
    if changes != json!({}) {
        plan.writes
            .push(Write::merge(namespace, json!({ "metadata": { "labels": changes } })).about("metadata.labels"));
    }
    plan
}

/// Whether a webhook still selects on this label, though no group lists targets for it any more.
fn is_last_trace_of_group(label: &str, view: &View) -> bool {
    let has_targets = |group: &Object| label.ends_with(group.uid()) && !group["spec"]["targetNamespaces"].is_zero();
    let selects = |live: &Object| !live["webhooks"][0]["namespaceSelector"]["matchLabels"][label].is_null();
    view.matching(Kind::OPERATOR_GROUP, Index::All, has_targets).is_empty()
        && Kind::ADMISSION.into_iter().any(|kind| !view.matching(kind, Index::All, selects).is_empty())
}

fn status_write(group: &Object, view: &View, now: Timestamp) -> Option<Write> {
    let old = &group["status"];
    let is_ours = |condition: &&Value| [SEVERAL_GROUPS, NO_ACCOUNT].contains(&condition["type"].text());
    let mut conditions: Vec<Value> =
        old["conditions"].items().iter().filter(|entry| !is_ours(entry)).cloned().collect();

    if let Err(PhaseStatus { message, .. }) = sole(group.namespace(), view) {
        conditions.push(status::condition(group, SEVERAL_GROUPS, true, "MultipleOperatorGroupsFound", &message, now));
    }
    let mut reference = Value::Null;
    if let Some(name) = group["spec"]["serviceAccountName"].as_str().filter(|name| !name.is_empty()) {
        let key = Kind::SERVICE_ACCOUNT.key(group.namespace(), name);
        match view.get(&key) {
            Some(account) => {
                reference = json!({
                    "apiVersion": "v1", "kind": key.kind.name, "namespace": key.namespace, "name": name,
                    "uid": account.uid(),
                });
            }
            None => {
                let message = format!("{key} does not exist; create it");
                conditions.push(status::condition(group, NO_ACCOUNT, true, "ServiceAccountNotFound", &message, now));
            }
        }
    }

    let targets = Targets::of(group, view).listed();
    let is_current = !old.is_null()
        && old["namespaces"].texts().collect::<BTreeSet<_>>() == targets.iter().map(String::as_str).collect()
        && old["serviceAccountRef"]["uid"] == reference["uid"]
        && old["conditions"].items() == conditions;
    let mut status = json!({
        "namespaces": targets, "serviceAccountRef": reference, "lastUpdated": json::time(now),
        "conditions": (!conditions.is_empty()).then_some(conditions),
    });
    json::drop_nulls(&mut status);
    (!is_current).then(|| Write::to(group, Action::Status(status)))
}

fn aggregating_roles(group: &Key, apis: &BTreeSet<String>) -> [Object; 3] {
    user_roles::LEVELS.map(|(level, _)| {
        let hash = names::hash(format!("{}/{}/{level}", group.namespace, group.name).as_bytes());
        let room = 253 - format!("olm.og..{level}-{hash}").len();
        let name = format!("olm.og.{:.room$}.{level}-{hash}", group.name);
        let labels: BTreeSet<_> = apis.iter().map(|api| user_roles::aggregation_label(api, level)).collect();
        let selectors: Vec<_> = labels.into_iter().map(|label| json!({ "matchLabels": { label: "true" } })).collect();
        let mut body = json!({ "metadata": { "labels": Owner::labels_naming(group) } });
        if selectors.is_empty() {
            body["rules"] = json!([]);
        } else {
            body["aggregationRule"] = json!({ "clusterRoleSelectors": selectors });
        }
        Object::at(Kind::CLUSTER_ROLE.named(&name), body)
    })
}

/// The groups whose `olm.providedAPIs` is written by hand.
fn static_groups<'a>(view: &View<'a>) -> Vec<&'a Object> {
    view.by_index(Kind::OPERATOR_GROUP, Index::Static)
}
