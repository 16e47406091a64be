//! The active CSV's phase and message, from how far its objects have come.

use k8s_openapi::jiff::SignedDuration;
use marline_model::text;
use marline_pki::ServiceName;

use super::admission::Registered;
use super::certificates::Certificates;
use super::rollout::{self, Rollout};
use super::{Pass, conversion};
use crate::json::Json;
use crate::model::Kind;
use crate::render::{Release, apis};
use crate::status::{Phase, PhaseStatus, Reason, Report};

/// How long a new APIService may take to become available.
const API_PATIENCE: SignedDuration = SignedDuration::from_secs(30);

impl Pass<'_, '_> {
    pub(super) fn health(
        &mut self,
        release: &Release,
        rollout: &Rollout,
        registered: &Registered,
        are_crds_final: bool,
    ) -> PhaseStatus {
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
            return PhaseStatus::failed(
                Reason::InstallCheckFailed,
                explained(late, "did not roll out in time") + &way_out.unwrap_or_default(),
            );
        }
        if let Some(stuck) = coming().find(|workload| workload.trouble.is_some()) {
            return PhaseStatus::installing(explained(stuck, "is not ready"));
        }
        // The same words for every step, so that an install writes the status once and not once for each.
        let all = text::listing(rollout.workloads.iter().map(|workload| workload.wanted.name()));
        let waiting = PhaseStatus::installing(format!("waiting for the rollout of Deployment {all}"));
        if !rollout.is_established() {
            return waiting;
        }
        if let Some(down) = rollout.workloads.iter().find(|workload| !workload.live.is_some_and(rollout::has_pods)) {
            return PhaseStatus::failed(Reason::ComponentUnhealthy, explained(down, "is not available"));
        }
        if !self.lineage.before(self.csv).is_empty() && !rollout.are_old_pods_gone {
            return PhaseStatus::installing("waiting for the pods of the previous version to go");
        }
        if let Some(missing) = registered.missing.first() {
            return PhaseStatus::installing(format!(
                "waiting to register {missing}, until its certificate is trusted and its target namespaces are labelled"
            ));
        }
        if !are_crds_final {
            return waiting;
        }
        self.rolling_trouble(rollout);
        self.api_health(release).unwrap_or_else(PhaseStatus::succeeded)
    }

    fn rolling_trouble(&mut self, rollout: &Rollout) {
        let troubles = rollout.workloads.iter().filter_map(|workload| {
            Some(format!("Deployment {}: {}", workload.wanted.name(), workload.trouble.as_ref()?))
        });
        self.notices.extend(troubles);
    }

    fn api_health(&mut self, release: &Release) -> Option<PhaseStatus> {
        let owned = release.csv.spec.customresourcedefinitions.owned.iter();
        if let Some(why) =
            owned.filter_map(|crd| self.view.get(&Kind::CRD.named(&crd.name))).find_map(conversion::awaited_ca_bundle)
        {
            return Some(PhaseStatus::new(Phase::Pending, Reason::RequirementsNotMet, why));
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
            return Some(PhaseStatus::installing(format!("waiting for {} to become available", down.key)));
        }
        Some(PhaseStatus::failed(
            Reason::ApiServiceResourceIssue,
            format!("{} is not available: {why}; see the pods behind it", down.key),
        ))
    }

    pub(super) fn report(&mut self, mut phase_status: PhaseStatus, certificates: &Certificates) -> Report {
        for stall in certificates.values().filter_map(|certificate| certificate.stall.clone()) {
            if phase_status == PhaseStatus::succeeded() {
                phase_status = PhaseStatus::new(Phase::Succeeded, Reason::NeedsCertRotation, stall);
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
            ..phase_status.into()
        }
    }
}
