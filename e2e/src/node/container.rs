//! A container that really runs: a process of the sample operator, or of marline.

use std::fs;
use std::future::pending;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Container, Pod, Probe};
use tokio::time::{sleep, timeout};

use super::environment::{self, KUBECONFIG};
use super::{marline, network};
use crate::probe;
use crate::process::{Process, e2e_binary, supervised};
use crate::sample_bundle::SAMPLE_IMAGE;
use crate::sample_operator::{PORT_MAP_FILE, PortMap, ROOT_VARIABLE};

/// Far shorter than a probe's own period, which would only make tests slow.
const PROBE_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    SampleOperator,
    Marline,
}

impl Program {
    /// marline's image is any whose repository ends in `marline`.
    pub fn of(container: &Container) -> Option<Self> {
        let name = container.image.as_deref()?.split('@').next()?;
        let repository = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(start, _)| start);
        match repository.rsplit('/').next() {
            _ if repository == SAMPLE_IMAGE => Some(Self::SampleOperator),
            Some("marline") => Some(Self::Marline),
            _ => None,
        }
    }
}

pub(super) struct RunningContainer {
    process: Process,
    port_map: PathBuf,
}

impl RunningContainer {
    pub fn start(pod: &Pod, ip: Ipv4Addr, container: &Container, root: &Path, log: &Path) -> Result<Self> {
        let port_map = root.join(PORT_MAP_FILE);
        // The ports of the run before a restart must not be taken for this one's.
        fs::write(&port_map, "")?;

        let variables = environment::variables(pod, ip, container);
        let arguments = container.args.iter().flatten().map(|argument| environment::expand(argument, &variables));
        let arguments: Vec<_> = arguments.collect();
        let mut command = if Program::of(container) == Some(Program::Marline) {
            let (command, ports) = marline::command(pod, container, &arguments, root)?;
            fs::write(&port_map, serde_json::to_vec(&ports)?)?;
            command
        } else {
            let mut command = supervised(e2e_binary()?)?;
            command.arg("sample-operator").args(arguments).env_clear().env(ROOT_VARIABLE, root);
            command
        };
        command.envs(&variables).env("KUBECONFIG", root.join(KUBECONFIG));
        Ok(Self { process: Process::spawn_logged(&mut command, log)?, port_map })
    }

    /// Waits until the readiness probe passes. False if the process ends first.
    pub async fn becomes_ready(&mut self, pod: &Pod, container: &Container) -> bool {
        let probe = container.readiness_probe.clone().unwrap_or_default();
        sleep(Duration::from_secs(probe.initial_delay_seconds.unwrap_or(0).unsigned_abs().into())).await;
        while self.process.exit_status().is_none() {
            if check(&self.port_map, pod, &probe).await.is_ok() {
                return true;
            }
            sleep(PROBE_INTERVAL).await;
        }
        false
    }

    /// Returns when the process has ended, or marline's liveness probe has failed as often as it may.
    pub async fn died(&mut self, pod: &Pod, container: &Container) {
        let probe = container.liveness_probe.as_ref().filter(|_| Program::of(container) == Some(Program::Marline));
        let given_up = async {
            let Some(probe) = probe else { return pending().await };
            let seconds = |field: Option<i32>| Duration::from_secs(field.unwrap_or(1).unsigned_abs().into());
            let mut failures = 0;
            while failures < probe.failure_threshold.unwrap_or(3) {
                let answer = timeout(seconds(probe.timeout_seconds), check(&self.port_map, pod, probe)).await;
                failures = if matches!(answer, Ok(Ok(_))) { 0 } else { failures + 1 };
                sleep(seconds(probe.period_seconds)).await;
            }
        };
        tokio::select! {
            _ = self.process.exited() => {}
            () = given_up => {}
        }
    }

    /// Sends SIGTERM, and SIGKILL after `grace`.
    pub async fn terminate(&mut self, grace: Duration) {
        self.process.terminate();
        if timeout(grace, self.process.exited()).await.is_err() {
            self.process.kill();
        }
    }
}

/// Runs an HTTP or TCP probe. One over HTTPS passes when it can connect, and other kinds always do.
async fn check(port_map: &Path, pod: &Pod, probe: &Probe) -> Result<()> {
    let ports: PortMap = serde_json::from_slice(&fs::read(port_map)?)?;
    let loopback_port = |port| {
        let mapped = network::container_port(pod, port).and_then(|port| ports.get(&port).copied());
        mapped.context("nothing listens on the probe's port")
    };
    match (&probe.http_get, &probe.tcp_socket) {
        (Some(get), _) if get.scheme.as_deref() == Some("HTTPS") => {
            drop(probe::connect(loopback_port(&get.port)?).await?)
        }
        (Some(get), _) => probe::http_get(loopback_port(&get.port)?, get.path.as_deref().unwrap_or("/")).await?,
        (None, Some(socket)) => drop(probe::connect(loopback_port(&socket.port)?).await?),
        (None, None) => {}
    }
    Ok(())
}
