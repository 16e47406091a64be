//! What marline writes for an operator, and in which order.
//!
//! Nothing here has a client or a clock. [`plan`] takes a [`model::View`] of what was seen and the time, and returns
//! the writes to make, the status to show and when to look again. [`validate`] and [`render`] need no cluster at all.

mod csv;
pub mod drift;
pub mod group;
pub mod install;
mod limits;
pub mod managed_fields;
pub mod model;
pub mod names;
mod operator;
pub mod package;
mod quantity;
mod rbac;
pub mod record;
pub mod render;
pub mod secret;
pub mod status;
pub mod stray_fields;
mod subject;
pub mod validate;

pub use csv::lineage::Lineage;
pub use csv::pods::{belongs_to as is_pod_of, fault as pod_fault};
pub use csv::preconditions::held_back_by;
pub use marline_model::json;
pub use subject::{Subject, plan};
