//! Many CSVs at once, each in a namespace of its own.

use std::time::Duration;

use anyhow::Result;

use super::fleet::{self, Operator, Shape};
use super::floor::WrittenObjects;
use super::progress::{Progress, Status};
use super::results::{self, Cost, Floor, Idle, Installs};
use super::stage::{self, Stage};
use crate::{Request, kind};

pub struct Setup {
    pub operators: usize,
    pub with_crds: bool,
    /// The floor is measured with each of these numbers of requests at a time, and the fastest counts.
    pub floor_concurrency: Vec<usize>,
}

/// Measures the time from the first CSV's creation until all are Succeeded, and then the baseline (`floor`) for the
/// same objects.
pub async fn measure(setup: &Setup) -> Result<Installs> {
    let operators =
        fleet::fleet(setup.operators, if setup.with_crds { Shape::OwnNamespace } else { Shape::WithoutCrd });
    let stage = Stage::prepare(&operators, 0).await?;
    let (marline, requests) = install(&stage, &operators).await?;
    if setup.floor_concurrency.is_empty() {
        return Ok(Installs { marline, floor: None });
    }
    let outcome = WrittenObjects::read(&stage.cluster, &requests).await?;
    drop(stage);

    let mut floors: Vec<Floor> = Vec::new();
    for concurrency in &setup.floor_concurrency {
        let floor = outcome.write_again(Stage::prepare(&operators, 0).await?, operators.len(), *concurrency).await?;
        eprintln!("  the floor takes {:.2} s with {concurrency} requests at a time", floor.seconds);
        floors.push(floor);
    }
    Ok(Installs { marline, floor: floors.into_iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds)) })
}

/// Installs the operators, and then counts marline's requests during `seconds` in which nothing changes.
pub async fn idle(operators: usize, seconds: u64) -> Result<Idle> {
    let fleet = fleet::fleet(operators, Shape::OwnNamespace);
    let mut stage = Stage::prepare(&fleet, 0).await?;
    install(&stage, &fleet).await?;

    let (mark, cpu_before) = (stage.cluster.audit().mark(), stage.cpu()?);
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    // A controller that has ended would make no requests either.
    anyhow::ensure!(stage.controller.is_running(), "marline ended:\n{}", stage.controller.log());
    let requests = results::breakdown(&stage::counted(mark.requests()?));
    Ok(Idle { operators, seconds, cpu: stage.cpu()? - cpu_before, requests })
}

pub(super) async fn install(stage: &Stage, operators: &[Operator]) -> Result<(Cost, Vec<Request>)> {
    let succeeded = Progress::watch(&stage.cluster, kind::CSV, None, Status::has_succeeded).await?;
    let work = async {
        fleet::for_each(operators, |operator| operator.create_csv(&stage.cluster)).await?;
        succeeded.reaches(operators.len()).await
    };
    stage.measure(work).await
}
