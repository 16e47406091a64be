//! The planners, from objects and catalogs to writes.

mod choices;
mod scene;
mod statuses;
