//! A CSV's status and Events. The phase is worked out afresh by each plan, and never from the stored one.

use bundle_schema::api::RequirementStatus;
use k8s_openapi::jiff::Timestamp;
use marline_compat::Finding;
use serde_json::{Value, json};

use crate::json::{self, Json};
use crate::model::{Action, Kind, Object, Write};
use crate::names;

const HISTORY: usize = 20;
const MAX_MESSAGE: usize = 4096;
const MAX_EVENT_MESSAGE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Phase {
    Pending,
    Installing,
    Succeeded,
    Failed,
    Replacing,
    Deleting,
}

/// OLM's reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Reason {
    #[serde(rename = "APIServiceResourceIssue")]
    ApiServiceResourceIssue,
    BeingReplaced,
    #[serde(rename = "CannotModifyStaticOperatorGroupProvidedAPIs")]
    CannotModifyStaticGroup,
    ComponentUnhealthy,
    InstallCheckFailed,
    InstallComponentFailed,
    InstallComponentFailedNoRetry,
    InstallSucceeded,
    InstallWaiting,
    InterOperatorGroupOwnerConflict,
    InvalidInstallModes,
    InvalidInstallStrategy,
    InvalidWebhookDescription,
    NeedsCertRotation,
    NoOperatorGroup,
    NoTargetNamespaces,
    OperatorConditionNotUpgradeable,
    OwnerConflict,
    Replaced,
    RequirementsNotMet,
    TooManyOperatorGroups,
    UnsupportedOperatorGroup,
    WaitingOnCleanup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PhaseStatus {
    pub phase: Phase,
    pub reason: Reason,
    pub message: String,
}

impl PhaseStatus {
    pub fn new(phase: Phase, reason: Reason, message: impl Into<String>) -> Self {
        Self { phase, reason, message: message.into() }
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Phase::Failed, reason, message)
    }

    pub fn installing(message: impl Into<String>) -> Self {
        Self::new(Phase::Installing, Reason::InstallWaiting, message)
    }

    pub fn succeeded() -> Self {
        Self::new(Phase::Succeeded, Reason::InstallSucceeded, "install strategy completed with no errors")
    }
}

/// A write that could not be made.
#[derive(Clone, Debug)]
pub enum WriteFailure {
    Refused { write: String, message: String, forbidden: bool, optional: bool },
    Contested { object: String, field: String, other_manager: String },
}

#[derive(Clone, Debug)]
pub struct Report {
    pub phase_status: PhaseStatus,
    /// What the admin should know, though it does not change the phase.
    pub notices: Vec<String>,
    /// What was found when the release was installed. Each is in the message, and has an Event of its own.
    pub findings: Vec<Finding>,
    pub requirements: Vec<RequirementStatus>,
    pub certs_last_updated: Option<Timestamp>,
    pub certs_rotate_at: Option<Timestamp>,
}

impl From<PhaseStatus> for Report {
    fn from(phase_status: PhaseStatus) -> Self {
        let (notices, findings, requirements) = Default::default();
        Self { phase_status, notices, findings, requirements, certs_last_updated: None, certs_rotate_at: None }
    }
}

impl Report {
    pub fn noting(mut self, write_failures: &[WriteFailure]) -> Self {
        // Backwards, so that the first refusal has the last word.
        for write_failure in write_failures.iter().rev() {
            match write_failure {
                WriteFailure::Refused { write, message, forbidden, optional: false }
                    if self.phase_status.phase != Phase::Deleting =>
                {
                    let reason =
                        if *forbidden { Reason::InstallComponentFailedNoRetry } else { Reason::InstallComponentFailed };
                    self.phase_status = PhaseStatus::failed(reason, format!("cannot {write}: {message}"));
                }
                _ => {}
            }
        }
        let noted = write_failures.iter().filter_map(|write_failure| match write_failure {
            WriteFailure::Refused { write, message, optional, .. } => {
                (*optional || self.phase_status.phase == Phase::Deleting).then(|| format!("cannot {write}: {message}"))
            }
            WriteFailure::Contested { object, field, other_manager } => Some(format!(
                "field manager {other_manager:?} keeps changing {field} of {object}, so marline repairs it less often; \
                 stop that manager from writing it"
            )),
        });
        let noted: Vec<_> = noted.take(3).collect();
        self.notices.extend(noted);
        self
    }

