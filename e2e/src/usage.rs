//! What a process has used, as Linux reports it.

use std::fs;

use anyhow::{Context, Result};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// The seconds of user and system time of all threads.
pub fn cpu(process: u32) -> Result<f64> {
    let stat = read(process, "stat")?;
    // The program's name may hold spaces. `utime` and `stime` are the 12th and 13th fields after it.
    let fields = stat.rsplit_once(')').context("the process's stat has no name")?.1.split_whitespace();
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// A figure such as `VmHWM` or `RssAnon`, in MiB.
pub fn memory(process: u32, key: &str) -> Result<f64> {
    let status = read(process, "status")?;
    let kib = status.lines().find(|line| line.starts_with(key)).and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.with_context(|| format!("the process's status has no {key}"))?.parse::<f64>()? / 1024.0)
}

fn read(process: u32, file: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{process}/{file}")).with_context(|| format!("process {process} has ended"))
}
