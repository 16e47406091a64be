//! What must hold whenever marline has nothing to do.

use k8s_openapi::jiff::Timestamp;
use marline_model::{Kind, Phase};

use super::event::Traits;
use super::state::History;
use super::turns;
use crate::excuses::Excuses;
use crate::outcome::Outcome;
use crate::simulation::Served;
use crate::{Checked, ensure};

pub fn come_to_rest(history: &mut History) -> Checked {
    while turns::step(history)? {}
    history.losses.clear();
    history.process.iter_mut().for_each(|process| process.watches.hurry());
    history.simulation.journal.expect_more();
    if history.rested_at == history.simulation.cluster.revision {
        return Ok(());
    }
    history.rested_at = history.simulation.cluster.revision;
    check_outcome(history).map_err(|why| format!("at rest: {why}"))
}

/// Time skips from one wake-up that marline asked for to the next, so a deadline that it forgets is missed.
pub fn live_until(history: &mut History, date: Timestamp) -> Checked {
    come_to_rest(history)?;
    while history.simulation.cluster.now < date {
        skip_to(history, wake_at(history).map_or(date, |alarm| alarm.min(date)))?;
        come_to_rest(history)?;
    }
    Ok(())
}

pub fn skip_to_rotation(history: &mut History) -> Checked {
    come_to_rest(history)?;
    wake_at(history).map_or(Ok(()), |alarm| skip_to(history, alarm))
}

fn wake_at(history: &History) -> Option<Timestamp> {
    history.process.as_ref()?.wake_at(&history.simulation.cluster)
}

fn skip_to(history: &mut History, date: Timestamp) -> Checked {
    history.simulation.cluster.now = date;
    history.simulation.record("time has passed")
}

fn check_outcome(history: &mut History) -> Checked {
    let outcome = match history.installed().last().map(|csv| (csv, history.releases[csv.name()])) {
        Some((csv, release)) if release.traits.contains(Traits::BROKEN) => {
            ensure!(csv.is_in(Phase::Failed), "{} has not failed: {}", csv.key, csv.message());
            return Ok(());
        }
        Some((csv, release)) => {
            let is_subscribed = history.simulation.cluster.all(Kind::SUBSCRIPTION).next().is_some();
            let head = history
                .simulation
                .published
                .head()
                .filter(|head| is_subscribed && !history.undone.iter().any(|undone| undone == head));
            ensure!(
                head.is_none_or(|head| head == csv.name()),
                "the Subscription stays at {}, and not at {head:?}",
                csv.name()
            );
            history.library.fresh_install(release, history.start.installer)?
        }
        None => Outcome::Uninstalled.into(),
    };
    history.simulation.promises.excuses = Excuses::default();
    outcome.check(&mut history.simulation)
}

impl History<'_> {
    /// A new process plans for every subject, so this also finds a write that no event called for.
    pub fn end(&mut self) -> Checked {
        come_to_rest(self)?;
        let mut process = self.simulation.start_marline();
        match self.simulation.let_marline_step(&mut process, None)? {
            Some(Served::Written(change)) => Err(format!("settled: a restart would {} {}", change.verb(), change.key)),
            _ => Ok(()),
        }
    }
}
