//! Operators that watch all namespaces, and so have a copy of their CSV in each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::bystander::Bystander;
use super::fleet::{self, Operator, Shape};
use super::progress::{Progress, Status};
use super::results::Global;
use super::stage::Stage;
use crate::{Cluster, PATIENCE, kind, wait_for};

const REST: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// Measures the time from the first CSV's creation until every CSV and copied CSV is Succeeded. Halfway through, a
/// webhook configuration is deleted, to see how quickly marline restores it under load.
pub async fn measure(operators: usize, namespaces: usize) -> Result<Global> {
    let operators = fleet::fleet(operators, Shape::Global);
    let stage = Stage::prepare(&operators, namespaces).await?;
    let cluster = &stage.cluster;
    let all = operators.len() * cluster.all(kind::NAMESPACE).list().await?.len();
    let bystander = Bystander::create(cluster).await?;
    let rest = async {
        sleep(REST).await;
        Ok(())
    };
    let bystander_at_rest = bystander.during(rest).await?;

    let succeeded = Progress::watch(cluster, kind::CSV, None, Status::has_succeeded).await?;
    let mut latency = None;
    let work = async {
        let copy = async {
            fleet::for_each(&operators, |operator| operator.create_csv(cluster)).await?;
            succeeded.reaches(all).await
        };
        latency = Some(bystander.during(copy).await?);
        Ok(())
    };
    let repair = async {
        succeeded.reaches(all / 2).await?;
        let seconds = repair_time(cluster, &operators[0]).await?;
        anyhow::Ok((seconds, all.saturating_sub(succeeded.count())))
    };
    let ((marline, _), (repair_seconds, copies_after_repair)) = tokio::try_join!(stage.measure(work), repair)?;
    let bystander_meanwhile = latency.context("the bystander has written")?;
    Ok(Global { marline, bystander_at_rest, bystander_meanwhile, repair_seconds, copies_after_repair })
}

/// From the deletion of the operator's validating webhook configuration until it is back.
async fn repair_time(cluster: &Cluster, operator: &Operator) -> Result<f64> {
    let configurations = cluster.all(kind::VALIDATING_WEBHOOKS);
    let selector = format!("olm.owner.namespace={}", operator.name);
    let find = async || configurations.list_labelled(&selector).await?.pop().context("there is none");
    let configuration = wait_for("a webhook to delete", PATIENCE, find).await?;
    let name = crate::objects::name_of(&configuration)?;

    let started = Instant::now();
    configurations.delete(name).await?;
    while configurations.find(name).await?.is_none() {
        ensure!(started.elapsed() < 10 * PATIENCE, "{name} was not repaired");
        sleep(POLL).await;
    }
    Ok(started.elapsed().as_secs_f64())
}
