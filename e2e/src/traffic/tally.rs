//! How the requests went.

use std::fmt;
use std::time::Duration;

use super::Sent;
use super::probe::Outcome;

const ERRORS_KEPT: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// Good writes that were admitted, with defaults applied.
    pub admitted: usize,
    /// Forbidden writes that the webhook denied.
    pub denied: usize,
    /// Reads in the version that is not stored, with the right content.
    pub converted: usize,
    /// Reads of the aggregated API.
    pub aggregated: usize,
    /// Events of a watch in the version that is not stored, with the right content. They are no requests.
    pub watched: usize,
    /// How often a request was sent again or a watch reopened, where client-go would do so.
    pub retried: usize,
    /// Requests that failed with any other error, or timed out.
    pub failed: usize,
    /// Forbidden writes that were admitted, creates that were not defaulted, and answers with the wrong content.
    pub unchecked: usize,
    /// What went wrong with the first few failed or unchecked requests, and when.
    pub errors: Vec<String>,
    pub elapsed: Duration,
}

impl Tally {
    /// Whether every webhook was exercised, no request failed and none slipped through.
    pub fn is_flawless(&self) -> bool {
        self.failed + self.unchecked == 0 && ![self.admitted, self.denied, self.converted, self.watched].contains(&0)
    }

    #[track_caller]
    pub fn assert_flawless(&self) {
        println!("{self}");
        assert!(self.is_flawless(), "requests failed or slipped through, or a webhook was not exercised: {self:#?}");
    }

    pub fn total(&self) -> usize {
        self.admitted + self.denied + self.converted + self.aggregated + self.failed + self.unchecked
    }

    /// Requests a second.
    pub fn rate(&self) -> f64 {
        self.total() as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn record(&mut self, Sent { probe, at, outcome, .. }: &Sent) {
        let (count, problem) = match outcome {
            Outcome::Admitted => (&mut self.admitted, None),
            Outcome::Denied => (&mut self.denied, None),
            Outcome::Converted => (&mut self.converted, None),
            Outcome::Aggregated => (&mut self.aggregated, None),
            Outcome::Watched => (&mut self.watched, None),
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
        let Self { admitted, denied, converted, retried, failed, unchecked, .. } = self;
        let (total, rate) = (self.total(), self.rate());
        write!(
            f,
            "{total} requests, {rate:.0} a second: {admitted} admitted, {denied} denied, {converted} converted; \
             {retried} retries; {failed} failed, {unchecked} slipped through"
        )
    }
}
