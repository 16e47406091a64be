//! Runs the watches, and a reconcile for each job that is due.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_pki::Policy;
use marline_plan::model::{Kind, Read};
use marline_subscription::CatalogInputs;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::info;

use crate::api::Api;
use crate::backoff::Backoff;
use crate::cache::VersionedCache;
use crate::catalog_inputs::{self, BundleRequests};
use crate::catalog_store::CatalogStore;
use crate::feed::feed;
use crate::job::Job;
use crate::lanes::Lane;
use crate::metrics::{Metrics, Tally};
use crate::queue::Queue;
use crate::reconcile::reconcile;
use crate::watch::SOURCES;

const TIDY_EVERY: Duration = Duration::from_secs(5);

/// What an engine is started with, each time that this replica comes to lead.
#[derive(Clone)]
pub struct Setup {
    pub api: Api,
    pub policy: Policy,
    pub catalog_store: Arc<CatalogStore>,
    pub proxy_variables: Vec<(String, String)>,
    pub metrics: Metrics,
}

pub struct Engine {
    pub api: Api,
    pub policy: Policy,
    pub catalog_store: Arc<CatalogStore>,
    state: Mutex<State>,
    pub changed: Notify,
}

/// One lock for both, so that no change can fall between a plan's look at the cache and its subscription.
#[derive(Default)]
pub struct State {
    pub cache: VersionedCache,
    pub queue: Queue,
    pub backoffs: HashMap<Job, Backoff>,
    pub catalog_inputs: CatalogInputs,
    pub bundle_requests: BundleRequests,
    pub tally: Tally,
    pub listed: Vec<Kind>,
}

impl Engine {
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
}

impl State {
    pub fn has_listed_all(&self) -> bool {
        self.listed.len() == SOURCES.len()
    }

    fn tidy(&mut self) {
        let now = Instant::now();
        self.backoffs.retain(|_, backoff| backoff.prune(now));
        self.backoffs.shrink_to_fit();
        self.cache.forget_the_past();
    }
}

/// Dropping the future stops every watch and every write.
pub async fn run(setup: &Setup) -> Infallible {
    let Setup { api, policy, catalog_store, proxy_variables, metrics } = setup.clone();
    let engine = Arc::new(Engine { api, policy, catalog_store, state: Mutex::default(), changed: Notify::new() });
    engine.state().cache.objects.pass_to_operators(&proxy_variables);
    let mut tasks = JoinSet::new();
    tasks.spawn(catalog_inputs::feed_catalogs(engine.clone()));
    for source in SOURCES {
        tasks.spawn(feed(engine.clone(), source.kind, String::new()));
    }
    // A plan against half a cluster would take what it cannot see for missing.
    while !engine.state().has_listed_all() {
        engine.changed.notified().await;
    }
    metrics.follow(&engine);
    info!("watching the cluster");

    let mut pod_watches: HashMap<String, AbortHandle> = HashMap::new();
    let mut tidied_at = Instant::now();
    loop {
        let sleep = {
            let state = &mut *engine.state();
            if tidied_at.elapsed() > TIDY_EVERY {
                tidied_at = Instant::now();
                state.tidy();
            }
            let sleep = state.queue.ring(Timestamp::now());
            while let Some((job, lane)) = state.queue.start() {
                tasks.spawn(reconcile(engine.clone(), job, lane));
            }
            catalog_inputs::fetch_requested(&engine, state, &mut tasks);
            let wanted = state.queue.pod_namespaces();
            for (namespace, watch) in pod_watches.extract_if(|namespace, _| !wanted.contains_key(namespace)) {
                watch.abort();
                state.cache.forget_pods(&namespace);
            }
            for namespace in wanted.keys() {
                pod_watches
                    .entry(namespace.clone())
                    .or_insert_with(|| tasks.spawn(feed(engine.clone(), Kind::POD, namespace.clone())));
            }
            sleep
        };
        tokio::select! {
            () = engine.changed.notified() => {}
            () = tokio::time::sleep(sleep) => {}
            Some(ended) = tasks.join_next() => reap(ended),
        }
        // A task keeps its memory until it is joined.
        std::iter::from_fn(|| tasks.try_join_next()).for_each(reap);
    }
}

/// A watch that died would leave marline blind for good. A restart loses nothing.
fn reap(ended: Result<(), JoinError>) {
    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
        std::panic::resume_unwind(panic);
    }
}
