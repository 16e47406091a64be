//! Brings the catalog store's catalogs and bundles to the planners.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use marline_plan::model::{Index, Kind, Read};
use marline_subscription::{BundleId, Catalogs, LoadedCatalog};
use tokio::task::{AbortHandle, JoinSet};

use crate::engine::{Engine, State};
use crate::job::Job;

/// A bundle is held for as long as some plan asks for it.
#[derive(Default)]
pub struct BundleRequests {
    wanted: HashMap<Job, Vec<BundleId>>,
    fetches: HashMap<BundleId, AbortHandle>,
}

impl BundleRequests {
    pub fn place(&mut self, job: &Job, bundles: Vec<BundleId>) {
        if bundles.is_empty() {
            self.wanted.remove(job);
        } else {
            self.wanted.insert(job.clone(), bundles);
        }
    }
}

/// Starts and ends fetches to match the requests.
pub fn fetch_requested(engine: &Arc<Engine>, state: &mut State, tasks: &mut JoinSet<()>) {
    let BundleRequests { wanted, fetches } = &mut state.bundle_requests;
    let wanted: HashSet<&BundleId> = wanted.values().flatten().collect();
    for (id, fetch) in fetches.extract_if(|id, _| !wanted.contains(id)) {
        fetch.abort();
        state.catalog_inputs.bundles.remove(&id);
    }
    for id in wanted {
        fetches.entry(id.clone()).or_insert_with(|| tasks.spawn(fetch(engine.clone(), id.clone())));
    }
}

async fn fetch(engine: Arc<Engine>, id: BundleId) {
    let tell = |fetched| {
        let state = &mut *engine.state();
        state.catalog_inputs.bundles.insert(id.clone(), fetched);
        for (job, _) in state.bundle_requests.wanted.iter().filter(|(_, bundles)| bundles.contains(&id)) {
            state.queue.wake(job);
        }
        engine.changed.notify_one();
    };
    engine.catalog_store.fetch(&id, tell).await;
}

/// CatalogSources reach the cache through the catalog store, so no rotation waits for their watch.
pub async fn feed_catalogs(engine: Arc<Engine>) {
    let mut catalogs = engine.catalog_store.catalogs();
    loop {
        let new = catalogs.borrow_and_update().clone();
        let old = std::mem::replace(&mut engine.state().catalog_inputs.catalogs, new.clone());
        engine.state().tally.count_catalogs(&new);
        engine.learn(|cache| {
            let mut touched = differences(&old, &new);
            for (key, _) in old.loaded_catalogs.iter().filter(|(key, _)| !new.loaded_catalogs.contains_key(key)) {
                touched.extend(cache.objects.remove(key));
            }
            touched.extend(changed(&old, &new).flat_map(|loaded| cache.upsert(loaded.source.clone())));
            touched
        });
        if catalogs.changed().await.is_err() {
            return;
        }
    }
}

fn changed<'a>(old: &Catalogs, new: &'a Catalogs) -> impl Iterator<Item = &'a Arc<LoadedCatalog>> {
    new.loaded_catalogs
        .values()
        .filter(|loaded| old.loaded_catalogs.get(&loaded.source.key).is_none_or(|held| !Arc::ptr_eq(held, loaded)))
}

fn differences(old: &Catalogs, new: &Catalogs) -> Vec<Read> {
    let within = |namespace: &str| Read::Index(Kind::CATALOG_SOURCE, Index::In(namespace.into()));
    let keys = changed(old, new).map(|loaded| &loaded.source.key);
    let mut touched: Vec<_> = keys.flat_map(|key| [Read::Object(key.clone()), within(&key.namespace)]).collect();
    touched.extend((old.is_listed != new.is_listed).then(|| within(&new.global_namespace)));
    touched
}
