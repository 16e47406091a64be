//! Carries out marline's plans.
//!
//! ```text
//! watches ──> cache ──> queue ──> reconcile: plan, write, plan again, report
//!               ^                                 │
//!               └───── each write's result ───────┘
//! ```
//!
//! All decisions are those of `marline-plan` and `marline-subscription`. This crate only sees, writes and waits. The
//! simulation in `tests/` runs [`reconcile`] and [`Shared`] on a [`Host`] of its own.

mod bundle_requests;
mod cache;
mod catalog_inputs;
pub mod catalog_store;
mod deletion_policy;
mod engine;
mod feed;
mod host;
mod job;
mod lanes;
mod lease;
mod metrics;
mod probes;
mod queue;
mod reconcile;
mod run;
mod state;

pub use host::Host;
pub use reconcile::reconcile;
pub use run::{Options, Stopped, run};
pub use state::Shared;
