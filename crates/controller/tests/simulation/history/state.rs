//! A history, as far as it has come.

use std::collections::BTreeMap;

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use marline_model::Kind;
use marline_model::typed::{Csv, Typed};

use super::event::{Event, Traits};
use super::library::{Library, Release};
use crate::Checked;
use crate::process::Process;
use crate::scenario::Installer;
use crate::simulation::{Loss, Simulation, YEAR};

#[derive(Clone, Copy, Debug)]
pub struct Start {
    /// The release that runs already.
    pub installed: Option<Traits>,
    pub installer: Installer,
    pub validity_years: i32,
    /// How often in a hundred marline and Kubernetes change turns before one has run out of work.
    pub haste: u8,
}

pub struct History<'a> {
    pub start: Start,
    pub events: Vec<Event>,
    pub library: &'a mut Library,
    pub simulation: Simulation,
    /// `None` while marline is down.
    pub process: Option<Process>,
    /// By the steady clock.
    pub back_at: Timestamp,
    /// What goes wrong with the next writes.
    pub losses: Vec<Loss>,
    /// By the name of their CSV.
    pub releases: BTreeMap<String, Release>,
    /// The CSVs that were rolled back, which a Subscription does not install again unasked.
    pub undone: Vec<String>,
    /// Decides only whose turn it is.
    pub turns: Rng,
    pub is_kubernetes_turn: bool,
    /// The verb and the kind of the write that the last step made.
    pub last_write: Option<(&'static str, Kind)>,
    pub writes: u64,
    pub stale_writes: u64,
    /// The latest that the wall clock showed before it was set back.
    pub turned_back_at: Timestamp,
    /// The cluster's revision when it was last found to be at rest.
    pub rested_at: u128,
}

impl<'a> History<'a> {
    pub fn new(start: Start, library: &'a mut Library) -> Result<Self, String> {
        let first = start.installed.map(|traits| Release { major: 1, traits });
        let mut simulation = match first {
            Some(release) => library.installed(release, start.installer, start.validity_years)?,
            None => Simulation::with_validity(YEAR * start.validity_years),
        };
        Ok(Self {
            start,
            events: Vec::new(),
            process: Some(simulation.start_marline()),
            back_at: Timestamp::MIN,
            losses: Vec::new(),
            releases: first.into_iter().map(|release| (library.sample(release).name().into(), release)).collect(),
            undone: Vec::new(),
            turns: Rng::with_seed(0),
            is_kubernetes_turn: false,
            last_write: None,
            writes: 0,
            stale_writes: 0,
            turned_back_at: simulation.cluster.now - YEAR,
            rested_at: simulation.cluster.revision,
            library,
            simulation,
        })
    }

    pub fn latest(&self) -> Option<Release> {
        self.releases.values().max().copied()
    }

    /// The CSVs that are not being deleted, oldest first.
    pub fn installed(&self) -> Vec<&Csv> {
        let mut csvs: Vec<_> =
            self.simulation.cluster.all(Kind::CSV).filter(|csv| !csv.is_deleting()).map(Csv::of).collect();
        csvs.sort_by_key(|csv| self.releases[csv.name()]);
        csvs
    }

    pub fn note(&mut self, event: String) -> Checked {
        self.simulation.journal.push(self.simulation.cluster.now, event)
    }

    /// All that has happened, and then the events alone, from which a regression is made.
    pub fn describe(&self) -> String {
        let events: String = self.events.iter().map(|event| format!("    {event:?},\n")).collect();
        format!("{}\nfrom {:?}:\n{events}", self.simulation.journal, self.start)
    }
}
