//! Small programs that clean up after the process that started them, even if it is killed.
//!
//! Each one reads a pipe from that process. However a process ends, the kernel closes its pipes.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

// The bytes that ask a supervisor to send SIGTERM, SIGSTOP or SIGCONT to its program.
pub(crate) const TERMINATE: u8 = b'T';
pub(crate) const PAUSE: u8 = b'P';
pub(crate) const RESUME: u8 = b'R';

pub(crate) const INPUT_VARIABLE: &str = "E2E_INPUT";

#[derive(clap::Args)]
pub struct Args {
    /// The file that the program gets as its standard input
    #[arg(long, env = INPUT_VARIABLE)]
    input: Option<PathBuf>,
    program: OsString,
    arguments: Vec<OsString>,
}

/// Runs a program and returns its exit code. Kills it when standard input closes.
pub async fn supervise(Args { input, program, arguments }: Args) -> Result<ExitCode> {
    let input = input.map(fs::File::open).transpose()?;
    let mut child = Command::new(&program)
        .args(arguments)
        .stdin(input.map_or_else(Stdio::null, Stdio::from))
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let mut orders = tokio::io::stdin();
    loop {
        tokio::select! {
            status = child.wait() => return Ok(exit_code(status?)),
            order = orders.read_u8() => match order {
                Ok(TERMINATE) => send(&child, Signal::TERM)?,
                Ok(PAUSE) => send(&child, Signal::STOP)?,
                Ok(RESUME) => send(&child, Signal::CONT)?,
                _ => child.kill().await?,
            },
        }
    }
}

fn send(child: &Child, signal: Signal) -> Result<()> {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(pid, signal)?;
    }
    Ok(())
}

/// The exit code as a shell reports it: 128 plus the signal's number if a signal ended the program.
fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}

/// Removes `folder` when standard input closes.
pub fn sweep(folder: &Path) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    // Programs that are being killed at this same moment may still add files.
    for _ in 0..20 {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => thread::sleep(Duration::from_millis(100)),
            _ => return Ok(()),
        }
    }
    fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))
}
