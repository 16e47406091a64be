//! One program of the control plane, from its start until it is ready.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::Mutex;

use crate::process::{Process, log_tail, read_log, supervised};
use crate::wait::{Attempt, wait_for};

const START_TIMEOUT: Duration = Duration::from_secs(90);
const PORT_ATTEMPTS: usize = 5;

/// Killed when dropped.
pub(crate) struct Daemon {
    running: Mutex<(Process, Command)>,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program`, and returns once `is_ready` succeeds.
    pub async fn start<A: Attempt>(
        program: &Path,
        flags: &[String],
        log: &Path,
        is_ready: impl AsyncFnMut() -> A,
    ) -> Result<Self> {
        let mut command = supervised(program)?;
        // An inherited proxy or ETCD_* variable would change how the program behaves.
        command.args(flags).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // Collecting garbage less often shortens the start.
        command.env("GOGC", "200");
        let mut process = Process::spawn_logged(&mut command, log)?;
        let readiness = become_ready(&mut process, is_ready).await;
        readiness.with_context(|| format!("{} did not start:\n{}", program.display(), log_tail(log, 15)))?;
        Ok(Self { running: Mutex::new((process, command)), log: log.to_owned() })
    }

    /// Sends SIGKILL, and after `downtime` starts the program again on the same port and files.
    pub async fn restart<A: Attempt>(&self, downtime: Duration, is_ready: impl AsyncFnMut() -> A) -> Result<()> {
        self.kill().await;
        tokio::time::sleep(downtime).await;
        let (process, command) = &mut *self.running.lock().await;
        *process = Process::spawn_logged(command, &self.log)?;
        become_ready(process, is_ready).await.with_context(|| format!("no restart:\n{}", log_tail(&self.log, 15)))
    }

    pub async fn kill(&self) {
        self.running.lock().await.0.kill();
    }

    pub async fn process_id(&self) -> Result<u32> {
        self.running.lock().await.0.program_id()
    }

    /// Like [`Daemon::start`], for a program that listens on a port, which is returned.
    pub async fn listen<A: Attempt>(
        program: &Path,
        flags: impl Fn(u16) -> Vec<String>,
        log: &Path,
        is_ready: impl AsyncFn(u16) -> A,
    ) -> Result<(Self, u16)> {
        for _ in 0..PORT_ATTEMPTS {
            let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
            match Self::start(program, &flags(port), log, async || is_ready(port).await).await {
                // Another program took the port between our look and the daemon's bind.
                Err(_) if read_log(log).contains(&format!(":{port}: bind: address already in use")) => {}
                started => return Ok((started?, port)),
            }
        }
        bail!("{} found its port taken {PORT_ATTEMPTS} times in a row", program.display())
    }
}

async fn become_ready<A: Attempt>(process: &mut Process, is_ready: impl AsyncFnMut() -> A) -> Result<()> {
    tokio::select! {
        status = process.exited() => bail!("it ended with {status}"),
        ready = wait_for("it to be ready", START_TIMEOUT, is_ready) => ready.map(drop),
    }
}
