//! How busy the whole machine is. Failures on a saturated one say little about marline.

use std::fs;

use anyhow::{Context, Result};

pub(super) struct Load {
    cores: usize,
    /// The ticks of all cores together, since the machine started.
    idle: f64,
    total: f64,
}

impl Load {
    pub fn from_now() -> Result<Self> {
        let stat = fs::read_to_string("/proc/stat")?;
        let mut lines = stat.lines().filter(|line| line.starts_with("cpu"));
        // user, nice, system, idle, iowait, irq, softirq and steal. The rest are counted in those.
        let fields = lines.next().context("/proc/stat has no line for the CPU")?.split_whitespace().skip(1).take(8);
        let ticks = fields.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        Ok(Self { cores: lines.count(), idle: ticks.iter().skip(3).take(2).sum(), total: ticks.iter().sum() })
    }

    /// The mean number of busy cores since the last call.
    pub fn since_last(&mut self) -> Result<f64> {
        let last = std::mem::replace(self, Self::from_now()?);
        let total = self.total - last.total;
        Ok(self.cores as f64 * (total - (self.idle - last.idle)) / total.max(1.0))
    }
}
