//! What marline writes for CatalogSources, Subscriptions and InstallPlans.
//!
//! ```text
//! Subscriptions + catalogs + CSVs ──resolve──> InstallPlans ──approved, bundles fetched──> objects, then the CSV
//! ```
//!
//! From the CSV on, `marline-plan` takes over. As there, nothing here has a client or a clock.

mod catalog_inputs;
mod catalog_source;
mod dependents;
mod execute;
pub mod install_plan;
mod namespace;
pub mod origin;
mod proposal;
mod report;
mod resolve_request;
mod subscriber;

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use marline_plan::model::{Key, Kind, Object, Plan, View, Write};

pub use self::catalog_inputs::{BundleId, CatalogInputs, Catalogs, Fetched, Health, LoadedCatalog};
pub use self::resolve_request::{ResolveRequest, Solved};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Catalog(Key),
    /// All the Subscriptions of this namespace, which are resolved together.
    Subscriptions(Key),
    InstallPlan(Key),
}

/// What came of the task's earlier plans in this reconcile.
#[derive(Default)]
pub struct PriorResults {
    pub refusal: Option<Refusal>,
    pub solved: Option<Solved>,
}

/// A write of the last plan that could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub message: String,
    pub is_forbidden: bool,
}

#[derive(Default)]
#[non_exhaustive]
pub struct Work {
    pub plan: Plan,
    /// The writes are an install's: they are made in order, and none after one that fails.
    pub is_install: bool,
    /// Every write must pass a dry run before the first is made.
    pub needs_dry_run: bool,
    /// Status writes, for when no other write is left to make.
    pub reports: Vec<Write>,
    /// To be fetched, and kept for as long as plans ask for them.
    pub bundles: Vec<BundleId>,
    /// Like an open question: the plan is to be made again with its solution.
    pub resolve_request: Option<ResolveRequest>,
}

impl From<Plan> for Work {
    fn from(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }
}

impl Task {
    /// The task that exists because `object` does.
    pub fn raised_by(object: &Object) -> Option<Self> {
        match object.key.kind {
            Kind::CATALOG_SOURCE => Some(Self::Catalog(object.key.clone())),
            Kind::SUBSCRIPTION => Some(Self::Subscriptions(Kind::NAMESPACE.named(object.namespace()))),
            Kind::INSTALL_PLAN => Some(Self::InstallPlan(object.key.clone())),
            _ => None,
        }
    }

    pub fn key(&self) -> &Key {
        let (Self::Catalog(key) | Self::Subscriptions(key) | Self::InstallPlan(key)) = self;
        key
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if matches!(self, Self::Subscriptions(_)) { "Subscriptions of " } else { "" }, self.key())
    }
}

/// A change to a catalog's content counts as a change to its CatalogSource in `view`.
pub fn plan(
    task: &Task,
    view: &View,
    catalog_inputs: &CatalogInputs,
    prior_results: &PriorResults,
    now: Timestamp,
) -> Work {
    match task {
        Task::Catalog(key) => catalog_source::plan(key, view, &catalog_inputs.catalogs, now),
        Task::Subscriptions(key) => namespace::plan(&key.name, view, &catalog_inputs.catalogs, prior_results, now),
        Task::InstallPlan(key) => execute::plan(key, view, catalog_inputs, prior_results.refusal.as_ref(), now),
    }
}
