//! Keeps the cache up to date from one watch.

use std::mem;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use marline_client::Api;
use marline_client::watch::Source;
use marline_model::Kind;

use crate::state::Shared;

/// An empty `namespace` stands for all.
pub async fn feed(api: Api, shared: Arc<Shared>, kind: Kind, namespace: String) {
    let source =
        if namespace.is_empty() { Source::of(kind) } else { Source { namespace: &namespace, ..Source::all(kind) } };
    let mut events = source.follow_unread(&api);
    // Held back, so that planners see what a list changes all at once.
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Init => {
                listed.clear();
                shared.state().cache.begin_list(kind, &namespace);
            }
            Event::InitApply(item) if shared.state().cache.confirm(&item.key, item.revision) => {}
            Event::InitApply(item) if shared.state().has_listed_all() => listed.push(item.cached()),
            // No planner runs yet, and a whole cluster would be too much to hold parsed.
            Event::InitApply(item) => shared.learn(|cache| cache.upsert_listed(item.cached())),
            Event::InitDone => shared.learn_list(kind, &namespace, mem::take(&mut listed)),
            // Such as the echo of marline's own write.
            Event::Apply(seen) if !shared.state().cache.is_news(&seen.key, seen.revision) => {}
            Event::Apply(seen) => shared.learn(|cache| cache.upsert(seen.cached())),
            Event::Delete(gone) => shared.learn(|cache| cache.remove(&gone.key, gone.revision)),
        }
    }
}
