//! Whose an object is. A CSV chooses the names of its objects, so a name alone proves nothing.

use marline_compat::Finding;
use marline_pki::store::HASH_ANNOTATION;
use serde_json::{Value, json};

use super::lineage::Lineage;
use super::{callers, conversion, pods};
use crate::json::Json;
use crate::model::{Key, Kind, Object, View, Write};
use crate::render::{Backend, Owner, Release, admission, apis};
use crate::status::{PhaseStatus, Reason};
use crate::{group, names};

/// Somebody else's object, in a place that a release needs.
pub struct Stranger {
    pub phase_status: PhaseStatus,
    pub is_watched: bool,
}

pub fn first_stranger(release: &Release, lineage: &Lineage, has_started: bool, view: &View) -> Option<Stranger> {
    let namespace = release.namespace();
    let mut keys: Vec<Key> =
        release.deployments().iter().map(|spec| Kind::DEPLOYMENT.key(namespace, &spec.name)).collect();
    for parts in release.backends().iter().map(|backend| backend.parts()) {
        keys.extend([parts.secret, parts.service, parts.role, parts.role_binding]);
    }
    keys.extend([Kind::ROLE, Kind::ROLE_BINDING].map(|kind| kind.key(namespace, release.name())));
    keys.extend(release.admission_webhooks().map(|webhook| admission::key(namespace, webhook)));
    keys.extend(release.csv.spec.apiservicedefinitions.owned.iter().map(apis::api_service_key));
    keys.extend(release.conversions().iter().map(|(crd, _)| Kind::CRD.named(crd)));

    keys.iter().filter_map(|key| view.get(key)).find_map(|live| {
        if live.key.kind == Kind::CRD
            && let Some(target) = conversion::foreign_target(live, namespace, &lineage.members, view)
        {
            let message = Finding::foreign_conversion(&live.key, &target).to_string();
            // No watch reports the going of a user's Service.
            return Some(Stranger {
                phase_status: PhaseStatus::failed(Reason::OwnerConflict, message),
                is_watched: false,
            });
        }
        let owner = foreign_owner(live, lineage, view).or_else(|| {
            (!lineage.owns(live) && !is_adoptable(live, release, lineage, has_started, view))
                .then(|| "something other than this operator".to_owned())
        })?;
        // An object without the label came to light when a create failed, and no watch reports its going.
        let is_filtered = matches!(live.key.kind, Kind::DEPLOYMENT | Kind::SECRET | Kind::SERVICE);
        let is_watched = !is_filtered || live.label(names::MANAGED) == Some("true");
        if !is_watched {
            view.confirm(&live.key);
        }
        let message = format!("{} belongs to {owner}; remove it, or use another name in the CSV", live.key);
        Some(Stranger { phase_status: PhaseStatus::failed(Reason::OwnerConflict, message), is_watched })
    })
}

/// The live owner of `object`, if that is not the lineage.
pub fn foreign_owner(object: &Object, lineage: &Lineage, view: &View) -> Option<String> {
    let is_member = |name: &Value| lineage.members.iter().any(|member| *name == member.name());
    if object.key.kind == Kind::CRD {
        let service = &object["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
        let secret =
            view.get(&Kind::SECRET.key(service["namespace"].text(), &names::secret(service["name"].text())))?;
        return foreign_owner(secret, lineage, view);
    }
    // A reference holds a UID, so it counts for more than a label that anyone can copy.
    let references = object.owner_references();
    if lineage.members.iter().any(|member| references.iter().any(|owner| owner["uid"] == member.uid())) {
        return None;
    }
    let referenced = references.iter().filter(|owner| owner["kind"] == Kind::CSV.name);
    let mut csvs =
        referenced.map(|owner| Kind::CSV.key(object.namespace(), owner["name"].text())).chain(object.labelled_owner());
    if let Some(csv) = csvs.find(|csv| !lineage.contains(csv) && view.get(csv).is_some()) {
        return Some(group::named_for(lineage.members[0].namespace(), &csv, view));
    }
    let controller = object
        .controller()
        .filter(|owner| owner["kind"] != Kind::OPERATOR_CONDITION.name || !is_member(&owner["name"]))?;
    Some(format!("{} {}", controller["kind"].text(), controller["name"].text()))
}

/// Whether an object with no live owner is one of ours that lost its marks, rather than a user's.
fn is_adoptable(object: &Object, release: &Release, lineage: &Lineage, has_started: bool, view: &View) -> bool {
    let namespace = lineage.members[0].namespace();
    let had_owner = object.labelled_owner().is_some()
        || object.owner_references().iter().any(|owner| owner["apiVersion"].text().starts_with(Kind::CSV.group()));
    had_owner
        || match object.key.kind {
            Kind::DEPLOYMENT => {
                object["spec"]["template"]["metadata"]["annotations"][names::OPERATOR_NAMESPACE] == namespace
            }
            Kind::SECRET => {
                let mounts = |deployment: &&Object| {
                    pods::certificate_of(&deployment["spec"]["template"])
                        .is_some_and(|(secret, _)| secret == object.name())
                };
                object.annotation(HASH_ANNOTATION).is_some()
                    || lineage.objects(Kind::DEPLOYMENT, view).iter().any(mounts)
            }
            Kind::ROLE | Kind::ROLE_BINDING => has_started,
            Kind::API_SERVICE => {
                has_started
                    && callers::client_configs(object).any(|(_, config)| config["service"]["namespace"] == namespace)
            }
            Kind::SERVICE => {
                let deployments = lineage.objects(Kind::DEPLOYMENT, view);
                let is_in_use = deployments.iter().any(|live| pods::serves(&live["spec"]["template"], object.name()));
                // A headless Service would have to be deleted, since the API server cannot call one.
                let can_be_merged = |backend: &Backend| {
                    backend.service_name == object.name()
                        && backend.is_selected_alone_by(&object["spec"]["selector"])
                        && object["spec"]["clusterIP"] != "None"
                };
                is_in_use || object.annotation(names::INTENT).is_some() || release.backends().iter().any(can_be_merged)
            }
            // The other names cannot collide, and a CRD is shared.
            _ => true,
        }
}

/// The merge patch of `metadata` that passes `live` to `owner`, keeping references to anything but a CSV.
pub fn claim(live: &Object, owner: &Owner) -> Option<Value> {
    let wanted = match live.labelled_owner() {
        Some(_) => owner.own(live.key.clone(), json!({})),
        None => owner.refer(live.key.clone(), json!({})),
    };
    let is_current = live.labels().includes(wanted.labels())
        && wanted
            .owner_references()
            .iter()
            .all(|wanted| live.owner_references().iter().any(|held| held["uid"] == wanted["uid"]));
    let others = live.owner_references().iter().filter(|owner| owner["kind"] != Kind::CSV.name);
    let references: Vec<_> = others.chain(wanted.owner_references()).collect();
    (!is_current).then(|| json!({ "labels": wanted.labels(), "ownerReferences": references }))
}

pub fn hand_over(live: &Object, owner: &Owner) -> Option<Write> {
    claim(live, owner).map(|metadata| Write::merge(live, json!({ "metadata": metadata })).about("metadata"))
}
