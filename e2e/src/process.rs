//! Child processes that cannot outlive this one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::supervisor::TERMINATE;

/// The path of the `e2e` binary, seen from that binary or from a test.
pub(crate) fn e2e_binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("CARGO_BIN_EXE_e2e") {
        return Ok(path.into());
    }
    let running = env::current_exe().context("cannot locate the running program")?;
    Ok(match running.parent() {
        Some(tests) if tests.ends_with("deps") => tests.with_file_name("e2e"),
        _ => running,
    })
}

/// A command for [`Process::spawn`] that runs `program` under a supervisor.
pub(crate) fn supervised(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(e2e_binary()?);
    command.args(["supervise", "--"]).arg(program);
    Ok(command)
}

/// One of the programs in [`crate::supervisor`]. Dropping it closes its pipe and waits for it to end.
pub(crate) struct Process(Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // Give the child its own process group, so that it survives a signal such as Ctrl-C to ours and can clean up.
        let child = command.stdin(Stdio::piped()).process_group(0).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {}", command.get_program().display()))?))
    }

    /// Spawns `command` with both of its outputs appended to `log`.
    pub fn spawn_logged(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot open {}", log.display()))?;
        Self::spawn(command.stdout(file.try_clone()?).stderr(file))
    }

    /// Sends SIGTERM, unless the program has already ended.
    pub fn terminate(&mut self) {
        self.order(TERMINATE);
    }

    pub fn order(&mut self, order: u8) {
        if let Some(orders) = &mut self.0.stdin {
            orders.write_all(&[order]).ok();
        }
    }

    /// Sends SIGKILL, and returns when the program is gone.
    pub fn kill(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().ok();
    }

    /// The ID of the program that the supervisor runs.
    pub fn program_id(&self) -> Result<u32> {
        let parent = format!("\nPPid:\t{}\n", self.0.id());
        let is_child = |id: &u32| fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|s| s.contains(&parent));
        let mut ids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        ids.find(is_child).context("the program is not running")
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("a process can wait for its own child")
    }

    pub async fn exited(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.exit_status() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The text of a log, or nothing if none was written.
pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(crate) fn log_tail(log: &Path, count: usize) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
