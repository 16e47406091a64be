//! A problem in a bundle or catalog: what it is, where it is, and how to fix it.

use std::fmt;
use std::path::PathBuf;

/// Findings quote their input, and one long name may be quoted by thousands of them.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_FINDINGS: usize = 10_000;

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
        let (field, message) = (shortened(field), shortened(message));
        Self { severity: Severity::Error, code, file: None, line: None, field, message, fix: String::new() }
    }

    pub fn warning(code: &'static str, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, field, message) }
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: shortened(fix), ..self }
    }

    #[must_use]
    pub fn in_file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// Says what the message is about, as in "in olm.channel "stable", the name is missing".
    #[must_use]
    pub(crate) fn about(self, subject: &str) -> Self {
        let subject = &subject[..subject.floor_char_boundary(MAX_TEXT_BYTES / 2)];
        Self { message: shortened(format!("in {subject}, {}", self.message)), ..self }
    }

    /// Collects a limited number of errors, and as many warnings. A last warning counts the rest.
    pub fn collect(findings: impl Iterator<Item = Self>) -> Vec<Self> {
        let (mut kept, mut counts, mut left_out) = (Vec::new(), [0; 2], 0);
        for finding in findings {
            let count = &mut counts[usize::from(finding.is_error())];
            *count += 1;
            if *count <= MAX_FINDINGS { kept.push(finding) } else { left_out += 1 }
        }
        if left_out > 0 {
            let finding = Self::warning("too-many-findings", "", format!("{left_out} more findings are left out"));
            let file = kept.last().and_then(|last| last.file.clone());
            kept.push(Self { file, ..finding.fix("correct the others first") });
        }
        kept
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The message and the fix as one sentence.
    pub fn advice(&self) -> String {
        if self.fix.is_empty() { self.message.clone() } else { format!("{}; {}", self.message, self.fix) }
    }
}

fn shortened(text: impl Into<String>) -> String {
    let text = text.into();
    if text.len() <= MAX_TEXT_BYTES {
        text
    } else {
        format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)])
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
