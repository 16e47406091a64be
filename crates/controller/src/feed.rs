//! Keeps the cache up to date from one watch.

use std::mem;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use marline_client::Api;
use marline_client::watch::{Gap, Source};
use marline_model::Kind;
use marline_model::typed::{Crd, Typed};
use tracing::{info, warn};

use crate::state::Shared;

/// The kinds that rotations and repairs can do without.
const OPTIONAL: [Kind; 5] =
    [Kind::INSTALL_PLAN, Kind::OLM_CONFIG, Kind::OPERATOR, Kind::OPERATOR_CONDITION, Kind::SUBSCRIPTION];

/// An empty `namespace` stands for all.
pub async fn feed(api: Api, shared: Arc<Shared>, kind: Kind, namespace: String) {
    let source =
        if namespace.is_empty() { Source::of(kind) } else { Source { namespace: &namespace, ..Source::all(kind) } };
    let mut events = source.follow_unread(&api);
    // Held back, so that planners see what a list changes all at once.
    let mut listed = Vec::new();
    while let Some(change) = events.next().await {
        let event = match change {
            Ok(event) => event,
            Err(Gap::Outage) => {
                warn!("lost the API server, and lists everything again before it writes");
                return shared.outdated.notify_one();
            }
            Err(Gap::NotServed) => {
                if OPTIONAL.contains(&kind) {
                    do_without(&api, &shared, kind).await;
                }
                continue;
            }
        };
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

/// Lets plans be made with no objects of a kind, until its CRD serves it. The CRD is the evidence, since an API server
/// that is starting may answer 404 for a kind that has objects.
async fn do_without(api: &Api, shared: &Shared, kind: Kind) {
    let key = Kind::CRD.named(&format!("{}.{}", kind.plural, kind.group()));
    let (mut events, mut is_missing) = (Source::named(&key).follow(api), false);
    while let Some(event) = events.next().await {
        match event {
            Event::InitApply(crd) | Event::Apply(crd)
                if crd.holds("Established") && Crd::of(&crd).spec().serves(kind.version()) =>
            {
                break;
            }
            Event::InitDone => {
                is_missing = true;
                shared.learn_unserved(kind);
            }
            _ => {}
        }
    }
    if is_missing {
        info!("the cluster now serves {}", kind.plural);
        shared.outdated.notify_one();
    }
}
