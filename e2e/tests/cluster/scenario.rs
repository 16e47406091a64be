//! A scenario is a test that shares its cluster with others. It keeps to namespaces and an API group of its own.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use e2e::Marline;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::Mutex;

/// By name.
pub type Scenarios<'a> = Vec<(&'static str, LocalBoxFuture<'a, ()>)>;

/// A controller that several scenarios kill. One that needs it to stay down holds the lock meanwhile.
pub type Killable = Mutex<Marline>;

/// Runs the scenarios in order, `at_once` at a time, and fails with the name of each that failed.
///
/// With `E2E_ONLY` set, only those run that have its text in their name.
pub async fn share_cluster(at_once: usize, mut scenarios: Scenarios<'_>) {
    if let Ok(only) = std::env::var("E2E_ONLY") {
        scenarios.retain(|(name, _)| name.contains(&only));
        assert!(!scenarios.is_empty(), "no scenario of this test matches E2E_ONLY");
    }
    let run = async |(name, scenario): (_, LocalBoxFuture<()>)| {
        let start = Instant::now();
        let outcome = AssertUnwindSafe(scenario).catch_unwind().await;
        println!("scenario {name} {} in {:.1?}", if outcome.is_ok() { "passed" } else { "FAILED" }, start.elapsed());
        outcome.err().map(|_| name)
    };
    let outcomes: Vec<_> = stream::iter(scenarios).map(run).buffer_unordered(at_once).collect().await;
    let failed: Vec<_> = outcomes.into_iter().flatten().collect();
    assert!(failed.is_empty(), "these scenarios failed: {failed:#?}");
}

/// Makes [`Scenarios`] of functions that take the cluster, or the cluster and the controller.
macro_rules! scenarios {
    (($cluster:expr, $controller:expr), $($scenario:ident),+ $(,)?) => {
        vec![$(scenarios!(@named $scenario, $scenario($cluster, $controller))),+]
    };
    (@named $scenario:ident, $future:expr) => {
        (concat!(module_path!(), "::", stringify!($scenario)), futures::FutureExt::boxed_local($future))
    };
    ($cluster:expr, $($scenario:ident),+ $(,)?) => {
        vec![$(scenarios!(@named $scenario, $scenario($cluster))),+]
    };
}
pub(crate) use scenarios;

/// Runs `work`, and sends the controller SIGKILL after every few writes for the operator in `namespace`.
pub async fn with_kills<T>(controller: &Killable, namespace: &str, work: impl Future<Output = T>) -> T {
    let jobs = ["ClusterServiceVersion", "InstallPlan", "Subscriptions"].map(|job| format!("INFO {job} {namespace}"));
    let writes = async || {
        let log = controller.lock().await.log();
        jobs.iter().map(|job| log.matches(job).count()).sum::<usize>()
    };
    let mut killed = 0;
    let killer = async {
        loop {
            let due = writes().await + [1, 4, 2, 5, 3][killed % 5];
            while writes().await < due {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            controller.lock().await.restart().unwrap();
            killed += 1;
        }
    };
    let result = tokio::select! {
        result = work => result,
        never = killer => never,
    };
    assert!(killed > 0);
    println!("marline was killed {killed} times for {namespace}");
    result
}
