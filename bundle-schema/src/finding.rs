//! A problem in a bundle or catalog: what it is, where it is, and how to fix it.

use std::fmt;
use std::path::PathBuf;

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The input is invalid. A bundle with an error cannot be installed; in a catalog, the unaffected parts stay
    /// usable.
    Error,
    /// The input is usable, but its author should check it.
    Warning,
}

/// One flaw. It displays as `field: message; fix`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    /// Stable across releases, so that scripts can match on it.
    pub code: &'static str,
    pub file: Option<PathBuf>,
    /// Counted from 1.
    pub line: Option<usize>,
    /// A path such as `spec.webhookdefinitions[0].deploymentName`; empty for a whole file or object.
    pub field: String,
    pub message: String,
    pub fix: String,
}

impl Finding {
    pub fn error(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        let (field, message) = (field.into(), message.into());
        Self { severity: Severity::Error, code, file: None, line: None, field, message, fix: String::new() }
    }

    pub fn warning(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, field, message) }
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    #[must_use]
    pub fn in_file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The message and the fix as one sentence.
    pub fn advice(&self) -> String {
        if self.fix.is_empty() { self.message.clone() } else { format!("{}; {}", self.message, self.fix) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(out, "{}: ", self.field)?;
        }
        out.write_str(&self.advice())
    }
}
