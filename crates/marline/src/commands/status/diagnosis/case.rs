//! All that was read about one operator, and how a status that the controller wrote is quoted.

use k8s_openapi::jiff::SignedDuration;
use marline_model::{Kind, Object, Reason};

use crate::commands::doctor::Check;
use crate::commands::status::advice;
use crate::commands::status::operator::Operator;
use crate::inspect::{Controller, Diagnosis, Health, Observed};

/// A running controller has written a status by then.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(10);

pub struct Case<'a> {
    pub operator: &'a Operator<'a>,
    pub observed: &'a Observed,
    pub controller: &'a Controller,
    pub checks: &'a [Check],
}

impl Case<'_> {
    /// For a status that only the controller updates. If none is running, that is reported as the cause.
    pub fn quote(&self, severity: Health, reason: impl AsRef<str>, about: &Object, message: &str) -> Diagnosis {
        let (reason, message) = (reason.as_ref(), format!("{}: {message}", about.key));
        let fix = match (self.controller, about.key.kind) {
            (Controller::Stopped(_), _) => {
                let cause = format!("is not running, and has left {message}");
                return Diagnosis::fault(
                    Reason::ControllerNotRunning,
                    "marline's controller",
                    cause,
                    Controller::START,
                );
            }
            // An InstallPlan's reasons have the names of a CSV's, and not their meaning.
            (_, Kind::INSTALL_PLAN) => advice::RETRIED.into(),
            // OLM gives a failing catalog no reason.
            (_, Kind::CATALOG_SOURCE) if severity == Health::Fault => {
                advice::fix(Some(Reason::RegistryServerError), self.operator)
            }
            _ => advice::fix(reason.parse().ok(), self.operator),
        };
        Diagnosis { severity, reason: reason.into(), message, fix }
    }

    pub fn unreported(&self, object: &Object) -> Diagnosis {
        let is_unseen = matches!(self.controller, Controller::Absent | Controller::Unknown);
        if is_unseen && self.observed.now.duration_since(object.created()) > FIRST_REPORT {
            let cause = "has no status, so no controller seems to be running";
            return Diagnosis::fault(Reason::ControllerNotRunning, &object.key, cause, Controller::START);
        }
        self.quote(Health::Waiting, Reason::NotReported, object, "it has no status yet")
    }
}
