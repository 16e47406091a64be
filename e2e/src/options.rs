//! The settings with which a test starts a cluster.

use std::time::Duration;

use crate::ControllerIdentity;

#[derive(Clone, Debug)]
pub struct Options {
    /// How many API servers share the one etcd.
    pub api_servers: usize,
    pub controller_identity: ControllerIdentity,
    /// Seeds the node's delays and restarts. `E2E_SEED` overrides it.
    pub seed: u64,
    /// The longest that the node takes to see a change to a Secret, a ConfigMap, a Service or its pods.
    ///
    /// Keep it below marline's `--settle`.
    pub max_lag: Duration,
    /// Restarts each container of a sample operator with `--read-once` about this often, unless it is a Service's last.
    pub restart_every: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            api_servers: 1,
            controller_identity: ControllerIdentity::ServiceAccounts,
            seed: 0,
            max_lag: Duration::from_millis(400),
            restart_every: None,
        }
    }
}
