//! Polls until a cluster reaches some state.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a rollout on a busy machine. Waits end as soon as they can.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A longer wait is printed, to show where a test spends its time.
const SLOW: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Added to every timeout of this process, for a marline that settles for longer than in the tests.
pub(crate) static EXTRA_PATIENCE: OnceLock<Duration> = OnceLock::new();

/// The result of one check of a condition: `true`, `Some` or `Ok` ends the wait.
///
/// Prefer a `Result`, since the last error becomes part of the message on a timeout.
pub trait Attempt {
    type Value;

    fn into_result(self) -> Result<Self::Value>;
}

impl Attempt for bool {
    type Value = ();

    fn into_result(self) -> Result<()> {
        self.then_some(()).into_result()
    }
}

impl<T> Attempt for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T> {
        self.ok_or_else(|| anyhow!("the condition never held"))
    }
}

impl<T, E: Into<anyhow::Error>> Attempt for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T> {
        self.map_err(Into::into)
    }
}

/// Repeats `attempt` until it succeeds or `timeout` has passed.
pub async fn wait_for<A: Attempt>(
    what: &str,
    timeout: Duration,
    mut attempt: impl AsyncFnMut() -> A,
) -> Result<A::Value> {
    let (began, timeout) = (Instant::now(), timeout + EXTRA_PATIENCE.get().copied().unwrap_or_default());
    let deadline = began + timeout;
    let mut last_error = anyhow!("the first attempt never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, attempt()).await.map(A::into_result) {
            Ok(Ok(value)) => {
                if began.elapsed() > SLOW {
                    eprintln!("waited {:.1?} for {what}", began.elapsed());
                }
                return Ok(value);
            }
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(last_error.context(format!("waited {timeout:?} for {what}")))
}

/// [`wait_for`] as an assertion: it panics on a timeout.
pub async fn eventually<A: Attempt>(what: &str, timeout: Duration, attempt: impl AsyncFnMut() -> A) -> A::Value {
    wait_for(what, timeout, attempt).await.unwrap_or_else(|error| panic!("{error:#}"))
}

/// Runs a command's work on a runtime of its own.
pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // Dropping the runtime would wait for a pending read of standard input.
    runtime.shutdown_background();
    Ok(outcome)
}
