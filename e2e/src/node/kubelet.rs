//! Keeps one worker running for each pod.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::watcher::Event;
use tokio::sync::watch;

use super::context::Context;
use super::pod::PodWorker;

/// Made up, since an EndpointSlice may not hold a loopback address. RFC 2544 reserves the block for tests.
const POD_RANGE_START: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);

pub(super) async fn run(mut events: UnboundedReceiver<Event<Pod>>, context: Arc<Context>, mut seeds: fastrand::Rng) {
    // By pod UID. A worker stops when its pod is deleted, or its sender dropped.
    let mut workers = HashMap::<String, watch::Sender<ObjectMeta>>::new();
    let mut last_ip = POD_RANGE_START;

    while let Some(event) = events.next().await {
        match event {
            Event::Apply(pod) | Event::InitApply(pod) => {
                let latest = pod.metadata.clone();
                let worker = workers.entry(pod.uid().unwrap_or_default()).or_insert_with(|| {
                    let (worker, metadata) = watch::channel(latest.clone());
                    last_ip = Ipv4Addr::from_bits(last_ip.to_bits() + 1);
                    tokio::spawn(PodWorker::new(pod, last_ip, seeds.fork(), context.clone()).run(metadata));
                    worker
                });
                worker.send_replace(latest);
            }
            Event::Delete(pod) => drop(workers.remove(&pod.uid().unwrap_or_default())),
            Event::InitDone => workers.retain(|uid, _| context.current.pod(uid).is_some()),
            Event::Init => {}
        }
    }
}
