//! The operators of a soak test, each with its request traffic and its counts of rotations and upgrades.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use tokio::time::sleep;

use super::verdict::OperatorOutcome;
use crate::{Cluster, Installed, SampleBundle, Tally, Traffic};

/// Installs are staggered, because certificates that are issued together also rotate together. This spreads the
/// rotations of twenty operators over a minute.
const INSTALL_EVERY: Duration = Duration::from_secs(3);
/// Far shorter than the time between two rotations, so that none is missed.
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Fleet<'a>(Vec<SoakOperator<'a>>);

struct SoakOperator<'a> {
    operator: Installed<'a>,
    traffic: Traffic,
    ca_hash: RefCell<String>,
    rotations: Cell<usize>,
    upgrades: Cell<usize>,
}

impl<'a> Fleet<'a> {
    /// Each operator gets a request in each `period`, from the moment that it serves.
    pub async fn install(cluster: &'a Cluster, count: u32, period: Duration) -> Result<Self> {
        let install = async |index: u32| {
            sleep(INSTALL_EVERY * index).await;
            let name = format!("soak{index}");
            let operator = cluster.install(release(&name, 0), &name).await?;
            let ca_hash = RefCell::new(operator.ca_hash().await?);
            let traffic = Traffic::start_every(period, cluster, &operator.bundle, &name).await?;
            anyhow::Ok(SoakOperator { operator, traffic, ca_hash, rotations: Cell::new(0), upgrades: Cell::new(0) })
        };
        Ok(Self(try_join_all((0..count).map(install)).await?))
    }

    /// Counts a rotation once the new CA is served and the old one retired.
    pub async fn follow_rotations(&self) -> Infallible {
        loop {
            for member in &self.0 {
                if let Ok(hash) = member.operator.settled_ca_hash().await
                    && member.ca_hash.replace(hash.clone()) != hash
                {
                    member.rotations.update(|rotations| rotations + 1);
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Returns once the next release has succeeded and the last one's CSV is gone.
    pub async fn upgrade(&self, index: usize) -> Result<()> {
        let SoakOperator { operator: Installed { cluster, namespace, .. }, upgrades, .. } = &self.0[index];
        let next = release(namespace, upgrades.get() + 1);
        cluster.install(next, namespace).await.with_context(|| format!("{namespace} was not upgraded"))?;
        upgrades.update(|upgrades| upgrades + 1);
        Ok(())
    }

    pub fn upgrades(&self) -> usize {
        self.0.iter().map(|member| member.upgrades.get()).sum()
    }

    pub fn so_far(&self) -> Vec<OperatorOutcome> {
        self.0.iter().map(|member| outcome(&member.operator, &member.rotations, member.traffic.so_far())).collect()
    }

    pub async fn stop(self) -> Vec<OperatorOutcome> {
        let stop =
            async |member: SoakOperator| outcome(&member.operator, &member.rotations, member.traffic.stop().await);
        join_all(self.0.into_iter().map(stop)).await
    }
}

fn outcome(operator: &Installed, rotations: &Cell<usize>, tally: Tally) -> OperatorOutcome {
    OperatorOutcome { name: operator.namespace.clone(), rotations: rotations.get(), tally }
}

fn release(name: &str, minor: usize) -> SampleBundle {
    SampleBundle::new(name).version(&format!("1.{minor}.0"))
}
