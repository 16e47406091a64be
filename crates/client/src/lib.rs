//! The only code that talks to the API server: it watches, asks and writes.
//!
//! [`ask::until_answered`] is the one loop that answers a planner's questions, and [`Writer`] the one that carries out
//! its writes. Both work on any [`Server`], so the controller, the commands and the simulation share them.

mod api;
pub mod ask;
pub mod backoff;
mod clock;
pub mod commands;
mod connections;
mod decode;
mod error;
pub mod fence;
mod handshake;
pub mod inspection;
pub mod instances;
pub mod olm;
mod pages;
pub mod paths;
mod questions;
mod readiness;
mod send;
mod server;
mod snapshot;
pub mod unread;
pub mod watch;
pub mod writer;

pub use api::Api;
pub use error::Error;
pub use readiness::{Hold, Readiness};
pub use server::{Answer, Request, Response, Server};
pub use snapshot::Snapshot;
pub use writer::Writer;
