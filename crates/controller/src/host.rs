//! What a reconcile needs from outside: an API server, clocks, and a thread for the resolver.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use marline_client::{Api, Error, Server};
use marline_subscription::{ResolveRequest, Solved};

/// [`Api`] for a real cluster. The simulation has one whose time moves only when told to.
#[expect(async_fn_in_trait, reason = "no caller needs a future that is Send for every implementation")]
pub trait Host: Server {
    /// The wall clock, which deadlines and certificates go by.
    fn wall_clock(&self) -> Timestamp;

    /// The monotonic clock, which retries go by.
    fn monotonic_clock(&self) -> Instant;

    async fn sleep(&self, length: Duration);

    async fn solve(&self, request: ResolveRequest) -> Result<Solved, Error>;
}

impl Host for Api {
    fn wall_clock(&self) -> Timestamp {
        Timestamp::now()
    }

    fn monotonic_clock(&self) -> Instant {
        Instant::now()
    }

    async fn sleep(&self, length: Duration) {
        // Even a sleep of no length would wait for the timer's next tick.
        if !length.is_zero() {
            tokio::time::sleep(length).await;
        }
    }

    async fn solve(&self, request: ResolveRequest) -> Result<Solved, Error> {
        let solved = tokio::task::spawn_blocking(|| request.solve()).await;
        solved.map_err(|_| Error::Unreachable("the resolver failed; see the log".into()))
    }
}
