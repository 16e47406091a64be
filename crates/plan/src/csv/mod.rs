//! The plan for one ClusterServiceVersion.
//!
//! CSVs that replace one another form a [`Lineage`], and one of them is *active*: it writes all the operator's
//! objects, and takes them from the others in place. An install, a repair, an upgrade and a rollback are all the same
//! thing, the active CSV converging.

mod access;
mod admission;
mod callers;
mod certificates;
mod companions;
mod converge;
pub mod conversion;
mod disposal;
mod finalize;
pub mod grants;
mod health;
mod leftovers;
pub mod lineage;
mod narrowing;
mod orphans;
mod ownership;
pub mod pods;
pub mod preconditions;
pub mod recording;
pub mod requirements;
mod rollout;
mod services;
mod succession;
mod workloads;

use std::cell::OnceCell;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_compat::Finding;
use marline_pki::Policy;
use serde_json::json;

use self::lineage::Lineage;
use self::preconditions::Preconditions;
use crate::json::Json;
use crate::model::{Key, Kind, Object, Plan, View, Write};
use crate::render::Owner;
use crate::status::{Phase, PhaseStatus, Reason, Report};
use crate::{group, names};

/// An installer writes the CSV last, but watches are not ordered across kinds. A new CSV gets this long for the rest
/// to be seen before anything is reported missing.
const GRACE: SignedDuration = SignedDuration::from_secs(2);

/// The longest that marline holds still so that API servers see a webhook go before its pods do.
const MAX_PAUSE: SignedDuration = SignedDuration::from_secs(1);

/// One look at one CSV.
struct Pass<'a, 'v> {
    view: &'v View<'a>,
    policy: &'v Policy,
    now: Timestamp,
    csv: &'a Object,
    lineage: Lineage<'a>,
    /// This CSV, and the ones that it is replacing.
    owner: Owner,
    plan: Plan,
    notices: Vec<String>,
    findings: Vec<Finding>,
    /// A first Deployment was made a moment ago, and the plan is made again soon.
    is_starting: bool,
    /// The lineage's registrations and converted CRDs.
    callers: OnceCell<Vec<&'a Object>>,
}

pub fn plan(key: &Key, view: &View, policy: &Policy, now: Timestamp) -> Plan {
    let Some(csv) = view.get(key) else { return orphans::plan(key, view) };
    if let Some(source) = csv
        .annotation(names::OPERATOR_NAMESPACE)
        .filter(|source| *source != key.namespace && csv["status"]["reason"] == "Copied")
    {
        // A copy that has lost its label must not be installed.
        let write = Write::merge(csv, json!({ "metadata": { "labels": { names::COPIED_FROM: source } } }));
        return Plan { writes: vec![write.about("metadata.labels")], ..Plan::default() };
    }
    let lineage = Lineage::of(csv, view);
    let owner = lineage.owner(csv);
    let (plan, notices, findings, is_starting, callers) = Default::default();
    let mut pass = Pass { view, policy, now, csv, lineage, owner, plan, notices, findings, is_starting, callers };

    let report = if csv.is_deleting() {
        pass.finalize()
    } else if pass.is_namespace_terminating() {
        pass.unregister();
        None
    } else {
        pass.live()
    };
    // How far an upgrade has come is told by its pods. A guess could undo a step that was taken before a restart.
    if view.awaits_pods(&key.namespace) && pass.lineage.members.len() > 1 {
        return Plan::default();
    }
    let Pass { mut plan, notices, findings, .. } = pass;
    plan.report =
        report.filter(|_| !view.awaits_pods(&key.namespace)).map(|report| Report { notices, findings, ..report });
    plan
}

impl Pass<'_, '_> {
    fn live(&mut self) -> Option<Report> {
        let preconditions = Preconditions::of(self.csv, &self.lineage, self.view);
        let record = self.keep_record(&preconditions);
        if let Some(write) = self.add_finalizer_and_annotations(&preconditions) {
            self.plan.writes.push(write);
            // Without the finalizer, nothing may be made that only it would remove.
            if !self.csv.has_finalizer(names::FINALIZER) {
                return Some(
                    PhaseStatus::new(Phase::Pending, Reason::RequirementsNotMet, "the finalizer is not set yet").into(),
                );
            }
        }
        let writes_as_marline = self.plan.writes.len();
        if preconditions.needs_polling {
            self.plan.wake(self.now + SignedDuration::from_secs(10));
        }

        let active = self.lineage.active(self.view, Some((self.csv, &preconditions)))?;
        self.keep_condition(&preconditions);
        let mut report = match &preconditions.block {
            _ if active.key == self.csv.key => self.converge(&preconditions, &record),
            Some(block) if self.lineage.is_newer(self.csv, active) => block.clone().into(),
            _ => PhaseStatus::new(
                Phase::Replacing,
                Reason::BeingReplaced,
                format!("being replaced by csv: {}", active.name()),
            )
            .into(),
        };
        self.restore_access(&record, &preconditions);

        let account = group::scoped_user(self.namespace(), self.view);
        self.plan.writes[writes_as_marline..].iter_mut().for_each(|write| write.make_as(account.as_deref()));

        let (is_new, age) = (self.csv["status"]["phase"].is_null(), self.now.duration_since(self.csv.created()));
        if is_new && preconditions.block.is_some() && age.abs() < GRACE {
            self.plan.wake(self.csv.created() + GRACE);
            return None;
        }
        // A quick install goes straight to Succeeded, which saves a write and an Event.
        if is_new && self.is_starting && report.phase_status.phase == Phase::Installing {
            return None;
        }
        report.requirements = preconditions.requirements;
        self.findings = record.findings;
        Some(report)
    }

    /// The finalizer, and the annotations that name the CSV's group.
    fn add_finalizer_and_annotations(&self, preconditions: &Preconditions) -> Option<Write> {
        let mut metadata = json!({});
        if !self.csv.has_finalizer(names::FINALIZER) {
            metadata["finalizers"] = self.csv["metadata"]["finalizers"].texts().chain([names::FINALIZER]).collect();
        }
        let annotations = preconditions.membership.as_ref().map(group::Membership::annotations);
        if let Some(annotations) = annotations.filter(|wanted| !self.csv["metadata"]["annotations"].includes(wanted)) {
            metadata["annotations"] = annotations;
        }
        // An admin's choice of scope outlasts an upgrade.
        let older = self.lineage.before(self.csv);
        let scope = older.last().and_then(|older| older.annotation(names::NAMESPACE_SELECTOR));
        if scope.is_some()
            && !self.csv.has_finalizer(names::FINALIZER)
            && self.csv.annotation(names::NAMESPACE_SELECTOR).is_none()
        {
            metadata["annotations"][names::NAMESPACE_SELECTOR] = json!(scope);
        }
        (metadata != json!({})).then(|| Write::merge(self.csv, json!({ "metadata": metadata })).about("metadata"))
    }

    fn namespace(&self) -> &str {
        self.csv.namespace()
    }

    fn is_namespace_terminating(&self) -> bool {
        self.view.get(&Kind::NAMESPACE.named(self.namespace())).is_some_and(Object::is_deleting)
    }

    fn write(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.plan.writes.extend(writes);
    }

    fn pause(&mut self) {
        self.plan.pause = self.policy.settle().min(MAX_PAUSE);
    }
}
