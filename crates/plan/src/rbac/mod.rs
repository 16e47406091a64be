//! What RBAC allows a ServiceAccount, and under which name an operator's role can safely be written.

mod allowed;
mod naming;
mod transition;

pub use allowed::{Allowed, has_rules, lacking};
pub use naming::{SafeName, is_named_after, safe_name};
pub use transition::{final_rules, keep_old_rules};
