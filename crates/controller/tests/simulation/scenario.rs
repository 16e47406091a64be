//! Runs an admin's commands once undisturbed, and then again from each point at which marline could be killed.

use std::collections::HashSet;

use k8s_openapi::jiff::SignedDuration;
use marline_model::{Kind, Object, View};
use marline_plan::{Settings, Subject};

use crate::journal::Journal;
use crate::outcome::Outcome;
use crate::releases::{NAMESPACE, Sample};
use crate::simulation::Simulation;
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
        Self::install(to, like_fresh_install(to))
    }

    pub fn failed_upgrade(from: &Sample, to: &Sample) -> Self {
        Self::install(to, Outcome::Stalled { serving: from.name().into(), failed: to.name().into() })
    }

    pub fn rollback(to: &Sample) -> Self {
        Self::new(Simulation::roll_back, like_fresh_install(to))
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
    must_pass("the first install", &mut simulation, |simulation| {
        install_first(simulation, release, Installer::Command)
    });
    simulation
}

/// The same, by a Subscription.
pub fn subscribed(release: &Sample) -> Simulation {
    let mut simulation = Simulation::new();
    must_pass("the first install", &mut simulation, |simulation| {
        install_first(simulation, release, Installer::Subscription)
    });
    simulation
}

pub fn like_fresh_install(release: &Sample) -> Outcome {
    Outcome::like(release, &installed(release).cluster)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installer {
    Command,
    Subscription,
}

/// The journal begins afresh if it works.
pub fn install_first(simulation: &mut Simulation, release: &Sample, installer: Installer) -> Checked {
    match installer {
        Installer::Command => simulation.install(&release.bundle)?,
        Installer::Subscription => simulation.publish(&release.bundle)?,
    }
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
            check_one_writer(simulation)?;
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

/// Two writes to one object would carry the same resourceVersion, so the second would be refused.
fn check_one_writer(simulation: &mut Simulation) -> Checked {
    let (settings, now) = (Settings { certificates: simulation.policy, ..Settings::default() }, simulation.cluster.now);
    let plan =
        |view: &View, csv: &&Object| marline_plan::plan(&Subject::Csv(csv.key.clone()), view, &settings, now).writes;
    for writes in simulation
        .consult(|view| view.within(Kind::CSV, NAMESPACE).iter().map(|csv| plan(view, csv)).collect::<Vec<_>>())?
    {
        let objects: HashSet<_> = writes.iter().map(|write| &write.key).collect();
        ensure!(objects.len() == writes.len(), "one plan writes an object twice: {writes:?}");
    }
    Ok(())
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
