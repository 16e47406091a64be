//! What an installer made for an operator. The controller reports what is missing of it and takes back what no target
//! needs. It grants only what the release record holds.

use std::borrow::Cow;

use marline_model::text;
use serde_json::{Value, json};

use super::Pass;
use super::grants::Grants;
use super::preconditions::Preconditions;
use crate::group::Targets;
use crate::json::Json;
use crate::model::{Key, Kind, Object, Question, Write};
use crate::rbac::{self, Place};
use crate::record::{self, Record};
use crate::render::permissions::{self, Grant};
use crate::render::{Owner, Release};
use crate::{drift, names};

impl Pass<'_, '_> {
    pub(super) fn report_missing(&mut self, release: &Release) {
        let listed = record::objects(self.csv, self.view).unwrap_or_default();
        let is_missing = |key: &&Key| {
            key.kind.is_watched()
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

    /// A bundled role holds the rules of both releases during an upgrade. Afterwards the old ones are taken out.
    pub(super) fn finish_roles(&mut self) {
        for role in record::objects(self.csv, self.view)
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

    /// Brings back the accounts and RBAC that the record holds, and spreads its Roles to the targets.
    pub(super) fn restore_access(&mut self, record: &Record, preconditions: &Preconditions) {
        let Some(release) = &preconditions.release else { return };
        let owner = Owner::of(self.csv);
        let mut writes: Vec<_> = self.lost_objects(record, &owner).into_iter().map(Write::create).collect();
        for recorded in &record.grants {
            // An admin who takes a rule out of the CSV has taken the approval back.
            let asked = Grants::asked_for(self.csv, &recorded.service_account_name, recorded.cluster_wide);
            let grant = Grant { rules: asked.among(&recorded.rules), ..recorded.clone() };
            let mut scopes = grant.scopes(self.namespace(), &release.membership.targets);
            scopes.retain(|scope| !grant.rules.is_empty() && (scope.is_empty() || self.view.is_open(scope)));
            if record.adopted && !grant.cluster_wide {
                // OLM spreads a Role only to where the account lacks its rules. To do more would be a wider right.
                let held = Grants::of(self.namespace(), &grant.service_account_name, self.view);
                let is_lacking = |scope: &str| !grant.rules.iter().all(|rule| held.cover_json(rule, scope));
                scopes.retain(|scope| *scope == self.namespace() || is_lacking(scope));
            }
            writes.extend(scopes.into_iter().flat_map(|scope| self.repairs(&grant, scope, &owner)));
        }
        self.write(writes.into_iter().map(Write::optional));
    }

    fn lost_objects(&self, record: &Record, owner: &Owner) -> Vec<Object> {
        // During an upgrade, what both releases have is the newer one's to restore.
        let newer =
            self.lineage.members.iter().filter(|csv| self.lineage.is_newer(csv, self.csv) && !csv.is_deleting());
        let theirs: Vec<Key> = newer.filter_map(|csv| record::objects(csv, self.view)).flatten().collect();
        let lost = |manifest: &Value| {
            let kind = Kind::bundled(manifest["kind"].text()).filter(|kind| kind.is_access())?;
            let key = kind.key(self.namespace(), manifest["metadata"]["name"].text());
            (self.view.get(&key).is_none() && !theirs.contains(&key)).then(|| owner.own(key, manifest.clone()))
        };
        let mut objects: Vec<_> = record.access.iter().filter_map(lost).collect();
        // An account that may not `bind` needs a role to exist before its binding.
        objects.sort_by_key(|object| !object["roleRef"].is_null());
        objects
    }

    fn repairs(&self, grant: &Grant, scope: &str, owner: &Owner) -> Vec<Write> {
        let Place { name, role, binding, leaking } =
            rbac::place(grant, scope, &owner.csv, self.view, |key| self.view.get(key).map(Cow::Borrowed));
        let wanted = || grant.objects(owner, scope, &name).map(drift::stamp);
        let role = match role {
            Some(live) => {
                let lacking = rbac::lacking(&live, &grant.rules_in(scope));
                let patch = || json!({ "rules": ([live["rules"].items(), &lacking].concat()) });
                (!lacking.is_empty()).then(|| Write::merge(&live, patch()).about("rules"))
            }
            None => wanted().into_iter().next().map(Write::create),
        };
        let binding = match binding {
            Some(live) if rbac::binds(&live, self.namespace(), &grant.service_account_name) => None,
            Some(live) => {
                let subjects = [live["subjects"].items(), wanted()[1]["subjects"].items()].concat();
                Some(Write::merge(&live, json!({ "subjects": subjects })).about("subjects"))
            }
            None => wanted().into_iter().next_back().map(Write::create),
        };
        role.into_iter().chain(binding).chain(leaking.iter().filter_map(|role| Write::delete(role))).collect()
    }

    /// When a group narrows, the rights that were spread from the operator's Roles narrow with it.
    pub(super) fn narrow_access(&mut self, record: &Record, release: &Release) {
        let Targets::Some(targets) = &release.membership.targets else { return };
        let is_from_a_role = |object: &Object| {
            let mut namespaced = record.grants.iter().filter(|grant| !grant.cluster_wide);
            let at_home = self.view.get(&Kind::ROLE.key(self.namespace(), object.name()));
            namespaced.any(|grant| rbac::is_named_after(object.name(), &grant.name))
                || at_home.is_some_and(|role| self.lineage.owns(role))
        };
        let is_surplus = |object: &&Object| {
            object.label(names::PERMISSIONS_HASH).is_some()
                && object.namespace() != self.namespace()
                && !targets.contains(object.namespace())
                && is_from_a_role(object)
        };
        let surplus: Vec<_> =
            Kind::RBAC.iter().flat_map(|kind| self.view.labelled(*kind, &self.csv.key)).filter(is_surplus).collect();
        self.write(surplus.into_iter().filter_map(Write::delete).map(Write::optional));
    }
}
