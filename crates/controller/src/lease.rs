//! Leader election. Expiry is timed on this process's own clock, from when the Lease was last seen to change, so the
//! replicas' clocks need not agree.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_plan::json::Json;
use marline_plan::model::{Action, Key, Kind, Object, Write};
use marline_plan::names::{MANAGER, SYSTEM_NAMESPACE};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout_at};
use tracing::{info, warn};

use crate::api::{Api, Error, Outcome};

const DURATION: Duration = Duration::from_secs(15);
/// The leader gives up well before a standby would take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Lease {
    api: Api,
    identity: String,
    /// The last version seen, and when it was first seen.
    seen: Option<(Object, Instant)>,
}

impl Lease {
    pub fn new(api: Api) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| MANAGER.into());
        Self { api, identity: format!("{host}_{:x}", Timestamp::now().as_nanosecond()), seen: None }
    }

    fn key() -> Key {
        Kind::LEASE.key(SYSTEM_NAMESPACE, MANAGER)
    }

    pub async fn acquire(&mut self) {
        let mut last_news = String::new();
        loop {
            let news = match self.try_take().await {
                Ok(true) => return info!("leading as {}", self.identity),
                Ok(false) => format!("standing by: {} holds the Lease", self.holder()),
                Err(error) => format!(
                    "cannot take {}: {error}; give marline that right, or pass --leader-elect=false",
                    Self::key()
                ),
            };
            if news != last_news {
                info!("{news}");
            }
            last_news = news;
            sleep(RETRY_EVERY).await;
        }
    }

    /// Returns when the Lease is lost.
    pub async fn hold(&mut self) {
        let mut renewed = tokio::time::Instant::now();
        let mut wait = RENEW_EVERY;
        loop {
            sleep(wait).await;
            let attempted = tokio::time::Instant::now();
            match timeout_at(renewed + RENEW_DEADLINE, self.try_take()).await {
                Ok(Ok(true)) => (renewed, wait) = (attempted, RENEW_EVERY),
                Ok(Err(error)) if renewed.elapsed() + RETRY_EVERY < RENEW_DEADLINE => {
                    warn!("cannot renew the Lease: {error}");
                    wait = RETRY_EVERY;
                }
                _ => return,
            }
        }
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        if self.holder() == self.identity {
            let _ = tokio::time::timeout(RENEW_EVERY, self.write(json!({ "holderIdentity": "" }))).await;
        }
    }

    fn holder(&self) -> &str {
        self.seen.as_ref().map_or("", |(lease, _)| lease["spec"]["holderIdentity"].text())
    }

    async fn try_take(&mut self) -> Result<bool, Error> {
        let live = self.api.get(&Self::key()).await?;
        if live.as_ref() != self.seen.as_ref().map(|(lease, _)| lease) {
            self.seen = live.map(|lease| (lease, Instant::now()));
        }
        let now = format!("{:.6}", Timestamp::now());
        let mut spec =
            json!({ "holderIdentity": self.identity, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": now });
        if self.holder() != self.identity {
            if let Some((lease, since)) = &self.seen {
                let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].number().unsigned_abs());
                if !self.holder().is_empty() && since.elapsed() < duration {
                    return Ok(false);
                }
                spec["leaseTransitions"] = (lease["spec"]["leaseTransitions"].number() + 1).into();
            }
            spec["acquireTime"] = now.into();
        }
        match self.write(spec.clone()).await {
            // Outside a cluster, nothing has made marline's namespace.
            Err(error) if error.code() == Some(404) && self.seen.is_none() => {
                self.api.write(&Write::create(Object::at(Kind::NAMESPACE.named(SYSTEM_NAMESPACE), json!({})))).await?;
                self.write(spec).await.map(|()| true)
            }
            written => written.map(|()| true),
        }
    }

    async fn write(&mut self, spec: Value) -> Result<(), Error> {
        let write = match &self.seen {
            None => Write::create(Object::at(Self::key(), json!({ "spec": spec }))),
            Some((lease, _)) => {
                let mut next = lease.value.clone();
                next["spec"].extend(&spec);
                Write::to(lease, Action::Replace(next))
            }
        };
        if let Outcome::Written(lease) = self.api.write(&write).await? {
            self.seen = Some((lease, Instant::now()));
        }
        Ok(())
    }
}
