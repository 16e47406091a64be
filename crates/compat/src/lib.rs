//! What a release's CRD does to the objects and operators that use it.
//!
//! [`judge`] is the one judge of such a change, for `marline install`, InstallPlans and rollbacks alike. It returns
//! `Problem`s, which are data: the terminal, a status and an Event all print the same ones.
//!
//! A CRD may have more objects than fit in memory, so `judge` does not take them. It hands its caller a
//! `SchemaChange`, and the caller runs an [`ObjectCheck`] over them a page at a time to get their [`Impact`].

mod fields;
mod impact;
mod judge;
mod pruning;
mod rules;
mod schema;
mod severity;

pub use impact::{Effect, Impact, ObjectCheck};
pub use judge::{Change, Conversion, Owner, foreign_conversion, judge};
pub use severity::Severity;
