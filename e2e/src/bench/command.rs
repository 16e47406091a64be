//! `e2e bench`: which rows to measure, and where their figures go.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;

use super::installs::{self, Setup};
use super::results::Results;
use super::standalone::{self, Benchmark};
use super::table::{GLOBAL_OPERATORS, GROWTH, IDLE_SECONDS, MOST_NAMESPACES, NAMESPACES, OPERATORS};
use super::{corpus, global, plot, subscribe, table};
use crate::block_on;

/// How many requests the baseline client (see `floor`) makes at a time. The control plane is the bottleneck, and fewer
/// are only a little slower.
const FLOOR_CONCURRENCY: usize = 100;
const SCALE: [usize; 3] = [OPERATORS, 3 * OPERATORS, GROWTH * OPERATORS];
const RUNS: usize = 9;

#[derive(clap::Args)]
pub struct Args {
    /// Add each row to this JSON file as it is measured. The table and the plot then show all that the file holds
    #[arg(long, global = true, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Write an SVG plot of the row `scale`
    #[arg(long, global = true, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Also print the requests by verb, resource and response code, and the CPU of the other programs
    #[arg(long, short, global = true)]
    verbose: bool,
    /// The corpus: a folder with index.tsv
    #[arg(long, global = true, env = "MARLINE_CORPUS", value_name = "FOLDER")]
    corpus: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Row(Row),
    /// Measure nothing, and show what --results holds
    Report,
    #[command(flatten)]
    Other(Benchmark),
}

#[derive(Debug, clap::Subcommand)]
enum Row {
    /// Create many CSVs at once, and then have a plain client write the same objects: the floor
    Csvs {
        #[arg(long, default_value_t = OPERATORS, value_parser = size())]
        operators: usize,
        /// How many requests the floor makes at a time. Of several, the fastest counts
        #[arg(long, value_delimiter = ',', default_values_t = [FLOOR_CONCURRENCY], value_parser = size())]
        concurrency: Vec<usize>,
        #[arg(long, conflicts_with = "concurrency")]
        no_floor: bool,
    },
    /// Install many operators, and count the requests while nothing happens
    Idle {
        #[arg(long, default_value_t = OPERATORS, value_parser = size())]
        operators: usize,
        #[arg(long, default_value_t = IDLE_SECONDS)]
        seconds: u64,
    },
    /// Subscribe to one operator after another, with inline bundles over gRPC
    Subscription {
        #[arg(long, default_value_t = RUNS, value_parser = size())]
        runs: usize,
    },
    /// Install operators whose CSVs are copied to every namespace, beside another client and a repair
    Global {
        #[arg(long, default_value_t = GLOBAL_OPERATORS, value_parser = size())]
        operators: usize,
        /// Each number is a run. Two that differ tenfold are compared
        #[arg(long, value_delimiter = ',', default_values_t = [NAMESPACES])]
        namespaces: Vec<usize>,
    },
    /// Create many CSVs at once that have no CRDs
    Scale {
        /// Each number is a run. Two that differ tenfold are compared
        #[arg(long, value_delimiter = ',', default_values_t = SCALE, value_parser = size())]
        operators: Vec<usize>,
        /// Measure the floor of each too
        #[arg(long)]
        floor: bool,
    },
    /// Install the corpus, up to 8 bundles at a time
    Corpus {
        /// Only the bundles whose <package>/<version> holds one of these
        only: Vec<String>,
    },
    /// Validate every bundle of the corpus
    Validate {
        #[arg(long, default_value_t = RUNS, value_parser = size())]
        runs: usize,
    },
}

/// Parses a count. The upper limit is the number of operators that the cluster has IP addresses for.
fn size() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=20_000)
}

