//! The corpus's index of bundles, and batches of them that can share a cluster.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bundle_schema::Bundle;

/// The most jobs that share a cluster. The API server spends much time and memory on large CRDs.
const BATCH: usize = 8;

#[derive(Clone)]
pub struct Row {
    /// `<package>/<version>`.
    pub name: String,
    pub path: PathBuf,
    pub csv: String,
    pub replaces: String,
    pub features: String,
    pub needs: String,
    pub expect: String,
    pub reason: String,
}

pub fn read(corpus: &Path) -> Result<Vec<Row>> {
    let index = corpus.join("index.tsv");
    let text = std::fs::read_to_string(&index).with_context(|| format!("cannot read {}", index.display()))?;
    let row = |line: &str| {
        let cells: Vec<String> = line.split('\t').map(String::from).collect();
        let [path, _, csv, replaces, _, features, needs, expect, reason] = cells.try_into().ok()?;
        let name = path.trim_start_matches("bundles/").to_owned();
        Some(Row { name, path: corpus.join(path), csv, replaces, features, needs, expect, reason })
    };
    text.lines()
        .skip(1)
        .map(|line| row(line).with_context(|| format!("{} has a malformed row: {line}", index.display())))
        .collect()
}

impl Row {
    pub fn installs(&self) -> bool {
        // opm passes over such a file, whatever the index expects of it.
        self.expect == "installs" || self.features.contains("invalid-dependencies.yaml")
    }

    /// The bundles' images do not run here, so a webhook on built-in kinds with `failurePolicy: Fail` would block every
    /// other install in the cluster.
    fn needs_own_cluster(&self) -> bool {
        let has = |feature| self.features.contains(feature);
        self.installs() && (has("intercepts-own") || has("rule:pods") && !has("fail-open"))
    }

    /// The names of its package and its CRDs, which no other job in the same cluster may use.
    fn claims(&self) -> BTreeSet<String> {
        let manifests = Bundle::read(&self.path).map(|bundle| bundle.manifests).unwrap_or_default();
        let crds = manifests.iter().filter(|manifest| manifest.kind() == bundle_schema::kinds::CRD);
        crds.map(|crd| crd.name().to_owned()).chain(self.name.split('/').take(1).map(String::from)).collect()
    }
}

/// Groups jobs into batches that can share a cluster. A job is a list of bundles for one namespace. Jobs in one batch
/// have no package or CRD in common, and either all or none are expected to install: a bundle that installs could
/// provide the API that another is expected to lack.
pub fn batches(jobs: Vec<Vec<Row>>) -> Vec<Vec<Vec<Row>>> {
    let mut batches: Vec<(BTreeSet<String>, Vec<Vec<Row>>)> = Vec::new();
    for job in jobs {
        let claims: BTreeSet<_> = job.iter().flat_map(Row::claims).collect();
        let fits = |(taken, jobs): &&mut (BTreeSet<String>, Vec<Vec<Row>>)| {
            let is_shared = !jobs[0].iter().chain(&job).any(Row::needs_own_cluster);
            is_shared && jobs.len() < BATCH && taken.is_disjoint(&claims) && jobs[0][0].installs() == job[0].installs()
        };
        match batches.iter_mut().find(fits) {
            Some((taken, jobs)) => {
                taken.extend(claims);
                jobs.push(job);
            }
            None => batches.push((claims, vec![job])),
        }
    }
    batches.into_iter().map(|(_, jobs)| jobs).collect()
}
