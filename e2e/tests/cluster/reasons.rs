//! Every reason that the source can give is explained in the manual.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const MANUAL: &str = include_str!("../../../docs/troubleshooting.md");
/// Where reasons and conditions are written as strings.
const SOURCES: [&str; 7] = [
    "controller/src/catalog_store",
    "controller/src/reconcile",
    "marline/src/commands/doctor",
    "marline/src/commands/status",
    "plan/src/csv/certificates.rs",
    "plan/src/group",
    "subscription/src",
];
/// Words of the same shape that are something else.
const OTHERS: &str = "BundleSecret ConversionWebhook EndpointSlice ErrImage ExternalName ImagePull InstallReady \
                      InvalidImageName MutatingAdmissionWebhook NotPresent PodScheduled PresentNotAvailable \
                      PresentNotSatisfied ReplicaFailure ServiceAccount TechPreviewUnsafeFailForward \
                      ValidatingAdmissionWebhook";

/// Without its tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return entries.filter(|entry| !entry.ends_with("tests.rs")).map(|entry| code(&entry)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split("#[cfg(test)]\nmod tests {").next().unwrap().into()
}

/// Such as `NoOperatorGroup`.
fn is_code(word: &&str) -> bool {
    word.chars().all(|c| c.is_ascii_alphabetic())
        && word.starts_with(char::is_uppercase)
        && word.contains(char::is_lowercase)
        && word[1..].contains(char::is_uppercase)
}

#[test]
fn each_reason_is_in_the_manual() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates");
    let sources: String = SOURCES.iter().map(|source| code(&crates.join(source))).collect();
    let mut reasons: BTreeSet<&str> = sources.split('"').filter(is_code).collect();
    reasons.retain(|word| !OTHERS.split(' ').any(|other| other == *word));

    let status = code(&crates.join("plan/src/status.rs"));
    let variants = status.split_once("pub enum Reason {").unwrap().1.split_once('}').unwrap().0.split_terminator(",\n");
    reasons.extend(variants.map(|variant| variant.split('"').nth(1).unwrap_or(variant.trim())));

    assert!(["BeingReplaced", "ConstraintsNotSatisfiable", "NoEndpoints"].iter().all(|it| reasons.contains(it)));
    reasons.retain(|reason| !MANUAL.contains(&format!("`{reason}`")));
    assert!(reasons.is_empty(), "docs/troubleshooting.md lacks {reasons:?}; add what is no reason to OTHERS");
}
