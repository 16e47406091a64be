//! Benchmarks with published bundles, some of whose CRDs are megabytes in size.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;

use super::results::{Corpus, Validate};
use super::stage;
use crate::corpus::index::{self, Row};
use crate::usage;

/// Measures the controller's peak memory while it installs the corpus's installable bundles, up to eight at once on
/// each cluster.
///
/// The controller is then restarted, because its initial list returns all CRDs at once. The higher of the two peaks
/// counts.
pub async fn install(corpus: &Path, only: &[String]) -> Result<Corpus> {
    let mut rows = index::read(corpus)?;
    rows.retain(|row| row.installs() && (only.is_empty() || only.iter().any(|part| row.name.contains(part))));
    ensure!(!rows.is_empty(), "no such bundle in {} is expected to install", corpus.display());
    let (bundles, mut peak_memory) = (rows.len(), BTreeMap::new());
    for batch in index::batches(rows.into_iter().map(|row| vec![row]).collect()) {
        let batch = batch.concat();
        let cluster = stage::start_cluster().await?;
        let mut controller = cluster.start_controller(&["--settle=1s", "--leader-elect=false"])?;
        let install = async |(index, row): (usize, &Row)| {
            let (path, namespace) = (row.path.to_string_lossy(), format!("corpus-{index}"));
            let output = cluster.marline(&["install", &path, "-n", &namespace, "--wait", "--timeout=5m"]).await?;
            output.succeeded().with_context(|| format!("cannot install {}", row.name))
        };
        try_join_all(batch.iter().enumerate().map(install)).await?;
        let installing = usage::memory(controller.process_id()?, "VmHWM")?;
        controller.restart_and_wait().await?;
        cluster.quiet_for(std::time::Duration::from_millis(500)).await?;
        let restarted = usage::memory(controller.process_id()?, "VmHWM")?;

        let names = batch.iter().map(|row| row.name.as_str()).collect::<Vec<_>>().join(", ");
        eprintln!("  {installing:.1} MiB, and {restarted:.1} MiB after a restart: {names}");
        peak_memory.insert(names, installing.max(restarted));
    }
    Ok(Corpus { bundles, is_partial: !only.is_empty(), peak_memory })
}

/// Times one `marline validate` of all bundles, several times.
pub fn validate(marline: &Path, corpus: &Path, runs: usize) -> Result<Validate> {
    let rows = index::read(corpus)?;
    let time = |_| {
        let started = Instant::now();
        let output = Command::new(marline).arg("validate").args(rows.iter().map(|row| &row.path)).output();
        let seconds = started.elapsed().as_secs_f64();
        let output = output.with_context(|| format!("cannot start {}", marline.display()))?;
        // Some bundles are invalid, so the exit code does not tell whether it got through them all.
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let verdicts = printed.lines().filter(|line| line.contains(": valid") || line.contains(": invalid ("));
        ensure!(verdicts.count() >= rows.len(), "marline validate left bundles out:\n{printed}");
        Ok(seconds)
    };
    Ok(Validate { bundles: rows.len(), seconds: (0..runs).map(time).collect::<Result<_>>()? })
}
