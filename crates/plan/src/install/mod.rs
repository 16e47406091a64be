//! What an installer writes: `marline install` with the caller's own rights, or the controller for an InstallPlan.
//!
//! The CSV comes last, so the controller starts only when all else is there. Objects can refer to the CSV only once it
//! exists, so the caller plans again until no step is left.

pub mod changes;
pub mod crd;
mod extensions;
mod installer;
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

use self::installer::Installer;
pub use self::needs::{package_of, properties, stated_package};
pub use self::placement::new_group;
pub use self::schema::SchemaChange;
use crate::csv::standing::held_back_by;
use crate::group::{Membership, Targets};
use crate::json::{self, Json};
use crate::model::{Key, Kind, Object, View, Write};
use crate::render::{Owner, Release, permissions};
use crate::{drift, names};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub namespace: String,
    pub targets: BTreeSet<String>,
    pub ignore_dependencies: bool,
    pub allow_downgrade: bool,
}

/// What a catalog and a Subscription add to a bundle. The catalog's word stands over the bundle's.
#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub package: String,
    /// The text of the properties annotation.
    pub properties: String,
    /// The installed CSV or, on a first install, what the channel says that the bundle replaces.
    pub replaces: Option<String>,
    pub pull_secrets: Vec<String>,
    /// The CRDs that bundles earlier in the same plan bring.
    pub coming_crds: BTreeSet<String>,
    /// The CSVs that the same plan replaces, whose APIs may pass to this one.
    pub leaving: BTreeSet<Key>,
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
    let mut csv = objects::csv(bundle, None, &request.namespace);
    let (group, targets) = placement::new_group(&csv, request)?;
    let mut placeholder = group.clone();
    placeholder.value["metadata"]["uid"] = "00000000-0000-0000-0000-000000000000".into();
    let release = release(&csv, Owner::of(&csv), Membership::new(&placeholder, targets))?;

    let crds: Vec<_> = bundle.crds().map(|manifest| crd::render(manifest, &release)).collect();
    let bundled: Vec<_> = objects::bundled(bundle, &release, &[])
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
    plan_from(bundle, None, request, view, now)
}

/// As [`plan`], for a bundle from a catalog.
pub fn plan_listed(
    bundle: &Bundle,
    listed: &Listed,
    request: &Request,
    view: &View,
    now: Timestamp,
) -> Result<Installation, Vec<String>> {
    plan_from(bundle, Some(listed), request, view, now)
}

/// What an InstallPlan lists: the CSV, the CRDs and the other objects, without RBAC for the group's other targets.
/// Only accounts and RBAC have their content.
pub fn contents(bundle: &Bundle, listed: &Listed, release: &Release) -> Vec<Object> {
    let crds = bundle.crds().map(|crd| Kind::CRD.named(crd.name()));
    let named = [release.owner.csv.clone()].into_iter().chain(crds).map(|key| Object::at(key, json!({})));
    let at_home = Targets::Some(BTreeSet::new());
    let bundled = objects::bundled(bundle, release, &listed.pull_secrets).into_iter();
    let bundled =
        bundled.map(|object| if object.key.kind.is_access() { object } else { Object::at(object.key, json!({})) });
    named.chain(bundled).chain(permissions::render(&release.csv, &release.owner, &at_home)).collect()
}

fn plan_from(
    bundle: &Bundle,
    listing: Option<&Listed>,
    request: &Request,
    view: &View,
    now: Timestamp,
) -> Result<Installation, Vec<String>> {
    let mut csv = objects::csv(bundle, listing, &request.namespace);
    let relatives = placement::relatives(&csv, view);
    let leaving = listing.map(|listing| listing.leaving.clone()).unwrap_or_default();
    let mut installer = Installer {
        view,
        relatives,
        leaving,
        is_second_pass: listing.is_some() && view.get(&csv.key).is_some(),
        steps: Vec::new(),
        notes: Vec::new(),
        refusals: Vec::new(),
        undo: Vec::new(),
    };
    installer.refusals.extend(placement::objection(&csv, &installer.relatives, request));
    if !request.ignore_dependencies {
        installer.refusals.extend(needs::unmet_dependencies(bundle, view));
    }
    installer.refusals.extend(needs::unserved_kinds(bundle, listing.map(|listing| &listing.coming_crds), view));

    let live = view.whole(&csv.key);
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
    for wanted in objects::bundled(bundle, &release, listing.map_or(&[], |listing| &listing.pull_secrets)) {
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
    // The controller runs InstallPlans, so a first CSV can be born as it would leave it.
    let enrolment = match &live {
        None => (listing.is_some() && !is_upgrade).then(|| release.membership.annotations()),
        Some(live) => live.has_finalizer(names::FINALIZER).then(|| live["metadata"]["annotations"].clone()),
    };
    installer.apply(enrolled(drift::stamp(csv), enrolment), live);
    let Installer { steps, notes, refusals, .. } = installer;
    let replaces = older.last().map(|older| older.key.clone());
    if refusals.is_empty() {
        Ok(Installation { release, replaces, steps, schema_changes, notes })
    } else {
        Err(refusals)
    }
}

/// With marline's finalizer, and those of `annotations` that name its group. An apply without them would take back what
/// an earlier one gave.
fn enrolled(mut csv: Object, annotations: Option<Value>) -> Object {
    let Some(mut annotations) = annotations else { return csv };
    annotations.keep(&[names::OPERATOR_GROUP, names::OPERATOR_NAMESPACE, names::TARGET_NAMESPACES]);
    csv.value["metadata"]["annotations"].extend(&annotations);
    csv.value["metadata"]["finalizers"] = json!([names::FINALIZER]);
    csv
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
