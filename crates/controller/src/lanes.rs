//! Who goes first, and how many at a time.
//!
//! Each lane has workers of its own, so no amount of other work keeps a rotation waiting. A worker waits for each
//! answer, so marline slows down with the API server.

use std::collections::VecDeque;
use std::time::Duration;

use marline_model::{Answers, Cache, View, json};
use marline_plan::Urgency;

use crate::job::Job;

/// In bytes of memory. The largest CSV of the corpus has about a third of this.
const OVERSIZE: usize = 4 << 20;

/// Enough to keep the API server busy. Each worker costs a connection and an operator's parsed objects.
const INSTALLERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Operators that run: rotations, repairs, upgrades and removals.
    Upkeep,
    /// First installs that have begun, and OperatorGroups.
    Install,
    /// CSVs that have not been reconciled yet. They wait for those that have, which keeps few installs open at a time.
    Arrival,
    /// Catalogs, Subscriptions and InstallPlans, which wait for large writes and long lists.
    Task,
    /// CSVs so large that their plans take long.
    Oversize,
    /// Copies are many, and none is urgent.
    Bulk,
}

impl Lane {
    const ALL: [Self; 6] = [Self::Upkeep, Self::Install, Self::Arrival, Self::Task, Self::Oversize, Self::Bulk];

    /// For a job's first reconcile.
    pub fn first(job: &Job, cache: &Cache) -> Self {
        match Self::of(job, cache) {
            Self::Install if job.is_csv() => Self::Arrival,
            lane => lane,
        }
    }

    pub fn of(job: &Job, cache: &Cache) -> Self {
        let Job::Subject(subject) = job else { return Self::Task };
        if job.is_csv() && cache.get(job.key()).is_some_and(|csv| json::weight(csv) > OVERSIZE) {
            return Self::Oversize;
        }
        match subject.urgency(&View::new(cache, &Answers::new())) {
            Urgency::Serving => Self::Upkeep,
            Urgency::FirstInstall => Self::Install,
            Urgency::Informational => Self::Bulk,
        }
    }

    /// The least time that a worker takes for each write.
    pub fn pace(self) -> Duration {
        Duration::from_millis(if matches!(self, Self::Bulk | Self::Oversize) { 10 } else { 0 })
    }

    /// How long a worker leaves the thread to others after a plan that `took` this long.
    pub fn rest(self, took: Duration) -> Duration {
        if self == Self::Oversize { took * 9 } else { Duration::ZERO }
    }
}

pub struct Lanes<T> {
    waiting: [VecDeque<T>; Lane::ALL.len()],
    running: [usize; Lane::ALL.len()],
}

impl<T> Default for Lanes<T> {
    fn default() -> Self {
        Self { waiting: Default::default(), running: Default::default() }
    }
}

impl<T> Lanes<T> {
    pub fn join(&mut self, lane: Lane, job: T) {
        self.waiting[lane as usize].push_back(job);
    }

    pub fn has_arrivals(&self) -> bool {
        !self.waiting[Lane::Arrival as usize].is_empty()
    }

    /// Begun or not.
    pub fn has_waiting_installs(&self) -> bool {
        self.has_arrivals() || !self.waiting[Lane::Install as usize].is_empty()
    }

    pub fn can_start(&self) -> bool {
        self.next().is_some()
    }

    pub fn start(&mut self) -> Option<T> {
        let lane = self.next()? as usize;
        self.running[lane] += 1;
        self.waiting[lane].pop_front()
    }

    pub fn finish(&mut self, lane: Lane) {
        self.running[lane as usize] -= 1;
    }

    fn next(&self) -> Option<Lane> {
        let (running, waits) = (|lane| self.running[lane as usize], |lane| !self.waiting[lane as usize].is_empty());
        let has_installer = running(Lane::Install) + running(Lane::Arrival) < INSTALLERS;
        let has_worker = |lane| match lane {
            Lane::Upkeep => running(lane) < 8,
            Lane::Install => has_installer,
            // One always may, so that installs which never end cannot shut new ones out.
            Lane::Arrival => has_installer || running(lane) == 0,
            Lane::Task => running(lane) < 4,
            Lane::Oversize => running(lane) == 0,
            Lane::Bulk => running(lane) < 2 && !waits(Lane::Upkeep),
        };
        Lane::ALL.into_iter().find(|lane| waits(*lane) && has_worker(*lane))
    }
}

#[cfg(test)]
mod tests {
    use marline_model::{Kind, Object};
    use marline_plan::Subject;
    use serde_json::json;

    use super::*;

    fn started(waiting: &[Lane]) -> Vec<Lane> {
        let mut lanes = Lanes::default();
        waiting.iter().for_each(|lane| lanes.join(*lane, *lane));
        std::iter::from_fn(|| lanes.start()).collect()
    }

    #[test]
    fn no_amount_of_other_work_takes_a_rotations_worker() {
        let mut lanes = Lanes::default();
        Lane::ALL[1..].repeat(100).into_iter().for_each(|lane| lanes.join(lane, lane));
        assert_eq!(std::iter::from_fn(|| lanes.start()).count(), 16 + 1 + 4 + 1 + 2);
        lanes.join(Lane::Upkeep, Lane::Upkeep);
        assert_eq!(lanes.start(), Some(Lane::Upkeep));
    }

    #[test]
    fn copies_wait_while_a_repair_does() {
        assert_eq!(started(&[Lane::Bulk, Lane::Upkeep]), [Lane::Upkeep, Lane::Bulk]);
        assert_eq!(started(&[&[Lane::Bulk][..], &[Lane::Upkeep; 9]].concat()), [Lane::Upkeep; 8]);
    }

    #[test]
    fn a_csv_that_takes_long_to_plan_has_a_lane_of_its_own() {
        let (mut cache, key) = (Cache::default(), Kind::CSV.key("ns", "large"));
        cache.insert(Object::at(
            key.clone(),
            json!({ "spec": { "webhookdefinitions": vec![json!({ "type": "" }); 10_000] } }),
        ));
        assert_eq!(Lane::of(&Job::Subject(Subject::Csv(key)), &cache), Lane::Oversize);
    }
}
