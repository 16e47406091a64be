//! The figures of a benchmark, as they are saved. Times are in seconds and memory in MiB.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::{fs, iter};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Results {
    /// By the number of operators.
    pub csvs: BTreeMap<usize, Installs>,
    pub idle: Option<Idle>,
    pub subscription: Option<Subscription>,
    /// By the number of operators, and then of namespaces.
    pub global: BTreeMap<usize, BTreeMap<usize, Global>>,
    /// By the number of operators, which have no CRDs.
    pub scale: BTreeMap<usize, Installs>,
    pub corpus: Option<Corpus>,
    pub validate: Option<Validate>,
}

/// How many requests there were of each verb, resource and response code.
pub type Breakdown = BTreeMap<String, usize>;

/// What a piece of work cost marline, up to the time when it was quiet again.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// Until all had succeeded.
    pub seconds: f64,
    /// Until marline's last request, if that was later.
    pub seconds_until_quiet: f64,
    pub cpu: f64,
    pub peak_memory: f64,
    pub anonymous_memory: f64,
    pub file_memory: f64,
    pub writes: usize,
    pub reads: usize,
    pub requests: Breakdown,
    /// By program, until all had succeeded.
    pub others_cpu: BTreeMap<String, f64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Installs {
    pub marline: Cost,
    pub floor: Option<Floor>,
}

#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Floor {
    /// Until the last write was answered.
    pub seconds: f64,
    pub seconds_until_rolled_out: f64,
    pub concurrency: usize,
    /// How many objects were read back, and were equal to marline's.
    pub objects: usize,
    pub writes: usize,
    /// By program, until the last write was answered. The harness is the client.
    pub others_cpu: BTreeMap<String, f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Idle {
    pub operators: usize,
    pub seconds: u64,
    pub cpu: f64,
    pub requests: Breakdown,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Subscription {
    pub until_created: Vec<f64>,
    pub until_succeeded: Vec<f64>,
    pub writes: Vec<f64>,
    /// Those of the last run.
    pub requests: Breakdown,
}

#[derive(Serialize, Deserialize)]
pub struct Global {
    pub marline: Cost,
    pub bystander_at_rest: Spread,
    pub bystander_meanwhile: Spread,
    pub repair_seconds: f64,
    /// How many copies had yet to succeed when the repair was done.
    pub copies_after_repair: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Corpus {
    pub bundles: usize,
    /// Whether only a subset of the corpus was installed.
    #[serde(default)]
    pub is_partial: bool,
    /// Keyed by the names of the bundles that shared a cluster.
    pub peak_memory: BTreeMap<String, f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Validate {
    pub bundles: usize,
    pub seconds: Vec<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub worst: f64,
}

impl Spread {
    /// Of an even number of samples, the median is the greater of the middle two.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let at = |index| sorted.get(index).copied().unwrap_or(f64::NAN);
        Self { median: at(sorted.len() / 2), worst: at(sorted.len().saturating_sub(1)) }
    }
}

impl Results {
    /// A file that does not exist yet holds no results.
    pub fn load(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read results from {}; name another file", path.display());
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => serde_json::from_slice(&bytes.with_context(cannot_read)?).with_context(cannot_read),
        }
    }

    /// Replaces the file in one step, so that an interrupted run loses no earlier row.
    pub fn save(&self, path: &Path) -> Result<()> {
        let save = || {
            let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
            writeln!(draft, "{}", serde_json::to_string_pretty(self)?)?;
            draft.persist(path)?;
            anyhow::Ok(())
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }
}

pub fn breakdown(requests: &[crate::Request]) -> Breakdown {
    let mut counts = Breakdown::new();
    for request in requests {
        let resource = if request.resource.is_empty() { &request.uri } else { &request.resource };
        let parts = iter::once(resource).chain([&request.subresource]).filter(|part| !part.is_empty());
        let resource = parts.cloned().collect::<Vec<_>>().join("/");
        let dry_run = if request.uri.contains("dryRun=") { ", dry run" } else { "" };
        *counts.entry(format!("{} {resource} {}{dry_run}", request.verb, request.code)).or_default() += 1;
    }
    counts
}
