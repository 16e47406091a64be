//! The active CSV's plan: the order of an install, an upgrade and a repair.

use std::collections::BTreeSet;

use super::admission::Registering;
use super::certificates::Certificates;
use super::preconditions::{self, Preconditions};
use super::rollout::Rollout;
use super::{Pass, lineage, pods};
use crate::install::rollback;
use crate::model::{Action, Object, Question, Write};
use crate::record::Record;
use crate::render::Release;
use crate::status::{Phase, PhaseStatus, Reason, Report};

impl<'a> Pass<'a, '_> {
    pub(super) fn converge(&mut self, preconditions: &Preconditions, record: &Record) -> Report {
        let release = preconditions.release.as_ref().map(|release| (release, self.rollout(release)));
        let (phase_status, certificates) = match (release, &preconditions.block) {
            (Some((release, rollout)), None) => self.install(release, record, &rollout),
            (Some((release, rollout)), Some(block)) if self.runs_as_written(&rollout, block) => {
                (block.clone(), self.install(release, record, &rollout).1)
            }
            // Nothing may be rolled out, but what runs must stay trusted.
            (_, block) => {
                let certificates = self.rotate(self.live_services());
                self.publish(&certificates);
                (block.clone().unwrap_or_else(PhaseStatus::succeeded), certificates)
            }
        };
        self.report(phase_status, &certificates)
    }

    /// Whether a blocked CSV was installed just as it reads now, so that a repair rolls out nothing new.
    fn runs_as_written(&self, rollout: &Rollout, block: &PhaseStatus) -> bool {
        !matches!(block.reason, Reason::OwnerConflict | Reason::InterOperatorGroupOwnerConflict)
            && lineage::has_started(self.csv, self.view)
            && rollout.workloads.iter().all(|workload| workload.is_current)
    }

    fn install(&mut self, release: &Release, record: &Record, rollout: &Rollout<'a>) -> (PhaseStatus, Certificates) {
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
        let older = (!rollout.is_cut_over && self.lineage.members[0].key != self.csv.key)
            .then(|| self.older_release(release))
            .flatten();
        // A renamed Deployment's old Service answers until the cut-over.
        let outgoing = older
            .iter()
            .flat_map(Release::backends)
            .filter(|old| unwanted.contains(&old.service_name) && services.contains(&old.service_name));
        for backend in outgoing.collect::<Vec<_>>() {
            self.ensure_backend(&backend, None, rollout);
        }
        let certificates = self.rotate(services);
        let mut is_prepared = true;
        for backend in &backends {
            is_prepared &= self.ensure_backend(backend, older.as_ref(), rollout);
        }

        is_prepared &= self.wire_conversions(release, older.as_ref(), rollout, &certificates);
        let registered =
            self.register(&Registering { release, older: older.as_ref(), rollout, certificates: &certificates });
        self.roll_out(rollout, &certificates, is_prepared, &registered.stale);
        self.retire_workloads(release, rollout);
        let are_crds_final = self.finish_crds(release, rollout);
        self.publish(&certificates);
        if registered.assumes_identity && !self.plan.writes.is_empty() {
            self.view.ask(Question::Identity);
        }
        if rollout.is_changing_release && !self.plan.writes.is_empty() {
            self.confirm_pods();
        }

        let phase_status = self.health(release, rollout, &registered, are_crds_final);
        if phase_status.phase == Phase::Succeeded {
            self.keep_user_roles(release);
            self.narrow_access(record, release);
            self.finish_roles();
            self.report_missing(release);
            self.dismiss_predecessors(record);
        }
        (phase_status, certificates)
    }

    /// The oldest release before this one that has pods, with this one's owners. Once the other releases' pods are on
    /// their way out, no failure of the new ones may point anything back at them.
    fn older_release(&self, release: &Release) -> Option<Release> {
        let members = &self.lineage.members;
        let mut others = pods::running(self.namespace(), self.view)?;
        others.retain(|pod| {
            let name = pods::release_of(pod);
            name != self.csv.name() && members.iter().any(|csv| csv.name() == name)
        });
        let has_pods = |csv: &&&Object| others.iter().any(|pod| pods::release_of(pod) == csv.name());
        let oldest = members.iter().take_while(|csv| csv.key != self.csv.key).find(has_pods)?;
        let csv =
            preconditions::read(oldest, self.view).ok().filter(|_| !others.iter().all(|pod| pod.is_deleting()))?;
        Some(Release { csv, ..release.clone() })
    }

    /// Pods of a new release start when all that they need is there, and no webhook is left that they do not serve.
    fn roll_out(&mut self, rollout: &Rollout<'a>, certificates: &Certificates, is_prepared: bool, stale: &[&Object]) {
        let mut starts = Vec::new();
        for workload in &rollout.workloads {
            let writes = self.deployment_writes(workload, rollout, certificates);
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
            removals.iter_mut().for_each(|removal| removal.dry_runs.clone_from(&starts));
            self.write(removals);
            self.pause();
        }
    }

    /// The old CSVs go, oldest first, only after this one's success is on record.
    fn dismiss_predecessors(&mut self, record: &Record) {
        if self.csv["status"]["phase"] != "Succeeded" {
            return;
        }
        match self.lineage.members.first().filter(|oldest| oldest.key != self.csv.key) {
            Some(oldest) => self.write(Write::delete(oldest)),
            None => {
                let keys = record.backups.iter().map(|backup| rollback::secret_key(&self.csv.key, backup));
                let backups = keys.filter_map(|key| self.view.get(&key)).filter(|secret| self.lineage.owns(secret));
                self.write(backups.filter_map(Write::delete).collect::<Vec<_>>());
            }
        }
    }
}
