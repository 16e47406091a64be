//! Webhook certificates, and the next step of a rotation.
//!
//! Nothing here reads a clock or a cluster. [`advance`] takes the content of the certificate Secret ([`Store`]) and the
//! observed `caBundle`s and pods ([`Seen`]), and says what to write next.

mod authority;
mod generation;
mod policy;
mod rotation;
pub mod store;

pub use authority::Authority;
pub use generation::{Generation, IssueError, ServiceName};
pub use policy::{Policy, PolicyError};
pub use rotation::{Change, Next, Published, Reload, Seen, advance};
pub use store::{Reloaded, SecretContent, Step, Store};
