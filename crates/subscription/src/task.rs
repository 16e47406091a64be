//! The things on the way from a catalog to a CSV that get a plan of their own.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use marline_model::{Clock, Key, Kind, Object, View};

use crate::catalog_inputs::CatalogInputs;
use crate::work::{PriorResults, Work};
use crate::{catalog_source, execute, namespace};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    Catalog(Key),
    /// All the Subscriptions of this namespace, which are resolved together.
    Subscriptions(Key),
    InstallPlan(Key),
}

impl Task {
    /// The task that `object` calls for.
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
    let clock = &Clock::at(now);
    let mut work = match task {
        Task::Catalog(key) => catalog_source::plan(key, view, &catalog_inputs.catalogs, clock).into(),
        Task::Subscriptions(key) => namespace::plan(&key.name, view, &catalog_inputs.catalogs, prior_results, clock),
        Task::InstallPlan(key) => execute::plan(key, view, catalog_inputs, prior_results.refusal.as_ref(), clock),
    };
    work.plan.wake_at = clock.next_deadline();
    work
}
