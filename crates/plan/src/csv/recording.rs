//! Keeps a CSV's release record for as long as it may be needed.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Pass;
use super::preconditions::Preconditions;
use crate::model::{Key, Kind, Object, Plan, View, Write};
use crate::names;
use crate::record::{self, Record};

/// An installer writes the record before the CSV, and a restore from backup may too.
const ARRIVAL_PATIENCE: SignedDuration = SignedDuration::from_hours(1);
/// How long a record whose CSV went without an uninstall waits for a restore from backup.
const RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);

impl Pass<'_, '_> {
    pub(super) fn keep_record(&mut self, preconditions: &Preconditions) -> Record {
        let key = record::key(&self.csv.key);
        let has_place = self.view.is_open(&key.namespace);
        // An installer's record may be behind its CSV on the way through the watches.
        if has_place && self.view.get(&key).is_none() && self.csv.annotation(names::PROPERTIES).is_some() {
            self.view.confirm(&key);
        }
        let mut record = Record::of(self.csv, self.view);
        if !record.config.is_null() || preconditions.config != json!({}) {
            record.config = preconditions.config.clone();
        }
        let undone =
            self.lineage.members.iter().filter(|csv| csv.is_deleting() && self.lineage.is_newer(csv, self.csv));
        record.rolled_back.extend(undone.map(|csv| csv.name().to_owned()));

        if has_place && preconditions.release.is_some() {
            self.write(record.write(&self.csv.key, self.view).map(Write::optional));
        } else if !has_place {
            self.notices.push(format!(
                "there is no release record, since namespace {} does not exist; create it",
                key.namespace
            ));
        }
        record
    }

    /// An uninstall or an upgrade ends what was approved. The deletion of a namespace may be undone from a backup.
    pub(super) fn end_record(&mut self) {
        let key = record::key(&self.csv.key);
        self.view.confirm(&key);
        let is_kept = self.is_namespace_terminating();
        self.write(match self.view.get(&key) {
            Some(live) if is_kept => Vec::from_iter(mark_unused(live, self.now)),
            _ => deletions(&self.csv.key, self.view),
        });
    }
}

/// Deletes, in the end, a record whose CSV does not exist.
pub fn plan_expiry(key: &Key, view: &View, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let Some(live) = view.get(key) else { return plan };
    let Some(csv) = live.labelled_owner().filter(|csv| view.outline(csv).is_none()) else { return plan };
    plan.writes = match live.annotation(names::UNUSED_SINCE).and_then(|since| since.parse::<Timestamp>().ok()) {
        Some(since) if plan.has_come(since + RETENTION, now) => deletions(&csv, view),
        None if plan.has_come(live.created() + ARRIVAL_PATIENCE, now) => Vec::from_iter(mark_unused(live, now)),
        _ => return plan,
    };
    view.confirm(&csv);
    plan
}

fn mark_unused(record: &Object, now: Timestamp) -> Option<Write> {
    record
        .annotation(names::UNUSED_SINCE)
        .is_none()
        .then(|| Write::annotate(record, names::UNUSED_SINCE, now.to_string()))
}

/// The record goes last, since the backups beside it are looked for only while it or its CSV exists.
fn deletions(csv: &Key, view: &View) -> Vec<Write> {
    let mut doomed = view.labelled(Kind::SECRET, csv);
    doomed.retain(|secret| {
        secret.namespace() == names::SYSTEM_NAMESPACE && secret.name().starts_with(names::BACKUP_PREFIX)
    });
    if doomed.is_empty() {
        doomed.extend(view.get(&record::key(csv)));
    }
    doomed.into_iter().filter_map(Write::delete).collect()
}
