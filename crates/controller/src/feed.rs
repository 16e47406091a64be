//! Keeps the cache up to date from one watch.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use marline_plan::model::{Key, Kind, Object};
use tokio::time::Instant;

use crate::engine::Engine;
use crate::unread::Unread;
use crate::watch::{SOURCES, Source};

/// Kubernetes rewrites `admin`, `edit` and `view` for every role that an operator adds, and they grow large. Of the
/// versions that come in this time, only the last is parsed.
const AGGREGATION_LULL: Duration = Duration::from_secs(1);

struct Feed {
    engine: Arc<Engine>,
    kind: Kind,
    /// Empty for all.
    namespace: String,
    /// Planners see what a list changes all at once.
    listed: Vec<Object>,
    deferred: HashMap<Key, Unread>,
    deferred_until: Instant,
}

pub async fn feed(engine: Arc<Engine>, kind: Kind, namespace: String) {
    let source = SOURCES.into_iter().find(|source| source.kind == kind);
    let mut events = source.unwrap_or(Source { namespace: &namespace, ..Source::all(kind) }).follow_unread(&engine.api);
    let (listed, deferred) = Default::default();
    let mut feed = Feed { engine, kind, namespace, listed, deferred, deferred_until: Instant::now() };
    loop {
        tokio::select! {
            event = events.next() => match event {
                Some(event) => feed.take(event),
                None => return,
            },
            () = tokio::time::sleep_until(feed.deferred_until), if !feed.deferred.is_empty() => {
                feed.deferred.drain().for_each(|(_, seen)| feed.engine.learn(|cache| cache.upsert(seen.cached())));
            }
        }
    }
}

impl Feed {
    fn take(&mut self, event: Event<Unread>) {
        let engine = &self.engine;
        match event {
            Event::Init => {
                self.listed.clear();
                self.deferred.clear();
                engine.state().cache.begin_list(self.kind, &self.namespace);
            }
            Event::InitApply(listed) if engine.state().cache.confirm(&listed.key, listed.revision) => {}
            Event::InitApply(listed) if engine.state().has_listed_all() => self.listed.push(listed.cached()),
            // No planner runs yet, and a whole cluster would be too much to hold parsed.
            Event::InitApply(listed) => engine.learn(|cache| cache.upsert_listed(listed.cached())),
            Event::InitDone => self.end_list(),
            // Such as the echo of marline's own write.
            Event::Apply(seen) if !engine.state().cache.is_news(&seen.key, seen.revision) => {}
            Event::Apply(seen) if seen.is_large_aggregated_role() => {
                if self.deferred.is_empty() {
                    self.deferred_until = Instant::now() + AGGREGATION_LULL;
                }
                self.deferred.insert(seen.key.clone(), seen);
            }
            Event::Apply(seen) => engine.learn(|cache| cache.upsert(seen.cached())),
            Event::Delete(gone) => engine.learn(|cache| cache.remove(&gone.key, gone.revision)),
        }
    }

    fn end_list(&mut self) {
        let Self { engine, kind, namespace, listed, .. } = self;
        engine.learn(|cache| {
            let mut touched: Vec<_> =
                std::mem::take(listed).into_iter().flat_map(|it| cache.upsert_listed(it)).collect();
            touched.extend(cache.end_list(*kind, namespace));
            touched.extend((*kind == Kind::POD).then(|| cache.objects.learn_pods(namespace)));
            touched
        });
        let mut state = engine.state();
        if *kind != Kind::POD && !state.listed.contains(kind) {
            state.listed.push(*kind);
            engine.changed.notify_one();
        }
    }
}
