//! A whole local cluster, as a test holds it.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use crate::control_plane::{Contents, ControlPlane, NodeKind};
use crate::marline_process::{self, Marline, Output};
use crate::node::Node;
use crate::programs::Programs;
use crate::workdir::Workdir;
use crate::{Audit, Kind, Mark, Objects, Options, PATIENCE, Request, dump, objects, wait_for};

/// Clusters that compete for the CPU would miss the deadlines that tests assert.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// A control plane and one node. Dropping it ends their processes and removes their files.
///
/// When it is dropped by a panic, it first prints the cluster's state.
pub struct Cluster {
    clients: Vec<Client>,
    kubeconfig: PathBuf,
    marline_kubeconfig: PathBuf,
    seed: u64,
    // These are dropped in order.
    /// The stand-in. A real node is started on a cluster that has none.
    _node: Option<Node>,
    pub(crate) control_plane: ControlPlane,
    pub(crate) dir: Workdir,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        Self::start_with(Options::default()).await
    }

    /// Waits until no other cluster of this process is running, and starts one.
    pub async fn start_with(options: Options) -> Result<Self> {
        Self::launch(options, Contents::CrdsAndRbac, NodeKind::StandIn).await
    }

    /// Starts a cluster with nothing of marline's in it.
    ///
    /// Its garbage collector takes up to 30 s to notice kinds that are added later.
    pub async fn start_empty() -> Result<Self> {
        Self::launch(Options::default(), Contents::Nothing, NodeKind::StandIn).await
    }

    pub(crate) async fn launch(mut options: Options, contents: Contents, node: NodeKind) -> Result<Self> {
        ensure!(options.api_servers > 0, "a cluster needs an API server");
        if let Ok(seed) = env::var("E2E_SEED") {
            options.seed = seed.parse().context("E2E_SEED must be a whole number")?;
        }
        let turn = Self::take_turn().await;
        let programs = tokio::task::spawn_blocking(Programs::find_or_install).await??;

        let dir = Workdir::create()?;
        let control_plane = ControlPlane::start(&programs, &dir, &options, contents, node).await?;
        let node = match node {
            NodeKind::StandIn => Some(Node::start(control_plane.last_admin(), &dir, &options).await?),
            NodeKind::Real => None,
        };

        let clients = try_join_all(control_plane.api_servers.iter().map(|server| server.admin.client())).await?;
        let kubeconfig = dir.path().join("admin.kubeconfig");
        control_plane.admin().write_kubeconfig(&kubeconfig)?;
        let marline_kubeconfig = dir.path().join("marline.kubeconfig");
        control_plane.marline.write_kubeconfig(&marline_kubeconfig)?;

        let seed = options.seed;
        Ok(Self { clients, kubeconfig, marline_kubeconfig, seed, _node: node, control_plane, dir, _turn: turn })
    }

    /// Keeps this process from running a cluster while the guard lives, for a test that starts one in another.
    pub async fn take_turn() -> MutexGuard<'static, ()> {
        ONE_AT_A_TIME.lock().await
    }

    /// The administrator's client of the first API server. It does not retry.
    pub fn client(&self) -> &Client {
        &self.clients[0]
    }

    /// The administrator's client of each API server.
    pub fn clients(&self) -> &[Client] {
        &self.clients
    }

    /// A client with only the rights of [`crate::MARLINE_USER`], whose requests are audited.
    pub async fn marline_client(&self) -> Result<Client> {
        self.control_plane.marline.client().await
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubeconfig of [`crate::MARLINE_USER`].
    pub fn marline_kubeconfig(&self) -> &Path {
        &self.marline_kubeconfig
    }

    /// The folder with the cluster's files. Every program's output is under `logs`.
    pub fn folder(&self) -> &Path {
        self.dir.path()
    }

    pub fn audit(&self) -> Audit {
        Audit::new(self.control_plane.api_servers.iter().map(|server| server.audit_log.clone()).collect())
    }

    /// Waits until marline has written nothing for `period`.
    pub async fn quiet_for(&self, period: Duration) -> Result<()> {
        self.wait_for_silence(period, Mark::writes).await
    }

    pub(crate) async fn wait_for_silence(
        &self,
        period: Duration,
        writes_since: impl Fn(&Mark) -> Result<Vec<Request>>,
    ) -> Result<()> {
        let is_quiet = async || {
            let mark = self.audit().mark();
            tokio::time::sleep(period).await;
            let writes = writes_since(&mark)?;
            ensure!(writes.is_empty(), "it keeps writing: {writes:#?}");
            Ok(())
        };
        wait_for("marline to settle", PATIENCE, is_quiet).await
    }

    /// The objects of a cluster-scoped kind, or those of all namespaces.
    pub fn all(&self, kind: Kind) -> Objects {
        Objects::new(self.client(), &kind, None)
    }

    pub fn namespaced(&self, kind: Kind, namespace: &str) -> Objects {
        Objects::new(self.client(), &kind, Some(namespace))
    }

    /// Applies a manifest of any kind, as `kubectl apply --server-side --force-conflicts` does.
    pub async fn apply(&self, manifest: &Value) -> Result<Value> {
        objects::apply_manifest(self.client(), manifest).await
    }

    pub async fn create_namespace(&self, name: &str) -> Result<Value> {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await
    }

    /// Starts `marline controller` with these flags, as [`crate::MARLINE_USER`].
    pub fn start_controller(&self, flags: &[&str]) -> Result<Marline> {
        self.start_controller_with(flags, &[])
    }

    /// The same, with more environment variables.
    pub fn start_controller_with(&self, flags: &[&str], variables: &[(&str, &str)]) -> Result<Marline> {
        Marline::start(flags, variables, &self.marline_kubeconfig, &self.dir)
    }

    /// Runs a marline command to its end, as the administrator.
    pub async fn marline(&self, arguments: &[&str]) -> Result<Output> {
        self.marline_with_input(arguments, "").await
    }

    pub async fn marline_with_input(&self, arguments: &[&str], input: &str) -> Result<Output> {
        marline_process::run(arguments, input, &self.kubeconfig, &self.dir).await
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The cluster (seed {}) when the test failed:", self.seed);
            eprintln!("{}", dump::describe(self.control_plane.admin(), &self.dir));
        }
    }
}
