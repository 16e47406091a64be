//! Starts and stops the API on one replica.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use marline_client::{Api, Hold, Readiness};
use marline_pki::Policy;
use marline_subscription::{Catalogs, LoadState};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::access::Access;
use crate::credentials::Credentials;
use crate::observed::Observed;
use crate::registrar;
use crate::server::Server;

/// A catalog that takes longer than this to load does not hold up a rollout.
const LOADING_TIME: Duration = Duration::from_secs(120);
/// Requests keep coming after SIGTERM, until every node has seen the endpoint go.
const DRAIN_TIME: Duration = Duration::from_secs(3);
/// For the requests under way, well within a pod's 30 seconds of grace.
const CLOSING_TIME: Duration = Duration::from_secs(10);

/// One replica's part. Dropping it stops the server.
pub struct Packages {
    api: Api,
    observations: watch::Receiver<Observed>,
    closing: watch::Sender<bool>,
    server: JoinHandle<()>,
    _followers: JoinSet<()>,
}

impl Packages {
    /// Holds `readiness` back until no request would fail, or miss a catalog, for being sent to this replica.
    pub fn start(api: &Api, listener: TcpListener, catalogs: watch::Receiver<Catalogs>, readiness: &Readiness) -> Self {
        listener.local_addr().into_iter().for_each(|address| info!("serving packagemanifests on {address}"));
        let (observed_sender, observations) = watch::channel(Observed::default());
        let (credentials_sender, credentials) = watch::channel(None);
        let mut followers = JoinSet::new();
        followers.spawn(Credentials::follow(observations.clone(), credentials_sender));
        followers.spawn(Observed::follow(api.clone(), observed_sender));
        let hold = readiness.hold("waiting for the certificate and the catalogs that packagemanifests need");
        followers.spawn(become_ready(observations.clone(), credentials.clone(), catalogs.clone(), hold));

        let (closing, is_closing) = watch::channel(false);
        let access = Access::new(api.clone());
        let server = Server { access, catalogs, credentials, has_refused_a_certificate: false.into() };
        let server = tokio::spawn(server.run(listener, is_closing));
        Self { api: api.clone(), observations, closing, server, _followers: followers }
    }

    /// Serves until requests go elsewhere. The last replica takes the APIService with it.
    pub async fn stop(self) {
        if self.observations.borrow().registration().is_some() {
            sleep(DRAIN_TIME).await;
        }
        // A container that is only restarted is still among the endpoints.
        let pod = std::env::var("HOSTNAME").ok();
        let is_last = |observed: &Observed| {
            observed.is_listed() && observed.ready_pods().all(|ready| Some(ready) == pod.as_deref())
        };
        if is_last(&self.observations.borrow()) {
            let _ = timeout(CLOSING_TIME, registrar::withdraw(&self.api)).await;
        }
        self.closing.send_replace(true);
        let _ = timeout(CLOSING_TIME, self.server).await;
    }
}

/// The leader's part. One that does not serve the API would not rotate its certificate, so it withdraws it.
pub async fn keep(packages: Option<&Packages>, api: &Api, policy: Policy) -> Infallible {
    let Some(packages) = packages else {
        registrar::withdraw(api).await;
        return std::future::pending().await;
    };
    registrar::keep(api, packages.observations.clone(), policy).await
}

/// While the API is not registered there is nothing to wait for, and a certificate may never come: OLM may be
/// running, or the leader may be one that does not serve the API.
async fn become_ready(
    mut observations: watch::Receiver<Observed>,
    mut credentials: watch::Receiver<Option<Arc<Credentials>>>,
    mut catalogs: watch::Receiver<Catalogs>,
    _hold: Hold,
) {
    let is_loaded = |catalogs: &Catalogs| {
        catalogs.is_listed
            && catalogs.loaded_catalogs.values().all(|loaded| !matches!(loaded.state, LoadState::Loading))
    };
    let can_serve = async {
        let _ = timeout(LOADING_TIME, catalogs.wait_for(is_loaded)).await;
        let _ = credentials.wait_for(Option::is_some).await;
    };
    tokio::select! {
        () = can_serve => {}
        _ = observations.wait_for(|observed| observed.is_listed() && observed.registration().is_none()) => {}
    }
}