    /// The status write, with its Event, unless `csv` says the same already.
    pub fn write(&self, csv: &Object, now: Timestamp) -> Option<Write> {
        let PhaseStatus { phase, reason, message } = &self.phase_status;
        let findings: Vec<_> = self.findings.iter().map(Finding::to_string).collect();
        let message =
            shorten(&[std::slice::from_ref(message), &self.notices, &findings].concat().join("; "), MAX_MESSAGE);
        let old = &csv["status"];
        let mut status = json!({
            "phase": phase, "reason": reason, "message": message,
            "requirementStatus": (!self.requirements.is_empty()).then_some(&self.requirements),
            "certsLastUpdated": self.certs_last_updated.map(json::time),
            "certsRotateAt": self.certs_rotate_at.map(json::time),
        });
        if old.includes(&status) {
            return None;
        }

        let is_same = |field: &str| old[field] == status[field];
        let is_transition = !is_same("phase") || !is_same("reason");
        let is_news = is_transition || !is_same("message");
        let since = old["lastTransitionTime"].time().filter(|_| is_same("phase")).unwrap_or(now);
        let times = json!({ "lastUpdateTime": json::time(now), "lastTransitionTime": json::time(since) });
        let mut history = old["conditions"].items().to_vec();
        if is_transition {
            let mut entry = json!({ "phase": phase, "reason": reason, "message": message });
            entry.extend(&times);
            history.push(entry);
        }
        status.extend(&times);
        status["conditions"] = history[history.len().saturating_sub(HISTORY)..].into();
        json::drop_nulls(&mut status);

        let is_warning = *phase == Phase::Failed || !self.notices.is_empty() || *reason == Reason::NeedsCertRotation;
        let change = is_news.then(|| event(csv, is_warning, status["reason"].text(), &message, now));
        let found = finding_events(csv, &self.findings, old["message"].text(), now);
        Some(Write::to(csv, Action::Status(status)).with_events(change.into_iter().chain(found)))
    }
}

/// An Event for each finding that is not among what a status has `said` already.
pub fn finding_events(about: &Object, findings: &[Finding], said: &str, now: Timestamp) -> Vec<Object> {
    let news = findings.iter().filter(|finding| !said.contains(&format!("{} {}", finding.object, finding.cause)));
    news.map(|finding| event(about, true, &finding.reason.to_string(), &finding.to_string(), now)).collect()
}

pub fn event(about: &Object, is_warning: bool, reason: &str, message: &str, now: Timestamp) -> Object {
    let namespace = if about.key.kind.namespaced { about.namespace() } else { "default" };
    let suffix = format!("{:x}{:.4}", now.as_nanosecond(), names::fnv(message));
    let body = json!({
        "involvedObject": {
            "apiVersion": about["apiVersion"], "kind": about["kind"],
            "namespace": about.namespace(), "name": about.name(), "uid": about.uid(),
        },
        "type": if is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": shorten(message, MAX_EVENT_MESSAGE),
        "source": { "component": names::MANAGER },
        "count": 1, "firstTimestamp": json::time(now), "lastTimestamp": json::time(now),
    });
    Object::at(Kind::EVENT.key(namespace, &names::with_hash(about.name(), &suffix, 200)), body)
}

/// An entry for `status.conditions` that keeps its time while its status does.
pub fn condition(live: &Object, type_: &str, holds: bool, reason: &str, message: &str, now: Timestamp) -> Value {
    let since = live.condition(type_)["lastTransitionTime"].time().filter(|_| live.holds(type_) == holds);
    json!({
        "type": type_, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message,
        "lastTransitionTime": json::time(since.unwrap_or(now)),
    })
}

/// `text`, cut to `limit` bytes.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(limit - 3)]) }
}
