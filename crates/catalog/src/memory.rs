//! What is remembered between pulls, in maps of a bounded size.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_ENTRIES: usize = 1024;

/// A map that forgets everything when it is full. Forgetting costs only a request.
pub(crate) struct Memory<T>(Mutex<HashMap<String, T>>);

impl<T> Default for Memory<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Memory<T> {
    pub fn get(&self, key: &str) -> Option<T> {
        self.lock().get(key).cloned()
    }

    pub fn keep(&self, key: &str, value: T) {
        let mut entries = self.lock();
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(key) {
            entries.clear();
        }
        entries.insert(key.to_owned(), value);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
