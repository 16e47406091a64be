//! The end of a release record.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::{Clock, Key, Kind, Object, Plan, View, Write, names};

use super::stored::key as record_key;

/// An installer writes the record before the CSV, and a restore from backup may too.
const ARRIVAL_PATIENCE: SignedDuration = SignedDuration::from_hours(1);
/// How long a record whose CSV went without an uninstall waits for a restore from backup.
const RETENTION: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Deletes, in the end, a record whose CSV does not exist.
pub fn plan_expiry(key: &Key, view: &View, clock: &Clock) -> Plan {
    let mut plan = Plan::default();
    let Some(live) = view.get(key) else { return plan };
    let Some(csv) = live.labelled_owner().filter(|csv| view.outline(csv).is_none()) else { return plan };
    plan.writes = match live.time_annotation(names::UNUSED_SINCE) {
        Some(since) if clock.has_passed(since + RETENTION) => deletions(&csv, view),
        None if clock.has_passed(live.created() + ARRIVAL_PATIENCE) => Vec::from_iter(mark_unused(live, clock.now())),
        _ => return plan,
    };
    view.confirm(&csv);
    plan
}

pub fn mark_unused(record: &Object, now: Timestamp) -> Option<Write> {
    record
        .annotation(names::UNUSED_SINCE)
        .is_none()
        .then(|| Write::annotate(record, names::UNUSED_SINCE, now.to_string()))
}

/// The record goes last, since the backups beside it are looked for only while it or its CSV exists.
pub fn deletions(csv: &Key, view: &View) -> Vec<Write> {
    let mut objects = view.labelled(Kind::SECRET, csv);
    objects.retain(|secret| {
        secret.namespace() == names::SYSTEM_NAMESPACE && secret.name().starts_with(names::BACKUP_PREFIX)
    });
    if objects.is_empty() {
        objects.extend(view.get(&record_key(csv)));
    }
    objects.into_iter().filter_map(Write::delete).collect()
}
