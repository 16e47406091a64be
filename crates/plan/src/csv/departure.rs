//! A CSV that is being deleted. With a relative left it hands its objects over; else it is an uninstall.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::lineage::{self, is_owned_by};
use super::rollout::INSTALL_TIMEOUT;
use super::standing::Standing;
use super::{Pass, conversion, ownership, pods};
use crate::install::{inventory, rollback};
use crate::json::Json;
use crate::model::{Key, Kind, Object, Plan, Tag, View, Write};
use crate::render::backend::Parts;
use crate::render::{Owner, admission, permissions};
use crate::status::{self, Phase, Reason, Report, Verdict};
use crate::{group, names};

/// Pods keep their permissions while they shut down, but one on a dead node must not hold the CSV for ever.
const SHUTDOWN_PATIENCE: SignedDuration = SignedDuration::from_mins(2);

impl<'a> Pass<'a, '_> {
    pub(super) fn depart(&mut self) -> Option<Report> {
        if !self.csv.has_finalizer(names::FINALIZER) {
            return None;
        }
        let verdict = match self.heir() {
            Some(heir) => self.bequeath(heir),
            None => self.uninstall(),
        };
        Some(verdict.into())
    }

    /// The relative that carries on. A newer CSV that never could run is none.
    fn heir(&self) -> Option<&'a Object> {
        let heir = self.lineage.active(self.view, None).filter(|_| !self.is_namespace_terminating())?;
        let can_run =
            || lineage::has_started(heir, self.view) || Standing::of(heir, &self.lineage, self.view).block.is_none();
        (self.lineage.is_newer(self.csv, heir) || can_run()).then_some(heir)
    }

    fn bequeath(&mut self, heir: &'a Object) -> Verdict {
        let is_rollback = self.lineage.is_newer(self.csv, heir);
        let message = if is_rollback {
            format!("rolling back to {}", heir.name())
        } else {
            format!("has been replaced by {}", heir.name())
        };
        let verdict = Verdict::new(Phase::Deleting, Reason::Replaced, message);
        // Without this link, a newer CSV that is being deleted too would take itself for the last one, and uninstall.
        let is_link = |member: &&Object| self.lineage.is_newer(member, self.csv);
        if !self.lineage.before(self.csv).is_empty() && self.lineage.members.iter().any(is_link) {
            return Verdict { message: "stays until the upgrade that it is a part of has ended".into(), ..verdict };
        }

        if is_rollback {
            let account = group::scoped_user(self.namespace(), self.view);
            let restores = rollback::restores(self.csv, self.view, rollback::Restorer::Controller);
            self.write(restores.into_iter().map(|write| Write { account: account.clone(), ..write }));
        }
        // A CSV that was applied by hand has no accounts and RBAC but the ones that it found.
        let listed = inventory::of(heir);
        let inherits = |object: &Object| match &listed {
            _ if self.is_made_by_controller(object) || is_owned_by(object, heir) => true,
            Some(listed) => listed.contains(&object.key),
            None => !is_rollback,
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = self.belongings().into_iter().partition(|object| inherits(object));
        for object in kept {
            // A release that the heir is replacing would keep, in a further rollback, whatever names it as an owner.
            let is_controllers = self.is_made_by_controller(object);
            let owner = self.lineage.owner_with(heir, |older| is_controllers || is_owned_by(object, older));
            self.write(ownership::hand_over(object, &owner));
        }
        // In a rollback this release's pods serve on, and need their rights, until the heir's have taken their place.
        let is_heir_stuck = matches!(heir["status"]["phase"].text(), "Failed" | "Pending");
        if is_rollback && is_heir_stuck && self.is_called() {
            let (heir, own) = (heir.name(), self.csv.name());
            let message = format!("rolling back to {heir}, which is stuck, so the pods of {own} serve on; see {heir}");
            return Verdict { message, ..verdict };
        }
        if is_rollback && self.awaits_pods_of(&[self.csv], is_heir_stuck.then_some(INSTALL_TIMEOUT)) {
            return verdict;
        }
        if self.plan.writes.is_empty() {
            self.dispose(&dropped);
        }
        if self.plan.writes.is_empty() && self.csv["status"]["phase"] == "Deleting" {
            self.release(None);
        }
        verdict
    }

    fn uninstall(&mut self) -> Verdict {
        let waiting = |message: &str| Verdict::new(Phase::Deleting, Reason::WaitingOnCleanup, message);
        let warning = self.unregister();
        if !self.plan.writes.is_empty() {
            return waiting("removing the operator's webhooks");
        }

        let workloads = Kind::WORKLOADS.map(|kind| self.lineage.objects(kind, self.view)).concat();
        if !workloads.is_empty() {
            self.confirm_unregistered();
        }
        self.write(workloads.into_iter().filter_map(Write::delete));
        let releases = self.lineage.members.clone();
        if self.awaits_pods_of(&releases, Some(SHUTDOWN_PATIENCE)) || !self.plan.writes.is_empty() {
            return waiting("waiting for the operator's pods to stop");
        }

        let (secrets, mut others): (Vec<_>, Vec<_>) =
            self.belongings().into_iter().partition(|object| object.key.kind == Kind::SECRET);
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

    /// Whether a ready pod of this release is behind a webhook or an APIService.
    fn is_called(&self) -> bool {
        let is_own = |pod: &&Object| pods::release_of(pod) == self.csv.name();
        let mut services = self.live_services().into_iter();
        services.any(|service| !self.holders(&service).is_empty() && self.ready_behind(&service).iter().any(is_own))
    }

    /// Whether pods of these releases are left and worth waiting for. One that has not been told to stop gets
    /// `patience`, if there is a limit. It counts from when marline reported the deletion, so an outage uses none up.
    fn awaits_pods_of(&mut self, releases: &[&Object], patience: Option<SignedDuration>) -> bool {
        let is_theirs = |pod: &&Object| {
            pod.controller().is_some() && releases.iter().any(|csv| csv.name() == pods::release_of(pod))
        };
        let status = &self.csv["status"];
        let since = status["lastTransitionTime"].time().filter(|_| status["phase"] == "Deleting").unwrap_or(self.now);
        let Some(pods) = pods::running(self.namespace(), self.view) else { return true };
        pods.into_iter().filter(is_theirs).any(|pod| {
            let stopping = pod["metadata"]["deletionTimestamp"].time().map(|at| at + SHUTDOWN_PATIENCE);
            let deadline = stopping.or(patience.map(|patience| since + patience));
            deadline.is_none_or(|deadline| !self.plan.has_come(deadline, self.now))
        })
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

    /// All that is cached of what this CSV owns.
    fn belongings(&self) -> Vec<&'a Object> {
        let local =
            [Kind::SERVICE, Kind::SECRET, Kind::CONFIG_MAP, Kind::SERVICE_ACCOUNT, Kind::ROLE, Kind::ROLE_BINDING];
        let mut objects: Vec<_> =
            Kind::WORKLOADS.iter().chain(&local).flat_map(|kind| self.view.within(*kind, self.namespace())).collect();
        objects.retain(|object| is_owned_by(object, self.csv));
        let elsewhere =
            Kind::REGISTRATIONS.iter().chain(&Kind::RBAC).flat_map(|kind| self.view.labelled(*kind, &self.csv.key));
        objects.extend(elsewhere.filter(|object| object.namespace() != self.namespace()));
        objects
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

    /// Deletes objects, and those of the inventory that no cache holds and no garbage collector would remove. One that
    /// another operator uses too becomes that one's.
    fn dispose(&mut self, objects: &[&Object]) {
        let unwatched = inventory::of(self.csv)
            .unwrap_or_default()
            .into_iter()
            .filter(|key| !key.kind.namespaced && !inventory::is_watched(key.kind));
        let read = unwatched.filter_map(|key| self.view.whole(&key));
        let read: Vec<_> = read.filter(|live| is_owned_by(live, self.csv)).collect();

        // A tenant's list is only its word, and would be a way to claim what is another's.
        let is_trusted = |other: &&Object| {
            other.namespace() == self.namespace()
                || group::scoped_user(other.namespace(), self.view).is_none() && lineage::has_started(other, self.view)
        };
        let all = || objects.iter().copied().chain(&read);
        let used_by = |other: &Object| -> Vec<&Key> {
            let listed = inventory::of(other).unwrap_or_default();
            let used = all().filter(|object| listed.contains(&object.key) || is_owned_by(object, other));
            used.map(|object| &object.key).collect()
        };
        let others =
            self.view.matching(Kind::CSV, Tag::All, |other| !other.is_deleting() && !used_by(other).is_empty());
        let others: Vec<_> = others.into_iter().filter(is_trusted).map(|other| (other, used_by(other))).collect();
        for object in all() {
            let user = others.iter().find(|(_, used)| used.contains(&&object.key));
            self.write(match user {
                Some((other, _)) => ownership::hand_over(object, &Owner::of(other)),
                None => Write::delete(object),
            });
        }
    }

    /// A webhook whose creation was never answered, and that no watch has reported yet, must not outlive its pods.
    fn confirm_unregistered(&self) {
        let releases =
            self.lineage.members.iter().filter_map(|csv| Standing::of(csv, &self.lineage, self.view).release);
        for release in releases {
            release
                .admission_webhooks()
                .for_each(|webhook| self.view.confirm(&admission::key(self.namespace(), webhook)));
        }
    }

    /// Watches may not have reported all the RBAC and CRDs of a CSV that is deleted soon after it was made.
    fn confirm_installed_parts(&self) {
        let deleted = self.csv["metadata"]["deletionTimestamp"].time().unwrap_or_default();
        if deleted < self.csv.created() + INSTALL_TIMEOUT
            && let Some(release) = Standing::of(self.csv, &self.lineage, self.view).release
        {
            let rights = permissions::render(&release.csv, &release.owner, &release.membership.targets).into_iter();
            rights.filter(|right| !right.key.kind.namespaced).for_each(|right| self.view.confirm(&right.key));
            release.conversions().iter().for_each(|(crd, _)| self.view.confirm(&Kind::CRD.named(crd)));
        }
    }

    fn release(&mut self, event: Option<Object>) {
        self.confirm_installed_parts();
        let others: Vec<_> =
            self.csv["metadata"]["finalizers"].texts().filter(|finalizer| *finalizer != names::FINALIZER).collect();
        self.write([Write {
            event,
            ..Write::merge(self.csv, json!({ "metadata": { "finalizers": others } })).about("finalizer")
        }]);
    }
}

/// A CSV that went without its finalizer leaves webhooks that point at nothing.
pub fn after_the_fact(csv: &Key, view: &View) -> Plan {
    let mut plan = Plan::default();
    let mut left: Vec<_> = Kind::REGISTRATIONS.iter().flat_map(|kind| view.labelled(*kind, csv)).collect();
    // An installer makes its RBAC before the CSV, so of the bindings only the controller's own can be told to be left.
    let bindings =
        [Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING].into_iter().flat_map(|kind| view.labelled(kind, csv));
    left.extend(bindings.filter(|binding| {
        binding.name().contains("-service-") && binding.name().ends_with(&format!(":{}", csv.namespace))
    }));
    if left.is_empty() {
        return plan;
    }
    view.confirm(csv);
    // A relative takes them over instead.
    let is_relative = |other: &&Object| {
        other["spec"]["replaces"] == csv.name
            || view
                .within(Kind::DEPLOYMENT, &csv.namespace)
                .iter()
                .any(|live| live.is_labelled_for(csv) && is_owned_by(live, other))
    };
    let others = view.within(Kind::CSV, &csv.namespace);
    if others.iter().any(is_relative) {
        return plan;
    }
    let is_declared = |crd: &Object| {
        others
            .iter()
            .flat_map(|other| other["spec"]["webhookdefinitions"].items())
            .any(|webhook| webhook["conversionCRDs"].texts().any(|name| name == crd.name()))
    };
    let crds = view.tagged(Kind::CRD, Tag::Calls(csv.namespace.clone())).into_iter();
    plan.writes.extend(
        crds.filter(|crd| conversion::is_marked(crd) && !is_declared(crd))
            .filter_map(|crd| conversion::switch_off(crd).ok()),
    );
    if plan.writes.is_empty() {
        plan.writes.extend(left.into_iter().filter_map(Write::delete));
    }
    plan
}
