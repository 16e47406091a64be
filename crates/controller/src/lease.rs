//! Leader election. Expiry is timed on this process's own clock, from when the Lease was last seen to change, so the
//! replicas' clocks need not agree.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use marline_client::fence::{Deadline, Fence};
use marline_client::watch::Source;
use marline_client::{Api, Error, writer};
use marline_model::json::Json;
use marline_model::names::{MANAGER, SYSTEM_NAMESPACE};
use marline_model::{Action, Key, Kind, Object, Write, typed};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const DURATION: Duration = Duration::from_secs(15);
/// A standby acts this much early, so that it leads by the time the Lease has run out.
const HEAD_START: Duration = Duration::from_secs(1);
/// How long after a renewal the leader may write. It stops well before a standby would take over.
const WRITING_TIME: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// A request that hangs must leave time for another.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Lease {
    api: Api,
    identity: String,
    fence: Fence,
    seen: Option<typed::Lease>,
    /// When a holder other than this process has surely stopped writing.
    free_at: Instant,
}

impl Lease {
    pub fn new(api: Api) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into());
        let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond());
        Self {
            api: api.within(REQUEST_TIMEOUT),
            identity,
            fence: Fence::default(),
            seen: None,
            free_at: Instant::now(),
        }
    }

    /// The same API, but it writes only while this Lease is fresh. All of a leader's work must use it.
    pub fn guard(&self, api: &Api) -> Api {
        api.clone().behind(self.fence.clone())
    }

    fn key() -> Key {
        Kind::LEASE.key(SYSTEM_NAMESPACE, MANAGER)
    }

    pub async fn acquire(&mut self) {
        // A watch on the Lease, so that a release is seen at once. It starts only when this replica first has to wait.
        let mut changes = Source::named(&Self::key()).follow(&self.api);
        let mut last_news = String::new();
        loop {
            let (news, next_look) = match self.try_take().await {
                Ok(true) => return info!("leading as {}", self.identity),
                Ok(false) => {
                    let holder = self.holder().unwrap_or("another marline");
                    (format!("standing by: {holder} holds the Lease"), self.free_at.min(Instant::now() + RENEW_EVERY))
                }
                Err(error) => {
                    let is_forbidden = error.code() == Some(403);
                    let fix = if is_forbidden { "; give marline that right, or pass --leader-elect=false" } else { "" };
                    (format!("cannot take {}: {error}{fix}", Self::key()), Instant::now() + RETRY_EVERY)
                }
            };
            if news != last_news {
                info!("{news}");
            }
            last_news = news;
            let _ = timeout_at(next_look, changes.next()).await;
        }
    }

    /// Returns once another process has had the Lease. An outage only closes the fence for as long as it lasts.
    pub async fn hold(&mut self) {
        let mut is_failing = false;
        loop {
            sleep(if is_failing { RETRY_EVERY } else { RENEW_EVERY }).await;
            let renewal = match self.look().await {
                Ok(()) if self.holder().is_some_and(|holder| holder != self.identity) => {
                    return self.fence.open_until(None);
                }
                Ok(()) => self.claim().await,
                Err(error) => Err(error),
            };
            match (&renewal, is_failing) {
                (Err(error), false) => warn!("cannot renew the Lease, and stops writing if this lasts: {error}"),
                (Ok(()), true) => info!("renewed the Lease again"),
                _ => {}
            }
            is_failing = renewal.is_err();
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        self.fence.open_until(None);
        let release = async {
            // A renewal that was cut short may still land, so the version last seen can be out of date.
            while self.is_held() && self.write(json!({ "holderIdentity": "" })).await.is_err() {
                if self.look().await.is_err() {
                    return;
                }
                sleep(Duration::from_millis(50)).await;
            }
        };
        let _ = timeout(RENEW_EVERY, release).await;
    }

    /// `None` if there is no Lease, and empty if it was released.
    fn holder(&self) -> Option<&str> {
        self.seen.as_ref().map(|lease| lease.holder().unwrap_or_default())
    }

    fn is_held(&self) -> bool {
        self.holder() == Some(&self.identity)
    }

    async fn look(&mut self) -> Result<(), Error> {
        let live = self.api.get(&Self::key()).await?.map(typed::Lease::from);
        if live.as_deref() != self.seen.as_deref() {
            let duration = match &live {
                Some(lease) if lease.holder().is_none() => Duration::ZERO,
                Some(lease) => Duration::from_secs(lease.duration_seconds().unsigned_abs()),
                // After a Lease is deleted, its holder may go on writing until its time is up.
                None => DURATION,
            };
            (self.seen, self.free_at) = (live, Instant::now() + duration.saturating_sub(HEAD_START));
        }
        Ok(())
    }

    async fn try_take(&mut self) -> Result<bool, Error> {
        self.look().await?;
        if !self.is_held() && Instant::now() < self.free_at {
            return Ok(false);
        }
        self.claim().await.map(|()| true)
    }

    async fn claim(&mut self) -> Result<(), Error> {
        // Timed from before the request, since the answer may be read long after the Lease was stored.
        let deadline = Deadline::after(WRITING_TIME);
        let now = format!("{:.6}", Timestamp::now());
        let mut spec =
            json!({ "holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now });
        if !self.is_held() {
            if let Some(lease) = &self.seen {
                spec["leaseTransitions"] = (lease.transitions() + 1).into();
            }
            spec["acquireTime"] = now.into();
        }
        match self.write(spec.clone()).await {
            // Outside a cluster, nothing has made marline's namespace.
            Err(error) if error.code() == Some(404) && self.seen.is_none() => {
                writer::write(
                    &self.api,
                    &Write::create(Object::at(Kind::NAMESPACE.named(SYSTEM_NAMESPACE), json!({}))),
                )
                .await?;
                self.write(spec).await?;
            }
            written => written?,
        }
        self.fence.open_until(Some(deadline));
        Ok(())
    }

    async fn write(&mut self, spec: Value) -> Result<(), Error> {
        let write = match &self.seen {
            None => Write::create(Object::at(Self::key(), json!({ "spec": spec }))),
            Some(lease) => {
                let mut next = lease.value.clone();
                next["spec"].extend(&spec);
                Write::to(lease, Action::Replace(next))
            }
        };
        if let Some(lease) = writer::write(&self.api, &write).await? {
            self.seen = Some(lease.into());
        }
        Ok(())
    }
}
