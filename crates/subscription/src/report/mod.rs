//! A Subscription's status.

mod catalogs;
mod condition;
mod readiness;
mod status;
mod troubles;

pub use status::write;
