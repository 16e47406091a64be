//! The kinds of request, and what the answer to each must be.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kube::Client;
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::sample_operator::{FINALIZER, MAX_REPLICAS};
use crate::{Objects, SampleBundle};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

const STORAGE_VERSION: &str = "v1";
const OTHER_VERSION: &str = "v1alpha1";
/// The Templates that are read and updated. There are two, so that a list is converted as a batch.
const STORED: [&str; 2] = ["traffic-a", "traffic-b"];
const REPLICAS: u64 = 3;

/// One kind of request. A write names the version in which it is made.
#[derive(Clone, Copy, Debug)]
pub(super) enum Probe {
    CreateGood(&'static str),
    CreateOversized(&'static str),
    ChangeLabel(&'static str),
    ChangeSpec(&'static str),
    GetConverted,
    ListConverted,
}

pub(super) const PROBES: [Probe; 10] = [
    Probe::CreateGood(STORAGE_VERSION),
    Probe::CreateOversized(OTHER_VERSION),
    Probe::ChangeLabel(OTHER_VERSION),
    Probe::ChangeSpec(STORAGE_VERSION),
    Probe::GetConverted,
    Probe::CreateGood(OTHER_VERSION),
    Probe::CreateOversized(STORAGE_VERSION),
    Probe::ChangeLabel(STORAGE_VERSION),
    Probe::ChangeSpec(OTHER_VERSION),
    Probe::ListConverted,
];

pub(super) enum Outcome {
    Admitted,
    Denied,
    Converted,
    Failed(String),
    Unchecked(String),
}

/// A bundle's Templates in one namespace, through one API server.
pub(super) struct Target {
    pub server: usize,
    pub client: Client,
    pub bundle: SampleBundle,
    pub namespace: String,
}

impl Target {
    fn templates(&self, version: &str) -> Objects {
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
            Outcome::Admitted | Outcome::Denied | Outcome::Converted => Ok(()),
        }
    }

    pub async fn send(&self, probe: Probe) -> Outcome {
        let answer = timeout(REQUEST_TIMEOUT, self.try_send(probe)).await;
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("no answer in {REQUEST_TIMEOUT:?}")));
        answer.unwrap_or_else(|error| Outcome::Failed(api_message(&error).unwrap_or_else(|| format!("{error:#}"))))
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
            Probe::GetConverted => {
                let read = self.templates(OTHER_VERSION).get(STORED[0]).await?;
                Ok(self.check_content(OTHER_VERSION, &[read], Outcome::Converted))
            }
            Probe::ListConverted => {
                // After any change to a CRD, an API server refuses lists without a limit until its cache has refilled.
                let mut listed = self.templates(OTHER_VERSION).list_with(&ListParams::default().limit(500)).await?;
                listed.retain(|template| STORED.iter().any(|name| template["metadata"]["name"] == *name));
                if listed.len() != STORED.len() {
                    return Ok(Outcome::Unchecked("a stored Template is missing from the list".to_owned()));
                }
                Ok(self.check_content(OTHER_VERSION, &listed, Outcome::Converted))
            }
        }
    }

    fn check_content(&self, version: &str, templates: &[Value], if_right: Outcome) -> Outcome {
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
        Err(error) if api_message(&error).is_some_and(|text| text.contains("denied the request")) => {
            Ok(Outcome::Denied)
        }
        Err(error) => Err(error),
    }
}

fn api_message(error: &anyhow::Error) -> Option<String> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.message.clone()),
        _ => None,
    }
}
