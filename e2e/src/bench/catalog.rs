//! How long a large catalog takes to load and to resolve from, and how much memory it needs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use bundle_schema::catalog::{self, Catalog};
use bundle_schema::yaml;
use marline_resolve::{Problem, Source, SourceId, Want};

use super::synthetic;
use crate::usage;

const PACKAGES: f64 = 500.0;

#[derive(clap::Args)]
pub struct Args {
    /// The size, in multiples of 500 packages and 8,000 bundles. Each takes some 160 MB in TMPDIR, twice
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Measure this catalog instead of a generated one
    #[arg(long, value_name = "PATH", conflicts_with_all = ["scale", "seed"])]
    catalog: Option<PathBuf>,
    /// Measure nothing, and write catalog.json and catalog.yaml to this folder
    #[arg(long, value_name = "FOLDER", conflicts_with = "catalog")]
    write: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// Indented, as opm writes it.
    Json,
    Yaml,
}

/// Writes a generated catalog as one file.
pub fn write(path: &Path, format: Format, packages: usize, seed: u64) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    for object in synthetic::objects(packages, seed) {
        match format {
            Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&object)?)?,
            Format::Yaml => write!(out, "---\n{}", yaml::to_yaml(&object))?,
        }
    }
    // Sync now, or the kernel would write the file back during the measurement.
    Ok(out.into_inner()?.sync_all()?)
}

pub fn run(args: Args) -> Result<()> {
    if let Some(path) = args.catalog {
        return measure(&path);
    }
    let packages = (args.scale * PACKAGES).round() as usize;
    ensure!(packages > 0, "--scale {} leaves no package; use at least 0.002", args.scale);
    for (format, title) in [(Format::Json, "JSON"), (Format::Yaml, "YAML")] {
        if let Some(folder) = &args.write {
            write(&folder.join(format!("catalog.{}", title.to_lowercase())), format, packages, args.seed)?;
            continue;
        }
        let file = tempfile::NamedTempFile::new()?;
        write(file.path(), format, packages, args.seed)?;
        println!("{title}, {:.1} MB", file.as_file().metadata()?.len() as f64 / 1e6);
        // Measure in a new process. It has no freed memory to reuse, so its growth in RSS is the catalog's alone.
        let mut child = Command::new(std::env::current_exe()?);
        ensure!(child.args(["bench", "catalog", "--catalog"]).arg(file.path()).status()?.success(), "{title} failed");
    }
    Ok(())
}

fn measure(path: &Path) -> Result<()> {
    let (before, start) = (memory("RssAnon")?, Instant::now());
    let reading = catalog::read(path);
    let (elapsed, held, peak) = (start.elapsed(), memory("RssAnon")? - before, memory("VmHWM")?);
    if let Some(error) = reading.findings.iter().find(|finding| finding.is_error()) {
        bail!("the catalog has errors, such as: {:?}", error.to_string());
    }
    let packages = reading.catalog.packages();
    let bundles: usize = packages.iter().map(|package| package.bundles.len()).sum();
    println!("  load     {:.2} s for {} packages and {bundles} bundles", elapsed.as_secs_f64(), packages.len());
    println!("  memory   {held:.1} MiB held (growth of anonymous RSS); {peak:.1} MiB at peak (whole RSS, with code)");
    measure_resolving(&reading.catalog)
}

/// Subscribes to the default channel of each package in turn, in an empty namespace.
fn measure_resolving(catalog: &Catalog) -> Result<()> {
    let id = SourceId { namespace: "olm".to_owned(), name: "measured".to_owned() };
    let (mut times, mut most_bundles, mut failed) = (Vec::new(), 0, 0);
    for package in catalog.packages() {
        let want = Want {
            name: package.name.to_string(),
            package: package.name.to_string(),
            channel: package.default_channel.to_string(),
            source: id.clone(),
            ..Want::default()
        };
        let sources = vec![Source { id: id.clone(), priority: 0, content: Some(catalog) }];
        let problem = Problem { namespace: "operators".to_owned(), sources, wants: vec![want], ..Problem::default() };
        let start = Instant::now();
        let resolution = marline_resolve::resolve(&problem);
        times.push(start.elapsed().as_secs_f64() * 1000.0);
        let bundles: usize = resolution.groups.iter().map(|group| group.choices.len()).sum();
        most_bundles = most_bundles.max(bundles);
        failed += usize::from(bundles == 0);
    }
    ensure!(failed < times.len(), "no package resolves");
    times.sort_by(f64::total_cmp);
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    println!("  resolve  {median:.2} ms median, {worst:.2} ms worst; up to {most_bundles} bundles; {failed} failed");
    Ok(())
}

fn memory(key: &str) -> Result<f64> {
    usage::memory(std::process::id(), key)
}
