//! Many operators under load for a long time, while their certificates rotate, they are upgraded and marline is killed.

mod census;
mod fleet;
mod load;
mod timetable;
mod verdict;

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use tokio::time::{Instant, sleep, sleep_until};

use self::census::{Census, Counter};
use self::fleet::Fleet;
use self::load::Load;
use self::timetable::Timetable;
use self::verdict::{SAMPLE_EVERY, SoakOutcome, Totals};
use crate::usage;
use crate::{Cluster, Marline, Options, PATIENCE, wait_for};

/// Certificates rotate after two thirds of their validity, so about once a minute. Without leader election, a restarted
/// marline need not wait for the Lease to expire.
const FLAGS: [&str; 3] = ["--cert-validity=90s", "--settle=2s", "--leader-elect=false"];
const MINUTE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How many operators run, each with an API group and a namespace of its own
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    operators: u16,
    /// How long to go on once all are installed
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    minutes: u16,
    /// Requests a second to each operator
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    rate: u16,
    /// Seeds the upgrades, the kills and the node's delays
    #[arg(long, env = "E2E_SEED", default_value_t = 0)]
    seed: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let cluster = Cluster::start_with(Options { seed: args.seed, ..Options::default() }).await?;
    let Err(error) = soak(&cluster, &args).await else { return Ok(()) };
    match keep_logs(&cluster) {
        Ok(folder) => eprintln!("The logs are in {}", folder.display()),
        Err(error) => eprintln!("The logs cannot be kept: {error:#}"),
    }
    Err(error)
}

async fn soak(cluster: &Cluster, args: &Args) -> Result<()> {
    let Args { operators, minutes, rate, seed } = *args;
    println!("Installing {operators} operators, with requests to each at {rate} a second (seed {seed})");
    let controller = RefCell::new(cluster.start_controller(&FLAGS)?);
    let fleet = Fleet::install(cluster, operators.into(), Duration::from_secs(1) / u32::from(rate)).await?;
    let counter = Counter::discover(cluster).await?;
    let objects_before = counter.once_steady().await?;

    let timetable = Timetable::new(operators.into(), MINUTE * u32::from(minutes), seed);
    let (began, kills) = (Instant::now(), Cell::new(0));
    let soak = Soak { controller, fleet, counter, timetable, began, kills };
    let (memory, failed_upgrades, ()) = tokio::select! {
        ended = async { tokio::try_join!(soak.kill_then_measure(), soak.upgrade(), soak.report(minutes)) } => ended?,
        never = soak.fleet.follow_rotations() => match never {},
    };

    // Give the objects that the last upgrade replaced time to be deleted. If they stay, the outcome reports them.
    let has_shrunk =
        async || soak.counter.count().await.ok().filter(|now| now.growth(&objects_before, operators.into()).is_empty());
    let objects_after = match wait_for("old objects to go", PATIENCE, has_shrunk).await {
        Ok(census) => census,
        Err(_) => soak.census().await?,
    };
    let outcome = SoakOutcome {
        minutes: minutes.into(),
        upgrades: soak.fleet.upgrades(),
        failed_upgrades,
        kills: soak.kills.get(),
        memory,
        objects_before,
        objects_after,
        marlines_events: soak.counter.marlines_events().await?,
        operators: soak.fleet.stop().await,
    };
    println!("\n{outcome}");
    let faults = outcome.faults();
    ensure!(faults.is_empty(), "the soak failed:\n{}", faults.join("\n"));
    println!("The soak passed.");
    Ok(())
}

struct Soak<'a> {
    controller: RefCell<Marline>,
    fleet: Fleet<'a>,
    counter: Counter,
    timetable: Timetable,
    began: Instant,
    kills: Cell<usize>,
}

impl Soak<'_> {
    /// Kills and restarts marline on schedule. Then samples the last process's RSS, in MiB, at even intervals until the
    /// end.
    async fn kill_then_measure(&self) -> Result<Vec<f64>> {
        for kill in &self.timetable.kills {
            sleep_until(self.began + kill.at).await;
            self.ensure_running()?;
            self.controller.borrow_mut().kill();
            self.kills.update(|kills| kills + 1);
            sleep(kill.downtime).await;
            self.controller.borrow_mut().restart()?;
        }
        let mut samples = Vec::new();
        while self.began.elapsed() < self.timetable.length {
            sleep(SAMPLE_EVERY).await;
            self.ensure_running()?;
            samples.push(self.resident()?);
        }
        Ok(samples)
    }

    /// Runs the scheduled upgrades, and returns the errors of those that failed. A failure does not stop the rest, so
    /// that one run shows every problem.
    async fn upgrade(&self) -> Result<Vec<String>> {
        let mut failures = Vec::new();
        for upgrade in &self.timetable.upgrades {
            sleep_until(self.began + upgrade.at).await;
            failures.extend(self.fleet.upgrade(upgrade.operator).await.err().map(|error| format!("{error:#}")));
        }
        Ok(failures)
    }

    async fn report(&self, minutes: u16) -> Result<()> {
        println!(
            "minute  requests  failed  unchecked  rotations  upgrades  kills  RSS MiB  objects  Events  cores busy"
        );
        let mut load = Load::from_now()?;
        for minute in 0..=minutes {
            sleep_until(self.began + MINUTE * u32::from(minute)).await;
            let census = self.census().await?;
            let (objects, events) = (census.objects(), census.events());
            let Totals { requests, failed, unchecked, rotations } = Totals::of(&self.fleet.so_far());
            let (upgrades, kills) = (self.fleet.upgrades(), self.kills.get());
            let memory = self.resident().map_or("down".to_owned(), |mebibytes| format!("{mebibytes:.1}"));
            let busy = load.since_last()?;
            println!(
                "{minute:>6}  {requests:>8}  {failed:>6}  {unchecked:>9}  {rotations:>9}  {upgrades:>8}  {kills:>5}  \
                 {memory:>7}  {objects:>7}  {events:>6}  {busy:>10.2}"
            );
        }
        Ok(())
    }

    async fn census(&self) -> Result<Census> {
        wait_for("the objects to be counted", PATIENCE, async || self.counter.count().await).await
    }

    fn ensure_running(&self) -> Result<()> {
        let is_running = self.controller.borrow_mut().is_running();
        ensure!(is_running, "marline ended by itself, within {:.0?} of the start", self.began.elapsed());
        Ok(())
    }

    fn resident(&self) -> Result<f64> {
        usage::memory(self.controller.borrow().process_id()?, "VmRSS")
    }
}

/// Copies the logs to a folder that is kept, since the cluster's own folder is removed with the cluster.
fn keep_logs(cluster: &Cluster) -> Result<PathBuf> {
    let folder = tempfile::Builder::new().prefix("marline-soak-").tempdir()?.keep();
    for log in fs::read_dir(cluster.folder().join("logs"))? {
        let log = log?;
        fs::copy(log.path(), folder.join(log.file_name()))?;
    }
    Ok(folder)
}
