//! The smallest steps of a history: one plan, one request, one change by Kubernetes, or a wait for the next.

use std::mem;

use k8s_openapi::jiff::SignedDuration;
use marline_plan::model::{Key, Version, Write};
use marline_plan::names;

use super::events::Event;
use super::history::History;
use crate::simulation::PATIENCE;
use crate::{Checked, kubernetes};

impl History<'_> {
    /// False if nothing is left to happen for a long time.
    pub fn step(&mut self) -> Result<bool, String> {
        self.is_kubernetes_turn ^= self.rng.u8(..100) < self.haste;
        for _ in 0..2 {
            if let Some(process) = &mut self.process {
                process.watches.follow(&mut self.simulation.cluster);
            }
            if if self.is_kubernetes_turn { self.simulation.let_kubernetes_step() } else { self.let_marline_step() }? {
                return Ok(true);
            }
            self.is_kubernetes_turn ^= true;
        }
        self.wait()
    }

    fn let_marline_step(&mut self) -> Result<bool, String> {
        if self.process.is_none() && self.back_at <= self.simulation.cluster.steady() {
            self.simulation.record("marline is back")?;
            self.process = Some(self.simulation.start_marline());
        }
        let Some(process) = &mut self.process else { return Ok(false) };
        while self.writes.is_empty() {
            self.simulation.cluster.now += mem::take(&mut self.pause);
            let Some(plan) = process.next_plan(&mut self.simulation.cluster) else { return Ok(false) };
            (self.writes, self.pause) = (plan.writes.into(), plan.pause);
        }
        let write = self.writes.pop_front().unwrap();
        self.send(write).map(|()| true)
    }

    /// As in the controller, the rest of a plan is carried out whatever comes of one write.
    fn send(&mut self, mut write: Write) -> Checked {
        let cluster = &self.simulation.cluster;
        let is_stale = |request: &&Write| cluster.get(&request.key).map(Version::of) != request.seen;
        if let Some(stale) = write.dry_runs.iter().chain([&write]).find(is_stale) {
            self.count(Event::StaleWrite);
            self.read(&stale.key);
            return self.note(format!("marline: {write}, refused as stale"));
        }
        let loss = self.losses.pop();
        loss.into_iter().for_each(|loss| self.count(loss));
        if loss == Some(Event::LostRequest) {
            return self.note(format!("marline: {write}, which never arrives"));
        }

        // A write that is up to date and refused all the same is the planner's fault.
        let cluster = &mut self.simulation.cluster;
        for dry_run in mem::take(&mut write.dry_runs) {
            cluster.clone().send(names::MANAGER, &dry_run.key, dry_run.seen.as_ref(), &dry_run.action)?;
        }
        cluster.send(names::MANAGER, &write.key, write.seen.as_ref(), &write.action)?;
        self.tally.writes += 1;
        if write.events.iter().any(|event| event["reason"] == "CertificateRotated") {
            self.count(Event::Rotation);
        }
        if loss == Some(Event::LostAnswer) {
            return self.simulation.record_change(&write.key, format!("marline: {write}, whose answer is lost"));
        }
        self.simulation.record_change(&write.key, format!("marline: {write}"))?;
        self.read(&write.key);
        if let Some(action) = write.then.take() {
            let seen = self.simulation.cluster.get(&write.key).map(Version::of);
            self.writes.push_front(Write { seen, action, ..write });
        }
        Ok(())
    }

    fn read(&mut self, key: &Key) {
        let process = self.process.as_mut().unwrap();
        // The watch must know of the object too, or it would never report its deletion.
        process.watches.follow(&mut self.simulation.cluster);
        process.read(key, &self.simulation.cluster);
    }

    pub fn note(&mut self, event: String) -> Checked {
        self.simulation.journal.push(self.simulation.cluster.now, event)
    }

    fn wait(&mut self) -> Result<bool, String> {
        let cluster = &self.simulation.cluster;
        let (news, alarm) = match &self.process {
            Some(process) => (process.watches.next_arrival(cluster), process.wake_at()),
            None => (Some(cluster.on_the_wall(self.back_at)), None),
        };
        if news.is_none() {
            self.check_reasons()?;
        }
        // A wait that began before the clock was set back lasts until the clock has caught up.
        let caught_up = Some(self.turned_back_at).filter(|at| cluster.now < *at);
        let alarm = alarm.filter(|at| *at < caught_up.unwrap_or(cluster.now) + PATIENCE);
        let next = [kubernetes::next_change(cluster), news, alarm, caught_up].into_iter().flatten().min();
        let Some(next) = next else { return Ok(false) };
        let wait = next.duration_since(cluster.now).max(SignedDuration::ZERO);
        self.simulation.cluster.now += wait;
        self.simulation.record("time has passed").map(|()| true)
    }
}
