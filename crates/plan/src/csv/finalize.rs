//! A CSV that is being deleted. With a relative left it hands its objects over; else it is an uninstall.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::lineage::is_owned_by;
use super::preconditions::{self, Preconditions};
use super::{Pass, conversion, pods};
use crate::json::Json;
use crate::model::{Kind, Object, Write};
use crate::render::{admission, permissions};
use crate::status::{self, Phase, PhaseStatus, Reason, Report};
use crate::{group, names, record};

/// Pods keep their permissions while they shut down, but one on a dead node must not hold the CSV for ever.
const SHUTDOWN_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

impl<'a> Pass<'a, '_> {
    pub(super) fn finalize(&mut self) -> Option<Report> {
        if !self.csv.has_finalizer(names::FINALIZER) {
            return None;
        }
        let phase_status = match self.successor() {
            Some(successor) => self.transfer_ownership(successor),
            None => self.uninstall(),
        };
        Some(phase_status.into())
    }

    fn uninstall(&mut self) -> PhaseStatus {
        let waiting = |message: &str| PhaseStatus::new(Phase::Deleting, Reason::WaitingOnCleanup, message);
        let warning = self.unregister();
        if !self.plan.writes.is_empty() {
            return waiting("removing the operator's webhooks");
        }

        let workloads = Kind::WORKLOADS.map(|kind| self.lineage.objects(kind, self.view)).concat();
        if workloads.iter().any(|workload| !workload.is_deleting()) {
            self.confirm_unregistered();
        }
        self.write(workloads.into_iter().filter_map(Write::delete));
        let releases = self.lineage.members.clone();
        let deadline = self.reported_at(Reason::WaitingOnCleanup) + SHUTDOWN_PATIENCE;
        if self.awaits_pods_of(&releases, Some(deadline)) || !self.plan.writes.is_empty() {
            return waiting("waiting for the operator's pods to stop");
        }

        let (secrets, mut others): (Vec<_>, Vec<_>) =
            self.owned_objects().into_iter().partition(|object| object.key.kind == Kind::SECRET);
        // OLM's binding in kube-system has no owner, and is found through the Secret.
        others.extend(
            self.live_services()
                .iter()
                .flat_map(|service| self.olm_bindings(service))
                .filter(|binding| !is_owned_by(binding, self.csv)),
        );
        self.dispose(&others);
        if self.plan.writes.is_empty() {
            self.dispose(&secrets);
        }
        if self.plan.writes.is_empty() {
            self.release(warning);
        }
        waiting("removing the operator's objects")
    }

    /// When marline reported this stage of the deletion. Patience counts from then, so an outage uses none up.
    pub(super) fn reported_at(&self, reason: Reason) -> Timestamp {
        let latest = self.csv["status"]["conditions"].items().last();
        let reported = latest.filter(|entry| entry["phase"] == "Deleting" && entry["reason"] == json!(reason));
        reported.and_then(|entry| entry["lastUpdateTime"].time()).unwrap_or(self.now)
    }

    /// Whether pods of these releases are left and worth waiting for. One that has not been told to stop has until
    /// `deadline`, if there is one.
    pub(super) fn awaits_pods_of(&mut self, releases: &[&Object], deadline: Option<Timestamp>) -> bool {
        let is_theirs = |pod: &&Object| {
            pod.controller().is_some() && releases.iter().any(|csv| csv.name() == pods::release_of(pod))
        };
        let Some(pods) = pods::running(self.namespace(), self.view) else { return true };
        let awaits = pods.into_iter().filter(is_theirs).any(|pod| {
            let stopping = pod["metadata"]["deletionTimestamp"].time().map(|at| at + SHUTDOWN_PATIENCE);
            stopping.or(deadline).is_none_or(|deadline| !self.plan.has_come(deadline, self.now))
        });
        if !awaits {
            self.confirm_pods();
        }
        awaits
    }

    /// Takes the operator out of the API server's path. Returns why a conversion has to stay, if one does.
    pub(super) fn unregister(&mut self) -> Option<Object> {
        self.write(self.registrations().into_iter().filter_map(Write::delete));
        let mut warning = None;
        if self.plan.writes.is_empty() {
            for crd in self.converted_crds() {
                // No Event can be made in a namespace that is terminating.
                let about = if self.is_namespace_terminating() { crd } else { self.csv };
                match conversion::switch_off(crd) {
                    Ok(write) => self.write([write]),
                    Err(why) => warning = Some(status::event(about, true, "ConversionKept", &why, self.now)),
                }
            }
        }
        if !self.plan.writes.is_empty() {
            self.pause();
        }
        warning
    }

    /// A webhook whose creation was never answered, and that no watch has reported yet, must not outlive its pods. Nor
    /// may a conversion whose objects have just been migrated.
    fn confirm_unregistered(&self) {
        self.converted_crds().iter().for_each(|crd| self.view.confirm(&crd.key));
        let releases =
            self.lineage.members.iter().filter_map(|csv| Preconditions::of(csv, &self.lineage, self.view).release);
        for release in releases {
            release
                .admission_webhooks()
                .for_each(|webhook| self.view.confirm(&admission::key(self.namespace(), webhook)));
        }
    }

    /// Watches may not have reported all the RBAC and CRDs of a CSV that is deleted soon after it was made. Its age
    /// does not tell, since clocks jump.
    fn confirm_installed_parts(&self) {
        let webhooks = self.csv["spec"]["webhookdefinitions"].items().iter();
        webhooks
            .flat_map(|webhook| webhook["conversionCRDs"].texts())
            .for_each(|crd| self.view.confirm(&Kind::CRD.named(crd)));
        // The group may be unreported too, so these are the rights that any group could call for.
        let mut rights = record::objects(self.csv, self.view).unwrap_or_default();
        if let Ok(csv) = preconditions::read(self.csv, self.view) {
            rights.extend(
                permissions::render(&csv, &self.owner, &group::Targets::All).into_iter().map(|right| right.key),
            );
        }
        rights.retain(|key| Kind::RBAC.contains(&key.kind) && !key.kind.namespaced);
        rights.iter().for_each(|key| self.view.confirm(key));
    }

    pub(super) fn release(&mut self, event: Option<Object>) {
        self.confirm_installed_parts();
        self.end_record();
        if !self.plan.writes.is_empty() {
            return;
        }
        let others: Vec<_> =
            self.csv["metadata"]["finalizers"].texts().filter(|finalizer| *finalizer != names::FINALIZER).collect();
        let write = Write::merge(self.csv, json!({ "metadata": { "finalizers": others } })).about("finalizer");
        self.write([write.with_events(event)]);
    }
}
