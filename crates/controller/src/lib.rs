//! Carries out marline's plans.
//!
//! ```text
//! watches ──> cache ──> queue ──> reconcile: plan, write, plan again, report
//!               ^                                 │
//!               └───── each write's result ───────┘
//! ```
//!
//! All decisions are those of `marline-plan` and `marline-subscription`. This crate only sees, writes and waits.

pub mod api;
mod backoff;
mod cache;
mod catalog_inputs;
pub mod catalog_store;
mod decode;
mod deletion_policy;
mod engine;
mod feed;
pub mod health;
pub mod inspection;
mod job;
mod lanes;
mod lease;
mod metrics;
pub mod olm;
pub mod packages;
pub mod preflight;
mod questions;
mod queue;
mod reconcile;
pub mod snapshot;
mod unread;
mod watch;

use std::time::Duration;

use marline_catalog::Registries;
use marline_pki::Policy;
use marline_plan::names;
use tokio::net::TcpListener;
use tracing::{info, warn};

use crate::api::Api;
use crate::catalog_store::CatalogStore;
use crate::engine::Setup;
use crate::health::Readiness;
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::olm::OlmDetector;
use crate::packages::Packages;

/// No longer than the Lease, so that a deposed leader's last write does not land long after.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Options {
    pub policy: Policy,
    pub leader_elect: bool,
}

/// What the controller does besides looking after CSVs.
#[derive(Default)]
#[non_exhaustive]
pub struct Services {
    /// With none, registries are reached with the default settings.
    pub registries: Option<Registries>,
    /// The namespace whose catalogs all others see. With none, it is `olm`.
    pub catalog_namespace: Option<String>,
    /// By name and value, for operators' pods.
    pub proxy_variables: Vec<(String, String)>,
    /// Where to serve `/metrics`, `/healthz` and `/readyz`.
    pub metrics: Option<TcpListener>,
    /// Where to serve `packagemanifests`.
    pub packages: Option<TcpListener>,
    pub readiness: Readiness,
}

#[derive(Debug, thiserror::Error)]
#[error("lost the Lease, and another marline may be writing")]
pub struct LostLease;

/// Runs until `shutdown`, standing back whenever OLM itself is running.
pub async fn run(client: kube::Client, options: Options, shutdown: impl Future<Output = ()>) -> Result<(), LostLease> {
    run_with(client, options, Services::default(), shutdown).await
}

/// As [`run`], with more to set.
pub async fn run_with(
    client: kube::Client,
    options: Options,
    services: Services,
    shutdown: impl Future<Output = ()>,
) -> Result<(), LostLease> {
    let api = Api::new(client, names::MANAGER, REQUEST_TIMEOUT);
    let registries = services.registries.unwrap_or_else(|| {
        Registries::new(marline_catalog::Settings::default()).expect("the default settings name no file or host")
    });
    let catalog_store =
        CatalogStore::new(registries, services.catalog_namespace.unwrap_or_else(|| names::CATALOG_NAMESPACE.into()));
    let setup = Setup {
        api: api.clone(),
        policy: options.policy,
        catalog_store: catalog_store.clone(),
        proxy_variables: services.proxy_variables,
        metrics: Metrics::default(),
    };
    let packages = services
        .packages
        .map(|listener| Packages::start(&api, listener, catalog_store.catalogs(), &services.readiness));
    let mut olm_detector = OlmDetector::start(&api);
    let mut lease = options.leader_elect.then(|| Lease::new(api.clone()));

    let unconnected = services.readiness.hold("the API server has not answered yet");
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
        never = health::serve(services.metrics, services.readiness.clone(), setup.metrics.clone()) => match never {},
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

async fn lead(setup: &Setup, packages: Option<&Packages>, lease: Option<&mut Lease>) -> LostLease {
    let work = async |setup: &Setup| {
        tokio::select! {
            never = engine::run(setup) => never,
            never = deletion_policy::keep(&setup.api) => never,
            never = packages::keep(packages, &setup.api, setup.policy) => never,
        }
    };
    let Some(lease) = lease else { match work(setup).await {} };
    lease.acquire().await;
    let setup = &Setup { api: lease.guard(&setup.api), ..setup.clone() };
    tokio::select! {
        never = work(setup) => match never {},
        () = lease.hold() => LostLease,
    }
}
