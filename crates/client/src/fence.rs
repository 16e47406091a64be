//! Keeps a process from writing unless its Lease is fresh.
//!
//! The task that renews the Lease cannot do that. After a pause, any other task may run before it does.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

/// By both clocks: the monotonic one stands still while a machine is suspended, and the wall clock can be set back.
#[derive(Clone, Copy)]
pub struct Deadline(Instant, SystemTime);

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self(Instant::now() + duration, SystemTime::now() + duration)
    }
}

/// Closed at first.
#[derive(Clone, Default)]
pub struct Fence(Arc<Mutex<Option<Deadline>>>);

impl Fence {
    /// `None` closes it.
    pub fn open_until(&self, deadline: Option<Deadline>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
    }

    pub fn is_open(&self) -> bool {
        let deadline = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        deadline.is_some_and(|Deadline(monotonic, wall)| Instant::now() < monotonic && SystemTime::now() < wall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_clock_closes_it() {
        let (fence, later) = (Fence::default(), Deadline::after(Duration::from_secs(3600)));
        assert!(!fence.is_open());
        let cases = [
            (later, true),
            (Deadline(Instant::now(), later.1), false),
            (Deadline(later.0, SystemTime::UNIX_EPOCH), false),
        ];
        for (deadline, is_open) in cases {
            fence.open_until(Some(deadline));
            assert_eq!(fence.is_open(), is_open);
        }
    }
}
