//! Brings the library's catalogs and bundles to the planners.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use marline_plan::model::{Interest, Kind, Tag};
use marline_subscription::{BundleId, Catalogs, Stock};
use tokio::task::{AbortHandle, JoinSet};

use crate::engine::{Engine, State};
use crate::job::Job;

/// A bundle is held for as long as some plan asks for it.
#[derive(Default)]
pub struct Orders {
    wanted: HashMap<Job, Vec<BundleId>>,
    fetches: HashMap<BundleId, AbortHandle>,
}

impl Orders {
    pub fn place(&mut self, job: &Job, bundles: Vec<BundleId>) {
        if bundles.is_empty() {
            self.wanted.remove(job);
        } else {
            self.wanted.insert(job.clone(), bundles);
        }
    }
}

/// Starts and ends fetches to match the orders.
pub fn serve_orders(engine: &Arc<Engine>, state: &mut State, tasks: &mut JoinSet<()>) {
    let Orders { wanted, fetches } = &mut state.orders;
    let wanted: HashSet<&BundleId> = wanted.values().flatten().collect();
    for (id, fetch) in fetches.extract_if(|id, _| !wanted.contains(id)) {
        fetch.abort();
        state.supplies.bundles.remove(&id);
    }
    for id in wanted {
        fetches.entry(id.clone()).or_insert_with(|| tasks.spawn(fetch(engine.clone(), id.clone())));
    }
}

async fn fetch(engine: Arc<Engine>, id: BundleId) {
    let tell = |fetched| {
        let state = &mut *engine.state();
        state.supplies.bundles.insert(id.clone(), fetched);
        for (job, _) in state.orders.wanted.iter().filter(|(_, bundles)| bundles.contains(&id)) {
            state.schedule.wake(job);
        }
        engine.changed.notify_one();
    };
    engine.library.fetch(&id, tell).await;
}

/// CatalogSources reach the cache through the library, so no rotation waits for their watch.
pub async fn feed_catalogs(engine: Arc<Engine>) {
    let mut catalogs = engine.library.catalogs();
    loop {
        let new = catalogs.borrow_and_update().clone();
        let old = std::mem::replace(&mut engine.state().supplies.catalogs, new.clone());
        engine.state().tally.stocked(&new);
        engine.learn(|cache| {
            let mut touched = differences(&old, &new);
            for (key, _) in old.stocks.iter().filter(|(key, _)| !new.stocks.contains_key(key)) {
                touched.extend(cache.world.remove(key));
            }
            touched.extend(changed(&old, &new).flat_map(|stock| cache.upsert(stock.source.clone())));
            touched
        });
        if catalogs.changed().await.is_err() {
            return;
        }
    }
}

fn changed<'a>(old: &Catalogs, new: &'a Catalogs) -> impl Iterator<Item = &'a Arc<Stock>> {
    new.stocks.values().filter(|stock| old.stocks.get(&stock.source.key).is_none_or(|held| !Arc::ptr_eq(held, stock)))
}

fn differences(old: &Catalogs, new: &Catalogs) -> Vec<Interest> {
    let within = |namespace: &str| Interest::Tagged(Kind::CATALOG_SOURCE, Tag::In(namespace.into()));
    let keys = changed(old, new).map(|stock| &stock.source.key);
    let mut touched: Vec<_> = keys.flat_map(|key| [Interest::Object(key.clone()), within(&key.namespace)]).collect();
    touched.extend((old.is_listed != new.is_listed).then(|| within(&new.global_namespace)));
    touched
}
