//! Carries out an InstallPlan, or says what it would change while it awaits approval.

mod bundles;
mod execution;
mod install;
mod plan;
mod preview;
mod report;

pub use plan::plan;
