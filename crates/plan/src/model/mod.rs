//! What planners read and what they return.

mod cache;
mod indexes;
mod kind;
mod lru;
mod object;
mod trim;
mod view;
mod write;

pub use cache::Cache;
pub use indexes::Index;
pub use kind::{Key, Kind};
pub use object::{Managers, Object};
pub use view::{Answers, Inspection, Question, Read, View};
pub use write::{Action, Plan, Version, Write};
