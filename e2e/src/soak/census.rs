//! Counts the objects of every kind that the cluster serves.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::discovery::{ApiGroup, verbs};
use kube::{Api, Client, Discovery};

use crate::{Cluster, PATIENCE, wait_for};

/// Events are counted separately: they expire only after an hour, so in a shorter run their number only grows.
const EVENTS: &str = "events";
/// Some operator is always in a rollout, so the number of these varies, and is checked against an upper bound.
const ROLLING: [&str; 2] = ["pods", "replicasets.apps"];
/// Each operator may have a current, a previous and a next pod or ReplicaSet.
const ROLLING_PER_OPERATOR: usize = 3;
const STEADY_FOR: Duration = Duration::from_secs(3);

/// The number of objects of each resource, keyed by `plural.group`.
#[derive(Clone, Debug, Default)]
pub(super) struct Census(pub BTreeMap<String, usize>);

impl Census {
    /// All but Events.
    pub fn objects(&self) -> usize {
        self.0.values().sum::<usize>() - self.events()
    }

    pub fn events(&self) -> usize {
        self.of(EVENTS)
    }

    /// Each kind of which there are now too many.
    pub fn growth(&self, before: &Self, operators: usize) -> Vec<String> {
        let excess = |(kind, count): (&String, &usize)| {
            let most =
                if ROLLING.contains(&kind.as_str()) { ROLLING_PER_OPERATOR * operators } else { before.of(kind) };
            (kind != EVENTS && *count > most).then(|| format!("there are {count} {kind}, and at most {most} may be"))
        };
        self.0.iter().filter_map(excess).collect()
    }

    /// Each kind whose number differs, with both numbers.
    pub fn changes(&self, before: &Self) -> Vec<String> {
        let changed = self.0.iter().filter(|(kind, count)| before.of(kind) != **count);
        changed.map(|(kind, count)| format!("{kind} {} to {count}", before.of(kind))).collect()
    }

    fn of(&self, kind: &str) -> usize {
        self.0.get(kind).copied().unwrap_or_default()
    }

    fn lasting(&self) -> impl Iterator<Item = (&String, &usize)> {
        self.0.iter().filter(|(kind, _)| *kind != EVENTS && !ROLLING.contains(&kind.as_str()))
    }
}

pub(super) struct Counter {
    client: Client,
    kinds: Vec<ApiResource>,
}

impl Counter {
    pub async fn discover(cluster: &Cluster) -> Result<Self> {
        let client = cluster.client().clone();
        // `events.k8s.io` serves the same Events as the core group, which would count them twice.
        let discovery = Discovery::new(client.clone()).exclude(&["events.k8s.io"]).run().await?;
        let kinds = discovery.groups().flat_map(ApiGroup::resources_by_stability);
        // Skip resources that cannot be watched, since they are not stored in etcd. Listing ComponentStatuses would
        // even make the API server probe local ports.
        let stored = kinds.filter(|(_, capabilities)| capabilities.supports_operation(verbs::WATCH));
        Ok(Self { client, kinds: stored.map(|(kind, _)| kind).collect() })
    }

    pub async fn count(&self) -> Result<Census> {
        let mut census = Census::default();
        for kind in &self.kinds {
            let name = format!("{}.{}", kind.plural, kind.group).trim_end_matches('.').to_owned();
            // List a single item and read `remainingItemCount`, which adds almost no load.
            let api = Api::<DynamicObject>::all_with(self.client.clone(), kind);
            let page = api.list_metadata(&ListParams::default().limit(1)).await?;
            let (left, is_last) =
                (page.metadata.remaining_item_count, page.metadata.continue_.unwrap_or_default().is_empty());
            ensure!(is_last || left.is_some(), "the API server does not say how many {name} there are");
            census.0.insert(name, page.items.len() + usize::try_from(left.unwrap_or_default())?);
        }
        Ok(census)
    }

    /// Counts once nothing more is being created, such as the copies of the last CSV.
    pub async fn once_steady(&self) -> Result<Census> {
        let look = async || {
            let first = self.count().await?;
            tokio::time::sleep(STEADY_FOR).await;
            let second = self.count().await?;
            ensure!(first.lasting().eq(second.lasting()), "{}", second.changes(&first).join(", "));
            Ok(second)
        };
        wait_for("the number of objects to stand still", PATIENCE, look).await
    }

    pub async fn marlines_events(&self) -> Result<usize> {
        let own = ListParams::default().fields("source=marline");
        Ok(Api::<Event>::all(self.client.clone()).list_metadata(&own).await?.items.len())
    }
}
