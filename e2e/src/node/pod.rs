//! The life of one pod: bound, waiting for volumes, running, restarted, terminating, gone.

use std::future::pending;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ServiceAccount};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::sleep;

use super::container::{Program, RunningContainer};
use super::context::{Context, NODE_NAME};
use super::environment::KUBECONFIG;
use super::status::{self, State};
use crate::marline_process::LOG_PREFIX;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const BACKOFF: Duration = Duration::from_millis(500);

pub(super) struct PodWorker {
    pod: Pod,
    spec: PodSpec,
    uid: String,
    ip: Ipv4Addr,
    api: Api<Pod>,
    random: fastrand::Rng,
    context: Arc<Context>,
    running: Option<RunningContainer>,
    restarts: u32,
}

impl PodWorker {
    pub fn new(pod: Pod, ip: Ipv4Addr, random: fastrand::Rng, context: Arc<Context>) -> Self {
        let api = Api::namespaced(context.client.clone(), &pod.namespace().unwrap_or_default());
        let (spec, uid) = (pod.spec.clone().unwrap_or_default(), pod.uid().unwrap_or_default());
        Self { pod, spec, uid, ip, api, random, context, running: None, restarts: 0 }
    }

    pub async fn run(mut self, mut deleted: watch::Receiver<bool>) {
        let failure = tokio::select! {
            biased;
            _ = deleted.wait_for(|deleted| *deleted) => None,
            Err(error) = self.start() => Some(error),
        };
        if let Some(error) = failure {
            self.log(&error);
            self.report(State::CannotRun(format!("{error:#}"))).await;
            deleted.wait_for(|deleted| *deleted).await.ok();
        }
        self.stop_container().await;
        self.remove().await;
    }

    /// Returns once there is nothing more to do for the pod, which for one that runs a program is never.
    async fn start(&mut self) -> Result<()> {
        self.bind().await;
        if !self.context.volumes.can_mount(&self.pod) {
            self.report(State::Creating).await;
            poll_until(|| self.context.volumes.can_mount(&self.pod)).await;
        }
        match self.spec.containers.iter().find(|container| Program::of(container).is_some()).cloned() {
            _ if self.spec.containers.iter().any(status::image_is_missing) => self.report(State::Pulling).await,
            Some(container) => self.keep_running(&container).await?,
            None => self.report(State::Running { ready: true }).await,
        }
        Ok(())
    }

    /// Without a node, a pod would be deleted at once and skip its terminating phase.
    async fn bind(&self) {
        let name = self.pod.name_any();
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": name, "uid": self.uid},
            "target": {"kind": "Node", "name": NODE_NAME},
        });
        let params = PostParams::default();
        self.persist(|| self.api.create_subresource::<_, Value>("binding", &name, &params, &binding)).await;
    }

    async fn keep_running(&mut self, container: &Container) -> Result<()> {
        let context = self.context.clone();
        self.write_kubeconfig().await?;
        let is_sample = Program::of(container) == Some(Program::SampleOperator);
        let mut restart_turn = None;
        loop {
            let crashed = if self.launch(container).await? {
                self.report(State::Running { ready: true }).await;
                // Only now can another pod count on this one to serve.
                drop(restart_turn.take());
                let running = self.running.as_mut().context("the container was just launched")?;
                tokio::select! {
                    () = running.died(&self.pod, container) => true,
                    turn = restart_due(&self.pod, &mut self.random, &context), if is_sample => {
                        restart_turn = Some(turn);
                        false
                    }
                }
            } else {
                true
            };
            if crashed {
                self.report(State::Crashed).await;
                sleep(BACKOFF).await;
            } else {
                self.report(State::Running { ready: false }).await;
                poll_until(|| !context.routed.sends_traffic_to(&self.uid)).await;
            }
            self.stop_container().await;
            self.restarts += 1;
        }
    }

    /// Starts the container with the files delivered by now. Returns whether it became ready.
    async fn launch(&mut self, container: &Container) -> Result<bool> {
        let root = self.root();
        self.context.volumes.project(&self.pod, container, &root)?;
        let prefix = if Program::of(container) == Some(Program::Marline) { LOG_PREFIX } else { "pod" };
        let log = self.context.logs_folder.join(format!("{prefix}-{}.log", self.pod.name_any()));
        let running = self.running.insert(RunningContainer::start(&self.pod, self.ip, container, &root, &log)?);
        let Some(ports) = running.ready(&self.pod, container).await else { return Ok(false) };
        self.context.listening().insert(self.uid.clone(), ports);
        Ok(true)
    }

    /// Gives the container the rights of the pod's service account.
    async fn write_kubeconfig(&self) -> Result<()> {
        let namespace = self.pod.namespace().unwrap_or_default();
        let accounts = Api::<ServiceAccount>::namespaced(self.context.client.clone(), &namespace);
        let account = self.spec.service_account_name.as_deref().unwrap_or("default");
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 60 * 60}});
        let issued: TokenRequest =
            accounts.create_subresource("token", account, &PostParams::default(), &request).await?;
        let token = json!(issued.status)["token"].take();

        std::fs::create_dir_all(self.root())?;
        let access = self.context.admin.with_token(token.as_str().context("no token was issued")?);
        access.write_kubeconfig(&self.root().join(KUBECONFIG))
    }

    async fn stop_container(&mut self) {
        let grace = self.spec.termination_grace_period_seconds.unwrap_or(30);
        if let Some(running) = &mut self.running {
            running.terminate(Duration::from_secs(grace.unsigned_abs())).await;
        }
        self.running = None;
        self.context.listening().remove(&self.uid);
    }

    async fn remove(&self) {
        let preconditions = Preconditions { uid: Some(self.uid.clone()), resource_version: None };
        let params = DeleteParams::default().grace_period(0).preconditions(preconditions);
        let name = self.pod.name_any();
        self.persist(|| self.api.delete(&name, &params)).await;
        std::fs::remove_dir_all(self.root()).ok();
    }

    async fn report(&self, state: State) {
        let status = status::render(&self.spec, self.ip, &state, self.restarts);
        let patch = Patch::Merge(json!({"metadata": {"uid": self.uid}, "status": status}));
        let (name, params) = (self.pod.name_any(), PatchParams::default());
        self.persist(|| self.api.patch_status(&name, &params, &patch)).await;
    }

    /// Repeats a write until it succeeds or is moot. A webhook on pods may refuse it for a while.
    async fn persist<T, F: Future<Output = kube::Result<T>>>(&self, write: impl Fn() -> F) {
        while self.context.current.has(&self.pod) {
            match write().await.map(drop) {
                Ok(()) => return,
                Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => return,
                Err(error) => self.log(&error.into()),
            }
            sleep(BACKOFF).await;
        }
    }

    /// The folder that stands for the container's file system.
    fn root(&self) -> PathBuf {
        self.context.pods_folder.join(&self.uid)
    }

    fn log(&self, error: &anyhow::Error) {
        self.context.log(format_args!("pod {}: {error:#}", self.pod.name_any()));
    }
}

/// Waits for a seeded moment at which the pod's Services can do without it.
async fn restart_due<'a>(pod: &Pod, random: &mut fastrand::Rng, context: &'a Context) -> SemaphorePermit<'a> {
    let Some(mean) = context.restart_every else { return pending().await };
    loop {
        sleep(mean.mul_f64(0.5 + random.f64())).await;
        if let Ok(turn) = context.restart_turn.try_acquire()
            && context.current.can_spare(pod)
        {
            return turn;
        }
    }
}

async fn poll_until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(POLL_INTERVAL).await;
    }
}
