//! Judges the change of one CRD.

use marline_model::json::Json;
use marline_model::text;
use semver::Version;
use serde_json::Value;

use crate::{Finding, Impact, Reason, SchemaChange};

/// A release's CRD, and the one whose place it is to take.
pub struct Change<'a> {
    /// The CRD in the cluster, with its status.
    pub live: &'a Value,
    /// The `spec` that the release gives it, or `None` if that is what it has.
    pub spec: Option<&'a Value>,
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
pub fn judge(change: &Change, impact: impl Fn(&SchemaChange) -> Impact) -> Vec<Finding> {
    if let Conversion::Conflict(target) = &change.conversion {
        return vec![Finding::foreign_conversion(change.object(), target)];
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

pub fn storage_version(spec: &Value) -> &str {
    let stored = spec["versions"].items().iter().find(|version| version["storage"] == true);
    stored.map_or("", |version| version["name"].text())
}

pub fn is_served(spec: &Value, version: &str) -> bool {
    spec["versions"].find("name", version)["served"] == true
}

impl Change<'_> {
    fn name(&self) -> &str {
        self.live["metadata"]["name"].text()
    }

    fn object(&self) -> String {
        format!("CustomResourceDefinition {}", self.name())
    }

    fn finding(&self, reason: Reason, cause: impl Into<String>, fix: impl Into<String>) -> Finding {
        Finding::new(reason, self.object(), cause, fix)
    }

    /// An older release in a second namespace must not take a CRD back.
    fn left_to(&self, newer: &Owner) -> Finding {
        let shared = format!("is shared with {}, a newer release of this package", newer.name);
        let fix = "install that version here too";
        match self.release.crd_versions.iter().find(|version| !is_served(&self.live["spec"], version)) {
            Some(lacking) => {
                self.finding(Reason::VersionNotServed, format!("{shared}, and no longer serves {lacking}"), fix)
            }
            None => self.finding(Reason::NotApplied, format!("{shared}, so this release's was not applied"), fix),
        }
    }

    fn lost_version(&self, spec: &Value) -> Option<Finding> {
        let (name, stored) = (self.name(), &self.live["status"]["storedVersions"]);
        let storage = storage_version(&self.live["spec"]);
        if let Some(lost) = stored.texts().find(|stored| spec["versions"].find("name", stored).is_null()) {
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
        let needs_conversion = stored.items().len() > 1 || storage_version(spec) != storage;
        (self.conversion == Conversion::Dropped && needs_conversion).then(|| {
            let cause = format!(
                "would lose its conversion webhook while objects are stored as {}",
                text::listing(stored.texts())
            );
            let fix = format!("keep the webhook for one more release, and run marline migrate {name}");
            self.finding(Reason::StoredVersionLost, cause, fix)
        })
    }

    fn unserved_version(&self, spec: &Value) -> Option<Finding> {
        self.others.iter().find_map(|other| {
            let version = other.crd_versions.iter().find(|version| !is_served(spec, version))?;
            let cause = format!("would stop serving {version}, which {} owns", other.name);
            Some(self.finding(Reason::VersionNotServed, cause, "upgrade or remove that first"))
        })
    }

    /// The schemas that objects would be held to for the first time, each with the version that shows those objects.
    fn schemas(&self, spec: &Value) -> Vec<SchemaChange> {
        let live = &self.live["spec"];
        let stored = live["versions"].find("name", storage_version(live));
        // With no conversion webhook, every version shows the stored objects as they are.
        let as_stored = Some(stored)
            .into_iter()
            .chain(live["versions"].items())
            .find(|version| version["served"] == true)
            .filter(|_| self.conversion != Conversion::Webhook);
        // A CRD that was made before apiextensions.k8s.io/v1 may prune nothing, whatever its schemas say.
        let starts_pruning = live["preserveUnknownFields"] == true && spec["preserveUnknownFields"] != true;

        let mut pairs = Vec::new();
        for new in spec["versions"].items() {
            let namesake = live["versions"].find("name", new["name"].text());
            let is_served_now = namesake["served"] == true;
            pairs.extend(is_served_now.then_some((namesake, new)));
            let is_new_storage = new["storage"] == true && (new["name"] != stored["name"] || !is_served_now);
            if is_new_storage || !is_served_now && new["served"] == true {
                pairs.extend(as_stored.map(|old| (old, new)));
            }
        }
        pairs.retain(|(old, new)| starts_pruning || old["schema"] != new["schema"]);
        let change = |(old, new): (&Value, &Value)| SchemaChange {
            group: live["group"].text().into(),
            plural: live["names"]["plural"].text().into(),
            listed_version: old["name"].text().into(),
            version: new["name"].text().into(),
            old: old["schema"]["openAPIV3Schema"].to_string(),
            new: new["schema"]["openAPIV3Schema"].to_string(),
        };
        pairs.into_iter().map(change).collect()
    }

    fn harm(&self, schema: &SchemaChange, impact: Impact) -> Vec<Finding> {
        let new_schema = format!("has a new {} schema", schema.version);
        let mut findings = Vec::new();
        if let Some(why) = impact.error {
            let cause = format!("{new_schema}, which its objects could not be checked against: {why}");
            findings.push(self.finding(Reason::ObjectsUnchecked, cause, "put that right first"));
        }
        if let Some(objects) = impact.rejected.how_many() {
            let cause = format!("{new_schema} that rejects {objects}");
            let finding = self.finding(Reason::ObjectsRejected, cause, "correct or delete them first");
            findings.push(Finding { examples: impact.rejected.examples, ..finding });
        }
        if let Some(objects) = impact.pruned.how_many() {
            let cause = format!("{new_schema} that drops values from {objects}");
            let finding = self.finding(Reason::FieldsDropped, cause, "copy what you need of them first");
            findings.push(Finding { examples: impact.pruned.examples, fields: impact.fields, ..finding });
        }
        findings
    }
}
