//! A deleted CSV hands its objects to another of its lineage: the newer one after an upgrade, the older one in a
//! rollback.

use k8s_openapi::jiff::Timestamp;
use marline_model::status::{PhaseStatus, Report};
use marline_model::typed::{Csv, Deployment};
use marline_model::{Key, Kind, Object, Phase, Reason, Write};
use marline_render::backend::Parts;

use super::observed::Observed;
use super::rollout::INSTALL_TIMEOUT;
use super::step::Step;
use super::{disposal, finalizer, ownership};
use crate::install::rollback::{self, Restorer, Restores};
use crate::lineage::is_owned_by;
use crate::{group, record};

pub fn step<'a>(observed: &Observed<'a>, successor: &'a Csv) -> (Step, Report) {
    let Observed { view, csv, lineage, .. } = observed;
    let is_rollback = lineage.is_newer(csv, successor);
    let status = |message: String| Report::from(PhaseStatus::new(Phase::Deleting, Reason::Replaced, message));
    // A CSV in the middle links the others. Without it, a newer CSV that is being deleted too would take itself for the
    // operator's last, and uninstall.
    if !lineage.before(csv).is_empty() && lineage.members.iter().any(|member| lineage.is_newer(member, csv)) {
        return (Step::default(), status("stays until the upgrade that it is a part of has ended".into()));
    }
    let Restores { writes, findings } =
        if is_rollback { rollback::restores(csv, view, Restorer::Controller) } else { Restores::default() };
    let account = group::scoped_user(csv.namespace(), view);
    let restoring = Step::of(writes.into_iter().map(|write| Write { account: account.clone(), ..write }));
    let (handing_over, dropped) = hand_over(observed, successor, is_rollback);
    let step = restoring.or(handing_over);
    let message =
        format!("{} {}", if is_rollback { "rolling back to" } else { "has been replaced by" }, successor.name());

    // This release's pods serve on, and need their RBAC, until the successor's have taken their place.
    let is_successor_stuck = matches!(successor.phase(), Some(Phase::Failed | Phase::Pending));
    if is_successor_stuck && has_ready_pods(observed) {
        let message =
            format!("{message}, which is stuck, so the pods of {} serve on; see {}", csv.name(), successor.name());
        return (step, Report { findings, ..status(message) });
    }
    let deadline = is_successor_stuck.then(|| finalizer::reported_at(observed, Reason::Replaced) + INSTALL_TIMEOUT);
    let step = step
        .and(await_deployments(observed, deadline).then(|| finalizer::await_pods(observed, &[csv], deadline)))
        .then(|| disposal::of_dropped(observed, dropped))
        // The phase is written first, so that those who watch the CSV see why it went.
        .then(|| if csv.is_in(Phase::Deleting) { finalizer::remove(observed, None) } else { Step::default() });
    (step, Report { findings, ..status(message) })
}

/// The writes that make the successor the owner of what it inherits, and the objects that it does not inherit.
fn hand_over<'a>(observed: &Observed<'a>, successor: &Csv, is_rollback: bool) -> (Vec<Write>, Vec<&'a Object>) {
    let listed = record::objects(successor, observed.view);
    let parts: Vec<Key> =
        observed.services().iter().flat_map(|service| Parts::all(observed.namespace(), service)).collect();
    let is_controllers = |object: &Object| {
        Kind::REGISTRATIONS.contains(&object.key.kind)
            || Kind::WORKLOADS.contains(&object.key.kind)
            || parts.contains(&object.key)
    };
    let is_inherited = |object: &&Object| match &listed {
        _ if is_controllers(object) || is_owned_by(object, successor) => true,
        Some(listed) => listed.contains(&object.key),
        // A CSV that was applied by hand has no ServiceAccounts and RBAC but the ones that it found.
        None => !is_rollback,
    };
    let (inherited, dropped): (Vec<_>, Vec<_>) = disposal::owned_objects(observed).into_iter().partition(is_inherited);
    let writes = inherited.into_iter().filter_map(|object| {
        // An even older CSV becomes an owner only of what it has too, since a further rollback keeps all that it owns.
        let owner =
            observed.lineage.owner_with(successor, |older| is_controllers(object) || is_owned_by(object, older));
        ownership::hand_over(object, &owner)
    });
    (writes.collect(), dropped)
}

/// Waits, until `deadline` if there is one, while a Deployment could still start pods of this release.
fn await_deployments(observed: &Observed, deadline: Option<Timestamp>) -> Step {
    let own = observed.owned::<Deployment>().into_iter().find(|live| live.template().csv_name() == observed.csv.name());
    let awaited = own.filter(|_| deadline.is_none_or(|at| !observed.clock.has_passed(at)));
    Step::default().waiting_for(awaited.map(|live| &live.key))
}

fn has_ready_pods(observed: &Observed) -> bool {
    observed
        .pods()
        .into_iter()
        .flatten()
        .any(|pod| pod.controller().is_some() && pod.csv_name() == observed.csv.name() && pod.is_ready())
}
