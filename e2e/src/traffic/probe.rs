//! The kinds of request, and what the answer to each must be.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kube::Client;
use kube::core::Status;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::sample_operator::{FINALIZER, MAX_REPLICAS};
use crate::{Objects, SampleBundle};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// As many as client-go makes.
const RETRIES: usize = 10;

const STORAGE_VERSION: &str = "v1";
pub(super) const OTHER_VERSION: &str = "v1alpha1";
/// The Templates that are read and updated. There are two, so that a list is converted as a batch.
const STORED: [&str; 2] = ["traffic-a", "traffic-b"];
const REPLICAS: u64 = 3;

/// One kind of request. A write names the version in which it is made, and all but `Store` are dry runs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Probe {
    CreateGood(&'static str),
    CreateOversized(&'static str),
    ChangeLabel(&'static str),
    ChangeSpec(&'static str),
    Store(&'static str),
    GetConverted,
    ListConverted,
    /// Of the aggregated API.
    GetReport,
    Watch,
}

pub(super) const PROBES: [Probe; 12] = [
    Probe::CreateGood(STORAGE_VERSION),
    Probe::CreateOversized(OTHER_VERSION),
    Probe::ChangeLabel(OTHER_VERSION),
    Probe::ChangeSpec(STORAGE_VERSION),
    Probe::GetConverted,
    Probe::Store(OTHER_VERSION),
    Probe::CreateGood(OTHER_VERSION),
    Probe::CreateOversized(STORAGE_VERSION),
    Probe::ChangeLabel(STORAGE_VERSION),
    Probe::ChangeSpec(OTHER_VERSION),
    Probe::ListConverted,
    Probe::Store(STORAGE_VERSION),
];

pub(super) enum Outcome {
    Admitted,
    Denied,
    Converted,
    Aggregated,
    /// A watch delivered a Template with the right content.
    Watched,
    Failed(String),
    Unchecked(String),
}

/// A bundle's Templates in one namespace, through one API server.
pub(super) struct Target {
    pub server: usize,
    pub client: Client,
    pub bundle: SampleBundle,
    pub namespace: String,
    /// How often a request was sent again, or a watch reopened.
    pub retries: AtomicUsize,
    pub storing: Mutex<()>,
}

impl Target {
    pub fn templates(&self, version: &str) -> Objects {
        Objects::new(&self.client, &self.bundle.templates(version), Some(&self.namespace))
    }

    pub async fn store_templates(&self) -> Result<()> {
        let templates = self.templates(STORAGE_VERSION);
        for name in STORED {
            templates.apply(&self.bundle.template(STORAGE_VERSION, name, REPLICAS)).await?;
            // Remove the finalizer, or it would block the namespace's deletion once the operator is gone.
            templates.patch(name, &json!({"metadata": {"finalizers": null}})).await?;
        }
        Ok(())
    }

    pub async fn pass(&self, probe: Probe) -> Result<()> {
        match self.send(probe).await {
            Outcome::Failed(problem) | Outcome::Unchecked(problem) => bail!("{probe:?}: {problem}"),
            _ => Ok(()),
        }
    }

    pub async fn send(&self, probe: Probe) -> Outcome {
        self.retrying(|| self.try_send(probe)).await.unwrap_or_else(|error| failure(&error))
    }

    /// Retries what client-go does: an answer of 429 or 5xx that says when to come back.
    pub async fn retrying<T, F: Future<Output = Result<T>>>(&self, send: impl Fn() -> F) -> Result<T> {
        let mut retries_left = RETRIES;
        loop {
            let answer = timeout(REQUEST_TIMEOUT, send()).await;
            let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer in {REQUEST_TIMEOUT:?}")));
            let status = answer.as_ref().err().and_then(status).filter(|status| matches!(status.code, 429 | 500..));
            let seconds = status.and_then(|status| status.details.as_ref()).map_or(0, |it| it.retry_after_seconds);
            if seconds == 0 || retries_left == 0 {
                return answer;
            }
            retries_left -= 1;
            self.retries.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_secs(seconds.into())).await;
        }
    }

    async fn try_send(&self, probe: Probe) -> Result<Outcome> {
        let dry_run = |version| self.templates(version).dry_run();
        let template = |version, replicas| self.bundle.template(version, "traffic-new", replicas);
        match probe {
            Probe::CreateGood(version) => {
                let created = dry_run(version).create(&template(version, REPLICAS)).await?;
                if created["metadata"]["finalizers"] != json!([FINALIZER]) {
                    return Ok(Outcome::Unchecked("it was not defaulted".to_owned()));
                }
                Ok(self.check_content(version, &[created], Outcome::Admitted))
            }
            Probe::CreateOversized(version) => {
                expect_denial(dry_run(version).create(&template(version, MAX_REPLICAS + 1)).await)
            }
            Probe::ChangeLabel(version) => {
                let patch = json!({"metadata": {"labels": {"example.com/changed": "true"}}});
                let changed = dry_run(version).patch(STORED[0], &patch).await?;
                Ok(self.check_content(version, &[changed], Outcome::Admitted))
            }
            Probe::ChangeSpec(version) => {
                let patch = json!({"spec": template(version, REPLICAS + 1)["spec"]});
                expect_denial(dry_run(version).patch(STORED[0], &patch).await)
            }
            Probe::Store(version) => {
                let patch = json!({"metadata": {"labels": {"example.com/stored": fastrand::u32(..).to_string()}}});
                // Writes that overlap make the API server start each other again, webhooks and all.
                let turn = self.storing.try_lock();
                let templates = if turn.is_ok() { self.templates(version) } else { dry_run(version) };
                let changed = templates.patch(STORED[1], &patch).await?;
                Ok(self.check_content(version, &[changed], Outcome::Admitted))
            }
            Probe::GetReport => {
                Objects::new(&self.client, &self.bundle.reports(), None).get("summary").await?;
                Ok(Outcome::Aggregated)
            }
            Probe::Watch => bail!("a watch has no single answer"),
            Probe::GetConverted => {
                let read = self.templates(OTHER_VERSION).get(STORED[0]).await?;
                Ok(self.check_content(OTHER_VERSION, &[read], Outcome::Converted))
            }
            Probe::ListConverted => {
                let mut listed = self.templates(OTHER_VERSION).list().await?;
                listed.retain(is_stored);
                if listed.len() != STORED.len() {
                    return Ok(Outcome::Unchecked("a stored Template is missing from the list".to_owned()));
                }
                Ok(self.check_content(OTHER_VERSION, &listed, Outcome::Converted))
            }
        }
    }

    pub fn check_content(&self, version: &str, templates: &[Value], if_right: Outcome) -> Outcome {
        let expected = self.bundle.template(version, STORED[0], REPLICAS);
        match templates.iter().find(|template| template["spec"] != expected["spec"]) {
            Some(wrong) => Outcome::Unchecked(format!("its spec came back as {}", wrong["spec"])),
            None => if_right,
        }
    }
}

fn expect_denial(answer: Result<Value>) -> Result<Outcome> {
    match answer {
        Ok(_) => Ok(Outcome::Unchecked("it was admitted".to_owned())),
        Err(error) if status(&error).is_some_and(|status| status.message.contains("denied the request")) => {
            Ok(Outcome::Denied)
        }
        Err(error) => Err(error),
    }
}

pub(super) fn is_stored(template: &Value) -> bool {
    STORED.iter().any(|name| template["metadata"]["name"] == *name)
}

pub(super) fn failure(error: &anyhow::Error) -> Outcome {
    Outcome::Failed(status(error).map_or_else(|| format!("{error:#}"), |status| status.message.clone()))
}

fn status(error: &anyhow::Error) -> Option<&Status> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status),
        _ => None,
    }
}
