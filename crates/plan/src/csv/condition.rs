//! The CSV's OperatorCondition, and the Role that lets the operator write it.

use marline_model::typed::{Condition, OperatorCondition};
use marline_model::{Action, Kind, Write, drift};
use serde_json::{Value, json};

use super::observed::Observed;
use super::preconditions::Preconditions;
use super::step::Step;
use crate::upgradeable::stated_in_status;

pub fn step(observed: &Observed, preconditions: &Preconditions) -> Step {
    let live = observed.local::<OperatorCondition>(observed.csv.name());
    let release = preconditions.release.iter().filter(|_| preconditions.block.is_none());
    let objects = release.flat_map(|release| marline_render::condition::objects(release, live.map(|live| &**live)));
    // The Role and its binding refer to the OperatorCondition by its UID, so they come once it exists.
    let due = objects.filter(|wanted| live.is_some() || wanted.key.kind == Kind::OPERATOR_CONDITION);
    let writes = due.filter_map(|wanted| {
        let live = observed.view.get(&wanted.key);
        drift::ensure(wanted, live)
    });
    Step::of(writes.map(Write::optional)).or(live.and_then(acknowledge))
}

/// As OLM does, copies what the operator says into the status, which tells the operator that it was seen.
fn acknowledge(live: &OperatorCondition) -> Option<Write> {
    let mut conditions: Vec<Value> = live.stated().map(|condition| condition.json().clone()).collect();
    conditions.iter_mut().for_each(|condition| condition["observedGeneration"] = live.generation().into());
    conditions.extend(stated_in_status(live).map(|condition| condition.json().clone()));
    let is_current = live.conditions().map(Condition::json).eq(&conditions);
    (!is_current).then(|| Write::to(live, Action::Status(json!({ "conditions": conditions }))).optional())
}
