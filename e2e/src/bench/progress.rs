//! Counts the objects that have reached some state. It uses a watch, since repeated lists would load the API server and
//! skew the measurement.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::{Cluster, Kind};

/// A run has no overall timeout, and fails only if the count does not change for this long.
const LONGEST_STALL: Duration = Duration::from_secs(300);

pub struct Progress {
    count: watch::Receiver<usize>,
    task: JoinHandle<()>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    phase: String,
    replicas: u32,
    available_replicas: u32,
}

impl Status {
    pub fn has_succeeded(&self) -> bool {
        self.phase == "Succeeded"
    }

    pub fn is_rolled_out(&self) -> bool {
        self.replicas > 0 && self.available_replicas == self.replicas
    }
}

#[derive(Deserialize)]
struct Event {
    object: Object,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    uid: String,
}

impl Progress {
    /// Returns once the watch is open.
    pub async fn watch(
        cluster: &Cluster,
        kind: Kind,
        namespace: Option<&str>,
        counts: fn(&Status) -> bool,
    ) -> Result<Self> {
        let (client, url) = (cluster.client().clone(), format!("{}?watch=true", kind.url_path(namespace)));
        let (sender, mut count) = watch::channel(0);
        let task = tokio::spawn(async move {
            let mut done = HashSet::new();
            // The API server closes a watch that falls behind. A new watch starts by sending every existing object, so
            // nothing is missed.
            loop {
                follow(&client, &url, counts, &mut done, &sender).await.ok();
                sleep(Duration::from_millis(100)).await;
            }
        });
        let opened = timeout(crate::PATIENCE, count.changed()).await;
        let progress = Self { count, task };
        opened.context("cannot open a watch")??;
        Ok(progress)
    }

    pub fn count(&self) -> usize {
        *self.count.borrow()
    }

    pub async fn reaches(&self, wanted: usize) -> Result<()> {
        let mut count = self.count.clone();
        while *count.borrow_and_update() < wanted {
            let stalled = |_| anyhow!("stuck at {} of {wanted} objects for {LONGEST_STALL:?}", self.count());
            timeout(LONGEST_STALL, count.changed()).await.map_err(stalled)??;
        }
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(
    client: &Client,
    url: &str,
    counts: fn(&Status) -> bool,
    done: &mut HashSet<String>,
    sender: &watch::Sender<usize>,
) -> Result<()> {
    let mut lines = Box::pin(client.request_stream(http::Request::get(url).body(Vec::new())?).await?.lines());
    sender.send_replace(done.len());
    while let Some(line) = lines.next().await {
        let Object { metadata, status } = serde_json::from_str::<Event>(&line?)?.object;
        if counts(&status) && done.insert(metadata.uid) {
            sender.send_replace(done.len());
        }
    }
    Ok(())
}
