//! What marline writes for an OperatorGroup: its status, the labels on its targets, and its ClusterRoles.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use marline_model::json::{self, Json};
use marline_model::typed::{Condition, OperatorGroup, WebhookConfiguration};
use marline_model::{
    Action, ConditionType, Index, Key, Kind, Object, Plan, Problem, Reason, View, Write, drift, names, status,
};
use marline_render::{Owner, user_roles};
use serde_json::{Value, json};

use super::membership::{sole, targets};
use super::provided;

const SEVERAL_GROUPS: ConditionType = ConditionType::MultipleOperatorGroup;
const NO_ACCOUNT: ConditionType = ConditionType::OperatorGroupServiceAccount;

pub fn plan(key: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let roles = view.labelled(Kind::CLUSTER_ROLE, &as_labelled(key));
    let Some(group) = view.find::<OperatorGroup>(key) else {
        if view.within(Kind::OPERATOR_GROUP, &key.namespace).iter().any(|group| as_labelled(&group.key) == *key) {
            return plan;
        }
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
    } else if !group.is_static() && group.annotation(names::PROVIDED_APIS).unwrap_or("") != annotation {
        plan.writes.push(Write::annotate(group, names::PROVIDED_APIS, annotation));
    }
    // An OperatorGroup with no APIs would have empty roles, which its first operator would only have to write again.
    if !apis.is_empty() || !roles.is_empty() {
        for role in aggregating_roles(key, &apis) {
            let live = view.get(&role.key);
            plan.writes.extend(drift::ensure(role, live));
        }
    }
    plan
}

/// What its roles' labels call an OperatorGroup, whose own name may be too long for a label.
fn as_labelled(group: &Key) -> Key {
    group.kind.key(&group.namespace, &names::label_value(&group.name))
}

/// Gives a namespace the label of each OperatorGroup that targets it, and no other.
pub fn plan_labels(namespace: &Key, view: &View) -> Plan {
    let mut plan = Plan::default();
    let Some(namespace) = view.get(namespace).filter(|namespace| !namespace.is_deleting()) else { return plan };
    let groups =
        [Index::Binds(namespace.name().into()), Index::UNLISTED].map(|index| view.select::<OperatorGroup>(index));
    let groups = groups.into_iter().flatten().filter(|group| group.picks(namespace));
    let wanted: BTreeSet<String> = groups.map(OperatorGroup::target_label).collect();

    let mut changes = json!({});
    for (key, _) in namespace.labels().entries().filter(|(key, _)| key.starts_with(names::GROUP_PREFIX)) {
        // While webhooks select on a deleted OperatorGroup's label, taking it off would switch them off.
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

/// Whether a webhook still selects on this label, though no OperatorGroup lists targets for it any more.
fn is_last_trace_of_group(label: &str, view: &View) -> bool {
    let has_targets = |group: &OperatorGroup| label.ends_with(group.uid()) && group.lists_targets();
    let selects = |live: &WebhookConfiguration| !live.first().namespace_labels()[label].is_null();
    view.matching(Index::All, has_targets).is_empty() && !view.matching(Index::All, selects).is_empty()
}

fn status_write(group: &OperatorGroup, view: &View, now: Timestamp) -> Option<Write> {
    let is_ours =
        |condition: &Condition| [SEVERAL_GROUPS, NO_ACCOUNT].iter().any(|own| own.as_ref() == condition.type_());
    let mut conditions: Vec<Value> =
        group.conditions().filter(|entry| !is_ours(entry)).map(|entry| entry.json().clone()).collect();
    if let Err(problem) = sole(group.namespace(), view) {
        conditions.push(status::condition(
            group,
            SEVERAL_GROUPS,
            true,
            Reason::MultipleOperatorGroupsFound,
            &problem.to_string(),
            now,
        ));
    }
    let mut reference = Value::Null;
    if let Some(name) = group.service_account() {
        let key = Kind::SERVICE_ACCOUNT.key(group.namespace(), name);
        match view.get(&key) {
            Some(account) => {
                reference = json!({
                    "apiVersion": "v1", "kind": key.kind.name, "namespace": key.namespace, "name": name,
                    "uid": account.uid(),
                });
            }
            None => {
                let problem = Problem::new(Reason::ServiceAccountNotFound, key, "does not exist", "create it");
                conditions.push(status::condition(group, NO_ACCOUNT, true, problem.reason, &problem.to_string(), now));
            }
        }
    }

    let targets = targets(group, view).listed();
    let is_current = !group.status().is_null()
        && group.reported_namespaces().collect::<BTreeSet<_>>() == targets.iter().map(String::as_str).collect()
        && group.reported_account_uid() == reference["uid"].as_str()
        && group.conditions().map(Condition::json).eq(&conditions)
        && !status::is_of_another_generation(group, group.generation());
    let mut status = json!({
        "namespaces": targets, "serviceAccountRef": reference, "lastUpdated": json::time(now),
        "conditions": (!conditions.is_empty()).then_some(conditions), "observedGeneration": group.generation(),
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
        let mut body = json!({ "metadata": { "labels": Owner::labels_naming(&as_labelled(group)) } });
        if selectors.is_empty() {
            body["rules"] = json!([]);
        } else {
            body["aggregationRule"] = json!({ "clusterRoleSelectors": selectors });
        }
        Object::at(Kind::CLUSTER_ROLE.named(&name), body)
    })
}
