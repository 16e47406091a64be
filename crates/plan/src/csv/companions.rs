//! Objects that come with an operator, though it runs without them: its OperatorCondition, and its users' roles.

use serde_json::{Value, json};

use super::Pass;
use super::preconditions::Preconditions;
use crate::json::Json;
use crate::model::{Action, Kind, Write};
use crate::render::{Release, condition, user_roles};
use crate::{drift, names};

impl Pass<'_, '_> {
    pub(super) fn keep_condition(&mut self, preconditions: &Preconditions) {
        let live = self.view.get(&Kind::OPERATOR_CONDITION.key(self.namespace(), self.csv.name()));
        if let Some(release) = preconditions.release.as_ref().filter(|_| preconditions.block.is_none()) {
            // The Role and its binding need the condition's UID.
            for wanted in
                condition::objects(release, live).into_iter().take(if live.is_some() { usize::MAX } else { 1 })
            {
                let live = self.view.get(&wanted.key);
                self.write(drift::ensure(wanted, live).map(Write::optional));
            }
        }

        let Some(live) = live.filter(|live| !self.plan.touches(&live.key)) else { return };
        let mut conditions: Vec<Value> = live["spec"]["conditions"].items().to_vec();
        conditions.iter_mut().for_each(|condition| condition["observedGeneration"] = live.generation().into());
        if live["status"]["conditions"].items() != conditions {
            self.write([Write::to(live, Action::Status(json!({ "conditions": conditions }))).optional()]);
        }
    }

    pub(super) fn keep_user_roles(&mut self, release: &Release) {
        for wanted in user_roles::render(release, |key| self.view.get(key)) {
            let live = self.view.get(&wanted.key);
            // Such a role is the API's and has no CSV's labels. Any other of that name is somebody else's.
            let is_ours = live.is_none_or(|live| {
                let is_the_apis =
                    |owner: &Value| wanted.owner_references().iter().any(|api| api["name"] == owner["name"]);
                live.labelled_owner().is_none()
                    && (live.annotation(names::INTENT).is_some() || live.owner_references().iter().any(is_the_apis))
            });
            if is_ours && !wanted.owner_references().is_empty() {
                self.write(drift::ensure(wanted, live).map(Write::optional));
            }
        }
    }
}
