//! Judges the change of one CRD.

use marline_model::typed::{Crd, CrdSpec, CrdVersion};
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
/// `impact` is called for each schema that existing objects would newly be held to.
pub fn judge(change: &Change, impact: impl Fn(&SchemaChange) -> Impact) -> Vec<Problem> {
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

    if let Some(refusal) = change.lost_version(spec).or_else(|| change.unserved_version(spec)) {
        return vec![refusal];
    }
    let mut findings = Vec::new();
    for schema in change.schemas(spec) {
        findings.extend(change.harm(&schema, impact(&schema)));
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
    fn finding(&self, reason: Reason, cause: impl Into<String>, fix: impl Into<String>) -> Problem {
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

    fn lost_version(&self, spec: &CrdSpec) -> Option<Problem> {
        let (name, stored) = (self.live.name(), self.live.stored_versions());
        let storage = self.live.spec().storage_version();
        if let Some(lost) = stored.clone().find(|stored| spec.version(stored).is_none()) {
            let cause = format!(
                "would lose version {lost}, which is in its status.storedVersions, so objects may be stored in it"
            );
            let fix = if lost == storage {
                format!(
                    "first install a release that has both versions and stores the new one, then run marline migrate {name}"
                )
            } else {
                format!("run marline migrate {name}, which rewrites them as {storage}, then install again")
            };
            return Some(self.finding(Reason::StoredVersionLost, cause, fix));
        }
        let needs_conversion = stored.len() > 1 || spec.storage_version() != storage;
        (self.conversion == Conversion::Dropped && needs_conversion).then(|| {
            let cause =
                format!("would lose its conversion webhook while objects are stored as {}", text::listing(stored));
            let fix = format!("keep the webhook for one more release, and run marline migrate {name}");
            self.finding(Reason::StoredVersionLost, cause, fix)
        })
    }

    fn unserved_version(&self, spec: &CrdSpec) -> Option<Problem> {
        self.others.iter().find_map(|other| {
            let version = other.crd_versions.iter().find(|version| !spec.serves(version))?;
            let cause = format!("would stop serving {version}, which {} owns", other.name);
            Some(self.finding(Reason::VersionNotServed, cause, "upgrade or remove that first"))
        })
    }

    /// The schemas that objects would be held to for the first time, each with the version that shows those objects.
    fn schemas(&self, spec: &CrdSpec) -> Vec<SchemaChange> {
        let live = self.live.spec();
        let stored = live.version(live.storage_version());
        // With no conversion webhook, every version shows the stored objects as they are.
        let as_stored = stored
            .into_iter()
            .chain(live.versions())
            .find(|version| version.is_served())
            .filter(|_| self.conversion != Conversion::Webhook);
        // A CRD that was made before apiextensions.k8s.io/v1 may prune nothing, whatever its schemas say.
        let starts_pruning = live.preserves_unknown_fields() && !spec.preserves_unknown_fields();
        let mut pairs = Vec::new();
        for new in spec.versions() {
            let served_now = live.version(new.name()).filter(|old| old.is_served());
            pairs.extend(served_now.map(|old| (old, new)));
            let is_new_storage = new.is_storage() && (new.name() != live.storage_version() || served_now.is_none());
            if is_new_storage || served_now.is_none() && new.is_served() {
                pairs.extend(as_stored.map(|old| (old, new)));
            }
        }
        pairs.retain(|(old, new)| starts_pruning || old.schema() != new.schema());
        let change = |(old, new): (&CrdVersion, &CrdVersion)| SchemaChange {
            group: self.live.group().into(),
            plural: self.live.plural().into(),
            listed_version: old.name().into(),
            version: new.name().into(),
            old: old.schema().to_string(),
            new: new.schema().to_string(),
        };
        pairs.into_iter().map(change).collect()
    }

    fn harm(&self, schema: &SchemaChange, impact: Impact) -> Vec<Problem> {
        let new_schema = format!("has a new {} schema", schema.version);
        let mut findings = Vec::new();
        if let Some(why) = impact.error {
            let cause = format!("{new_schema}, which its objects could not be checked against: {why}");
            findings.push(self.finding(Reason::ObjectsUnchecked, cause, "put that right first"));
        }
        if let Some(objects) = impact.rejected.how_many() {
            let cause = format!("{new_schema} that rejects {objects}");
            let finding = self.finding(Reason::ObjectsRejected, cause, "correct or delete them first");
            findings.push(Problem { examples: impact.rejected.examples, ..finding });
        }
        if let Some(objects) = impact.pruned.how_many() {
            let cause = format!("{new_schema} that drops values from {objects}");
            let finding = self.finding(Reason::FieldsDropped, cause, "copy what you need of them first");
            findings.push(Problem { examples: impact.pruned.examples, fields: impact.fields, ..finding });
        }
        findings
    }
}
