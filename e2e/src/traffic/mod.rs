//! Steady good and forbidden requests through a sample operator's webhooks, and a count of how they went.

mod probe;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, MissedTickBehavior, interval};

use self::probe::{Outcome, PROBES, Probe, Target};
use crate::{Cluster, Outage, SampleBundle, wait_for};

const INTERVAL: Duration = Duration::from_millis(50);
const START_TIMEOUT: Duration = Duration::from_secs(30);
const ERRORS_KEPT: usize = 5;

/// How the requests went.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Good writes that were admitted, with defaults applied.
    pub admitted: usize,
    /// Forbidden writes that the webhook denied.
    pub denied: usize,
    /// Reads in the version that is not stored, with the right content.
    pub converted: usize,
    /// Requests that failed with any other error, or timed out.
    pub failed: usize,
    /// Forbidden writes that were admitted, creates that were not defaulted, and answers with the wrong content.
    pub unchecked: usize,
    /// What went wrong with the first few failed or unchecked requests, and when.
    pub errors: Vec<String>,
}

impl Tally {
    /// Panics unless every webhook was exercised, no request failed and none slipped through.
    #[track_caller]
    pub fn assert_flawless(&self) {
        println!("{self}");
        assert_eq!((self.failed, self.unchecked), (0, 0), "requests failed or slipped through: {self:#?}");
        assert!(self.admitted > 0 && self.denied > 0 && self.converted > 0, "a webhook was not exercised: {self:#?}");
    }

    pub fn total(&self) -> usize {
        self.admitted + self.denied + self.converted + self.failed + self.unchecked
    }

    fn record(&mut self, Sent { probe, at, outcome, .. }: &Sent) {
        let (count, problem) = match outcome {
            Outcome::Admitted => (&mut self.admitted, None),
            Outcome::Denied => (&mut self.denied, None),
            Outcome::Converted => (&mut self.converted, None),
            Outcome::Failed(problem) => (&mut self.failed, Some(problem)),
            Outcome::Unchecked(problem) => (&mut self.unchecked, Some(problem)),
        };
        *count += 1;
        if let Some(problem) = problem.filter(|_| self.errors.len() < ERRORS_KEPT) {
            self.errors.push(format!("{at:.3} {probe:?}: {problem}"));
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { admitted, denied, converted, failed, unchecked, .. } = self;
        let total = self.total();
        write!(
            f,
            "{total} requests: {admitted} admitted, {denied} denied, {converted} converted; \
             {failed} failed, {unchecked} slipped through"
        )
    }
}

/// About 20 requests a second, in turn to each API server, until it is stopped or dropped. Writes are dry runs.
pub struct Traffic {
    stop: oneshot::Sender<()>,
    sending: JoinHandle<()>,
    record: watch::Receiver<Record>,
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
            Arc::new(Target { server, client: client.clone(), bundle: bundle.clone(), namespace: namespace.to_owned() })
        };
        let targets: Vec<_> = cluster.clients().iter().enumerate().map(target).collect();
        wait_for("Templates to be stored", START_TIMEOUT, async || targets[0].store_templates().await).await?;

        let round: Round = PROBES.iter().flat_map(|probe| targets.iter().map(|to| (*probe, to.clone()))).collect();
        let pass_round = async || try_join_all(round.iter().map(|(probe, target)| target.pass(*probe))).await;
        wait_for("every API server to call the webhooks", START_TIMEOUT, pass_round).await?;

        let (stop, stopped) = oneshot::channel();
        let (recorder, record) = watch::channel(Record::default());
        Ok(Self { stop, sending: tokio::spawn(send_until(stopped, round, period, recorder)), record })
    }

    /// The count of the requests that have ended by now.
    pub fn so_far(&self) -> Tally {
        self.record.borrow().tally(&[]).0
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
        self.record.borrow().tally(outages)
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

/// Failures are kept individually, since an outage may excuse them later. All other requests are only counted.
#[derive(Default)]
struct Record {
    others: Tally,
    failures: Vec<Sent>,
}

impl Record {
    fn add(&mut self, sent: Sent) {
        match &sent.outcome {
            Outcome::Failed(why) if !why.contains("x509") => self.failures.push(sent),
            _ => self.others.record(&sent),
        }
    }

    fn tally(&self, outages: &[Outage]) -> (Tally, usize) {
        let is_hit = |sent: &&Sent| outages.iter().any(|outage| outage.hits(sent.server, &sent.during));
        let (excused, failed): (Vec<_>, Vec<_>) = self.failures.iter().partition(is_hit);
        let mut tally = self.others.clone();
        failed.into_iter().for_each(|sent| tally.record(sent));
        (tally, excused.len())
    }
}

type Round = Vec<(Probe, Arc<Target>)>;

/// Sends at a fixed rate without waiting for answers, so that one slow request cannot hide a period in which others
/// would have failed.
async fn send_until(mut stopped: oneshot::Receiver<()>, round: Round, period: Duration, record: watch::Sender<Record>) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut requests = JoinSet::new();
    for (probe, target) in round.into_iter().cycle() {
        tokio::select! {
            _ = &mut stopped => break,
            _ = ticks.tick() => {}
        }
        let record = record.clone();
        requests.spawn(async move {
            let (at, began) = (Timestamp::now(), Instant::now());
            let outcome = target.send(probe).await;
            let sent = Sent { probe, at, server: target.server, during: began..Instant::now(), outcome };
            record.send_modify(|record| record.add(sent));
        });
        while let Some(ended) = requests.try_join_next() {
            ended.expect("a request does not panic");
        }
    }
    requests.join_all().await;
}
