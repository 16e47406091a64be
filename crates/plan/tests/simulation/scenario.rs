//! Runs an admin's commands once undisturbed, and then again from each point at which marline could be killed.

use std::collections::HashSet;

use k8s_openapi::jiff::SignedDuration;

use crate::outcome::Outcome;
use crate::releases::Sample;
use crate::simulation::{Journal, Simulation};
use crate::{Checked, ensure};

/// Long enough for a rollout to finish, and for a wait of `--settle` to run out, unseen.
const OUTAGE: SignedDuration = SignedDuration::from_secs(45);

type Command = Box<dyn Fn(&mut Simulation) -> Checked>;

/// A command, and the state in which the cluster must come to rest after it.
pub struct Stage {
    command: Command,
    outcome: Outcome,
}

impl Stage {
    pub fn new(command: impl Fn(&mut Simulation) -> Checked + 'static, outcome: Outcome) -> Self {
        Self { command: Box::new(command), outcome }
    }

    pub fn install(release: &Sample, outcome: Outcome) -> Self {
        let bundle = release.bundle.clone();
        Self::new(move |simulation| simulation.install(&bundle), outcome)
    }

    pub fn upgrade(to: &Sample) -> Self {
        Self::install(to, Outcome::like_fresh_install(to))
    }

    pub fn failed_upgrade(from: &Sample, to: &Sample) -> Self {
        Self::install(to, Outcome::Stalled { serving: from.name().into(), failed: to.name().into() })
    }

    pub fn rollback(from: &Sample, to: &Sample) -> Self {
        let from = from.name().to_owned();
        Self::new(move |simulation| simulation.roll_back(&from), Outcome::like_fresh_install(to))
    }

    fn play(&self, simulation: &mut Simulation, after_write: impl FnMut(&Simulation)) -> Checked {
        (self.command)(simulation)?;
        self.finish(simulation, after_write)
    }

    fn finish(&self, simulation: &mut Simulation, after_write: impl FnMut(&Simulation)) -> Checked {
        simulation.run(after_write)?;
        self.outcome.check(simulation)
    }
}

/// A cluster at rest, in which `release` is the first ever installed.
pub fn installed(release: &Sample) -> Simulation {
    let mut simulation = Simulation::new();
    must_pass("the first install", &mut simulation, |simulation| install_first(simulation, release));
    simulation
}

/// The journal begins afresh if it works.
pub fn install_first(simulation: &mut Simulation, release: &Sample) -> Checked {
    simulation.install(&release.bundle)?;
    simulation.run(|_| {})?;
    simulation.promises.require_all_of(release.name());
    simulation.promises.check(&simulation.cluster)?;
    simulation.journal = Journal::default();
    Ok(())
}

pub fn survives_every_crash(name: &str, mut simulation: Simulation, stages: &[Stage]) {
    let mut kill_points = Vec::new();
    must_pass(&format!("{name}, undisturbed"), &mut simulation, |simulation| {
        for (index, stage) in stages.iter().enumerate() {
            stage.play(simulation, |written| kill_points.push((written.clone(), &stages[index..])))?;
        }
        ensure!(!kill_points.is_empty(), "marline had nothing to do");
        check_settled(simulation)
    });
    println!("{name}: {} writes", kill_points.len());

    let mut recoveries = HashSet::new();
    for (write, (mut simulation, remaining)) in (1..).zip(kill_points) {
        must_pass(&format!("{name}, killed after write {write}"), &mut simulation, |simulation| {
            simulation.record("marline is killed")?;
            simulation.run_without_marline(simulation.cluster.now + OUTAGE)?;
            simulation.record("marline is back")?;
            let mut process = simulation.start_marline();
            simulation.catch_up(&mut process, &mut |_| {})?;
            // The rest is played by a new process, so it depends on the cluster alone, and once for each is enough.
            if !recoveries.insert((remaining.len(), simulation.cluster.fingerprint())) {
                return Ok(());
            }
            remaining[0].finish(simulation, |_| {})?;
            remaining[1..].iter().try_for_each(|stage| stage.play(simulation, |_| {}))?;
            check_settled(simulation)
        });
    }
}

/// A new process plans for every subject, so this also finds a write that no event called for.
pub fn check_settled(simulation: &mut Simulation) -> Checked {
    let mut writes = 0;
    simulation.run(|_| writes += 1)?;
    ensure!(writes == 0, "a settled cluster saw {writes} more writes");
    Ok(())
}

pub fn must_pass(name: &str, simulation: &mut Simulation, run: impl FnOnce(&mut Simulation) -> Checked) {
    if let Err(why) = run(simulation) {
        panic!("{}{name}: {why}", simulation.journal);
    }
}
