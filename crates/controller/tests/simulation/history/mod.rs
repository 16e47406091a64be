//! Plays a list of [`Event`]s, in which each may land in the middle of what another began.

mod damage;
mod event;
mod happen;
mod library;
mod rest;
mod state;
mod turns;

pub use event::{By, Event, Harm, Moment, Traits};
pub use library::Library;
pub use state::{History, Start};
