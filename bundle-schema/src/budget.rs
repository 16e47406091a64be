//! The memory that one process gives to all catalogs and bundles together.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

const TOTAL_BYTES: usize = 384 << 20;
/// What a namespace may take while no other takes any.
pub(crate) const MOST_BYTES: usize = part_of(TOTAL_BYTES);

/// Less than all, so that no tenant can shut the others out.
const fn part_of(free: usize) -> usize {
    free / 3 * 2
}

/// Clones are the same budget.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    by_namespace: Arc<Mutex<HashMap<String, usize>>>,
}

/// Memory that counts against a namespace until this is dropped. The default has a budget to itself.
#[derive(Debug, Default)]
pub struct Reservation {
    budget: Budget,
    namespace: String,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "marline has no memory left for it: a namespace's catalogs and bundles may take two thirds of what other \
     namespaces leave of {} MiB",
    TOTAL_BYTES >> 20
)]
pub struct OutOfMemory;

impl OutOfMemory {
    pub const FIX: &str = "wait for other InstallPlans to finish, or delete or shrink a CatalogSource";
}

impl Budget {
    /// It starts at no bytes.
    pub fn reserve(&self, namespace: &str) -> Reservation {
        Reservation { budget: self.clone(), namespace: namespace.into(), bytes: 0 }
    }
}

impl Reservation {
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A further one, of no bytes, for the same namespace.
    pub fn another(&self) -> Self {
        self.budget.reserve(&self.namespace)
    }

    /// Only growth can fail, and then nothing changes.
    pub fn resize(&mut self, bytes: usize) -> Result<(), OutOfMemory> {
        let mut taken = self.budget.by_namespace.lock().unwrap_or_else(PoisonError::into_inner);
        let own = taken.get(&self.namespace).copied().unwrap_or(0);
        let (others, wanted) = (taken.values().sum::<usize>() - own, own - self.bytes + bytes);
        if wanted > own && wanted > part_of(TOTAL_BYTES - others) {
            return Err(OutOfMemory);
        }
        match wanted {
            0 => taken.remove(&self.namespace),
            _ => taken.insert(self.namespace.clone(), wanted),
        };
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        _ = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_takes_two_thirds_of_what_the_others_leave() {
        let budget = Budget::default();
        let (mut first, mut other) = (budget.reserve("greedy"), budget.reserve("other"));
        let mut second = first.another();

        assert_eq!([first.resize(200 << 20), second.resize(57 << 20)], [Ok(()), Err(OutOfMemory)]);
        assert_eq!([second.resize(56 << 20), other.resize(86 << 20)], [Ok(()), Err(OutOfMemory)]);
        assert_eq!([other.resize(85 << 20), second.resize(55 << 20)], [Ok(()), Ok(())]);
        drop((first, second));
        assert_eq!([other.resize(MOST_BYTES + 1), other.resize(MOST_BYTES)], [Err(OutOfMemory), Ok(())]);
        drop(other);
        assert!(budget.by_namespace.lock().unwrap().is_empty());
    }
}
