//! The steps for an operator's last CSV once it is being deleted, in order. Each begins when the one before is done.

use marline_model::status::{self, PhaseStatus, Report};
use marline_model::typed::{Crd, Workload};
use marline_model::{Kind, Object, Phase, Reason, Write};
use marline_render::admission;

use super::disposal;
use super::finalizer::{self, SHUTDOWN_PATIENCE};
use super::observed::Observed;
use super::preconditions::Preconditions;
use super::step::Step;
use crate::{conversion, lineage};

pub fn step(observed: &Observed) -> (Step, Report) {
    let doing =
        |step, message: &str| (step, PhaseStatus::new(Phase::Deleting, Reason::WaitingOnCleanup, message).into());
    let (unregistering, warning) = unregister(observed);
    if !unregistering.is_done() {
        return doing(unregistering, "removing the operator's webhooks");
    }
    let stopping = stop_pods(observed);
    if !stopping.is_done() {
        return doing(stopping, "waiting for the operator's pods to stop");
    }
    doing(delete_objects(observed).then(|| finalizer::remove(observed, warning)), "removing the operator's objects")
}

/// Takes the operator out of the API server's path. Also returns an Event for a conversion that has to stay.
pub fn unregister(observed: &Observed) -> (Step, Option<Object>) {
    let mut warning = None;
    let step = Step::of(observed.registrations().into_iter().filter_map(Write::delete)).then(|| {
        let switch_off = |crd: &Crd| {
            // No Event can be made in a namespace that is terminating.
            let about: &Object = if observed.is_namespace_terminating() { crd } else { observed.csv };
            conversion::switch_off(crd)
                .inspect_err(|kept| warning = Some(status::warning(about, kept, observed.now())))
                .ok()
        };
        Step::of(observed.converted_crds().into_iter().filter_map(switch_off))
    });
    (Step { needs_pause: !step.is_done(), ..step }, warning)
}

fn stop_pods(observed: &Observed) -> Step {
    let deletions = Step::of(observed.owned::<Workload>().into_iter().filter_map(|workload| Write::delete(workload)));
    if !deletions.is_done() {
        confirm_unregistered(observed);
    }
    let deadline = finalizer::reported_at(observed, Reason::WaitingOnCleanup) + SHUTDOWN_PATIENCE;
    deletions.and(finalizer::await_pods(observed, &observed.lineage.members, Some(deadline)))
}

/// A webhook may exist that no watch has reported yet, if the answer to its creation was lost. It must not outlive its
/// pods. Nor may a conversion whose objects have just been migrated.
fn confirm_unregistered(observed: &Observed) {
    let Observed { view, lineage, .. } = observed;
    observed.converted_crds().iter().for_each(|crd| view.confirm(&crd.key));
    for release in lineage.members.iter().filter_map(|csv| Preconditions::of(csv, lineage, view).release) {
        release.admission_webhooks().for_each(|webhook| view.confirm(&admission::key(observed.namespace(), webhook)));
    }
}

/// Secrets go last: OLM's binding in `kube-system` has no owner, and is found through the Secret of its Service.
fn delete_objects(observed: &Observed) -> Step {
    let (secrets, mut others): (Vec<_>, Vec<_>) =
        disposal::owned_objects(observed).into_iter().partition(|object| object.key.kind == Kind::SECRET);
    let olms = observed.services().into_iter().flat_map(|service| observed.olm_bindings(&service));
    others.extend(olms.map(|binding| &**binding).filter(|binding| !lineage::is_owned_by(binding, observed.csv)));
    disposal::step(observed, &others).then(|| disposal::step(observed, &secrets))
}
