//! Steady good and forbidden requests through a sample operator's webhooks, and a count of how they went.

mod probe;
mod tally;
mod watch;

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, interval};

use self::probe::{Outcome, PROBES, Probe, Target};
pub use self::tally::Tally;
use crate::{Cluster, Outage, SampleBundle, wait_for};

const INTERVAL: Duration = Duration::from_millis(50);
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// About 20 requests a second, in turn to each API server, and a watch on each, until it is stopped or dropped.
pub struct Traffic {
    stop: oneshot::Sender<()>,
    sending: JoinHandle<()>,
    record: Arc<Record>,
}

impl Traffic {
    /// Stores two Templates in `namespace`, and starts counting once every API server enforces every webhook.
    pub async fn start(cluster: &Cluster, bundle: &SampleBundle, namespace: &str) -> Result<Self> {
        Self::start_every(INTERVAL, cluster, bundle, namespace).await
    }

    /// The same, with one request in each `period`.
    pub(crate) async fn start_every(
        period: Duration,
        cluster: &Cluster,
        bundle: &SampleBundle,
        namespace: &str,
    ) -> Result<Self> {
        let target = |(server, client): (usize, &Client)| {
            let (client, bundle, namespace) = (client.clone(), bundle.clone(), namespace.to_owned());
            Arc::new(Target { server, client, bundle, namespace, retries: 0.into(), storing: Default::default() })
        };
        let targets: Vec<_> = cluster.clients().iter().enumerate().map(target).collect();
        wait_for("Templates to be stored", START_TIMEOUT, async || targets[0].store_templates().await).await?;

        let probes = PROBES.into_iter().chain(bundle.has_aggregated_api().then_some(Probe::GetReport));
        let round: Round = probes.flat_map(|probe| targets.iter().map(move |to| (probe, to.clone()))).collect();
        let pass_round = async || try_join_all(round.iter().map(|(probe, target)| target.pass(*probe))).await;
        wait_for("every API server to call the webhooks", START_TIMEOUT, pass_round).await?;

        let (stop, stopped) = oneshot::channel();
        targets.iter().for_each(|target| target.retries.store(0, Ordering::Relaxed));
        let record = Arc::new(Record { targets, began: Instant::now(), outcomes: Mutex::default() });
        Ok(Self { stop, sending: tokio::spawn(send_until(stopped, round, period, record.clone())), record })
    }

    /// The count of the requests that have ended by now.
    pub fn so_far(&self) -> Tally {
        self.record.tally(&[]).0
    }

    /// Waits for the requests in flight, and returns the count.
    pub async fn stop(self) -> Tally {
        self.stop_excusing(&[]).await.0
    }

    /// Like [`Traffic::stop`], but failures that overlap an outage of their API server are left out of the tally, and
    /// their number is returned separately.
    ///
    /// An outage never excuses a request that bypassed a webhook, or an x509 error.
    pub async fn stop_excusing(self, outages: &[Outage]) -> (Tally, usize) {
        drop(self.stop);
        self.sending.await.expect("sending requests does not panic");
        self.record.tally(outages)
    }
}

struct Sent {
    probe: Probe,
    /// By the wall clock, as in the programs' logs.
    at: Timestamp,
    server: usize,
    during: Range<Instant>,
    outcome: Outcome,
}

struct Record {
    targets: Vec<Arc<Target>>,
    began: Instant,
    outcomes: Mutex<Outcomes>,
}

/// Failures are kept individually, since an outage may excuse them later. All other requests are only counted.
#[derive(Default)]
struct Outcomes {
    others: Tally,
    failures: Vec<Sent>,
}

impl Record {
    fn outcomes(&self) -> MutexGuard<'_, Outcomes> {
        self.outcomes.lock().expect("no holder of this lock panics")
    }

    fn add(&self, probe: Probe, target: &Target, began: Instant, outcome: Outcome) {
        let at = Timestamp::now() - began.elapsed();
        let sent = Sent { probe, at, server: target.server, during: began..Instant::now(), outcome };
        match &sent.outcome {
            Outcome::Failed(why) if !why.contains("x509") => self.outcomes().failures.push(sent),
            _ => self.outcomes().others.record(&sent),
        }
    }

    fn tally(&self, outages: &[Outage]) -> (Tally, usize) {
        let Outcomes { others, failures } = &*self.outcomes();
        let is_hit = |sent: &&Sent| outages.iter().any(|outage| outage.hits(sent.server, &sent.during));
        let (excused, failed): (Vec<_>, Vec<_>) = failures.iter().partition(is_hit);
        let retried = self.targets.iter().map(|target| target.retries.load(Ordering::Relaxed)).sum();
        let mut tally = Tally { retried, elapsed: self.began.elapsed(), ..others.clone() };
        failed.into_iter().for_each(|sent| tally.record(sent));
        (tally, excused.len())
    }
}

type Round = Vec<(Probe, Arc<Target>)>;

/// Sends at a fixed rate without waiting for answers, so that one slow request cannot hide a period in which others
/// would have failed.
async fn send_until(mut stopped: oneshot::Receiver<()>, round: Round, period: Duration, record: Arc<Record>) {
    let mut watches = JoinSet::new();
    for target in &record.targets {
        let (target, record) = (target.clone(), record.clone());
        watches.spawn(async move {
            watch::follow(&target, |outcome| record.add(Probe::Watch, &target, Instant::now(), outcome)).await;
        });
    }
    let (mut ticks, mut requests) = (interval(period), JoinSet::new());
    for (probe, target) in round.into_iter().cycle() {
        tokio::select! {
            _ = &mut stopped => break,
            _ = ticks.tick() => {}
        }
        let record = record.clone();
        requests.spawn(async move {
            let began = Instant::now();
            let outcome = target.send(probe).await;
            record.add(probe, &target, began, outcome);
        });
        while let Some(ended) = requests.try_join_next() {
            ended.expect("a request does not panic");
        }
    }
    requests.join_all().await;
}
