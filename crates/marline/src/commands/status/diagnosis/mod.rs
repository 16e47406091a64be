//! The one cause to act on first. A pure function of what was read.
//!
//! What the objects show by themselves is preferred to what a status reports, since that holds with no controller.

mod csv;
mod subscription;

use k8s_openapi::jiff::SignedDuration;
use marline_plan::model::{Kind, Object};

pub use self::subscription::catalog_state;
use super::advice;
use super::controller::Controller;
use super::operator::Operator;
use crate::commands::doctor::Check;
use crate::inspect::{Health, Observed, Problem};

/// A running controller has written a status by then.
const FIRST_REPORT: SignedDuration = SignedDuration::from_secs(10);

pub struct Case<'a> {
    pub operator: &'a Operator<'a>,
    pub observed: &'a Observed,
    pub controller: &'a Controller,
    pub checks: &'a [Check],
}

impl Case<'_> {
    pub fn cause(&self) -> Option<Problem> {
        let Some(csv) = self.operator.newest() else {
            return self.group_fault().or_else(|| self.of_subscription(self.operator.subscription?));
        };
        let found = self.of_csv(csv);
        let first = found.iter().find(|problem| problem.severity == Health::Fault).or(found.first()).cloned();
        // The operator runs, and only its next upgrade is at stake.
        first.or_else(|| {
            let problem = self.of_subscription(self.operator.subscription?)?;
            Some(Problem { severity: problem.severity.min(Health::Warning), ..problem })
        })
    }

    /// What only a controller can know or change. Without one, that is the cause to act on.
    fn reported(&self, severity: Health, reason: &str, about: &Object, message: &str) -> Problem {
        let message = format!("{}: {message}", about.key);
        match self.controller {
            Controller::Stopped(_) => {
                let message = format!("marline's controller is not running, and has left {message}");
                Problem::fault("ControllerNotRunning", message, advice::START_CONTROLLER)
            }
            // A plan's reasons have the names of a CSV's, and not their meaning.
            _ if about.key.kind == Kind::INSTALL_PLAN => Problem::new(severity, reason, message, advice::RETRIED),
            // Only the controller knows what a waiting pod lacks, and its sentence ends in the fix.
            _ => match message.split_once("; ").filter(|_| reason == "InstallWaiting" && severity == Health::Fault) {
                Some((cause, fix)) => Problem::new(severity, reason, cause, fix),
                None => Problem::new(severity, reason, message, advice::fix(reason, self.operator)),
            },
        }
    }

    fn unreported(&self, object: &Object) -> Problem {
        let is_overdue = self.observed.now.duration_since(object.created()) > FIRST_REPORT;
        if is_overdue && *self.controller == Controller::Unknown {
            let message = format!("{} has no status, so no controller seems to be running", object.key);
            return Problem::fault("ControllerNotRunning", message, advice::START_CONTROLLER);
        }
        self.reported(Health::Waiting, "NotReported", object, "it has no status yet")
    }
}
