//! One seed's ten years: a few episodes, in each of which events land in the middle of one another.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_plan::model::Write;

use super::Tally;
use super::events::{CAUSES, Event, FAULTS};
use super::library::{Library, Variant};
use crate::Checked;
use crate::process::Process;
use crate::simulation::{Simulation, YEAR};

/// Each with its weight. Most histories are short, so that many fit into a run.
const VALIDITY_YEARS: [(i32, u32); 4] = [(1, 1), (5, 5), (12, 34), (20, 60)];
const EPISODES: [(usize, u32); 4] = [(1, 80), (2, 15), (3, 4), (8, 1)];
const FURTHER_EVENTS: [(usize, u32); 5] = [(0, 10), (1, 35), (2, 30), (3, 18), (6, 7)];
/// How often in a hundred marline and Kubernetes change turns before one has run out of work.
const HASTE: [(u8, u32); 3] = [(0, 60), (10, 30), (50, 10)];

pub struct History<'a> {
    pub rng: Rng,
    pub library: &'a mut Library,
    pub tally: &'a mut Tally,
    pub simulation: Simulation,
    first_install: Checked,
    /// `None` while marline is down.
    pub process: Option<Process>,
    /// By the steady clock.
    pub back_at: Timestamp,
    /// The requests that are left of the plan that is being carried out, and the pause that follows them.
    pub writes: VecDeque<Write>,
    pub pause: SignedDuration,
    /// What goes wrong with the next writes.
    pub losses: Vec<Event>,
    /// By the name of their CSV.
    pub releases: BTreeMap<String, Variant>,
    pub latest: Variant,
    pub haste: u8,
    pub is_kubernetes_turn: bool,
    /// The latest that the wall clock showed before it was set back.
    pub turned_back_at: Timestamp,
    /// The cluster's revision when it was last found to be at rest.
    pub rested_at: u128,
}

pub fn weighted<T: Copy>(rng: &mut Rng, choices: &[(T, u32)]) -> T {
    let mut left = rng.u32(..choices.iter().map(|(_, weight)| weight).sum::<u32>());
    let is_drawn = |(_, weight): &&(T, u32)| left.checked_sub(*weight).map(|rest| left = rest).is_none();
    choices.iter().find(is_drawn).unwrap().0
}

impl<'a> History<'a> {
    pub fn new(seed: u64, library: &'a mut Library, tally: &'a mut Tally) -> Self {
        let mut rng = Rng::with_seed(seed);
        let years = weighted(&mut rng, &VALIDITY_YEARS);
        let mut latest = Variant { one_pod: rng.u8(..4) > 0, ..Variant::default() };
        let mut releases = BTreeMap::new();
        let (mut simulation, mut first_install) = (Simulation::with_validity(YEAR * years), Ok(()));
        if rng.u8(..6) > 0 {
            latest.major = 1;
            releases.insert(library.sample(latest).name().into(), latest);
            (simulation, first_install) = library.installed(latest, years);
        }
        Self {
            haste: weighted(&mut rng, &HASTE),
            process: Some(simulation.start_marline()),
            back_at: Timestamp::MIN,
            writes: VecDeque::new(),
            pause: SignedDuration::ZERO,
            losses: Vec::new(),
            is_kubernetes_turn: false,
            turned_back_at: simulation.cluster.now - YEAR,
            rested_at: simulation.cluster.revision,
            rng,
            library,
            tally,
            simulation,
            first_install,
            releases,
            latest,
        }
    }

    pub fn play(&mut self) -> Checked {
        self.first_install.clone()?;
        let (start, span) = (self.simulation.cluster.now, YEAR * 10);
        let episodes = weighted(&mut self.rng, &EPISODES);
        let mut dates: Vec<_> = (0..episodes).map(|_| start + self.up_to(span)).collect();
        dates.sort();
        for date in dates {
            self.episode(date, start + span)?;
        }
        self.live_until(start + span)?;
        self.check_settled()
    }

    fn episode(&mut self, date: Timestamp, end: Timestamp) -> Checked {
        self.live_until(date)?;
        // Left to chance, no event would ever fall into the minute that a rotation takes.
        let rotation = self.process.as_ref().and_then(Process::wake_at).filter(|at| *at < end && self.rng.u8(..3) == 0);
        if self.rng.u8(..3) == 0 {
            self.happen(Event::LaggingWatch)?;
        }
        match rotation {
            Some(at) => self.skip_to(at)?,
            None => self.happen_one_of(&CAUSES)?,
        }
        for _ in 0..weighted(&mut self.rng, &FURTHER_EVENTS) {
            let longest = weighted(&mut self.rng, &[(4, 1), (20, 2), (60, 1)]);
            for _ in 0..self.rng.u8(..longest) {
                if !self.step()? {
                    break;
                }
            }
            if self.rng.bool() { self.happen_one_of(&FAULTS) } else { self.happen_one_of(&CAUSES) }?;
        }
        self.come_to_rest()?;
        if self.can_roll_back() && self.rng.bool() {
            self.happen(Event::Rollback)?;
        }
        Ok(())
    }

    /// Time skips from one wake-up that marline asked for to the next, so a deadline that it forgets is missed.
    fn live_until(&mut self, date: Timestamp) -> Checked {
        self.come_to_rest()?;
        while self.simulation.cluster.now < date {
            let alarm = self.process.as_ref().and_then(Process::wake_at);
            self.skip_to(alarm.map_or(date, |alarm| alarm.min(date)))?;
            self.come_to_rest()?;
        }
        Ok(())
    }

    fn skip_to(&mut self, date: Timestamp) -> Checked {
        self.simulation.cluster.now = date;
        self.simulation.record("time has passed")
    }

    /// Whole seconds, and at least one.
    pub fn up_to(&mut self, longest: SignedDuration) -> SignedDuration {
        SignedDuration::from_secs(self.rng.i64(1..=longest.as_secs()))
    }

    pub fn count(&mut self, event: Event) {
        *self.tally.events.entry(event).or_default() += 1;
    }

    pub fn describe(&self) -> String {
        let Simulation { policy, journal, .. } = &self.simulation;
        format!("certificates last {} days\n{journal}", policy.validity().as_hours() / 24)
    }
}
