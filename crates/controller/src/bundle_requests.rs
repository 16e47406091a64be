//! The bundles that plans ask for. Each is held for as long as some plan does.

use std::collections::{HashMap, HashSet};

use marline_subscription::BundleId;

use crate::job::Job;

#[derive(Default)]
pub struct BundleRequests(HashMap<Job, Vec<BundleId>>);

impl BundleRequests {
    /// Replaces what a job asks for.
    pub fn place(&mut self, job: &Job, bundles: Vec<BundleId>) {
        if bundles.is_empty() {
            self.0.remove(job);
        } else {
            self.0.insert(job.clone(), bundles);
        }
    }

    pub fn all(&self) -> HashSet<BundleId> {
        self.0.values().flatten().cloned().collect()
    }

    pub fn jobs_wanting(&self, id: &BundleId) -> impl Iterator<Item = &Job> {
        self.0.iter().filter(move |(_, bundles)| bundles.contains(id)).map(|(job, _)| job)
    }
}
