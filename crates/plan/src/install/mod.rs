//! What `marline install` writes, with the caller's own rights.
//!
//! The CSV comes last, so the controller starts only when all else is there. Objects can refer to the CSV only once it
//! exists, so the caller plans again until no step is left.

pub mod changes;
pub mod crd;
mod extensions;
pub mod inventory;
mod needs;
mod objects;
mod placement;
pub mod rollback;
mod schema;

use std::collections::BTreeSet;

use bundle_schema::Bundle;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub use self::needs::package_of;
pub use self::schema::SchemaChange;
use crate::csv::lineage::is_owned_by;
use crate::csv::standing::held_back_by;
use crate::group::{Membership, Targets, provided};
use crate::json::{self, Json};
use crate::model::{Action, Key, Kind, Object, Question, View, Write};
use crate::render::{Owner, Release, permissions};
use crate::{drift, names};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub namespace: String,
    pub targets: BTreeSet<String>,
    pub ignore_dependencies: bool,
    pub allow_downgrade: bool,
}

pub struct Step {
    pub write: Write,
    pub before: Option<Object>,
    pub after: Object,
}

pub struct Installation {
    pub release: Release,
    /// The CSV that this one takes the place of.
    pub replaces: Option<Key>,
    pub steps: Vec<Step>,
    /// The objects that exist must be checked against these before any step is taken.
    pub schema_changes: Vec<SchemaChange>,
    pub notes: Vec<String>,
}

/// Every object of an install into an empty namespace: the installer's, then the controller's.
pub fn render(bundle: &Bundle, request: &Request) -> Result<Vec<Object>, String> {
    let mut csv = objects::csv(bundle, &request.namespace);
    let (group, targets) = placement::new_group(&csv, request)?;
    let mut placeholder = group.clone();
    placeholder.value["metadata"]["uid"] = "00000000-0000-0000-0000-000000000000".into();
    let release = release(&csv, Owner::of(&csv), Membership::new(&placeholder, targets))?;

    let crds: Vec<_> = bundle.crds().map(|manifest| crd::render(manifest, &release)).collect();
    let bundled: Vec<_> = objects::bundled(bundle, &release)
        .into_iter()
        .map(|object| release.owner.own(object.key, object.value))
        .collect();
    csv.value["metadata"]["annotations"][names::INVENTORY] =
        inventory::annotation(crds.iter().chain(&bundled).map(|object| &object.key));
    let namespaces = request.namespaces().map(|name| Object::at(Kind::NAMESPACE.named(name), json!({})));
    let rbac = permissions::render(&release.csv, &release.owner, &release.membership.targets);
    Ok(namespaces.chain([group]).chain(crds).chain(bundled).chain(rbac).chain([csv]).chain(release.objects()).collect())
}

/// `view` holds the cluster's CSVs, groups, namespaces, conditions and managed Deployments; the rest is asked for.
/// An error lists every reason why nothing may be written.
pub fn plan(bundle: &Bundle, request: &Request, view: &View, now: Timestamp) -> Result<Installation, Vec<String>> {
    let mut csv = objects::csv(bundle, &request.namespace);
    let relatives = placement::relatives(&csv, view);
    let mut installer =
        Installer { view, relatives, steps: Vec::new(), notes: Vec::new(), refusals: Vec::new(), undo: Vec::new() };
    installer.refusals.extend(placement::objection(&csv, &installer.relatives, request));
    if !request.ignore_dependencies {
        installer.refusals.extend(needs::unmet_dependencies(bundle, view));
    }
    installer.refusals.extend(needs::unserved_kinds(bundle, view));

    let live = installer.live(&csv.key);
    if let Some(source) = live.as_ref().and_then(|live| live.label(names::COPIED_FROM)) {
        installer.refusals.push(format!(
            "{} is a copy of the one in namespace {source}, which already serves this namespace; uninstall that first",
            csv.key
        ));
    }
    let older: Vec<&Object> =
        installer.relatives.iter().copied().filter(|member| member.key != csv.key && !member.is_deleting()).collect();
    if let Some(replaced) =
        live.as_ref().map(|live| live["spec"]["replaces"].clone()).or(older.last().map(|older| json!(older.name())))
    {
        csv.value["spec"]["replaces"] = replaced;
        json::drop_nulls(&mut csv.value["spec"]);
    }
    let mut owner = Owner::of(&csv);
    owner.references.extend(live.iter().map(Owner::reference));
    let release = installer.place(&csv, request, now).and_then(|membership| release(&csv, owner, membership));
    let release = match release {
        Ok(release) => release,
        Err(why) => return Err([installer.refusals, vec![why]].concat()),
    };

    let is_upgrade = !older.is_empty();
    let (mut listed, schema_changes) = installer.crds(bundle, &release, is_upgrade);
    for wanted in objects::bundled(bundle, &release) {
        listed.extend(installer.bundled(wanted, &release, is_upgrade));
    }
    for wanted in permissions::render(&release.csv, &release.owner, &release.membership.targets) {
        installer.grant(wanted, request);
    }
    // A CSV can wait for the old operator's consent, but a change to what that one uses cannot.
    if let Some(held) = older
        .iter()
        .find_map(|older| held_back_by(older, view))
        .filter(|_| live.is_none() && !installer.undo.is_empty())
    {
        installer.refusals.push(held.message);
    }

    let annotations = &mut csv.value["metadata"]["annotations"];
    annotations[names::INVENTORY] = inventory::annotation(&listed);
    if !installer.undo.is_empty() {
        annotations[names::ROLLBACK] = json!(installer.undo).to_string().into();
    } else if let Some(earlier) = live.as_ref().and_then(|live| live.annotation(names::ROLLBACK)) {
        annotations[names::ROLLBACK] = earlier.into();
    }
    installer.apply(csv, live);
    let Installer { steps, notes, refusals, .. } = installer;
    let replaces = older.last().map(|older| older.key.clone());
    if refusals.is_empty() {
        Ok(Installation { release, replaces, steps, schema_changes, notes })
    } else {
        Err(refusals)
    }
}

