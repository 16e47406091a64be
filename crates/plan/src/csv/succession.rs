//! A deleted CSV hands its objects to a relative: the newer one after an upgrade, the older one in a rollback.

use super::lineage::{self, is_owned_by};
use super::preconditions::Preconditions;
use super::rollout::INSTALL_TIMEOUT;
use super::{Pass, ownership, pods};
use crate::install::rollback;
use crate::json::Json;
use crate::model::{Kind, Object, Write};
use crate::render::backend::Parts;
use crate::status::{Phase, PhaseStatus, Reason};
use crate::{group, record};

impl<'a> Pass<'a, '_> {
    /// The relative that carries on. A newer CSV that never could run is none.
    pub(super) fn successor(&self) -> Option<&'a Object> {
        let successor = self.lineage.active(self.view, None).filter(|_| !self.is_namespace_terminating())?;
        let can_run = || {
            lineage::has_started(successor, self.view)
                || Preconditions::of(successor, &self.lineage, self.view).block.is_none()
        };
        (self.lineage.is_newer(self.csv, successor) || can_run()).then_some(successor)
    }

    pub(super) fn transfer_ownership(&mut self, successor: &'a Object) -> PhaseStatus {
        let is_rollback = self.lineage.is_newer(self.csv, successor);
        let message = if is_rollback {
            format!("rolling back to {}", successor.name())
        } else {
            format!("has been replaced by {}", successor.name())
        };
        let phase_status = PhaseStatus::new(Phase::Deleting, Reason::Replaced, message);
        // Without this link, a newer CSV that is being deleted too would take itself for the last one, and uninstall.
        let is_link = |member: &&Object| self.lineage.is_newer(member, self.csv);
        if !self.lineage.before(self.csv).is_empty() && self.lineage.members.iter().any(is_link) {
            return PhaseStatus {
                message: "stays until the upgrade that it is a part of has ended".into(),
                ..phase_status
            };
        }

        if is_rollback {
            let account = group::scoped_user(self.namespace(), self.view);
            let restores = rollback::restores(self.csv, self.view, rollback::Restorer::Controller);
            self.write(restores.writes.into_iter().map(|write| Write { account: account.clone(), ..write }));
            self.findings = restores.findings;
        }
        // A CSV that was applied by hand has no accounts and RBAC but the ones that it found.
        let listed = record::objects(successor, self.view);
        let inherits = |object: &Object| match &listed {
            _ if self.is_made_by_controller(object) || is_owned_by(object, successor) => true,
            Some(listed) => listed.contains(&object.key),
            None => !is_rollback,
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = self.owned_objects().into_iter().partition(|object| inherits(object));
        for object in kept {
            // A release that the successor is replacing would keep, in a further rollback, whatever names it as an owner.
            let is_controllers = self.is_made_by_controller(object);
            let owner = self.lineage.owner_with(successor, |older| is_controllers || is_owned_by(object, older));
            self.write(ownership::hand_over(object, &owner));
        }
        // This release's pods serve on, and need their rights, until the successor's have taken their place.
        let is_heir_stuck = matches!(successor["status"]["phase"].text(), "Failed" | "Pending");
        if is_heir_stuck && self.has_ready_pods() {
            let (successor, own) = (successor.name(), self.csv.name());
            let message =
                format!("{}, which is stuck, so the pods of {own} serve on; see {successor}", phase_status.message);
            return PhaseStatus { message, ..phase_status };
        }
        let deadline = is_heir_stuck.then(|| self.reported_at(phase_status.reason) + INSTALL_TIMEOUT);
        if self.may_start_pods() && deadline.is_none_or(|deadline| !self.plan.has_come(deadline, self.now))
            || self.awaits_pods_of(&[self.csv], deadline)
        {
            return phase_status;
        }
        if self.plan.writes.is_empty() {
            self.dispose_of_dropped(dropped);
        }
        if self.plan.writes.is_empty() && self.csv["status"]["phase"] == "Deleting" {
            self.release(None);
        }
        phase_status
    }

    fn may_start_pods(&self) -> bool {
        let deployments = self.lineage.objects(Kind::DEPLOYMENT, self.view);
        deployments.iter().any(|live| pods::release_of(&live["spec"]["template"]) == self.csv.name())
    }

    fn has_ready_pods(&self) -> bool {
        let is_own = |pod: &Object| pod.controller().is_some() && pods::release_of(pod) == self.csv.name();
        pods::running(self.namespace(), self.view)
            .unwrap_or_default()
            .iter()
            .any(|pod| is_own(pod) && pods::is_ready(pod))
    }

    fn is_made_by_controller(&self, object: &Object) -> bool {
        let is_part = |service: &String| {
            let Parts { service: key, secret, role, role_binding, delegator, reader } =
                Parts::of(self.namespace(), service);
            [key, secret, role, role_binding, delegator, reader].contains(&object.key)
                || Parts::olm_bindings(service).contains(&object.key)
        };
        Kind::REGISTRATIONS.contains(&object.key.kind)
            || Kind::WORKLOADS.contains(&object.key.kind)
            || self.live_services().iter().any(is_part)
    }
}
