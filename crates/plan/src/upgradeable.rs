//! The `Upgradeable` condition, with which an operator holds back its own upgrade.

use marline_model::json::Json;
use marline_model::typed::{Condition, Csv, OperatorCondition};
use marline_model::{Kind, Problem, Reason, View};

const UPGRADEABLE: &str = "Upgradeable";

/// An admin's override wins over what the operator says.
pub fn held_back_by(older: &Csv, view: &View) -> Option<Problem> {
    let live: &OperatorCondition = view.find(&Kind::OPERATOR_CONDITION.key(older.namespace(), older.name()))?;
    let is_it = |condition: &&Condition| condition.type_() == UPGRADEABLE;
    let blocking = match live.overrides().find(is_it) {
        Some(overriding) => Some(overriding).filter(|condition| !condition.is_true()),
        None => live.stated().chain(stated_in_status(live)).find(is_it).filter(|condition| condition.is_false()),
    }?;
    let cause = format!("is not upgradeable: {}", blocking.message());
    let fix = format!("wait, or set {UPGRADEABLE} to True in spec.overrides of {}", live.key);
    Some(Problem::new(Reason::OperatorConditionNotUpgradeable, older.name(), cause, fix))
}

/// The conditions that an operator wrote into the status, as those made for `operators.coreos.com/v1` do.
///
/// The others there are copies of the spec's. A copy names the generation that it was made of, so one whose original
/// has been removed names an earlier one.
pub(crate) fn stated_in_status(live: &OperatorCondition) -> impl Iterator<Item = &Condition> {
    live.conditions().filter(|condition| {
        let is_outdated = (1..live.generation()).contains(&condition.json()["observedGeneration"].number());
        !is_outdated && live.stated().all(|stated| stated.type_() != condition.type_())
    })
}

#[cfg(test)]
mod tests {
    use marline_model::{Answers, Cache, Object};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_override_comes_before_the_spec_and_the_spec_before_the_status() {
        let says = |status: &str| json!([{ "type": "Upgradeable", "status": status }]);
        let seen_at = |at: i64| json!([{ "type": "Upgradeable", "status": "False", "observedGeneration": at }]);
        let none = || Value::Null;
        let cases = [
            (none(), says("False"), none(), true),
            (none(), none(), says("False"), true),
            (none(), none(), seen_at(2), true),
            (none(), none(), says("True"), false),
            (none(), says("True"), says("False"), false),
            (says("True"), none(), says("False"), false),
            (says("Unknown"), says("True"), none(), true),
            // The copy of a condition that the operator has since taken out of the spec.
            (none(), none(), seen_at(1), false),
        ];
        for (overrides, stated, status, is_held) in cases {
            let body = json!({
                "metadata": { "generation": 2 },
                "spec": { "overrides": overrides, "conditions": stated }, "status": { "conditions": status },
            });
            let mut cache = Cache::default();
            cache.insert(Object::at(Kind::OPERATOR_CONDITION.key("ns", "old"), body.clone()));
            let csv = Object::at(Kind::CSV.key("ns", "old"), json!({})).into();
            assert_eq!(held_back_by(&csv, &View::new(&cache, &Answers::new())).is_some(), is_held, "{body}");
        }
    }
}
