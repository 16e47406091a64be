//! Stands in for a node: a kubelet that runs pods as processes, and a tunnel that plays the Service network.
//!
//! ```text
//! Pods, Services ──────┬──────────> kubelet ──> a worker per pod ──> container
//!                      └─ lagging ─> tunnel                ^
//! Secrets, ConfigMaps ─── lagging ─> volumes ──────────────┘
//! ```

mod container;
mod context;
mod environment;
mod kubelet;
mod lag;
mod marline;
mod network;
mod pod;
mod port_forward;
mod status;
mod tunnel;
mod volumes;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use anyhow::{Context as _, Result};
use serde_json::json;
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, oneshot};

use self::context::{Context, NODE_NAME};
use self::lag::Lag;
use self::port_forward::KUBELET;
use self::volumes::VolumeSources;
use crate::control_plane::Access;
use crate::workdir::Workdir;
use crate::{Objects, Options, kind};

/// Runs on a thread of its own, so that a test that blocks holds up no webhook call.
pub(crate) struct Node {
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Node {
    pub async fn start(admin: &Access, dir: &Workdir, options: &Options) -> Result<Self> {
        let setup = Setup {
            admin: admin.clone(),
            options: options.clone(),
            pods_folder: dir.path().join("pods"),
            logs_folder: dir.logs(),
            log: File::create(dir.log("node"))?,
            tunnel_socket: dir.tunnel_socket(),
        };
        let (stop, stopped) = oneshot::channel();
        let (report, started) = oneshot::channel();
        let thread = thread::Builder::new().name("node".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("the node needs a runtime").block_on(async {
                if report.send(setup.spawn_tasks().await).is_ok() {
                    stopped.await.ok();
                }
            });
        })?;
        let node = Self { stop: Some(stop), thread: Some(thread) };
        started.await?.context("cannot start the node")?;
        Ok(node)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The thread's runtime takes the pod workers with it, and each worker its container.
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

struct Setup {
    admin: Access,
    options: Options,
    pods_folder: PathBuf,
    logs_folder: PathBuf,
    log: File,
    tunnel_socket: PathBuf,
}

impl Setup {
    async fn spawn_tasks(self) -> Result<()> {
        let client = self.admin.client().await?;
        // The EndpointSlice controller leaves out a pod whose node does not exist.
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": KUBELET.ip()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET.port()}},
        });
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE_NAME}, "status": status});
        Objects::new(&client, &kind::NODE, None).create(&node).await?;

        let mut seeds = fastrand::Rng::with_seed(self.options.seed);
        let mut lag = || Lag::new(seeds.fork(), self.options.max_lag);
        let volumes = VolumeSources::watch(&client, lag(), lag());
        let (current, routed, pod_events) = network::watch(&client, lag());
        let context = Arc::new(Context {
            client,
            admin: self.admin,
            volumes,
            current,
            routed,
            host_ports: Mutex::default(),
            connections: Mutex::default(),
            restart_every: self.options.restart_every,
            restart_turn: Semaphore::new(1),
            pods_folder: self.pods_folder,
            logs_folder: self.logs_folder,
            log: self.log,
        });
        tokio::spawn(tunnel::serve(
            UnixListener::bind(self.tunnel_socket)?,
            port_forward::acceptor()?,
            context.clone(),
        ));
        tokio::spawn(kubelet::run(pod_events, context, seeds));
        Ok(())
    }
}
