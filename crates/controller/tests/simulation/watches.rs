//! What is on its way from the API server to marline. Each kind has a watch of its own, in order but maybe late.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::rc::Rc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::{Key, Kind, Object};

use crate::cluster::{Cluster, is_watched};

/// An object as it was at some revision.
pub struct News {
    pub key: Key,
    pub object: Option<Rc<Object>>,
    pub revision: u128,
}

impl News {
    pub fn of(key: Key, cluster: &Cluster) -> Self {
        let object = cluster.share(&key);
        Self { key, revision: object.as_ref().map_or(cluster.revision, |object| object.revision()), object }
    }
}

#[derive(Default)]
pub struct Watches {
    /// With when each arrives, by the steady clock.
    queues: BTreeMap<Kind, VecDeque<(Timestamp, News)>>,
    lags: BTreeMap<Kind, SignedDuration>,
    matching: BTreeSet<Key>,
}

impl Watches {
    pub fn delay(&mut self, kind: Kind, lag: SignedDuration) {
        self.lags.insert(kind, lag);
    }

    pub fn hurry(&mut self) {
        self.lags.clear();
    }

    /// A new watch begins with a list, and hears nothing of what came before.
    pub fn restart(&mut self, kind: Kind) {
        self.queues.remove(&kind);
    }

    /// Sends the cluster's latest changes on their way.
    pub fn follow(&mut self, cluster: &mut Cluster) {
        for key in mem::take(&mut cluster.changed) {
            let mut news = News::of(key, cluster);
            let kind = news.key.kind;
            // An object that loses the label of its watch seems deleted, and nothing more is heard of it.
            news.object.take_if(|object| !is_watched(object));
            if news.object.is_some() {
                self.matching.insert(news.key.clone());
            } else if !self.matching.remove(&news.key) {
                continue;
            }
            let arrival = cluster.steady() + self.lags.get(&kind).copied().unwrap_or_default();
            self.queues.entry(kind).or_default().push_back((arrival, news));
        }
    }

    pub fn arrived(&mut self, cluster: &Cluster) -> Vec<News> {
        let (mut arrived, now) = (Vec::new(), cluster.steady());
        self.queues.retain(|_, queue| {
            while let Some((_, news)) = queue.pop_front_if(|(arrival, _)| *arrival <= now) {
                arrived.push(news);
            }
            !queue.is_empty()
        });
        arrived
    }

    pub fn next_arrival(&self, cluster: &Cluster) -> Option<Timestamp> {
        self.queues.values().filter_map(VecDeque::front).map(|(arrival, _)| cluster.on_the_wall(*arrival)).min()
    }
}
