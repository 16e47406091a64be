//! A limit on the resolver's work. It counts steps and not time, so that the result is the same on every machine.

use std::cell::Cell;

/// One unit is about one test of a bundle against a requirement.
const ALLOWANCE: usize = 2_000_000;

#[derive(Default)]
pub struct Work(Cell<usize>);

#[derive(Debug, thiserror::Error)]
#[error(
    "The catalogs hold more combinations of versions and requirements than marline will search. Narrow the choice \
     with a channel or a version range, or subscribe to the dependencies first."
)]
pub struct Exhausted;

impl Work {
    /// Resets the budget. Each search gets its own, so that one Subscription with an expensive search does not make the
    /// others fail.
    pub fn renew(&self) {
        self.0.set(0);
    }

    pub fn note(&self, units: usize) {
        self.0.set(self.0.get().saturating_add(units));
    }

    pub fn spend(&self, units: usize) -> Result<(), Exhausted> {
        self.note(units);
        if self.0.get() > ALLOWANCE { Err(Exhausted) } else { Ok(()) }
    }
}
