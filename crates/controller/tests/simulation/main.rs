//! The controller's own loop and the commands against a model of a cluster, with the [`promises`] checked after every
//! write.
//!
//! [`crashes`] plays chosen scenarios and kills marline after each write in turn. [`seeded`] plays random histories,
//! and [`regressions`] those that once found a bug.

#![allow(clippy::unwrap_used, reason = "a helper that cannot do its work fails the test")]

mod calls;
mod catalog;
mod cluster;
mod commands;
mod connection;
mod crashes;
mod deployments;
mod excuses;
mod fields;
mod history;
mod journal;
mod kubernetes;
mod mounts;
mod olm;
#[path = "../../../../e2e/tests/cluster/olm_objects.rs"]
mod olm_objects;
mod outcome;
mod process;
mod promises;
mod regressions;
mod releases;
mod scenario;
mod seeded;
mod simulation;
mod trust;
mod watches;

/// A third of the time would go to the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An error says which promise was broken.
type Checked = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err(format!($($why)+));
        }
    };
}
use ensure;
