//! What must hold whenever marline has nothing to do.

use k8s_openapi::jiff::SignedDuration;
use marline_plan::json::Json;
use marline_plan::model::{Kind, Object};

use super::history::History;
use crate::excuses::Excuses;
use crate::outcome::Outcome;
use crate::{Checked, ensure};

/// How long a CSV may have no status after it, or its Deployment, was created.
const GRACE: SignedDuration = SignedDuration::from_secs(3);

impl History<'_> {
    pub fn come_to_rest(&mut self) -> Checked {
        while self.step()? {}
        self.losses.clear();
        self.process.iter_mut().for_each(|process| process.watches.hurry());
        self.simulation.journal.expect_more();
        if self.rested_at == self.simulation.cluster.revision {
            return Ok(());
        }
        self.rested_at = self.simulation.cluster.revision;
        self.check_outcome().map_err(|why| format!("at rest: {why}"))
    }

    fn check_outcome(&mut self) -> Checked {
        let installed = self.installed();
        let outcome = match installed.last().map(|csv| (csv, self.releases[csv.name()])) {
            Some((csv, release)) if release.broken => {
                ensure!(csv["status"]["phase"] == "Failed", "{} has not failed: {}", csv.key, csv["status"]["message"]);
                return Ok(());
            }
            Some((_, release)) => self.library.fresh_install(release)?,
            None => Outcome::Uninstalled.into(),
        };
        self.simulation.promises.excuses = Excuses::default();
        outcome.check(&mut self.simulation)
    }

    /// The CSVs that are not being deleted, oldest first.
    pub fn installed(&self) -> Vec<&Object> {
        let mut csvs: Vec<_> = self.simulation.cluster.all(Kind::CSV).filter(|csv| !csv.is_deleting()).collect();
        csvs.sort_by_key(|csv| self.releases[csv.name()]);
        csvs
    }

    /// For when marline has seen all that there is, and waits.
    pub fn check_reasons(&self) -> Checked {
        let cluster = &self.simulation.cluster;
        let is_new = |object: &Object| cluster.now < object.created() + GRACE;
        for csv in cluster.all(Kind::CSV).filter(|csv| !is_new(csv) && !cluster.all(Kind::DEPLOYMENT).any(is_new)) {
            let is_told = ["phase", "reason", "message"].iter().all(|field| !csv["status"][field].text().is_empty());
            ensure!(is_told, "reasons: {} waits, and does not say why", csv.key);
        }
        Ok(())
    }

    /// A new process plans for every subject, so this also finds a write that no event called for.
    pub fn check_settled(&mut self) -> Checked {
        let mut process = self.simulation.start_marline();
        while let Some(plan) = process.next_plan(&mut self.simulation.cluster) {
            ensure!(plan.writes.is_empty(), "settled: a restart would {:?}", plan.writes);
        }
        Ok(())
    }
}
