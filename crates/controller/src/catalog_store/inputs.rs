//! Watches the ConfigMap and the Secrets that a CatalogSource names, so that a poll asks the API server nothing.

use futures::stream::{BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher::Event;
use marline_client::Api;
use marline_client::watch::Source;
use marline_model::{Key, Kind};
use marline_subscription::origin::{Origin, Place};

pub struct Inputs {
    events: SelectAll<BoxStream<'static, (usize, u128)>>,
    /// Each object's resourceVersion: 0 if it is absent, and `None` until it has been listed.
    revisions: Vec<Option<u128>>,
    reported: Option<Vec<Option<u128>>>,
}

impl Inputs {
    pub fn watch(api: &Api, namespace: &str, origin: &Origin) -> Self {
        let mut named: Vec<_> = origin.secrets.iter().map(|name| Kind::SECRET.key(namespace, name)).collect();
        if let Place::ConfigMap(name) = &origin.place {
            named.push(Kind::CONFIG_MAP.key(namespace, name));
        }
        Self::of(api, &named)
    }

    pub fn of(api: &Api, named: &[Key]) -> Self {
        let follow = |(index, key): (usize, &Key)| {
            let mut listed = 0;
            let events = Source::named(key).follow(api);
            let revision = move |event: Event<marline_model::Object>| match event {
                Event::Init => None,
                Event::InitApply(object) => {
                    listed = object.revision();
                    None
                }
                Event::InitDone => Some((index, std::mem::take(&mut listed))),
                Event::Apply(object) => Some((index, object.revision())),
                Event::Delete(_) => Some((index, 0)),
            };
            events.map(revision).filter_map(std::future::ready).boxed()
        };
        Self {
            events: named.iter().enumerate().map(follow).collect(),
            revisions: vec![None; named.len()],
            reported: None,
        }
    }

    /// Returns when all have been listed, and after that with each change.
    pub async fn changed(&mut self) {
        while self.revisions.contains(&None) || self.reported.as_ref() == Some(&self.revisions) {
            let Some((index, revision)) = self.events.next().await else { return std::future::pending().await };
            self.revisions[index] = Some(revision);
            // What came while the catalog was being read counts as one change.
            while let Some(Some((index, revision))) = self.events.next().now_or_never() {
                self.revisions[index] = Some(revision);
            }
        }
        self.reported = Some(self.revisions.clone());
    }
}
