//! Starts a replica, and makes it the leader when it may be.

use std::time::Duration;

use marline_catalog::Registries;
use marline_client::olm::OlmDetector;
use marline_client::{Api, Readiness};
use marline_model::names;
use marline_packages::Packages;
use marline_plan::Settings;
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::catalog_store::CatalogStore;
use crate::engine::{self, Setup};
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::{deletion_policy, probes};

/// No longer than the Lease, so that a deposed leader's last write does not land long after.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Options {
    pub settings: Settings,
    pub leader_elect: bool,
    pub registries: Registries,
    /// The namespace whose catalogs all others see.
    pub catalog_namespace: String,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<TcpListener>,
    /// Where to serve `packagemanifests`.
    pub packages: Option<TcpListener>,
}

#[derive(Debug, thiserror::Error)]
pub enum Stopped {
    #[error("lost the Lease, and another marline may be writing")]
    LostLease,
    #[error(transparent)]
    Config(#[from] kube::Error),
}

/// Runs until `shutdown`, and writes nothing whenever OLM itself is running.
pub async fn run(config: kube::Config, options: Options, shutdown: impl Future<Output = ()>) -> Result<(), Stopped> {
    let api = Api::lasting(config, names::MANAGER, REQUEST_TIMEOUT)?;
    let (catalog_store, readiness) =
        (CatalogStore::new(options.registries, options.catalog_namespace), Readiness::default());
    let setup = Setup {
        api: api.clone(),
        settings: options.settings,
        catalog_store: catalog_store.clone(),

        metrics: Metrics::default(),
    };
    let packages =
        options.packages.map(|listener| Packages::start(&api, listener, catalog_store.catalogs(), &readiness));
    let mut olm_detector = OlmDetector::start(&api);
    let mut lease = options.leader_elect.then(|| Lease::new(api.clone()));

    let unconnected = readiness.hold("the API server has not answered yet");
    let work = async {
        olm_detector.wait_until_known().await;
        drop(unconnected);
        loop {
            olm_detector.wait_until_stopped().await;
            tokio::select! {
                lost = lead(&setup, packages.as_ref(), lease.as_mut()) => return lost,
                () = olm_detector.wait_until_running() => warn!("OLM has started, so marline stops writing"),
            }
        }
    };
    tokio::select! {
        lost = work => return Err(lost),
        never = catalog_store.run(api.clone()) => match never {},
        never = probes::serve(options.metrics, readiness.clone(), setup.metrics.clone()) => match never {},
        () = shutdown => info!("shutting down"),
    }
    if let Some(lease) = &mut lease {
        lease.release().await;
    }
    if let Some(packages) = packages {
        packages.stop().await;
    }
    Ok(())
}

async fn lead(setup: &Setup, packages: Option<&Packages>, lease: Option<&mut Lease>) -> Stopped {
    let work = async |setup: &Setup| {
        tokio::select! {
            never = engine::run(setup) => never,
            never = deletion_policy::keep(&setup.api) => never,
            never = marline_packages::keep(packages, &setup.api, setup.settings.certificates) => never,
        }
    };
    let Some(lease) = lease else { match work(setup).await {} };
    lease.acquire().await;
    let setup = &Setup { api: lease.guard(&setup.api), ..setup.clone() };
    tokio::select! {
        never = work(setup) => match never {},
        () = lease.hold() => Stopped::LostLease,
    }
}
