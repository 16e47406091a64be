//! What was wrong with a catalog, and where.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Catalog, Text};
use crate::Finding;

const MAX_FINDINGS_PER_CODE: usize = 1000;
/// Messages are truncated to this length, because they quote names of any length and end up in the status of Kubernetes
/// objects.
const MAX_MESSAGE_BYTES: usize = 600;

/// Finding codes that mean that part of the catalog could not be read, so that packages may be missing.
const LOSSES: [&str; 11] = [
    "alias-bomb",
    "catalog-too-large",
    "file-too-large",
    "out-of-memory",
    "sqlite-index",
    "syntax",
    "temporary-file",
    "too-deep",
    "too-many-values",
    "unidentified-object",
    "unreadable",
];

/// The result of reading a catalog: the index of whatever could be parsed, and every problem that was found.
#[derive(Debug)]
pub struct CatalogReading {
    pub catalog: Catalog,
    /// Ordered by file and line.
    pub findings: Vec<Finding>,
}

impl CatalogReading {
    /// False when something could not be read or parsed, so that packages may be missing.
    pub fn is_whole(&self) -> bool {
        self.losses().next().is_none()
    }

    /// The findings that make [`CatalogReading::is_whole`] false.
    pub fn losses(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| is_loss(finding))
    }
}

pub(super) fn is_loss(finding: &Finding) -> bool {
    finding.is_error() && LOSSES.contains(&finding.code)
}

/// Where an object starts.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub file: Arc<Path>,
    pub line: Option<usize>,
}

impl Place {
    pub fn of(file: impl AsRef<Path>) -> Self {
        Self { file: file.as_ref().into(), line: None }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line: Some(line) }
    }

    pub fn locate(&self, finding: Finding) -> Finding {
        Finding { line: finding.line.or(self.line), ..finding.in_file(&*self.file) }
    }

    pub fn shown(&self) -> String {
        format!("{}{}", self.file.display(), self.line.map(|line| format!(":{line}")).unwrap_or_default())
    }

    pub fn stray(&self) -> Finding {
        let finding = Finding::error("stray-file", "", "this is no part of a catalog, and opm would refuse it");
        self.locate(finding.fix("remove it, or name it in .indexignore"))
    }

    pub fn not_stored(&self, error: &io::Error) -> Finding {
        let finding = Finding::error("temporary-file", "", format!("a temporary file cannot be used: {error}"));
        self.locate(finding.fix("make room in the folder that TMPDIR names, and let marline write there"))
    }
}

/// A finding as one sentence of bounded length, with its fix.
pub(super) fn sentence(finding: &Finding) -> Text {
    shortened(finding.clone()).advice().into()
}

fn shortened(mut finding: Finding) -> Finding {
    for text in [&mut finding.message, &mut finding.fix] {
        if text.len() > MAX_MESSAGE_BYTES {
            *text = format!("{}...", &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
    }
    finding
}

/// Collects findings. It keeps a limited number for each code, and only counts the rest.
#[derive(Debug, Default)]
pub(super) struct Report {
    findings: Vec<Finding>,
    counts: BTreeMap<(&'static str, bool), usize>,
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        let count = self.counts.entry((finding.code, finding.is_error())).or_default();
        *count += 1;
        if *count <= MAX_FINDINGS_PER_CODE {
            self.findings.push(shortened(finding));
        }
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.findings.sort_by(|a, b| (&a.file, a.line, a.severity).cmp(&(&b.file, b.line, b.severity)));
        for ((code, _), count) in self.counts.into_iter().filter(|(_, count)| *count > MAX_FINDINGS_PER_CODE) {
            let message = format!("{} more findings with the code {code} are left out", count - MAX_FINDINGS_PER_CODE);
            let file = self.findings.iter().rfind(|finding| finding.code == code).and_then(|last| last.file.clone());
            let finding = Finding::warning("too-many-findings", "", message).fix("correct those above first");
            self.findings.push(Finding { file, ..finding });
        }
        self.findings
    }
}
