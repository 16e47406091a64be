//! Whose an object is. A CSV chooses the names of its objects, so a name alone proves nothing.

use marline_model::json::Json;
use marline_model::typed::{Caller, Crd, Deployment, OwnerReference, Secret, Service, Typed};
use marline_model::{Key, Kind, Object, Problem, Reason, View, Write, names};
use marline_render::{Backend, Owner, Release, admission, apis};
use serde_json::{Value, json};

use crate::{Lineage, conversion, group};

/// Someone else's object, under a name that a release needs.
pub struct Conflict {
    pub problem: Problem,
    /// A watch would report its deletion.
    pub is_watched: bool,
}

pub fn first_conflict(release: &Release, lineage: &Lineage, has_started: bool, view: &View) -> Option<Conflict> {
    let namespace = release.namespace();
    let mut keys: Vec<Key> =
        release.deployments().iter().map(|spec| Kind::DEPLOYMENT.key(namespace, &spec.name)).collect();
    for parts in Backend::all(release).iter().map(Backend::parts) {
        keys.extend([parts.secret, parts.service, parts.role, parts.role_binding]);
    }
    keys.extend([Kind::ROLE, Kind::ROLE_BINDING].map(|kind| kind.key(namespace, release.name())));
    keys.extend(release.admission_webhooks().map(|webhook| admission::key(namespace, webhook)));
    keys.extend(release.csv.spec.apiservicedefinitions.owned.iter().map(apis::api_service_key));
    keys.extend(release.conversions().iter().map(|(crd, _)| Kind::CRD.named(crd)));

    keys.iter().filter_map(|key| view.get(key)).find_map(|live| {
        if live.key.kind == Kind::CRD
            && let Some(target) = conversion::foreign_target(Crd::of(live), namespace, &lineage.members, view)
        {
            return Some(Conflict {
                problem: marline_compat::foreign_conversion(&live.key, &target),
                is_watched: false,
            });
        }
        let owner = foreign_owner(live, lineage, view).or_else(|| {
            (!lineage.owns(live) && !is_adoptable(live, release, lineage, has_started, view))
                .then(|| "something other than this operator".to_owned())
        })?;
        // These kinds are watched by label. One without it is in the cache only because a create ran into it.
        let is_filtered = matches!(live.key.kind, Kind::DEPLOYMENT | Kind::SECRET | Kind::SERVICE);
        let is_watched = !is_filtered || live.label(names::MANAGED) == Some("true");
        if !is_watched {
            view.confirm(&live.key);
        }
        let problem = Problem::new(
            Reason::OwnerConflict,
            &live.key,
            format!("belongs to {owner}"),
            "remove it, or use another name in the CSV",
        );
        Some(Conflict { problem, is_watched })
    })
}

/// The live owner of `object`, if that is not the lineage. A CRD's conversion is owned by the owner of its certificate.
pub fn foreign_owner(object: &Object, lineage: &Lineage, view: &View) -> Option<String> {
    if object.key.kind == Kind::CRD {
        let service = Crd::of(object).client_config().service()?;
        return foreign_owner(
            view.get(&Kind::SECRET.key(&service.namespace, &names::secret(&service.name)))?,
            lineage,
            view,
        );
    }
    // An owner reference holds a UID, so it counts for more than a label that anyone can copy.
    if lineage.members.iter().any(|member| object.refers_to(member)) {
        return None;
    }
    let referenced = object.owners().filter(|owner| owner.kind() == Kind::CSV.name);
    let mut csvs =
        referenced.map(|owner| Kind::CSV.key(object.namespace(), owner.name())).chain(object.labelled_owner());
    if let Some(csv) = csvs.find(|csv| !lineage.contains(csv) && view.get(csv).is_some()) {
        return Some(group::named_for(lineage.members[0].namespace(), &csv, view));
    }
    let is_own_condition = |owner: &OwnerReference| {
        owner.kind() == Kind::OPERATOR_CONDITION.name
            && lineage.members.iter().any(|member| member.name() == owner.name())
    };
    object
        .controller()
        .filter(|owner| !is_own_condition(owner))
        .map(|owner| format!("{} {}", owner.kind(), owner.name()))
}

/// Whether an object with no live owner is the operator's own that lost its labels, rather than a user's.
fn is_adoptable(object: &Object, release: &Release, lineage: &Lineage, has_started: bool, view: &View) -> bool {
    let namespace = release.namespace();
    let templates = || lineage.list::<Deployment>(view).into_iter().map(Deployment::template);
    let is_mounted = |service: &str| templates().any(|template| template.serves(service));
    let had_owner = object.labelled_owner().is_some()
        || object.owners().any(|owner| owner.api_version().starts_with(Kind::CSV.group()));
    had_owner
        || match object.key.kind {
            Kind::DEPLOYMENT => Deployment::of(object).template().annotations()[names::OPERATOR_NAMESPACE] == namespace,
            Kind::SECRET => {
                Secret::of(object).ca_hash().is_some()
                    || names::service_of_secret(object.name()).is_some_and(is_mounted)
            }
            Kind::ROLE | Kind::ROLE_BINDING => has_started,
            Kind::API_SERVICE => {
                has_started
                    && Caller::within(object).iter().any(|caller| caller.config.service_namespace() == namespace)
            }
            Kind::SERVICE => {
                let service = Service::of(object);
                // A headless Service would have to be deleted, since the API server cannot call one.
                let can_be_merged = |backend: &Backend| {
                    backend.service_name == service.name()
                        && backend.is_selected_alone_by(service.selector())
                        && !service.is_headless()
                };
                is_mounted(service.name())
                    || service.annotation(names::INTENT).is_some()
                    || Backend::all(release).iter().any(can_be_merged)
            }
            // A webhook configuration's name holds a hash, so it cannot collide. A CRD is shared.
            _ => true,
        }
}

/// The merge patch of `metadata` that passes `live` to `owner`, keeping owner references to anything but a CSV.
pub fn claim(live: &Object, owner: &Owner) -> Option<Value> {
    let wanted = match live.labelled_owner() {
        Some(_) => owner.own(live.key.clone(), json!({})),
        None => owner.refer(live.key.clone(), json!({})),
    };
    let is_current = live.labels().includes(wanted.labels())
        && wanted.owners().all(|wanted| live.owners().any(|held| held.uid() == wanted.uid()));
    let references: Vec<_> =
        live.owners().filter(|owner| owner.kind() != Kind::CSV.name).chain(wanted.owners()).collect();
    (!is_current).then(|| json!({ "labels": wanted.labels(), "ownerReferences": references }))
}

pub fn hand_over(live: &Object, owner: &Owner) -> Option<Write> {
    claim(live, owner).map(|metadata| Write::merge(live, json!({ "metadata": metadata })).about("metadata"))
}
