//! The smallest steps of a history: one of marline's writes, one change by Kubernetes, or a wait for the next.

use k8s_openapi::jiff::SignedDuration;
use marline_model::typed::{Csv, Typed};
use marline_model::{Kind, Object};

use super::state::History;
use crate::simulation::{PATIENCE, Served};
use crate::{Checked, ensure, kubernetes};

/// How long a CSV may have no status after it, or its Deployment, was created.
const GRACE: SignedDuration = SignedDuration::from_secs(3);

/// False if nothing is left to happen for a long time.
pub fn step(history: &mut History) -> Result<bool, String> {
    history.last_write = None;
    history.is_kubernetes_turn ^= history.turns.u8(..100) < history.start.haste;
    for _ in 0..2 {
        if let Some(process) = &mut history.process {
            process.watches.follow(&mut history.simulation.cluster);
        }
        let has_acted = if history.is_kubernetes_turn {
            history.simulation.let_kubernetes_step()?
        } else {
            let_marline_step(history)?
        };
        if has_acted {
            return Ok(true);
        }
        history.is_kubernetes_turn ^= true;
    }
    wait(history)
}

fn let_marline_step(history: &mut History) -> Result<bool, String> {
    if history.process.is_none() && history.back_at <= history.simulation.cluster.steady() {
        history.simulation.record("marline is back")?;
        history.process = Some(history.simulation.start_marline());
    }
    let Some(process) = &mut history.process else { return Ok(false) };
    match history.simulation.let_marline_step(process, history.losses.last().copied())? {
        None => return Ok(false),
        Some(Served::Stale) => history.stale_writes += 1,
        Some(Served::Lost) => drop(history.losses.pop()),
        Some(Served::Written(change)) => {
            history.losses.pop();
            (history.last_write, history.writes) = (Some((change.verb(), change.key.kind)), history.writes + 1);
        }
    }
    Ok(true)
}

fn wait(history: &mut History) -> Result<bool, String> {
    let cluster = &history.simulation.cluster;
    let (news, alarm) = match &history.process {
        Some(process) => (process.watches.next_arrival(cluster), process.wake_at(cluster)),
        None => (Some(cluster.on_the_wall(history.back_at)), None),
    };
    // A retry or a pause of a few seconds is no wait that needs a reason yet.
    if news.is_none() && alarm.is_none_or(|at| at > cluster.now + GRACE) {
        check_reasons(history)?;
    }
    // A wait that began before the clock was set back lasts until the clock has caught up.
    let caught_up = Some(history.turned_back_at).filter(|at| cluster.now < *at);
    let alarm = alarm.filter(|at| *at < caught_up.unwrap_or(cluster.now) + PATIENCE);
    let next = [kubernetes::next_change(cluster), news, alarm, caught_up].into_iter().flatten().min();
    let Some(next) = next else { return Ok(false) };
    history.simulation.cluster.now = next.max(cluster.now);
    history.simulation.record("time has passed").map(|()| true)
}

/// For when marline has seen all that there is, and waits.
fn check_reasons(history: &History) -> Checked {
    let cluster = &history.simulation.cluster;
    let is_new = |object: &Object| cluster.now < object.created() + GRACE;
    for csv in
        cluster.all(Kind::CSV).filter(|csv| !is_new(csv) && !cluster.all(Kind::DEPLOYMENT).any(is_new)).map(Csv::of)
    {
        let is_told = [csv.phase_text(), csv.reason_text(), csv.message()].iter().all(|text| !text.is_empty());
        ensure!(is_told, "reasons: {} waits, and does not say why", csv.key);
    }
    Ok(())
}
