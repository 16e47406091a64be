//! The life of one pod: bound, waiting for volumes, running, restarted, terminating, gone.

use std::future::pending;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ServiceAccount};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::{sleep, timeout};

use super::container::{Program, RunningContainer};
use super::context::{Context, NODE_NAME};
use super::environment::KUBECONFIG;
use super::status::{self, State};
use crate::marline_process::LOG_PREFIX;
use crate::sample_operator::PORT_MAP_FILE;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
const BACKOFF: Duration = Duration::from_millis(500);
/// An API server may keep a spare connection that it never uses.
const LAST_CALLS: Duration = Duration::from_secs(5);
/// A kubelet's sync period. It adds up to half as much again.
const SYNC: Duration = Duration::from_secs(90);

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

    pub async fn run(mut self, mut metadata: watch::Receiver<ObjectMeta>) {
        let is_deleted = |metadata: &ObjectMeta| metadata.deletion_timestamp.is_some();
        let refreshing = refresh_mounts(self.pod.clone(), self.root(), metadata.clone(), self.context.clone());
        let failure = tokio::select! {
            biased;
            _ = metadata.wait_for(is_deleted) => None,
            Err(error) = self.start() => Some(error),
            Err(error) = refreshing => Some(error),
        };
        if let Some(error) = failure {
            self.log(&error);
            self.report(State::CannotRun(format!("{error:#}"))).await;
            metadata.wait_for(is_deleted).await.ok();
        }
        let grace = metadata.borrow().deletion_grace_period_seconds;
        self.stop_container(grace).await;
        self.context.host_ports().retain(|_, holder| *holder != self.uid);
        self.remove().await;
    }

    /// Returns once there is nothing more to do for the pod, which for one that runs a program is never.
    async fn start(&mut self) -> Result<()> {
        if !self.take_host_ports() {
            self.report(State::Unschedulable).await;
            poll_until(|| self.take_host_ports()).await;
        }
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

    /// False while another pod has one of them.
    fn take_host_ports(&self) -> bool {
        let ports = self.spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
        let (wanted, mut held): (Vec<_>, _) =
            (ports.filter_map(|port| port.host_port).collect(), self.context.host_ports());
        let are_free = wanted.iter().all(|port| !held.contains_key(port));
        held.extend(wanted.into_iter().filter(|_| are_free).map(|port| (port, self.uid.clone())));
        are_free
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
        // Only an operator that keeps no connection open can be restarted with no request failing.
        let may_restart = container.args.iter().flatten().any(|argument| argument == "--read-once");
        let mut restart_turn = None;
        loop {
            let crashed = if self.launch(container, restart_turn.is_some()).await? {
                self.report(State::Running { ready: true }).await;
                // Only now can another pod count on this one to serve.
                drop(restart_turn.take());
                let running = self.running.as_mut().context("the container was just launched")?;
                tokio::select! {
                    () = running.died(&self.pod, container) => true,
                    turn = restart_due(&self.pod, &mut self.random, &context), if may_restart => {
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
                // SIGTERM would close a connection that is still shaking hands.
                drop(timeout(LAST_CALLS, context.connections_to(&self.pod).write()).await);
            }
            self.stop_container(None).await;
            self.restarts += 1;
        }
    }

    /// Starts the container with the files delivered by now. Returns whether it became ready.
    async fn launch(&mut self, container: &Container, is_planned_restart: bool) -> Result<bool> {
        let root = self.root();
        self.context.volumes.project(&self.pod, container, &root)?;
        let prefix = if Program::of(container) == Some(Program::Marline) { LOG_PREFIX } else { "pod" };
        let log = self.context.logs_folder.join(format!("{prefix}-{}.log", self.pod.name_any()));
        let running = self.running.insert(RunningContainer::start(&self.pod, self.ip, container, &root, &log)?);
        let is_ready = running.becomes_ready(&self.pod, container).await;
        if is_ready && is_planned_restart {
            // The node's own restarts are not to fail a request.
            let ports = container.ports.iter().flatten().filter_map(|port| u16::try_from(port.container_port).ok());
            for port in ports {
                while self.context.connect(&self.pod, port).await.is_err() {
                    sleep(POLL_INTERVAL).await;
                }
            }
        }
        Ok(is_ready)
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

    /// `grace` is that of the pod's deletion.
    async fn stop_container(&mut self, grace: Option<i64>) {
        let grace = grace.or(self.spec.termination_grace_period_seconds).unwrap_or(30);
        if let Some(running) = &mut self.running {
            running.terminate(Duration::from_secs(grace.unsigned_abs())).await;
        }
        self.running = None;
        std::fs::remove_file(self.root().join(PORT_MAP_FILE)).ok();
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

/// A running pod gets a changed Secret only with its next sync, which a change to its annotations brings forward. The
/// Secret's own watch may lag behind that.
async fn refresh_mounts(
    pod: Pod,
    root: PathBuf,
    mut metadata: watch::Receiver<ObjectMeta>,
    context: Arc<Context>,
) -> Result<()> {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let Some(container) = containers.find(|container| Program::of(container).is_some()) else { return Ok(()) };
    loop {
        let seen = metadata.borrow().annotations.clone();
        let is_gone =
            timeout(SYNC, metadata.wait_for(|latest| latest.annotations != seen)).await.is_ok_and(|it| it.is_err());
        if is_gone {
            return Ok(());
        }
        context.volumes.project(&pod, container, &root)?;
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
