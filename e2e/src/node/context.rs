//! What the kubelet, its pod workers and the tunnel share.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};
use tokio::net::TcpStream;
use tokio::sync::{RwLock, Semaphore};

use super::network::Network;
use super::volumes::VolumeSources;
use crate::control_plane::Access;
use crate::probe;
use crate::sample_operator::{PORT_MAP_FILE, PortMap};

pub(super) const NODE_NAME: &str = "local";

pub(super) struct Context {
    pub client: Client,
    pub admin: Access,
    pub volumes: VolumeSources,
    /// Pods and Services as they are.
    pub current: Network,
    /// Pods and Services as the tunnel sees them, a little later.
    pub routed: Network,
    /// The UID of the pod that has each host port.
    pub host_ports: Mutex<HashMap<i32, String>>,
    /// By pod UID. See [`Self::connections_to`].
    pub connections: Mutex<HashMap<String, Arc<RwLock<()>>>>,
    pub restart_every: Option<Duration>,
    /// Held through a restart, so that two pods never each count on the other to serve.
    pub restart_turn: Semaphore,
    pub pods_folder: PathBuf,
    pub logs_folder: PathBuf,
    pub log: File,
}

impl Context {
    pub fn host_ports(&self) -> MutexGuard<'_, HashMap<i32, String>> {
        self.host_ports.lock().expect("no holder of this lock panics")
    }

    /// Each connection through the tunnel holds a read lock, so a write lock waits for them to end.
    pub fn connections_to(&self, pod: &Pod) -> Arc<RwLock<()>> {
        let mut all = self.connections.lock().expect("no holder of this lock panics");
        all.entry(pod.uid().unwrap_or_default()).or_default().clone()
    }

    /// Connects to a container port of a pod, if its program listens there.
    pub async fn connect(&self, pod: &Pod, port: u16) -> Result<TcpStream> {
        let dial = async {
            let ports = fs::read(self.pods_folder.join(pod.uid()?).join(PORT_MAP_FILE)).ok()?;
            probe::connect(*serde_json::from_slice::<PortMap>(&ports).ok()?.get(&port)?).await.ok()
        };
        dial.await.with_context(|| format!("pod {}, port {port}: connect: connection refused", pod.name_any()))
    }

    pub fn log(&self, line: impl Display) {
        writeln!(&self.log, "{line}").ok();
    }
}
