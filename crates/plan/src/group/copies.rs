//! The copy of a CSV in each of its target namespaces, which tells their users that the operator is there.
//!
//! Only a copy's metadata is held. An edit of its spec shows in its generation, and one of its status in its managers.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use marline_model::json::{self, Json};
use marline_model::typed::{Csv, OlmConfig};
use marline_model::{
    Action, ConditionType, Index, Key, Kind, Object, Phase, Plan, Question, Reason, View, Write, names, status,
};
use marline_render::Targets;
use serde_json::{Value, json};

use super::membership::{membership, scoped_user};
use super::provided;

/// Copies are written a few at a time, so that other work gets its turn.
const BATCH: usize = 25;
/// And fewer of a large CSV, since each write holds all of it.
const BATCH_BYTES: usize = 1 << 20;
/// Each plan goes through all namespaces, so the batches grow with their number.
const NAMESPACES_PER_BATCH: usize = 1000;
const MOST_BATCHES: usize = 4;
const CONFIG: &str = "cluster";
const DISABLED: ConditionType = ConditionType::DisabledCopiedCSVs;

/// `source` is the CSV that is copied, which may be gone.
pub fn plan(source: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let csv = view.find::<Csv>(source).filter(|csv| !csv.is_deleting());
    let namespaces = match csv.map(|csv| wanted_in(csv, view)) {
        Some(Some(namespaces)) => namespaces,
        Some(None) => return plan,
        None => Vec::new(),
    };

    // There may be thousands of both, so the two ordered lists are walked together, and few objects are parsed.
    let mut copies = view.outlines(Kind::COPIED_CSV, copy_of(source)).peekable();
    let (mut places, mut unwanted) = (Vec::new(), Vec::new());
    for namespace in namespaces {
        while let Some(copy) = copies.next_if(|copy| copy.key.namespace.as_str() < namespace) {
            unwanted.push(copy);
        }
        places.push((namespace, copies.next_if(|copy| copy.key.namespace == namespace)));
    }
    unwanted.extend(copies);
    let leaving = unwanted.iter().filter(|copy| !copy.is_deleting).take(BATCH);
    plan.writes.extend(leaving.filter_map(|copy| Write::delete(view.get(&copy.key)?)));
    let Some(csv) = csv else { return plan };
    if let Some(last) =
        plan.writes.last_mut().filter(|_| places.is_empty() && unwanted.len() <= BATCH && are_disabled(view))
    {
        let message = format!("copies of {source} are switched off by the OLMConfig");
        last.events.push(status::event(csv, true, Reason::DisabledCopiedCSVs, &message, now));
    }
    if places.is_empty() {
        return plan;
    }

    let (template, account) = (Template::of(csv), scoped_user(&source.namespace, view));
    let batches = places.len().div_ceil(NAMESPACES_PER_BATCH).min(MOST_BATCHES);
    let (mut is_settled, mut bytes) = (BTreeMap::new(), 0);
    for (namespace, copy) in places {
        let settled = |key| view.get(key).is_some_and(|live| template.is_settled(live));
        if copy.is_some_and(|copy| *is_settled.entry(copy.copy_digest).or_insert_with(|| settled(&copy.key))) {
            continue;
        }
        let key = Kind::COPIED_CSV.key(namespace, &source.name);
        let live = view.get(&key);
        // The name may be taken by a real CSV, or by the copy of another.
        if view.get(&Kind::CSV.key(namespace, &source.name)).is_some()
            || live.is_some_and(|live| live.label(names::COPIED_FROM) != Some(&source.namespace) || live.is_deleting())
        {
            continue;
        }
        // Until the source has been read whole, no other copy can be worked out either.
        let Some(write) = template.write(key, live, view) else { break };
        plan.writes.push(Write { account: account.clone(), ..write.optional() });
        bytes += view.known(&Question::Whole(source.clone())).map_or(0, json::weight);
        if plan.writes.len() >= batches * BATCH || bytes >= batches * BATCH_BYTES {
            break;
        }
    }
    plan
}

fn copy_of(source: &Key) -> Index {
    Index::CopyOf(source.namespace.clone(), source.name.clone())
}

/// The namespaces that get a copy, in order. `None` while existing copies should stay as they are.
fn wanted_in<'a>(csv: &Csv, view: &View<'a>) -> Option<Vec<&'a str>> {
    let membership = membership(csv, view).ok()?;
    if provided::conflict(csv, &membership, view).is_some() || membership.targets == Targets::All && are_disabled(view)
    {
        return Some(Vec::new());
    }
    // An install passes through its first phases within seconds, and each would be one more write per namespace.
    if matches!(csv.phase(), None | Some(Phase::Pending | Phase::Installing)) {
        return None;
    }
    let namespaces: Vec<_> = match &membership.targets {
        Targets::All => view.outlines(Kind::NAMESPACE, Index::All).collect(),
        Targets::Some(names) => names.iter().filter_map(|name| view.outline(&Kind::NAMESPACE.named(name))).collect(),
    };
    let open = namespaces.into_iter().filter(|namespace| !namespace.is_deleting);
    Some(open.map(|namespace| &*namespace.key.name).filter(|name| *name != csv.namespace()).collect())
}

