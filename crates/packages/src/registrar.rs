//! Carries out the leader's decisions, and takes the API away when nobody is left to serve it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_client::backoff::{Advice, Backoff};
use marline_client::{Api, Error, writer};
use marline_model::{Kind, Version, Write};
use marline_pki::Policy;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::decision::{Memory, decide};
use crate::identity::API_SERVICE;
use crate::observed::{self, Observed};

/// Deadlines are by the wall clock, which runs on while a machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const WATCH_LAG: Duration = Duration::from_secs(1);

pub async fn keep(api: &Api, mut observations: watch::Receiver<Observed>, policy: Policy) -> Infallible {
    let (mut memory, mut backoff, mut last_notice) = (Memory::default(), Backoff::default(), None);
    loop {
        let observed = observations.borrow_and_update().clone();
        let mut sleep = LONGEST_SLEEP;
        if observed.is_listed() {
            let decision = decide(&observed, &mut memory, &policy, Timestamp::now());
            if let Some(notice) = decision.notice.as_ref().filter(|_| decision.notice != last_notice) {
                warn!("marline does not serve packagemanifests: {notice}");
            }
            last_notice = decision.notice;
            if let Some(at) = decision.plan.wake_at {
                sleep = sleep.min(Timestamp::now().duration_until(at).try_into().unwrap_or_default());
            }
            for write in &decision.plan.writes {
                let pause = match backoff.advise(write, Instant::now()) {
                    Advice::Hold(until, _) => until.map_or(sleep, |at| at.saturating_duration_since(Instant::now())),
                    Advice::Go if decision.confirm && !is_current(api, &observed).await => WATCH_LAG,
                    Advice::Go => {
                        send(api, write, observations.clone(), &mut backoff).await;
                        Duration::ZERO
                    }
                };
                sleep = sleep.min(pause);
            }
            backoff.prune(Instant::now());
        }
        if let Ok(Err(_)) = timeout(sleep, observations.changed()).await {
            return std::future::pending().await;
        }
    }
}

async fn is_current(api: &Api, observed: &Observed) -> bool {
    let live = api.get(&Kind::API_SERVICE.named(API_SERVICE)).await;
    live.is_ok_and(|live| live.as_ref().map(Version::of) == observed.the(Kind::API_SERVICE).map(Version::of))
}

async fn send(api: &Api, write: &Write, mut observations: watch::Receiver<Observed>, backoff: &mut Backoff) {
    match writer::write(api, write).await {
        Ok(written) => {
            info!("packagemanifests: {write}");
            // A decision made before the watch shows this write would only repeat it.
            let has_changed = |observed: &Observed| observed.the(write.key.kind).map(Version::of) != write.seen;
            let _ = timeout(WATCH_LAG, observations.wait_for(has_changed)).await;
            let is_futile = write.seen.is_some() && written.as_ref().map(Version::of) == write.seen;
            backoff.succeeded(write, is_futile, None, Instant::now());
        }
        Err(error) => {
            if error.code() != Some(409) && !backoff.has_failed(write) {
                warn!("packagemanifests: cannot {write}, and keeps trying: {error}");
            }
            backoff.failed(write, write, &error, Instant::now());
        }
    }
}

/// Deletes the APIService if it is marline's.
pub async fn withdraw(api: &Api) {
    const ATTEMPTS: usize = 3;
    let attempt = async || {
        let live = api.get(&Kind::API_SERVICE.named(API_SERVICE)).await?;
        if let Some(write) = live.filter(observed::is_ours).as_ref().and_then(Write::delete) {
            writer::write(api, &write).await?;
            info!("packagemanifests: {write}");
        }
        Ok::<_, Error>(())
    };
    for attempts_left in (0..ATTEMPTS).rev() {
        match attempt().await {
            // The API server updates its status just now, or another replica was quicker.
            Err(error) if attempts_left > 0 && matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => return warn!("cannot remove APIService {API_SERVICE}, if it is marline's: {error}"),
            Ok(()) => return,
        }
    }
}
