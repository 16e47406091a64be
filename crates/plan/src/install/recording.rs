//! The release record that an install writes.

use bundle_schema::Bundle;
use k8s_openapi::jiff::Timestamp;
use marline_model::json::{self, Json};
use marline_model::{Key, Object, Problem, Reason, names};

use super::installer::Installer;
use super::objects;
use crate::group;
use crate::record::{self, Backup, Record, Source};

/// What is about to be installed.
pub struct Contents<'a> {
    pub bundle: &'a Bundle,
    pub csv: &'a Object,
    /// The bundle's objects other than CRDs, as it ships them.
    pub shipped: &'a [Object],
    /// Those, and the CRDs, that are the operator's.
    pub listed: &'a [Key],
}

impl Installer<'_, '_> {
    /// `record` with all that the install has found. An install is planned again after its writes, when the cluster no
    /// longer shows what they replaced, so what an earlier plan of the same install recorded stands.
    pub fn complete(&self, record: Record, contents: &Contents, now: Timestamp) -> Record {
        let Contents { bundle, csv, shipped, listed } = contents;
        let live = self.view.get(&csv.key);
        let digest = names::digest(&objects::digests(bundle));
        let earlier = Record::stored(live.unwrap_or(csv), self.view)
            .filter(|earlier| live.is_some() || earlier.source.digest == digest);
        let mut earlier = earlier.unwrap_or_default();
        let is_same = earlier.source.digest == digest;

        let mut backups = self.backups.clone();
        Backup::add_new(&mut backups, earlier.backups.into_iter().chain(live.into_iter().flat_map(Backup::annotated)));
        backups.sort_by(|a, b| a.object.cmp(&b.object));

        let mut findings: Vec<_> = self.findings.iter().map(|finding| self.as_recorded(finding, csv)).collect();
        // Whether an object is another's is found again by each plan.
        earlier.findings.retain(|old| {
            is_same
                && old.reason != Reason::NotApplied
                && findings.iter().all(|new| (new.reason, &new.object) != (old.reason, &old.object))
        });
        findings.extend(earlier.findings);
        findings.sort_by(|a, b| (a.reason, &a.object).cmp(&(b.reason, &b.object)));

        let older = self.relatives.iter().rev().map(|member| record::config(member, self.view));
        let config = [&earlier.config, &record.config].into_iter().chain(older).find(|config| !config.is_null());
        let access = shipped.iter().filter(|object| object.key.kind.is_access());
        let access = access.filter(|object| listed.contains(&object.key) || self.awaited.contains(&object.key));
        Record {
            source: if is_same { earlier.source } else { Source { digest, ..record.source } },
            installed_at: if is_same { earlier.installed_at } else { json::time(now).text().into() },
            objects: Some(listed.iter().map(record::entry).collect()),
            access: access.map(record::manifest).collect(),
            config: config.cloned().unwrap_or_default(),
            backups,
            rolled_back: earlier.rolled_back,
            findings,
            ..record
        }
    }

    /// As the CSV's status is to tell it once the install is done.
    fn as_recorded(&self, finding: &Problem, csv: &Object) -> Problem {
        let mut recorded = finding.clone();
        if finding.reason == Reason::FieldsDropped {
            recorded.fix = "that was approved".into();
        }
        // The caller of a command may read more than the tenant who reads the status.
        let is_for_tenant = || self.account.is_none() && group::scoped_account(csv.namespace(), self.view).is_some();
        let harm = match finding.reason {
            Reason::FieldsDropped => "drops values from objects",
            Reason::StatusRejected | Reason::NewVersionRejectsObjects | Reason::RulesUnchecked | Reason::Overruled => {
                "may not fit all of its objects"
            }
            _ => return recorded,
        };
        if is_for_tenant() {
            (recorded.cause, recorded.examples) = (format!("has a new schema that {harm}"), Vec::new());
        }
        recorded
    }
}