fn are_disabled(view: &View) -> bool {
    view.find(&Kind::OLM_CONFIG.named(CONFIG)).is_some_and(OlmConfig::disables_copied_csvs)
}

struct Template<'a> {
    source: &'a Csv,
    labels: Value,
    annotations: Value,
    annotations_digest: String,
    status: Value,
    intent: String,
}

impl<'a> Template<'a> {
    fn of(source: &'a Csv) -> Self {
        let labels = source.labels().entries().filter(|(key, _)| !key.starts_with(names::OPERATOR_PREFIX));
        let mut labels = Value::Object(labels.map(|(key, value)| (key.to_owned(), value.clone())).collect());
        labels[names::COPIED_FROM] = source.namespace().into();
        let mut annotations = names::without_own_keys(source.annotations());
        annotations.remove(names::TARGET_NAMESPACES);
        annotations.remove(names::LAST_APPLIED);

        // The rest of the status changes with each rotation, which would rewrite every copy.
        let mut status = source.status().clone();
        status.keep(&["phase", "lastTransitionTime"]);
        status["reason"] = json!(Reason::Copied);
        status["message"] =
            format!("The operator is running in {} but is managing this namespace", source.namespace()).into();
        let intent = names::digest(&json!([source.uid(), source.generation(), source.phase_text()]));
        Self { source, labels, annotations_digest: names::digest(&annotations), annotations, status, intent }
    }

    fn write(&self, key: Key, live: Option<&Object>, view: &View) -> Option<Write> {
        let status = Action::Status(self.status.clone());
        if let Some(live) = live.filter(|live| self.is_current(live)) {
            return Some(Write::to(live, status));
        }

        let mut annotations = self.annotations.clone();
        annotations[names::INTENT] = json!(self.intent);
        // If this write changes the spec, the generation moves on, and one more write records it.
        annotations[names::COPY_GENERATION] = live.map_or(1, Object::generation).to_string().into();
        let spec = &view.ask(Question::Whole(self.source.key.clone()))["spec"];
        let mut copy = Object::at(key, json!({ "metadata": { "labels": self.labels, "annotations": annotations } }));
        copy.value["spec"] = spec.clone();
        match live {
            _ if spec.is_null() => None,
            None => Some(Write { then: Some(status), ..Write::create(copy) }),
            // The status goes first: the annotation that comes with the rest says that both are current.
            Some(live) => Some(Write { then: Some(Action::Replace(copy.value)), ..Write::to(live, status) }),
        }
    }

    fn is_settled(&self, copy: &Object) -> bool {
        self.is_current(copy) && copy.managers.has_status && !copy.managers.status_edited_by_other
    }

    fn is_current(&self, copy: &Object) -> bool {
        copy.annotation(names::INTENT) == Some(&self.intent)
            && copy.annotation(names::COPY_GENERATION) == Some(&copy.generation().to_string())
            && copy.annotation(names::COPY_ANNOTATIONS) == Some(&self.annotations_digest)
            && copy.labels().includes(&self.labels)
    }
}

/// The condition with which the OLMConfig says whether the copies of global operators are gone.
pub fn plan_config(key: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let Some(config) = view.get(key).filter(|config| config.name() == CONFIG) else { return plan };
    let has_copies = |csv: &Csv| {
        csv.annotation(names::TARGET_NAMESPACES) == Some("")
            && view.outlines(Kind::COPIED_CSV, copy_of(&csv.key)).next().is_some()
    };
    let (holds, reason, message) = if !are_disabled(view) {
        (false, Reason::CopiedCSVsEnabled, "Copied CSVs are enabled and present across the cluster")
    } else if !view.matching(Index::All, has_copies).is_empty() {
        (false, Reason::CopiedCSVsDisabled, "Copied CSVs are disabled, and those of global operators are being removed")
    } else {
        (true, Reason::CopiedCSVsDisabled, "Copied CSVs are disabled, and no global operator has one")
    };
    let old = config.condition(DISABLED);
    if !old.has_reason(reason) || config.holds(DISABLED) != holds {
        let conditions = [status::condition(config, DISABLED, holds, reason, message, now)];
        plan.writes.push(Write::to(config, Action::Status(json!({ "conditions": conditions }))));
    }
    plan
}
