//! The benchmarks that print their own figures and add no row to the table.

use anyhow::Result;

use super::{catalog, subscribe};
use crate::block_on;

#[derive(clap::Subcommand)]
pub enum Benchmark {
    /// Load a generated catalog as JSON and as YAML, and resolve each of its packages
    Catalog(catalog::Args),
    /// Time Subscriptions until their CSVs exist and succeed, with a local cluster and registry
    Subscribe(subscribe::Args),
}

pub fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Catalog(args) => catalog::run(args),
        Benchmark::Subscribe(args) => block_on(subscribe::run(args))?,
    }
}