fn release(csv: &Object, owner: Owner, membership: Membership) -> Result<Release, String> {
    let typed = serde::Deserialize::deserialize(&csv.value)
        .map_err(|error: serde_json::Error| format!("{}: {error}", csv.key))?;
    Ok(Release { csv: typed, owner, membership, config: Default::default() })
}

impl Request {
    fn namespaces(&self) -> impl Iterator<Item = &String> {
        [&self.namespace].into_iter().chain(self.targets.iter().filter(|target| **target != self.namespace))
    }
}

struct Installer<'a, 'v> {
    view: &'v View<'a>,
    relatives: Vec<&'a Object>,
    steps: Vec<Step>,
    notes: Vec<String>,
    refusals: Vec<String>,
    /// The CSV's list of what a rollback restores.
    undo: Vec<Value>,
}

impl Installer<'_, '_> {
    fn live(&self, key: &Key) -> Option<Object> {
        Some(self.view.ask(Question::Whole(key.clone())))
            .filter(|live| live.is_object())
            .map(|live| Object::new(key.kind, live.clone()))
    }

    fn create(&mut self, wanted: Object) {
        self.steps.push(Step { write: Write::create(wanted.clone()), before: None, after: wanted });
    }

    fn apply(&mut self, wanted: Object, live: Option<Object>) {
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
    fn place(&mut self, csv: &Object, request: &Request, now: Timestamp) -> Result<Membership, String> {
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
        match provided::conflict(&newcomer, &membership, self.view) {
            Some(conflict) => Err(format!("{}: {}", json!(conflict.reason).text(), conflict.message)),
            None => Ok(membership),
        }
    }

    fn crds(&mut self, bundle: &Bundle, release: &Release, is_upgrade: bool) -> (Vec<Key>, Vec<SchemaChange>) {
        let (mut keys, mut changes) = (Vec::new(), Vec::new());
        for wanted in bundle.crds().map(|manifest| crd::render(manifest, release)) {
            keys.push(wanted.key.clone());
            let Some(live) = self.live(&wanted.key) else {
                self.create(wanted);
                continue;
            };
            let owns_it =
                |csv: &&Object| !csv["spec"]["customresourcedefinitions"]["owned"].find("name", live.name()).is_null();
            let others = self
                .view
                .all(Kind::CSV)
                .into_iter()
                .filter(owns_it)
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

    /// Returns the key, if the object is to be listed as the operator's.
    fn bundled(&mut self, wanted: Object, release: &Release, is_upgrade: bool) -> Option<Key> {
        let mut wanted = release.owner.own(wanted.key, wanted.value);
        let key = wanted.key.clone();
        let Some(live) = self.live(&key) else {
            self.apply(wanted, None);
            return Some(key);
        };

        let is_labelled = |csv: &Key| live.labelled_owner().as_ref() == Some(csv);
        let is_ours = is_labelled(&release.owner.csv) || self.relatives.iter().any(|member| is_owned_by(&live, member));
        if !is_ours {
            let owner = self.view.all(Kind::CSV).into_iter().find(|csv| is_owned_by(&live, csv));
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

    fn grant(&mut self, wanted: Object, request: &Request) {
        let namespace = wanted.namespace();
        let exists = request.namespaces().any(|name| name == namespace)
            || self.view.get(&Kind::NAMESPACE.named(namespace)).is_some_and(|live| !live.is_deleting());
        if namespace.is_empty() || exists {
            let live = self.live(&wanted.key);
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
        let kept = self.live(&key);
        let body = match &kept {
            _ if live.annotation(names::INTENT) != Some(intent) => rollback::record(live),
            Some(kept) => json!({ "data": kept["data"] }),
            None => return,
        };
        self.undo.push(rollback::entry(&live.key, intent, &body));
        self.apply(release.owner.own(key, body), kept);
    }
}
