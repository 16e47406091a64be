//! The step for each of an install's objects, given what is in its place.

use std::collections::BTreeSet;

use bundle_schema::Bundle;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Request, SchemaChange, Step, crd, inventory, objects, placement, rollback};
use crate::csv::lineage::is_owned_by;
use crate::group::{Membership, Targets, provided};
use crate::json::{self, Json};
use crate::model::{Action, Key, Kind, Object, Tag, View, Write};
use crate::render::{Owner, Release};
use crate::{drift, names};

pub struct Installer<'a, 'v> {
    pub view: &'v View<'a>,
    pub relatives: Vec<&'a Object>,
    pub leaving: BTreeSet<Key>,
    /// An InstallPlan has written its CSV, and with it all else. Only the references to the CSV are left.
    pub is_second_pass: bool,
    pub steps: Vec<Step>,
    pub notes: Vec<String>,
    pub refusals: Vec<String>,
    /// The CSV's list of what a rollback restores.
    pub undo: Vec<Value>,
}

impl<'a> Installer<'a, '_> {
    fn create(&mut self, wanted: Object) {
        self.steps.push(Step { write: Write::create(wanted.clone()), before: None, after: wanted });
    }

    pub fn apply(&mut self, wanted: Object, live: Option<Object>) {
        let wanted = drift::stamp(wanted);
        let write = match &live {
            Some(live) if drift::difference(&wanted, live).is_none() => return,
            Some(live) if drift::needs_new_binding(&wanted, live) => Write::remake(live, wanted.value.clone()),
            // An apply could not remove what OLM or a rollback wrote. A CSV's other fields are the controller's.
            Some(live) if live.managers.unmerged && live.key.kind != Kind::CSV => Write {
                then: Some(Action::Apply(wanted.value.clone())),
                rehearse: vec![Write::apply(wanted.clone(), Some(live))],
                ..Write::to(live, Action::MergeManagers)
            },
            _ => Write::apply(wanted.clone(), live.as_ref()),
        };
        self.steps.push(Step { write, before: live, after: wanted });
    }

    /// The namespaces and the group, which must be able to take the CSV.
    pub fn place(&mut self, csv: &Object, request: &Request, now: Timestamp) -> Result<Membership, String> {
        for key in request.namespaces().map(|name| Kind::NAMESPACE.named(name)) {
            match self.view.get(&key) {
                Some(live) if live.is_deleting() => {
                    return Err(format!("{key} is being deleted; wait until it is gone"));
                }
                Some(_) => {}
                None => self.create(Object::at(key, json!({}))),
            }
        }
        let membership = if self.view.within(Kind::OPERATOR_GROUP, csv.namespace()).is_empty() {
            let (group, targets) = placement::new_group(csv, request)?;
            self.create(group.clone());
            Membership::new(&group, targets)
        } else {
            Membership::of(csv, self.view)
                .map_err(|fault| format!("{}: {}", json!(fault.reason).text(), fault.message))?
        };
        if !request.targets.is_empty() && membership.targets != Targets::Some(request.targets.clone()) {
            let group = Kind::OPERATOR_GROUP.key(csv.namespace(), &membership.group);
            return Err(format!("{group} has other targets than --target-namespace; edit it, or leave the flag out"));
        }

        let mut newcomer = self.view.get(&csv.key).unwrap_or(csv).clone();
        if newcomer.uid().is_empty() {
            newcomer.value["metadata"]["creationTimestamp"] = json::time(now);
        }
        match provided::conflict_without(&newcomer, &membership, &self.leaving, self.view) {
            Some(conflict) => Err(format!("{}: {}", json!(conflict.reason).text(), conflict.message)),
            None => Ok(membership),
        }
    }

    pub fn crds(&mut self, bundle: &Bundle, release: &Release, is_upgrade: bool) -> (Vec<Key>, Vec<SchemaChange>) {
        let (mut keys, mut changes) = (Vec::new(), Vec::new());
        for wanted in bundle.crds().map(|manifest| crd::render(manifest, release)) {
            keys.push(wanted.key.clone());
            if let Some(live) = self.just_written(&wanted) {
                if is_upgrade {
                    self.keep_for_rollback(live, live, release);
                }
                continue;
            }
            let Some(live) = self.view.whole(&wanted.key) else {
                self.create(wanted);
                continue;
            };
            let owns_it =
                |csv: &&Object| !csv["spec"]["customresourcedefinitions"]["owned"].find("name", live.name()).is_null();
            let others = self
                .view
                .tagged(Kind::CSV, Tag::ApiGroup(names::group_of_crd(live.name()).into()))
                .into_iter()
                .filter(|csv| owns_it(csv) && !self.leaving.contains(&csv.key))
                .filter(|csv| self.relatives.iter().all(|member| member.key != csv.key));
            let csv_exists = |csv: &str| {
                csv.split_once('/')
                    .is_some_and(|(namespace, name)| self.view.get(&Kind::CSV.key(namespace, name)).is_some())
            };
            let users =
                crd::Users { lineage: &self.relatives, is_upgrade, others: others.collect(), csv_exists: &csv_exists };
            let next = crd::update(&wanted, &live, release, &users).unwrap_or_else(|why| {
                self.refusals.push(why);
                None
            });
            if is_upgrade {
                self.keep_for_rollback(next.as_ref().unwrap_or(&live), &live, release);
            }
            if let Some(next) = next {
                changes.extend(SchemaChange::between(&live, &next));
                self.steps.push(Step {
                    write: Write::to(&live, Action::Replace(next.value.clone())),
                    before: Some(live),
                    after: next,
                });
            }
        }
        (keys, changes)
    }

    /// A CRD refers to no CSV, so a second pass need not read its megabytes of schema again.
    fn just_written(&self, crd: &Object) -> Option<&'a Object> {
        let live = self.is_second_pass.then(|| self.view.get(&crd.key))??;
        let is_same = live.annotation(names::INTENT) == crd.annotation(names::INTENT);
        (is_same && live.labels().includes(crd.labels())).then_some(live)
    }

    /// Returns the key, if the object is to be listed as the operator's.
    pub fn bundled(&mut self, wanted: Object, release: &Release, is_upgrade: bool) -> Option<Key> {
        let mut wanted = release.owner.own(wanted.key, wanted.value);
        let key = wanted.key.clone();
        let Some(live) = self.view.whole(&key) else {
            self.apply(wanted, None);
            return Some(key);
        };

        let is_labelled = |csv: &Key| live.is_labelled_for(csv);
        let is_ours = is_labelled(&release.owner.csv) || self.relatives.iter().any(|member| is_owned_by(&live, member));
        if !is_ours {
            let owner = self.view.matching(Kind::CSV, Tag::All, |csv| is_owned_by(&live, csv)).into_iter().next();
            // OLM leaves a bundle's accounts and RBAC with no owner.
            let follows_olm = self.relatives.iter().any(|member| inventory::of(member).is_none());
            let was_bundled = match live.labelled_owner() {
                Some(former) => former.kind == Kind::CSV,
                None => is_upgrade && follows_olm && live.label(names::MANAGED).is_some(),
            };
            if owner.is_some() || !was_bundled {
                let whose = owner.map_or("was there before".into(), |owner| format!("belongs to {}", owner.key));
                self.notes.push(format!("{key} {whose}, and stays as it is"));
                return owner.map(|_| key);
            }
        }
        // What the old release has stays labelled as its own, and both own it, until the upgrade has succeeded.
        let older: Vec<_> =
            self.relatives.iter().filter(|member| member.key != release.owner.csv && !member.is_deleting()).collect();
        let keeper = older
            .iter()
            .find(|member| is_labelled(&member.key))
            .or(older.first().filter(|_| live.labelled_owner().is_none()));
        if let Some(keeper) = keeper {
            wanted.value["metadata"]["labels"].extend(&Owner::labels_naming(&keeper.key));
            if key.kind.namespaced {
                wanted.value["metadata"]["ownerReferences"].list().insert(0, Owner::reference(keeper));
            }
            objects::keep_old_rules(&mut wanted, &live, release);
            self.keep_for_rollback(&wanted, &live, release);
        }
        self.apply(wanted, Some(live));
        Some(key)
    }

    pub fn grant(&mut self, wanted: Object, request: &Request) {
        let namespace = wanted.namespace();
        let exists = request.namespaces().any(|name| name == namespace) || self.view.is_open(namespace);
        if namespace.is_empty() || exists {
            let live = self.view.whole(&wanted.key);
            return self.apply(wanted, live);
        }
        let note = format!("target namespace {namespace} does not exist; run marline install again once it does");
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Keeps `live` before `next` overwrites it. On a second run, what the first one kept stands.
    fn keep_for_rollback(&mut self, next: &Object, live: &Object, release: &Release) {
        let Some(intent) = next.annotation(names::INTENT) else { return };
        let key = rollback::record_key(&release.owner.csv, &live.key);
        let kept = self.view.whole(&key);
        let body = match &kept {
            _ if live.annotation(names::INTENT) != Some(intent) => rollback::record(live),
            Some(kept) => json!({ "data": kept["data"] }),
            None => return,
        };
        self.undo.push(rollback::entry(&live.key, intent, &body));
        self.apply(release.owner.own(key, body), kept);
    }
}
