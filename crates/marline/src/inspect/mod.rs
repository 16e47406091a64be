//! What `status`, `doctor` and `certs` share: a look at the cluster with the caller's rights, and their findings.

mod controller;
mod observed;
mod read;

use std::io::{self, Write};

use clap::builder::styling::AnsiColor;
use marline_model::text::printable;
use marline_model::{Problem, Reason};
use serde::Serialize;

pub use self::controller::Controller;
pub use self::observed::Observed;
pub use self::read::Read;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    /// The caller may not read what would tell.
    Unknown,
    /// It should clear by itself.
    Waiting,
    /// It works, but needs attention.
    Warning,
    Fault,
}

impl Health {
    /// A word of fixed width, in colour.
    pub fn mark(self) -> String {
        let (word, colour) = match self {
            Self::Ok => ("ok", AnsiColor::Green),
            Self::Unknown => ("?", AnsiColor::BrightBlack),
            Self::Waiting => ("wait", AnsiColor::Cyan),
            Self::Warning => ("warn", AnsiColor::Yellow),
            Self::Fault => ("FAULT", AnsiColor::Red),
        };
        let style = colour.on_default().bold();
        format!("{style}{word:5}{style:#}")
    }
}

/// A [`Problem`] with how bad it is, as it is printed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnosis {
    pub severity: Health,
    /// Text, since it may be quoted from a status that OLM wrote.
    pub reason: String,
    pub message: String,
    pub fix: String,
}

impl Diagnosis {
    pub fn new(severity: Health, problem: Problem) -> Self {
        Self { severity, reason: problem.reason.to_string(), message: problem.statement(), fix: problem.fix }
    }

    pub fn fault(reason: Reason, object: impl ToString, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Health::Fault, Problem::new(reason, object, cause, fix))
    }

    pub fn warning(reason: Reason, object: impl ToString, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Health::Warning, Problem::new(reason, object, cause, fix))
    }

    /// For standard error.
    pub fn line(&self) -> String {
        let word = if self.severity == Health::Fault { "fault" } else { "warning" };
        format!("{word}: {} ({}); {}", self.message, self.reason, self.fix)
    }

    /// Two entries, safe to print. A message of several lines keeps them.
    pub fn describe(&self, indent: &str) -> String {
        let lines: Vec<_> = self.message.lines().map(printable).collect();
        let message = lines.join(&format!("\n{indent}       "));
        format!("{indent}Cause: {message} ({})\n{indent}Fix:   {}\n", printable(&self.reason), printable(&self.fix))
    }
}

pub fn count_faults(problems: &[Diagnosis]) -> usize {
    problems.iter().filter(|problem| problem.severity == Health::Fault).count()
}

/// Makes a command exit with 1, once it has named the faults.
pub fn fail_on(faults: usize) -> anyhow::Result<()> {
    match faults {
        0 => Ok(()),
        1 => anyhow::bail!("a fault was found"),
        _ => anyhow::bail!("{faults} faults were found"),
    }
}

/// Writes to standard output, without the colours unless it is a terminal and `NO_COLOR` is unset. False once the
/// reader has gone.
pub fn show(text: &str) -> io::Result<bool> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}
