//! Whether OLM itself is running. Two managers would undo each other's certificates, so marline then writes nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use kube::core::params::ListParams;
use kube::runtime::watcher::Event;
use marline_model::typed::{Deployment, Typed};
use marline_model::{Key, Kind, Object, names, text};
use serde_json::json;
use tracing::warn;

use crate::api::Api;
use crate::error::Error;
use crate::paths;
use crate::watch::Source;

const DEPLOYMENTS: [&str; 2] = ["olm-operator", "catalog-operator"];
/// Where OLM's manifests, OpenShift and OLM's chart put it.
const NAMESPACES: [&str; 3] = ["olm", "openshift-operator-lifecycle-manager", "operator-lifecycle-manager"];

const RETRY: Duration = Duration::from_secs(1);

/// Pods that are not ready, or not there yet, may be about to write.
async fn is_running(api: &Api, deployment: &Object) -> Result<bool, Error> {
    let (deployment, namespace) = (Deployment::of(deployment), deployment.namespace());
    if deployment.spec().replicas() == Some(0) && deployment.replicas() == 0 {
        return Ok(false);
    }
    if NAMESPACES.contains(&namespace) {
        return Ok(true);
    }
    // A tenant can give a Deployment any name, but cannot give its account the right to escalate any ClusterRole.
    let user = names::account_user(namespace, deployment.template().service_account());
    let attributes = json!({ "verb": "escalate", "group": Kind::CLUSTER_ROLE.group(), "resource": "clusterroles" });
    match api.is_allowed(&json!({ "user": user, "resourceAttributes": attributes })).await {
        Err(error) if !error.is_transient() => Ok(false),
        answer => answer,
    }
}

/// OLM's Deployments that are not scaled to 0.
pub async fn running(api: &Api) -> Result<Vec<Key>, Error> {
    let mut running = Vec::new();
    for name in DEPLOYMENTS {
        let deployments =
            api.list(Kind::DEPLOYMENT, "", ListParams::default().fields(&paths::name_selector(name))).await?;
        for deployment in deployments {
            running.extend(is_running(api, &deployment).await?.then_some(deployment.key));
        }
    }
    Ok(running)
}

pub fn advice<'a>(running: impl IntoIterator<Item = &'a Key>) -> String {
    let running = text::listing(running.into_iter().map(ToString::to_string));
    format!("OLM is still running, as {running}; marline writes nothing until they are scaled to 0")
}

pub struct OlmDetector {
    /// A Deployment that does not run counts as deleted.
    events: SelectAll<BoxStream<'static, (usize, Event<Key>)>>,
    /// For each watch, what runs; `None` while it lists.
    running: [Option<BTreeSet<Key>>; 2],
    listing: [BTreeSet<Key>; 2],
}

impl OlmDetector {
    pub fn start(api: &Api) -> Self {
        let follow = |(index, name)| {
            let (events, api) = (Source { name, ..Source::all(Kind::DEPLOYMENT) }.follow(api), api.clone());
            events.filter_map(move |event| judge(api.clone(), event)).map(move |event| (index, event)).boxed()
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
            Event::InitApply(key) => listing.extend([key]),
            Event::InitDone => *running = Some(std::mem::take(listing)),
            Event::Apply(key) => running.get_or_insert_default().extend([key]),
            Event::Delete(gone) => running.get_or_insert_default().retain(|key| *key != gone),
        }
    }
}

async fn judge(api: Api, event: Event<Object>) -> Option<Event<Key>> {
    Some(match event {
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
        Event::InitApply(live) => runs(&api, &live).await.then_some(Event::InitApply(live.key))?,
        Event::Apply(live) if runs(&api, &live).await => Event::Apply(live.key),
        Event::Apply(live) | Event::Delete(live) => Event::Delete(live.key),
    })
}

async fn runs(api: &Api, deployment: &Object) -> bool {
    loop {
        match is_running(api, deployment).await {
            Ok(answer) => return answer,
            Err(error) => warn!("cannot tell whether {} is OLM's, and keeps trying: {error}", deployment.key),
        }
        tokio::time::sleep(RETRY).await;
    }
}
