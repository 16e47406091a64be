//! OperatorGroups: their members, their targets, and the copies of CSVs in those.

pub(crate) mod copies;
mod membership;
mod plan;
pub(crate) mod provided;

pub use membership::{last_membership, membership, named_for, scoped_account, scoped_user, sole, targets};
pub(crate) use plan::{plan, plan_labels};
