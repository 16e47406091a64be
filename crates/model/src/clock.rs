//! The time, as a planner sees it.

use std::cell::Cell;

use k8s_openapi::jiff::Timestamp;

/// Stands still during one plan. As a [`crate::View`] notes the objects that were read, this notes the deadlines that
/// were asked about, so that the plan is made again when the first of them passes.
pub struct Clock {
    now: Timestamp,
    next_deadline: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        Self { now, next_deadline: Cell::new(None) }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn has_passed(&self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.wake_at(deadline);
        }
        self.now >= deadline
    }

    /// For what may change with no watch event, and so has to be polled.
    pub fn wake_at(&self, at: Timestamp) {
        self.next_deadline.set(Some(self.next_deadline.get().map_or(at, |earlier| earlier.min(at))));
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline.get()
    }
}
