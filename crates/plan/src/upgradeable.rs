//! The `Upgradeable` condition, with which an operator holds back its own upgrade.

use marline_model::typed::{Condition, Csv, OperatorCondition};
use marline_model::{Kind, Problem, Reason, View};

const UPGRADEABLE: &str = "Upgradeable";

/// An admin's override wins over what the operator says.
pub fn held_back_by(older: &Csv, view: &View) -> Option<Problem> {
    let live: &OperatorCondition = view.find(&Kind::OPERATOR_CONDITION.key(older.namespace(), older.name()))?;
    let is_it = |condition: &&Condition| condition.type_() == UPGRADEABLE;
    let blocking = match live.overrides().find(is_it) {
        Some(overriding) => Some(overriding).filter(|condition| !condition.is_true()),
        None => live.stated().find(is_it).filter(|condition| condition.is_false()),
    }?;
    let cause = format!("is not upgradeable: {}", blocking.message());
    let fix = format!("wait, or set {UPGRADEABLE} to True in spec.overrides of {}", live.key);
    Some(Problem::new(Reason::OperatorConditionNotUpgradeable, older.name(), cause, fix))
}
