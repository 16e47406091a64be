//! The active CSV's plan: the order of an install, an upgrade and a repair, and the phase that follows from it.

use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;
use marline_pki::ServiceName;

use super::admission::{Registered, Registering};
use super::certificates::Certificates;
use super::rollout::{self, Rollout};
use super::standing::{self, Standing};
use super::{Pass, conversion, lineage, pods};
use crate::install::rollback;
use crate::json::Json;
use crate::model::{Action, Kind, Object, Question, Write};
use crate::names;
use crate::render::{Release, apis};
use crate::status::{Phase, Reason, Report, Verdict};

/// How long a new APIService may take to become available.
const API_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl<'a> Pass<'a, '_> {
    pub(super) fn converge(&mut self, standing: &Standing) -> Report {
        let release = standing.release.as_ref().map(|release| (release, self.rollout(release)));
        let (verdict, certificates) = match (release, &standing.block) {
            (Some((release, rollout)), None) => self.install(release, &rollout),
            (Some((release, rollout)), Some(block)) if self.runs_as_written(&rollout, block) => {
                (block.clone(), self.install(release, &rollout).1)
            }
            // Nothing may be rolled out, but what runs must stay trusted.
            (_, block) => {
                let certificates = self.rotate(self.live_services());
                self.publish(&certificates);
                (block.clone().unwrap_or_else(Verdict::succeeded), certificates)
            }
        };
        self.report(verdict, &certificates)
    }

    /// Whether a blocked CSV was installed just as it reads now, so that a repair rolls out nothing new.
    fn runs_as_written(&self, rollout: &Rollout, block: &Verdict) -> bool {
        !matches!(block.reason, Reason::OwnerConflict | Reason::InterOperatorGroupOwnerConflict)
            && lineage::has_started(self.csv, self.view)
            && rollout.workloads.iter().all(|workload| workload.is_current)
    }

    fn install(&mut self, release: &Release, rollout: &Rollout<'a>) -> (Verdict, Certificates) {
        let backends = release.backends();
        let mut services: BTreeSet<String> = backends.iter().map(|backend| backend.service_name.clone()).collect();
        let unwanted: Vec<String> = self.live_services().difference(&services).cloned().collect();
        for service in &unwanted {
            if self.is_in_use(service) {
                services.insert(service.clone());
            } else {
                self.remove_backend(service);
            }
        }
        let older = self.older_release(release).filter(|_| !rollout.is_cut_over && self.runs_older_pods());
        // A renamed Deployment's old Service answers until the cut-over.
        let outgoing = older
            .iter()
            .flat_map(Release::backends)
            .filter(|old| unwanted.contains(&old.service_name) && services.contains(&old.service_name));
        for backend in outgoing.collect::<Vec<_>>() {
            self.ensure_backend(&backend, rollout);
        }
        let certificates = self.rotate(services);
        let mut is_prepared = true;
        for backend in &backends {
            is_prepared &= self.ensure_backend(backend, rollout);
        }

        is_prepared &= self.wire_conversions(release, older.as_ref(), &certificates);
        let registered =
            self.register(&Registering { release, older: older.as_ref(), rollout, certificates: &certificates });
        self.roll_out(rollout, &certificates, is_prepared, &registered.stale);
        self.retire_workloads(release, rollout);
        let are_crds_final = self.finish_crds(release, rollout);
        self.publish(&certificates);
        if registered.assumes_identity && !self.plan.writes.is_empty() {
            self.view.ask(Question::Identity);
        }

        let verdict = self.health(release, rollout, &registered, are_crds_final);
        if verdict.phase == Phase::Succeeded {
            self.keep_user_roles(release);
            self.narrow_access(release);
            self.finish_roles();
            self.report_missing(release);
            self.dismiss_predecessors();
        }
        (verdict, certificates)
    }

    /// The release that ran before this one, with this one's owners. A CSV is deleted once a later one has succeeded,
    /// so that is the oldest.
    fn older_release(&self, release: &Release) -> Option<Release> {
        let oldest = self.lineage.members.first().filter(|oldest| oldest.key != self.csv.key)?;
        let csv = standing::read(oldest, self.view).ok()?;
        Some(Release { csv, ..release.clone() })
    }

    /// Once they are gone, no setback of the new pods may point anything back at them.
    fn runs_older_pods(&self) -> bool {
        let is_older = |pod: &&Object| {
            let release = pods::release_of(pod);
            !pod.is_deleting()
                && release != self.csv.name()
                && self.lineage.members.iter().any(|csv| csv.name() == release)
        };
        pods::running(self.namespace(), self.view).is_none_or(|pods| pods.iter().any(is_older))
    }

    /// Pods of a new release start when all that they need is there, and no webhook is left that they do not serve.
    fn roll_out(&mut self, rollout: &Rollout, certificates: &Certificates, is_prepared: bool, stale: &[&Object]) {
        let mut starts = Vec::new();
        for workload in &rollout.workloads {
            let writes = self.deployment_writes(workload, certificates);
            if workload.is_current {
                self.write(writes);
            } else if is_prepared {
                starts.extend(writes);
            }
        }
        let mut removals: Vec<Write> = stale.iter().filter_map(|live| Write::delete(live)).collect();
        if removals.is_empty() {
            return self.write(starts);
        }
        if starts.iter().any(|write| write.action == Action::MergeManagers) {
            starts.retain(|write| write.action == Action::MergeManagers);
            return self.write(starts);
        }
        if is_prepared {
            starts.retain(|write| matches!(write.action, Action::Apply(_)));
            removals.iter_mut().for_each(|removal| removal.rehearse.clone_from(&starts));
            self.write(removals);
            self.pause();
        }
    }

    fn health(
        &mut self,
        release: &Release,
        rollout: &Rollout,
        registered: &Registered,
        are_crds_final: bool,
    ) -> Verdict {
        let explained = |workload: &rollout::Workload, what: &str| {
            let cause = workload.trouble.as_deref().unwrap_or("see its pods");
            format!("Deployment {} {what}: {cause}", workload.wanted.name())
        };
        let coming = || rollout.workloads.iter().filter(|workload| !workload.is_established);
        if let Some(late) = coming().find(|workload| workload.has_timed_out) {
            let way_out = self
                .lineage
                .before(self.csv)
                .first()
                .map(|old| format!("; marline rollback {} returns to {}", self.csv.name(), old.name()));
            return Verdict::failed(
                Reason::InstallCheckFailed,
                explained(late, "did not roll out in time") + &way_out.unwrap_or_default(),
            );
        }
        if let Some(stuck) = coming().find(|workload| workload.trouble.is_some()) {
            return Verdict::installing(explained(stuck, "is not ready"));
        }
        // The same words for every step, so that an install writes the status once and not once for each.
        let all = names::listing(rollout.workloads.iter().map(|workload| workload.wanted.name()));
        let waiting = Verdict::installing(format!("waiting for the rollout of Deployment {all}"));
        if !rollout.is_established() {
            return waiting;
        }
        if let Some(down) = rollout.workloads.iter().find(|workload| !workload.live.is_some_and(has_pods)) {
            return Verdict::failed(Reason::ComponentUnhealthy, explained(down, "is not available"));
        }
        if !self.lineage.before(self.csv).is_empty() && !rollout.are_old_pods_gone {
            return Verdict::installing("waiting for the pods of the previous version to go");
        }
        if let Some(missing) = registered.missing.first() {
            return Verdict::installing(format!(
                "waiting to register {missing}, until its certificate is trusted and its target namespaces are labelled"
            ));
        }
        if !are_crds_final {
            return waiting;
        }
        self.rolling_trouble(rollout);
        self.api_health(release).unwrap_or_else(Verdict::succeeded)
    }

    fn rolling_trouble(&mut self, rollout: &Rollout) {
        let troubles = rollout.workloads.iter().filter_map(|workload| {
            Some(format!("Deployment {}: {}", workload.wanted.name(), workload.trouble.as_ref()?))
        });
        self.notices.extend(troubles);
    }

    fn api_health(&mut self, release: &Release) -> Option<Verdict> {
        let owned = release.csv.spec.customresourcedefinitions.owned.iter();
        if let Some(why) =
            owned.filter_map(|crd| self.view.get(&Kind::CRD.named(&crd.name))).find_map(conversion::awaited_ca_bundle)
        {
            return Some(Verdict::new(Phase::Pending, Reason::RequirementsNotMet, why));
        }
        let mut live = release
            .csv
            .spec
            .apiservicedefinitions
            .owned
            .iter()
            .filter_map(|api| self.view.get(&apis::api_service_key(api)));
        let down = live.find(|live| !live.holds("Available"))?;
        let since = down.condition("Available")["lastTransitionTime"].time().unwrap_or(down.created());
        let why = down.condition("Available")["message"].text();
        let is_new = since.duration_since(down.created()).as_secs() < 2;
        if is_new && !self.plan.has_come(since + API_PATIENCE, self.now) {
            return Some(Verdict::installing(format!("waiting for {} to become available", down.key)));
        }
        Some(Verdict::failed(
            Reason::ApiServiceResourceIssue,
            format!("{} is not available: {why}; see the pods behind it", down.key),
        ))
    }

    /// The old CSVs go, oldest first, only after this one's success is on record.
    fn dismiss_predecessors(&mut self) {
        if self.csv["status"]["phase"] != "Succeeded" {
            return;
        }
        match self.lineage.members.first().filter(|oldest| oldest.key != self.csv.key) {
            Some(oldest) => self.write(Write::delete(oldest)),
            None => self.write(
                rollback::records(self.csv)
                    .iter()
                    .filter_map(|key| self.view.get(key))
                    .filter(|record| self.lineage.owns(record))
                    .filter_map(Write::delete)
                    .collect::<Vec<_>>(),
            ),
        }
    }

    fn report(&mut self, mut verdict: Verdict, certificates: &Certificates) -> Report {
        for stall in certificates.values().filter_map(|certificate| certificate.stall.clone()) {
            if verdict == Verdict::succeeded() {
                verdict = Verdict::new(Phase::Succeeded, Reason::NeedsCertRotation, stall);
            } else {
                self.notices.push(stall);
            }
        }
        let serving = || {
            certificates
                .iter()
                .filter_map(|(service, certificate)| Some((service, certificate.store.serving.as_ref()?)))
        };
        let rotations = serving().map(|(name, serving)| {
            self.policy.rotate_at(serving, ServiceName { name, namespace: self.csv.namespace() })
        });
        Report {
            certs_last_updated: serving().map(|(_, serving)| serving.issued_at()).max(),
            certs_rotate_at: rotations.min(),
            ..verdict.into()
        }
    }
}

/// Fewer pods than wanted, as while an autoscaler adds one, is no failure.
fn has_pods(deployment: &Object) -> bool {
    deployment["status"]["availableReplicas"].number() > 0 || deployment["spec"]["replicas"] == 0
}
