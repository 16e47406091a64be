//! What planners read and what they return.

mod kind;
mod object;
mod shelf;
mod tags;
mod trim;
mod view;
mod world;
mod write;

pub use kind::{Key, Kind};
pub use object::{Managers, Object};
pub use tags::Tag;
pub use view::{Answers, Inspection, Interest, Question, View};
pub use world::World;
pub use write::{Action, Plan, Version, Write};
