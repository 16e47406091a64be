//! What `/readyz` answers.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Whether this replica should get traffic. It is ready while nothing holds it back, be it the leader or a standby.
#[derive(Clone, Default)]
pub struct Readiness {
    waits: Arc<Mutex<Vec<&'static str>>>,
}

/// Keeps `/readyz` failing until it is dropped.
#[must_use]
pub struct Hold {
    readiness: Readiness,
    why: &'static str,
}

impl Readiness {
    /// `why` is what `/readyz` answers meanwhile.
    pub fn hold(&self, why: &'static str) -> Hold {
        self.waits().push(why);
        Hold { readiness: self.clone(), why }
    }

    /// Empty when ready.
    pub fn reasons(&self) -> Vec<&'static str> {
        self.waits().clone()
    }

    fn waits(&self) -> MutexGuard<'_, Vec<&'static str>> {
        self.waits.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut waits = self.readiness.waits();
        if let Some(index) = waits.iter().position(|why| *why == self.why) {
            waits.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_ready_once_the_last_hold_is_dropped() {
        let readiness = Readiness::default();
        let (first, second) = (readiness.hold("loading"), readiness.clone().hold("loading"));
        drop(first);
        assert_eq!(readiness.reasons(), ["loading"]);
        drop(second);
        assert!(readiness.reasons().is_empty());
    }
}
