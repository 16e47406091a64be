//! Judges the change of one CRD.

use marline_model::typed::{Crd, CrdSpec};
use marline_model::{Problem, Reason, SchemaChange, text};
use semver::Version;

use crate::Impact;

/// A release's CRD, and the one whose place it is to take.
pub struct Change<'a> {
    /// The CRD in the cluster, with its status.
    pub live: &'a Crd,
    /// The `spec` that the release gives it, or `None` if that is what it has.
    pub spec: Option<&'a CrdSpec>,
    pub conversion: Conversion,
    pub release: Owner,
    /// The other operators that own the CRD.
    pub others: Vec<Owner>,
    /// The name of the release's CSV.
    pub csv: &'a str,
    /// An admin overrules the checks of its schemas.
    pub is_forced: bool,
}

/// What becomes of a CRD's conversion webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// It has none once the release is installed, nor one that a CSV declared before.
    None,
    /// It has one once the release is installed.
    Webhook,
    /// The release no longer declares the one that it has.
    Dropped,
    /// The release declares one, and the CRD has a working one of someone else's, which calls this.
    Conflict(String),
}

/// A CSV that owns the CRD.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// What a message calls it.
    pub name: String,
    pub package: String,
    pub version: Option<Version>,
    /// The versions of the CRD that it owns.
    pub crd_versions: Vec<String>,
}

/// All that an admin must know of a change. With a [`Reason::NotApplied`], the live CRD is to stay as it is.
///
/// `impact` is called for each schema that existing objects would newly be held to, and `has_no_objects` only where a
/// stored version is at stake.
pub fn judge(
    change: &Change,
    impact: impl Fn(&SchemaChange) -> Impact,
    has_no_objects: impl Fn() -> bool,
) -> Vec<Problem> {
    if let Conversion::Conflict(target) = &change.conversion {
        return vec![foreign_conversion(&change.live.key, target)];
    }
    let Some(spec) = change.spec else { return Vec::new() };
    // Version numbers of different packages say nothing about one another.
    let (same_package, other_packages): (Vec<_>, Vec<_>) =
        change.others.iter().partition(|other| other.package == change.release.package);
    if let Some(newer) = same_package.iter().find(|other| other.version > change.release.version) {
        return vec![change.left_to(newer)];
    }

    if let Some(refusal) =
        change.lost_version(spec).filter(|_| !has_no_objects()).or_else(|| change.unserved_version(spec))
    {
        return vec![refusal];
    }
    let mut findings = Vec::new();
    for schema in change.new_schemas(spec) {
        findings.extend(change.harm(&schema, impact(&schema.change)));
    }
    if !other_packages.is_empty() {
        let others = text::listing(other_packages.iter().map(|other| &other.name));
        let cause = format!("is owned by {others} too, of another package, and takes this release's definition");
        findings.push(change.finding(Reason::SharedCrdReplaced, cause, "check that both operators work with it"));
    }
    findings
}

/// `target` is what the CRD's conversion calls.
pub fn foreign_conversion(crd: impl ToString, target: &str) -> Problem {
    let cause = format!("has a conversion webhook at {target}, which belongs to something other than this operator");
    Problem::new(Reason::OwnerConflict, crd, cause, "to hand the CRD over, remove that webhook")
}

impl Change<'_> {
    pub(crate) fn finding(&self, reason: Reason, cause: impl Into<String>, fix: impl Into<String>) -> Problem {
        Problem::new(reason, &self.live.key, cause, fix)
    }

    /// An older release in a second namespace must not take a CRD back.
    fn left_to(&self, newer: &Owner) -> Problem {
        let shared = format!("is shared with {}, a newer release of this package", newer.name);
        let fix = "install that version here too";
        match self.release.crd_versions.iter().find(|version| !self.live.spec().serves(version)) {
            Some(lacking) => {
                self.finding(Reason::VersionNotServed, format!("{shared}, and no longer serves {lacking}"), fix)
            }
            None => self.finding(Reason::NotApplied, format!("{shared}, so this release's was not applied"), fix),
        }
    }

    /// A stored version that the release lacks stays in the CRD, unserved, since the API server demands that. Where it
    /// is unserved already and nothing converts, its objects are no worse off.
    fn lost_version(&self, spec: &CrdSpec) -> Option<Problem> {
        let (name, stored, live) = (self.live.name(), self.live.stored_versions(), self.live.spec());
        let storage = live.storage_version();
        let is_retired = |version: &str| {
            version != storage
                && !live.serves(version)
                && !live.has_conversion_webhook()
                && self.conversion == Conversion::None
        };
        let migrate = format!("run marline migrate {name}, which rewrites them as {storage}, then install again");
        let lost: Vec<_> =
            stored.clone().filter(|stored| spec.version(stored).is_none() && !is_retired(stored)).collect();
        let (cause, fix) = if !lost.is_empty() {
            let cause = format!(
                "would lose version {}, which is in its status.storedVersions, so objects may be stored in it",
                text::listing(&lost)
            );
            let other_way = format!(
                "first install a release that has both versions and stores the new one, then run marline migrate \
                 {name}; if there is no such release, save its objects and delete them"
            );
            (cause, if lost.contains(&storage) { other_way } else { migrate })
        } else if self.conversion == Conversion::Dropped && stored.len() > 1 {
            (
                format!("would lose its conversion webhook while objects are stored as {}", text::listing(stored)),
                migrate,
            )
        } else {
            return None;
        };
        Some(self.finding(Reason::StoredVersionLost, cause, fix))
    }

    fn unserved_version(&self, spec: &CrdSpec) -> Option<Problem> {
        self.others.iter().find_map(|other| {
            let version = other.crd_versions.iter().find(|version| !spec.serves(version))?;
            let cause = format!("would stop serving {version}, which {} owns", other.name);
            Some(self.finding(Reason::VersionNotServed, cause, "upgrade or remove that first"))
        })
    }
}
