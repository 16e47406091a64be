//! All that the leader holds in memory. Watches and reconciles share it, and a restart loses nothing that matters.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use marline_client::backoff::Backoff;
use marline_client::watch::SOURCES;
use marline_model::{Kind, Object, Read};
use marline_plan::Settings;
use marline_subscription::{BundleId, CatalogInputs, Catalogs, Fetched};
use tokio::sync::Notify;

use crate::bundle_requests::BundleRequests;
use crate::cache::VersionedCache;
use crate::catalog_inputs;
use crate::job::Job;
use crate::lanes::Lane;
use crate::metrics::Tally;
use crate::queue::Queue;

pub struct Shared {
    pub settings: Settings,
    state: Mutex<State>,
    /// Notified when a job may be due.
    pub changed: Notify,
    /// Notified when all that is held here has to be thrown away.
    pub outdated: Notify,
}

/// Under one lock, so that no change can fall between a plan's reading of the cache and its subscription to changes.
#[derive(Default)]
pub struct State {
    pub cache: VersionedCache,
    pub queue: Queue,
    pub backoffs: HashMap<Job, Backoff>,
    pub catalog_inputs: CatalogInputs,
    pub bundle_requests: BundleRequests,
    pub tally: Tally,
    listed: Vec<Kind>,
    /// The kinds whose CRD is missing, or too old. Nothing is written to them.
    pub unserved: Vec<Kind>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self { settings, state: Mutex::default(), changed: Notify::new(), outdated: Notify::new() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the cache, and wakes the jobs that it matters to.
    pub fn learn(&self, change: impl FnOnce(&mut VersionedCache) -> Vec<Read>) {
        let state = &mut *self.state();
        let touched = change(&mut state.cache);
        state.queue.touch(&touched);
        let mut last = None;
        for read in &touched {
            if let Read::Object(key) = read
                && last.replace(key) != Some(key)
            {
                for job in state.cache.objects.get(key).map(Job::raised_by).unwrap_or_default() {
                    state.queue.introduce(job, |job| Lane::first(job, &state.cache.objects));
                }
                state.cache.objects.pack();
            }
        }
        if state.queue.can_start() {
            self.changed.notify_one();
        }
    }

    /// Ends a list of one kind, in one namespace or, if that is empty, in all. Planners see what it changes all at
    /// once.
    pub fn learn_list(&self, kind: Kind, namespace: &str, listed: Vec<Object>) {
        self.learn(|cache| {
            let mut touched: Vec<_> = listed.into_iter().flat_map(|object| cache.upsert_listed(object)).collect();
            touched.extend(cache.end_list(kind, namespace));
            touched.extend((kind == Kind::POD).then(|| cache.objects.learn_pods(namespace)));
            touched
        });
        let mut state = self.state();
        if kind != Kind::POD && !state.listed.contains(&kind) {
            state.listed.push(kind);
            self.changed.notify_one();
        }
    }

    pub fn learn_unserved(&self, kind: Kind) {
        self.state().unserved.push(kind);
        self.state().cache.begin_list(kind, "");
        self.learn_list(kind, "", Vec::new());
    }

    /// CatalogSources reach the cache from the catalog store, with their content, and not from a watch of their own.
    pub fn learn_catalogs(&self, new: &Catalogs) {
        let old = std::mem::replace(&mut self.state().catalog_inputs.catalogs, new.clone());
        self.state().tally.count_catalogs(new);
        // After etcd is restored, the store lists lower resourceVersions than it had.
        for (key, loaded) in &new.loaded_catalogs {
            if old.loaded_catalogs.get(key).is_some_and(|held| held.source.revision() > loaded.source.revision()) {
                self.learn(|cache| cache.objects.remove(key));
            }
        }
        self.learn(|cache| catalog_inputs::update(cache, &old, new));
    }

    /// What came of an attempt to fetch a bundle.
    pub fn learn_bundle(&self, id: &BundleId, fetched: Fetched) {
        let state = &mut *self.state();
        state.catalog_inputs.bundles.insert(id.clone(), fetched);
        state.bundle_requests.jobs_wanting(id).for_each(|job| state.queue.wake(job));
        self.changed.notify_one();
    }
}

impl State {
    pub fn has_listed_all(&self) -> bool {
        self.listed.len() == SOURCES.len()
    }

    pub fn tidy(&mut self, now: Instant) {
        self.backoffs.retain(|_, backoff| backoff.prune(now));
        self.backoffs.shrink_to_fit();
        self.cache.forget_the_past();
    }
}
