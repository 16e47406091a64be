//! What the kubelet, its pod workers and the tunnel share.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use kube::Client;
use tokio::sync::Semaphore;

use super::network::Network;
use super::volumes::VolumeSources;
use crate::control_plane::Access;
use crate::sample_operator::PortMap;

pub(super) const NODE_NAME: &str = "local";

pub(super) struct Context {
    pub client: Client,
    pub admin: Access,
    pub volumes: VolumeSources,
    /// Pods and Services as they are.
    pub current: Network,
    /// Pods and Services as the tunnel sees them, a little later.
    pub routed: Network,
    /// The ports of each running container, by the UID of its pod.
    pub listening: Mutex<HashMap<String, PortMap>>,
    pub restart_every: Option<Duration>,
    /// Held through a restart, so that two pods never each count on the other to serve.
    pub restart_turn: Semaphore,
    pub pods_folder: PathBuf,
    pub logs_folder: PathBuf,
    pub log: File,
}

impl Context {
    pub fn listening(&self) -> MutexGuard<'_, HashMap<String, PortMap>> {
        self.listening.lock().expect("no holder of this lock panics")
    }

    pub fn log(&self, line: impl Display) {
        writeln!(&self.log, "{line}").ok();
    }
}
