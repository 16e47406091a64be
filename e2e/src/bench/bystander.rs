//! A second client of the API server, which measures whether marline's requests slow down other clients.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;
use kube::api::PostParams;
use serde_json::{Value, json};

use super::fleet;
use super::results::Spread;
use crate::control_plane::Access;
use crate::{Cluster, Objects, block_on, kind};

const NAME: &str = "bystander";
const NAMESPACE: &str = "default";
const PAUSE: Duration = Duration::from_millis(200);

/// It uses a ServiceAccount, so that API Priority and Fairness queues its requests together with marline's. The
/// administrator is exempt from queueing.
pub struct Bystander(Access);

impl Bystander {
    pub async fn create(cluster: &Cluster) -> Result<Self> {
        let named = json!({ "metadata": { "name": NAME } });
        cluster.namespaced(kind::SERVICE_ACCOUNT, NAMESPACE).create(&named).await?;
        cluster.namespaced(kind::CONFIG_MAP, NAMESPACE).create(&named).await?;
        let rules = json!([{ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "patch"] }]);
        fleet::grant(cluster, NAMESPACE, NAME, &rules, false).await?;

        let accounts = Api::<ServiceAccount>::namespaced(cluster.client().clone(), NAMESPACE);
        let request = json!({ "spec": { "expirationSeconds": 24 * 60 * 60 } });
        let issued: Value = accounts.create_subresource("token", NAME, &PostParams::default(), &request).await?;
        let token = issued["status"]["token"].as_str().context("no token was issued")?;
        Ok(Self(cluster.control_plane.admin().with_token(token)))
    }

    /// The latency of small writes, some five a second, for as long as `work` lasts.
    pub async fn during(&self, work: impl Future<Output = Result<()>>) -> Result<Spread> {
        let (access, (stop, stopped)) = (self.0.clone(), mpsc::channel::<()>());
        let write = async move || {
            let maps = Objects::new(&access.client().await?, &kind::CONFIG_MAP, Some(NAMESPACE));
            // Wait for the RBAC to take effect. This also opens the connection, so the first sample has no TLS
            // handshake in it.
            crate::wait_for("the bystander's rights", crate::PATIENCE, async || maps.get(NAME).await).await?;
            let mut samples = Vec::new();
            loop {
                let started = Instant::now();
                maps.patch(NAME, &json!({ "data": { "noise": fastrand::u64(..).to_string() } })).await?;
                samples.push(started.elapsed().as_secs_f64());
                if stopped.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    return anyhow::Ok(Spread::of(&samples));
                }
            }
        };
        // On a thread of its own, so that the harness's other work is no part of the latency.
        let writer = tokio::task::spawn_blocking(move || block_on(write()));
        work.await?;
        drop(stop);
        writer.await??.context("a write of the bystander's failed")
    }
}
