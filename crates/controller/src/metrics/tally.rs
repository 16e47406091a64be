//! What the controller has done since it came to lead.

use std::collections::BTreeMap;
use std::time::Duration;

use marline_client::Error;
use marline_model::typed::{Subscription, Typed};
use marline_model::{Action, Cache, Index, Key, Kind, Write};
use marline_plan::Subject;
use marline_subscription::{Catalogs, Task};

use super::page::Page;
use super::timings::Timings;
use crate::job::Job;

#[derive(Default)]
pub struct Tally {
    /// By kind, result and verb.
    writes: BTreeMap<[&'static str; 3], u64>,
    upgrades: u64,
    reconciles: BTreeMap<&'static str, Timings>,
    resolutions: BTreeMap<&'static str, Timings>,
    /// By namespace, then by the Subscription's name.
    syncs: BTreeMap<String, BTreeMap<String, u64>>,
    /// With the revision that was counted last.
    snapshots: BTreeMap<Key, (String, u64)>,
    /// The writes of InstallPlans that the API server answered with a warning.
    pub install_warnings: u64,
}

impl Tally {
    pub fn wrote(&mut self, job: &Job, write: &Write, error: Option<&Error>) {
        let verb_of = |action: &Action| match action {
            Action::Delete | Action::Orphan => "delete",
            Action::Status(_) => "status",
            Action::Create(_) => "create",
            _ => "update",
        };
        let verb = if write.seen.is_none() { "create" } else { verb_of(&write.action) };
        let result = match error {
            None => "ok",
            Some(error) if error.code() == Some(409) => "conflict",
            Some(_) => "error",
        };
        for verb in [verb].into_iter().chain(write.then.iter().filter(|_| error.is_none()).map(verb_of)) {
            *self.writes.entry([write.key.kind.on_the_wire(), result, verb]).or_default() += 1;
        }
        // A CSV deletes another only once it has taken its place.
        self.upgrades += u64::from(job.is_csv() && write.key.kind == Kind::CSV && (verb, result) == ("delete", "ok"));
    }

    pub fn reconciled(&mut self, job: &Job, took: Duration, cache: &Cache) {
        let kind = match job {
            Job::Subject(Subject::CopiesOf(_)) => "CopiedCSVs",
            Job::Task(Task::Subscriptions(namespace)) => {
                let old = self.syncs.remove(&namespace.name).unwrap_or_default();
                for subscription in cache.keys(Kind::SUBSCRIPTION, &namespace.name) {
                    let count = old.get(&subscription.name).unwrap_or(&0) + 1;
                    self.syncs.entry(namespace.name.clone()).or_default().insert(subscription.name.clone(), count);
                }
                Kind::SUBSCRIPTION.name
            }
            _ => job.key().kind.name,
        };
        self.reconciles.entry(kind).or_default().observe(took);
    }

    pub fn resolved(&mut self, has_succeeded: bool, took: Duration) {
        self.resolutions.entry(if has_succeeded { "succeeded" } else { "failed" }).or_default().observe(took);
    }

    pub fn count_catalogs(&mut self, catalogs: &Catalogs) {
        self.snapshots.retain(|key, _| catalogs.loaded_catalogs.contains_key(key));
        for (key, loaded) in &catalogs.loaded_catalogs {
            let (revision, count) = self.snapshots.entry(key.clone()).or_default();
            *count += u64::from(*revision != loaded.revision);
            revision.clone_from(&loaded.revision);
        }
    }

    pub(super) fn describe(&self, cache: &Cache, page: &mut Page) {
        page.counter("csv_upgrade_count", "CSVs that a later one has replaced.").add(&[], self.upgrades as f64);
        page.counter("installplan_warnings_total", "Writes of InstallPlans that drew a warning from the API server.")
            .add(&[], self.install_warnings as f64);
        let mut snapshots = page.counter("catalog_source_snapshots_total", "Revisions of the catalog that were read.");
        for (key, (_, count)) in &self.snapshots {
            snapshots.add(&[("name", &key.name), ("namespace", &key.namespace)], *count as f64);
        }
        self.describe_syncs(cache, page);
        let help = "How long a namespace's Subscriptions took to resolve.";
        let mut resolutions = page.family("summary", "olm_resolution_duration_seconds", help);
        self.resolutions.iter().for_each(|(outcome, took)| took.as_summary(("outcome", outcome), &mut resolutions));

        let mut writes = page.counter("marline_writes_total", "Writes for operators, Events included.");
        for ([kind, result, verb], count) in &self.writes {
            writes.add(&[("kind", kind), ("result", result), ("verb", verb)], *count as f64);
        }
        let help = "How long a reconcile took, with its requests.";
        let mut reconciles = page.family("histogram", "marline_reconcile_duration_seconds", help);
        self.reconciles.iter().for_each(|(kind, took)| took.as_histogram(("kind", kind), &mut reconciles));
    }

    /// OLM's labels leave the namespace out, so like Subscriptions of several share a series.
    fn describe_syncs(&self, cache: &Cache, page: &mut Page) {
        let mut series = BTreeMap::<_, u64>::new();
        for subscription in cache.scan(Kind::SUBSCRIPTION, Index::All) {
            let subscription = Subscription::of(&subscription);
            let labels = [
                ("approval", subscription.approval().unwrap_or_default()),
                ("channel", subscription.channel().unwrap_or_default()),
                ("installed", subscription.installed_csv().unwrap_or_default()),
                ("name", subscription.name()),
                ("package", subscription.package()),
            ];
            let count = self.syncs.get(subscription.namespace()).and_then(|counts| counts.get(subscription.name()));
            *series.entry(labels.map(|(label, value)| (label, value.to_owned()))).or_default() += count.unwrap_or(&0);
        }
        let mut syncs = page.counter("subscription_sync_total", "How often the Subscription was reconciled.");
        for (labels, count) in &series {
            syncs.add(&labels.each_ref().map(|(label, value)| (*label, value.as_str())), *count as f64);
        }
    }
}
