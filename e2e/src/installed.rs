//! A sample operator that marline has been asked to install, and the questions that tests put to it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Cluster, Kind, Mark, Objects, Output, PATIENCE, Request, SampleBundle, Traffic, kind, wait_for};

#[derive(Clone)]
pub struct Installed<'a> {
    pub cluster: &'a Cluster,
    pub bundle: SampleBundle,
    pub namespace: String,
}

impl Cluster {
    /// Names an operator without installing it.
    pub fn operator(&self, bundle: SampleBundle, namespace: &str) -> Installed<'_> {
        Installed { cluster: self, bundle, namespace: namespace.to_owned() }
    }

    /// Installs a bundle, or upgrades to it, and waits until it has succeeded.
    pub async fn install(&self, bundle: SampleBundle, namespace: &str) -> Result<Installed<'_>> {
        let operator = self.operator(bundle, namespace);
        operator.run_install(&["--wait", "--timeout=90s"]).await?.succeeded()?;
        Ok(operator)
    }
}

impl Installed<'_> {
    pub async fn run_install(&self, flags: &[&str]) -> Result<Output> {
        let folder = self.bundle.write()?;
        self.cluster.marline(&[&["install", folder.as_str(), "-n", &self.namespace], flags].concat()).await
    }

    /// Runs a command that takes the operator's name, such as `uninstall` or `certs rotate`.
    pub async fn run(&self, command: &[&str]) -> Result<Output> {
        self.cluster.marline(&[command, &[&self.bundle.package(), "-n", &self.namespace]].concat()).await
    }

    pub fn objects(&self, kind: Kind) -> Objects {
        self.cluster.namespaced(kind, &self.namespace)
    }

    pub fn templates(&self, version: &str) -> Objects {
        self.objects(self.bundle.templates(version))
    }

    pub fn service_name(&self) -> String {
        let deployment = &self.bundle.csv()["spec"]["install"]["spec"]["deployments"][0]["name"];
        format!("{}-service", deployment.as_str().unwrap_or_default())
    }

    pub fn secret_name(&self) -> String {
        format!("{}-cert", self.service_name())
    }

    pub async fn csv(&self) -> Result<Value> {
        self.objects(kind::CSV).get(self.bundle.csv_name()).await
    }

    pub async fn crd(&self) -> Result<Value> {
        self.cluster.all(kind::CRD).get(&self.bundle.crd_name()).await
    }

    pub async fn deployment(&self) -> Result<Value> {
        self.objects(kind::DEPLOYMENT).get(self.service_name().trim_end_matches("-service")).await
    }

    pub async fn secret(&self) -> Result<Value> {
        self.objects(kind::SECRET).get(&self.secret_name()).await
    }

    /// The objects of a kind, anywhere, whose owner labels name something in the operator's namespace.
    pub async fn labelled(&self, kind: Kind) -> Result<Vec<Value>> {
        self.cluster.all(kind).list_labelled(&format!("olm.owner.namespace={}", self.namespace)).await
    }

    /// The names of the registered admission webhooks, in order.
    pub async fn webhook_names(&self) -> Result<Vec<String>> {
        let configurations =
            [self.labelled(kind::MUTATING_WEBHOOKS).await?, self.labelled(kind::VALIDATING_WEBHOOKS).await?].concat();
        let mut names: Vec<_> =
            configurations.iter().filter_map(|live| live["webhooks"][0]["name"].as_str().map(String::from)).collect();
        names.sort();
        Ok(names)
    }

    pub async fn pod_uids(&self) -> Result<Vec<Value>> {
        Ok(self.objects(kind::POD).list().await?.iter().map(|pod| pod["metadata"]["uid"].clone()).collect())
    }

    /// Waits until the CSV's status, as `Phase Reason: message`, holds `text`, and returns it.
    pub async fn shows(&self, text: &str) -> Result<String> {
        let look = async || {
            let status = &self.csv().await?["status"];
            let [phase, reason, message] =
                ["phase", "reason", "message"].map(|field| status[field].as_str().unwrap_or_default());
            let shown = format!("{phase} {reason}: {message}");
            ensure!(shown.contains(text), "it shows {shown}");
            Ok(shown)
        };
        wait_for(&format!("{} to show {text:?}", self.bundle.csv_name()), PATIENCE, look).await
    }

    /// Waits until this is the only CSV in its namespace, and has succeeded.
    pub async fn stands_alone(&self) -> Result<()> {
        self.shows("Succeeded InstallSucceeded").await?;
        let is_alone = async || {
            let csvs = self.objects(kind::CSV).list_labelled("!olm.copiedFrom").await?;
            ensure!(csvs.len() == 1, "there are {} CSVs", csvs.len());
            Ok(())
        };
        wait_for("the other CSVs to go", PATIENCE, is_alone).await
    }

    /// marline's writes for this operator since `mark`, other than to its copied CSVs, which any new namespace causes.
    ///
    /// An object outside its namespace counts if it has the namespace's name in its own, as the sample's have.
    pub fn writes_since(&self, mark: &Mark) -> Result<Vec<Request>> {
        let is_own = |write: &Request| match write.resource.as_str() {
            "clusterserviceversions" => write.namespace == self.namespace && write.name.contains(&self.namespace),
            _ => write.namespace == self.namespace || write.name.contains(&self.namespace),
        };
        Ok(mark.writes()?.into_iter().filter(is_own).collect())
    }

    /// Waits until marline has written nothing for this operator for `period`.
    pub async fn quiet_for(&self, period: Duration) -> Result<()> {
        self.cluster.wait_for_silence(period, |mark| self.writes_since(mark)).await
    }

    pub async fn traffic(&self) -> Result<Traffic> {
        Traffic::start(self.cluster, &self.bundle, &self.namespace).await
    }

    /// The step of the drain that the operator's Service is in, if any.
    pub async fn drain_step(&self) -> Result<Option<String>> {
        let service = self.objects(kind::SERVICE).get(&self.service_name()).await?;
        let drain: Value =
            serde_json::from_str(service["metadata"]["annotations"]["marline/drain"].as_str().unwrap_or("{}"))?;
        Ok(drain["step"].as_str().map(String::from))
    }

    pub async fn reaches_drain_step(&self, step: &str) -> Result<()> {
        let is_there = async || self.drain_step().await.is_ok_and(|now| now.as_deref() == Some(step));
        wait_for(&format!("the drain to reach {step}"), PATIENCE, is_there).await
    }

    pub async fn ca_hash(&self) -> Result<String> {
        ca_hash_of(&self.secret().await?)
    }

    /// The hash of the CA that is served. Fails while the Secret holds another too, as during a rotation.
    pub(crate) async fn settled_ca_hash(&self) -> Result<String> {
        let secret = self.secret().await?;
        let keys: Vec<_> = secret["data"].as_object().into_iter().flatten().map(|(key, _)| key).collect();
        ensure!(keys.len() == 3, "the Secret has {keys:?}");
        ca_hash_of(&secret)
    }

    /// Waits until a CA other than `old` is served, and is the only one left in the Secret.
    pub async fn rotated_from(&self, old: &str) -> Result<String> {
        let look = async || {
            let hash = self.settled_ca_hash().await?;
            ensure!(hash != old, "the old CA is still served");
            Ok(hash)
        };
        wait_for("the rotation to end", PATIENCE, look).await
    }

    pub async fn rotate(&self) -> Result<String> {
        let old = self.ca_hash().await?;
        self.run(&["certs", "rotate"]).await?.succeeded()?;
        self.rotated_from(&old).await
    }
}

fn ca_hash_of(secret: &Value) -> Result<String> {
    Ok(secret["metadata"]["annotations"]["olmcahash"].as_str().context("the Secret has no olmcahash")?.to_owned())
}
