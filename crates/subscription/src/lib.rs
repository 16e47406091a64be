//! What marline writes for CatalogSources, Subscriptions and InstallPlans.
//!
//! ```text
//! Subscriptions + catalogs + CSVs ──resolve──> InstallPlans ──approved, bundles fetched──> objects, then the CSV
//! ```
//!
//! From the CSV on, `marline-plan` takes over. As there, nothing here has a client or a clock.

mod annotations;
mod catalog_inputs;
mod catalog_source;
mod dependents;
mod execute;
mod generation;
mod install_plans;
mod installed;
mod namespace;
pub mod origin;
mod outcome;
mod parsed_plan;
mod proposal;
mod report;
mod resolve_request;
mod resolved;
mod site;
pub mod subscribe;
mod subscriber;
mod task;
#[cfg(test)]
mod tests;
mod work;

pub use catalog_inputs::{BundleId, CatalogInputs, Catalogs, Fetched, LoadState, LoadedCatalog};
pub use outcome::Outcome;
pub use parsed_plan::ParsedPlan;
pub use resolve_request::{ResolveRequest, Solved};
pub use task::{Task, plan};
pub use work::{PriorResults, Work};
