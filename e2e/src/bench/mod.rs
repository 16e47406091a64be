//! Benchmarks. Their figures mean something only in a release build.

mod bystander;
pub mod catalog;
mod command;
mod corpus;
mod fleet;
mod floor;
mod global;
mod installs;
mod plot;
mod progress;
mod results;
mod stage;
pub mod subscribe;
pub mod synthetic;
mod table;
pub(crate) mod usage;

use anyhow::Result;

pub use self::command::{Args, run_command};
pub use self::installs::{Setup, measure as installs};
pub use self::results::{Cost, Floor, Installs};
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
