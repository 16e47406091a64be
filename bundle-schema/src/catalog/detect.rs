//! Detects whether a path holds a catalog or a bundle.

use std::fs::{self, File};
use std::path::Path;

use memchr::memmem;
use serde_json::Value;

use super::split::{Documents, Flaw};
use super::walk::Walk;
use crate::bundle::{has_manifest_extension, is_hidden};
use crate::{kinds, yaml};

const FILES_LOOKED_AT: usize = 1000;
const DOCUMENTS_LOOKED_AT: usize = 16;

/// Whether `path` holds a catalog, even a broken one. A path that is laid out like a bundle never counts as a catalog.
pub fn is_catalog(path: &Path) -> bool {
    if path.join("manifests").is_dir() || !Walk::new(path).take(FILES_LOOKED_AT).flatten().any(|file| has_mark(&file)) {
        return false;
    }
    let Ok(entries) = fs::read_dir(path) else { return !holds_csv(path) };
    let mut files = entries.flatten().map(|entry| entry.path());
    !files.any(|file| has_manifest_extension(&file) && !is_hidden(&file) && holds_csv(&file))
}

/// Whether the file looks like part of a catalog. This searches the text instead of parsing it, which is cheap and also
/// works on a document with a syntax error.
fn has_mark(file: &Path) -> bool {
    let Ok(input) = File::open(file) else { return false };
    Documents::new(input).take(DOCUMENTS_LOOKED_AT).any(|(_, document)| match document {
        Ok(bytes) => {
            let has = |word: &str| memmem::find(&bytes, word.as_bytes()).is_some();
            let is_package_file = has("packageName") && (has("currentCSV") || has("defaultChannel"));
            is_package_file || memmem::find_iter(&bytes, b"olm.").any(|at| ends_with_schema_key(&bytes[..at]))
        }
        Err(flaw) => matches!(flaw, Flaw::Sqlite),
    })
}

fn ends_with_schema_key(bytes: &[u8]) -> bool {
    let end = bytes.iter().rposition(|byte| !b"\"': \t\r\n".contains(byte)).map_or(0, |last| last + 1);
    bytes[end.saturating_sub(6)..end].eq_ignore_ascii_case(b"schema") && bytes[end..].contains(&b':')
}

fn holds_csv(file: &Path) -> bool {
    fn is_csv(value: &Value) -> bool {
        value["kind"] == kinds::CSV || value["items"].as_array().is_some_and(|items| items.iter().any(is_csv))
    }
    // The bundle reader refuses larger files, so they cannot make this path a bundle.
    let is_small = file.metadata().is_ok_and(|found| found.is_file() && found.len() <= yaml::MAX_BYTES as u64);
    let Some(input) = is_small.then(|| File::open(file).ok()).flatten() else { return false };
    let texts = Documents::new(input).filter_map(|(_, document)| String::from_utf8(document.ok()?).ok());
    let mut parsed = texts.filter(|text| text.contains(kinds::CSV)).flat_map(|text| yaml::parse(&text)).flatten();
    parsed.any(|document| is_csv(&document.value))
}
