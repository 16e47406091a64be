//! The one cause to act on first. A pure function of what was read.
//!
//! What the objects show by themselves is preferred to what a status reports, since that holds with no controller.

mod case;
mod cause;
mod csv;
mod subscription;

pub use case::Case;
pub use cause::cause;
pub use csv::{csv_health, group_fault, is_scaled_down};
pub use subscription::catalog_state;