pub fn run_command(Args { results: file, plot, verbose, corpus, command }: Args) -> Result<()> {
    if let Some(Command::Other(benchmark)) = command {
        ensure!(file.is_none() && plot.is_none(), "this benchmark is no row of the table; drop --results and --plot");
        if let (Benchmark::Commands(_) | Benchmark::Subscribe(_), Err(error)) = (&benchmark, release_binary()) {
            eprintln!("warning: {error}");
        }
        return standalone::run(benchmark);
    }
    let results = file.as_deref().map(Results::load).transpose()?.unwrap_or_default();
    let run = Run { results: RefCell::new(results), file, corpus };
    let outcome = match command {
        None => block_on(run.all())?,
        Some(Command::Row(row)) => block_on(run.row(row))?,
        Some(_) if run.file.as_deref().is_some_and(Path::exists) => Ok(()),
        Some(_) => bail!("there is nothing to report; name a file of earlier runs with --results"),
    };
    let results = run.results.into_inner();
    // If a later benchmark failed, still print the results of the earlier ones.
    if outcome.is_ok() || !results.csvs.is_empty() {
        println!("{}", table::render(&results, verbose));
    }
    outcome?;
    if let Some(path) = plot {
        ensure!(!results.scale.is_empty(), "there is nothing to plot; measure the row `scale` first");
        fs::write(&path, plot::render(&results.scale)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn release_binary() -> Result<PathBuf> {
    const FIX: &str = "set MARLINE_BIN to a release build, such as the one that scripts/build-static prints";
    let Some(path) = env::var_os("MARLINE_BIN").map(PathBuf::from) else { bail!("MARLINE_BIN is not set; {FIX}") };
    let real = path.canonicalize().with_context(|| format!("cannot find {}; {FIX}", path.display()))?;
    ensure!(!real.parent().is_some_and(|dir| dir.ends_with("debug")), "{} is a debug build; {FIX}", path.display());
    Ok(real)
}

struct Run {
    results: RefCell<Results>,
    file: Option<PathBuf>,
    corpus: Option<PathBuf>,
}

impl Run {
    async fn all(&self) -> Result<()> {
        release_binary()?;
        self.corpus()?;
        let global = |namespaces| Row::Global { operators: GLOBAL_OPERATORS, namespaces: vec![namespaces] };
        self.row(Row::Validate { runs: RUNS }).await?;
        self.row(Row::Csvs { operators: OPERATORS, concurrency: vec![FLOOR_CONCURRENCY], no_floor: false }).await?;
        self.row(Row::Subscription { runs: RUNS }).await?;
        self.row(global(NAMESPACES)).await?;
        self.row(Row::Scale { operators: SCALE.into(), floor: false }).await?;
        self.row(Row::Corpus { only: Vec::new() }).await?;
        self.row(global(GROWTH * NAMESPACES)).await?;
        self.row(global(MOST_NAMESPACES)).await?;
        self.row(Row::Idle { operators: OPERATORS, seconds: IDLE_SECONDS }).await
    }

    async fn row(&self, row: Row) -> Result<()> {
        let marline = release_binary()?;
        // Write the results file now, so that an unwritable path fails at once and not after minutes of measuring.
        self.record(|_| {})?;
        eprintln!("Measuring {row:?}");
        match row {
            Row::Csvs { operators, concurrency, no_floor } => {
                let floor_concurrency = if no_floor { Vec::new() } else { concurrency };
                let run = installs::measure(&Setup { operators, with_crds: true, floor_concurrency }).await?;
                self.record(|results| results.csvs.extend([(operators, run)]))?;
            }
            Row::Idle { operators, seconds } => {
                let run = installs::idle(operators, seconds).await?;
                self.record(|results| results.idle = Some(run))?;
            }
            Row::Subscription { runs } => {
                let run = subscribe::inline(runs).await?;
                self.record(|results| results.subscription = Some(run))?;
            }
            Row::Global { operators, namespaces } => {
                for namespaces in namespaces {
                    let run = global::measure(operators, namespaces).await?;
                    self.record(|results| results.global.entry(operators).or_default().extend([(namespaces, run)]))?;
                }
            }
            Row::Scale { operators, floor } => {
                for operators in operators {
                    let floor_concurrency = floor.then_some(FLOOR_CONCURRENCY).into_iter().collect();
                    let run = installs::measure(&Setup { operators, with_crds: false, floor_concurrency }).await?;
                    self.record(|results| results.scale.extend([(operators, run)]))?;
                }
            }
            Row::Corpus { only } => {
                let run = corpus::install(self.corpus()?, &only).await?;
                self.record(|results| results.corpus = Some(run))?;
            }
            Row::Validate { runs } => {
                let run = corpus::validate(&marline, self.corpus()?, runs)?;
                self.record(|results| results.validate = Some(run))?;
            }
        }
        Ok(())
    }

    fn record(&self, add: impl FnOnce(&mut Results)) -> Result<()> {
        let mut results = self.results.borrow_mut();
        let Some(file) = &self.file else {
            add(&mut results);
            return Ok(());
        };
        // Another run may have added a row meanwhile.
        *results = Results::load(file)?;
        add(&mut results);
        results.save(file)
    }

    fn corpus(&self) -> Result<&Path> {
        self.corpus.as_deref().context("the rows `corpus` and `validate` need the corpus; set MARLINE_CORPUS")
    }
}
