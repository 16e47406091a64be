//! The ClusterRoles that give a cluster's users the operator's APIs.

use marline_model::typed::OwnerReference;
use marline_model::{Need, Object, Write, drift, names};
use marline_render::Release;

use super::observed::Observed;
use super::step::Step;

pub fn step(observed: &Observed, release: &Release) -> Step {
    let write = |wanted: Object| {
        let live = observed.view.get(&wanted.key);
        // Such a role is owned by its CRD or APIService, and has no CSV's labels. Any other of that name is not
        // marline's.
        let is_ours = live.is_none_or(|live| {
            let is_the_apis = |owner: &OwnerReference| wanted.owners().any(|api| api.name() == owner.name());
            live.labelled_owner().is_none()
                && (live.annotation(names::INTENT).is_some() || live.owners().any(is_the_apis))
        });
        // For each new ClusterRole, Kubernetes works out every aggregated one again. Amid many installs, creating them
        // together at the end saves most of that work.
        let need = if live.is_none() { Need::Deferrable } else { Need::Optional };
        let write = (is_ours && wanted.owners().len() > 0).then(|| drift::ensure(wanted, live))??;
        Some(Write { need, ..write })
    };
    Step::of(marline_render::user_roles::render(release, |key| observed.view.get(key)).into_iter().filter_map(write))
}
