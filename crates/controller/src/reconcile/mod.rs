//! One reconcile: plan, write, plan again on the results, and at last write the status.

mod planning;
mod rounds;
mod triage;
mod writing;

pub use rounds::reconcile;
