//! What an installer made for an operator. The controller reports what is missing of it and takes back what no target
//! needs. It grants only what an approved InstallPlan holds.

use marline_model::text;
use serde_json::{Value, json};

use super::Pass;
use super::grants::Grants;
use super::standing::Standing;
use crate::group::Targets;
use crate::install::inventory;
use crate::json::{self, Json};
use crate::model::{Key, Kind, Object, Question, Write};
use crate::names;
use crate::render::{Owner, Release, permissions};

impl Pass<'_, '_> {
    pub(super) fn report_missing(&mut self, release: &Release) {
        let listed = inventory::of(self.csv).unwrap_or_default();
        let is_missing = |key: &&Key| {
            inventory::is_watched(key.kind)
                && self.view.get(key).is_none()
                && *self.view.ask(Question::Exists((*key).clone())) == false
        };
        let missing: Vec<_> = listed.iter().filter(is_missing).map(ToString::to_string).collect();
        if !missing.is_empty() {
            self.notices.push(format!(
                "missing from the bundle's objects: {}; run marline install again",
                text::listing(missing)
            ));
        }

        let scopes = match &release.membership.targets {
            Targets::All => vec![String::new()],
            Targets::Some(targets) => targets.iter().filter(|name| self.view.is_open(name)).cloned().collect(),
        };
        for permission in &release.csv.spec.install.spec.permissions {
            let account = permissions::grantee(permission);
            let grants = Grants::of(self.namespace(), account, self.view);
            let lacking: Vec<_> =
                scopes.iter().filter(|scope| !permission.rules.iter().all(|rule| grants.cover(rule, scope))).collect();
            if !lacking.is_empty() {
                let place = if lacking[0].is_empty() {
                    "all namespaces".into()
                } else {
                    format!("namespace {}", text::listing(lacking))
                };
                return self.notices.push(format!(
                    "ServiceAccount {account} lacks its permissions in {place}; \
                     grant them, or run marline install again"
                ));
            }
        }
    }

    /// When a group narrows, the rights that were spread from the operator's Roles narrow with it.
    pub(super) fn narrow_access(&mut self, release: &Release) {
        let Targets::Some(targets) = &release.membership.targets else { return };
        let is_spread = |object: &&Object| {
            let is_from_a_role = self
                .view
                .get(&Kind::ROLE.key(self.namespace(), object.name()))
                .is_some_and(|role| self.lineage.owns(role));
            object.label(names::PERMISSIONS_HASH).is_some()
                && is_from_a_role
                && object.namespace() != self.namespace()
                && !targets.contains(object.namespace())
        };
        let spread: Vec<_> =
            Kind::RBAC.iter().flat_map(|kind| self.view.labelled(*kind, &self.csv.key)).filter(is_spread).collect();
        self.write(spread.into_iter().filter_map(Write::delete).map(Write::optional));
    }

    /// A bundled role holds the rules of both releases during an upgrade. Afterwards the old ones are taken out.
    pub(super) fn finish_roles(&mut self) {
        for role in inventory::of(self.csv)
            .unwrap_or_default()
            .iter()
            .filter(|key| Kind::RBAC.contains(&key.kind))
            .filter_map(|key| self.view.get(key))
        {
            let form: Value = role.json_annotation(names::FINAL_FORM);
            let is_narrower = form["rules"].items().iter().all(|rule| role["rules"].items().contains(rule));
            if form["csv"] == self.csv.name() && self.lineage.owns(role) && is_narrower {
                let patch =
                    json!({ "metadata": { "annotations": { names::FINAL_FORM: null } }, "rules": form["rules"] });
                self.write([Write::merge(role, patch).optional()]);
            }
        }
    }

    /// Creates again the accounts and RBAC of this CSV's approved InstallPlan, and spreads its Roles to the targets.
    pub(super) fn restore_planned_access(&mut self, standing: &Standing) {
        let Some(release) = &standing.release else { return };
        let owner = Owner::of(self.csv);
        let planned: Vec<Object> = self.planned_objects(&owner);
        let mut wanted = planned.clone();
        for binding in planned.iter().filter(|binding| binding.key.kind == Kind::ROLE_BINDING) {
            let key = Kind::ROLE.key(self.namespace(), binding["roleRef"]["name"].text());
            if let Some(role) = planned.iter().find(|role| role.key == key && role.label(names::OWNER).is_some()) {
                let account = binding["subjects"][0]["name"].text();
                wanted.extend(permissions::spread(
                    &owner,
                    &release.membership.targets,
                    role.name(),
                    &role["rules"],
                    account,
                ));
            }
        }
        let has_place = |object: &Object| !object.key.kind.namespaced || self.view.is_open(object.namespace());
        wanted.retain(|object| self.view.get(&object.key).is_none() && has_place(object));
        self.write(wanted.into_iter().map(|object| Write::create(object).optional()));
    }

    fn planned_objects(&self, owner: &Owner) -> Vec<Object> {
        let mut plans = self.view.within(Kind::INSTALL_PLAN, self.namespace());
        plans.retain(|plan| plan["spec"]["approved"] == true && plan["status"]["phase"] == "Complete");
        let is_for_us = |step: &&Value| step["resolving"] == self.csv.name();
        let plan = plans
            .into_iter()
            .filter(|plan| plan["status"]["plan"].items().iter().any(|step| is_for_us(&step)))
            .max_by_key(|plan| plan["spec"]["generation"].number());
        let steps = plan.into_iter().flat_map(|plan| plan["status"]["plan"].items()).filter(is_for_us);
        steps
            .filter_map(|step| {
                let kind = Kind::bundled(step["resource"]["kind"].text()).filter(|kind| kind.is_access())?;
                // The manifest of an image's own object is only a reference to a ConfigMap.
                let mut body: Value = serde_json::from_str(step["resource"]["manifest"].text()).ok()?;
                let is_inline = body["metadata"].is_object();
                json::drop_nulls(&mut body);
                is_inline.then(|| {
                    body["metadata"].keep(&["labels", "annotations"]);
                    let key = kind.key(self.namespace(), step["resource"]["name"].text());
                    if kind.namespaced { owner.refer(key, body) } else { owner.own(key, body) }
                })
            })
            .collect()
    }
}
