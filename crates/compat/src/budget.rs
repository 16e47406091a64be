//! Bounds the work of a check. It counts steps and not time, so that the same objects always give the same findings.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A step is about one value, one node of a rule's syntax tree, or this many bytes of text.
pub const BYTES_PER_STEP: usize = 16;
/// The API server has the same limit on the cost of one rule.
const PER_OBJECT: usize = 1_000_000;
const PER_SCHEMA: usize = 30 * PER_OBJECT;

/// Atomic, since CEL's functions must be `Sync`.
#[derive(Default)]
pub struct Budget {
    object: AtomicUsize,
    schema: AtomicUsize,
}

impl Budget {
    pub fn next_object(&self) {
        self.schema.fetch_add(self.object.swap(0, Relaxed), Relaxed);
    }

    /// `None` once it is used up.
    pub fn spend(&self, steps: usize) -> Option<()> {
        let spent = self.object.load(Relaxed).saturating_add(steps).min(PER_OBJECT);
        self.object.store(spent, Relaxed);
        (spent < PER_OBJECT && self.schema.load(Relaxed) < PER_SCHEMA).then_some(())
    }
}
