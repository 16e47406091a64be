//! Whether OLM itself is running. Two managers would undo each other's certificates, so marline then writes nothing.

use std::collections::BTreeSet;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use kube::core::params::ListParams;
use kube::runtime::watcher::Event;
use marline_model::typed::{Deployment, Typed};
use marline_model::{Key, Kind, Object, text};
use tracing::warn;

use crate::api::Api;
use crate::error::Error;
use crate::paths;
use crate::watch::Source;

const DEPLOYMENTS: [&str; 2] = ["olm-operator", "catalog-operator"];
/// Where OLM's manifests, OpenShift and OLM's chart put it. Anywhere else, a tenant's Deployment could stop marline.
const NAMESPACES: [&str; 3] = ["olm", "openshift-operator-lifecycle-manager", "operator-lifecycle-manager"];

fn is_running(deployment: &Object) -> bool {
    NAMESPACES.contains(&deployment.namespace()) && Deployment::of(deployment).ready_replicas() > 0
}

/// OLM's Deployments that have ready pods.
pub async fn running(api: &Api) -> Result<Vec<Key>, Error> {
    let mut running = Vec::new();
    for name in DEPLOYMENTS {
        let deployments =
            api.list(Kind::DEPLOYMENT, "", ListParams::default().fields(&paths::name_selector(name))).await?;
        running.extend(deployments.into_iter().filter(is_running).map(|deployment| deployment.key));
    }
    Ok(running)
}

pub fn advice<'a>(running: impl IntoIterator<Item = &'a Key>) -> String {
    let running = text::listing(running.into_iter().map(ToString::to_string));
    format!("OLM is still running, with ready pods of {running}; marline writes nothing until they are scaled to 0")
}

pub struct OlmDetector {
    events: SelectAll<BoxStream<'static, (usize, Event<Object>)>>,
    /// For each watch, what runs; `None` while it lists.
    running: [Option<BTreeSet<Key>>; 2],
    listing: [BTreeSet<Key>; 2],
}

impl OlmDetector {
    pub fn start(api: &Api) -> Self {
        let follow = |(index, name)| {
            Source { name, ..Source::all(Kind::DEPLOYMENT) }.follow(api).map(move |event| (index, event)).boxed()
        };
        Self {
            events: DEPLOYMENTS.into_iter().enumerate().map(follow).collect(),
            running: Default::default(),
            listing: Default::default(),
        }
    }

    pub async fn wait_until_known(&mut self) {
        while self.running.iter().any(Option::is_none) {
            self.next().await;
        }
    }

    pub async fn wait_until_stopped(&mut self) {
        let mut has_said_so = false;
        while self.running.iter().any(Option::is_none) || self.running().next().is_some() {
            if !has_said_so && self.running.iter().all(Option::is_some) {
                warn!("{}", advice(self.running()));
                has_said_so = true;
            }
            self.next().await;
        }
    }

    pub async fn wait_until_running(&mut self) {
        while self.running().next().is_none() {
            self.next().await;
        }
    }

    fn running(&self) -> impl Iterator<Item = &Key> {
        self.running.iter().flatten().flatten()
    }

    async fn next(&mut self) {
        let Some((index, event)) = self.events.next().await else { return std::future::pending().await };
        let (running, listing) = (&mut self.running[index], &mut self.listing[index]);
        match event {
            Event::Init => listing.clear(),
            Event::InitApply(deployment) => listing.extend(is_running(&deployment).then_some(deployment.key)),
            Event::InitDone => *running = Some(std::mem::take(listing)),
            Event::Apply(deployment) if is_running(&deployment) => {
                running.get_or_insert_default().extend([deployment.key])
            }
            Event::Apply(deployment) | Event::Delete(deployment) => {
                running.get_or_insert_default().retain(|key| *key != deployment.key)
            }
        }
    }
}
