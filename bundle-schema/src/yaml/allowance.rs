//! Counts the memory that parsing takes. The size of a text says little about it: a tiny map takes 100 times its text.

use std::cell::Cell;

use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;

use super::limits::{MAP_BYTES, VALUE_BYTES};
use super::{Error, MAX_BYTES, MAX_PARSED_BYTES, json};

/// The memory that is left for texts which are held together, such as the files of one bundle.
#[derive(Clone, Debug)]
pub struct Allowance {
    /// `None` once more was asked for than was left.
    left: Cell<Option<usize>>,
    /// What aliases may still copy.
    pub(super) copies: Cell<usize>,
}

impl Default for Allowance {
    fn default() -> Self {
        Self::of(MAX_PARSED_BYTES)
    }
}

impl Allowance {
    pub fn of(bytes: usize) -> Self {
        Self { left: Cell::new(Some(bytes)), copies: Cell::new(MAX_BYTES) }
    }

    /// Call this before allocating. After one failure, every later call fails too.
    pub fn take(&self, bytes: usize) -> Result<(), Error> {
        self.left.set(self.left.get().and_then(|left| left.checked_sub(bytes)));
        self.check()
    }

    /// Fails if any call to [`Allowance::take`] has failed.
    pub fn check(&self) -> Result<(), Error> {
        self.left.get().map(drop).ok_or(Error::TooManyValues)
    }

    pub(crate) fn left(&self) -> usize {
        self.left.get().unwrap_or(0)
    }

    /// Takes what a copy of `value` needs.
    pub fn take_copy(&self, value: &Value) -> Result<(), Error> {
        self.take(size_of(value))
    }

    /// Like `serde_json::from_slice`, for JSON that is not trusted.
    pub fn json<T: DeserializeOwned>(&self, text: impl AsRef<[u8]>) -> serde_json::Result<T> {
        json::measure(text.as_ref(), self).map_err(|error| serde_json::Error::custom(format!("it {error}")))?;
        serde_json::from_slice(text.as_ref())
    }

    /// Runs `attempt`, and gives back what it took if it comes to nothing.
    pub(crate) fn refunding<T, E>(&self, attempt: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let before = self.left.get();
        attempt().inspect_err(|_| self.left.set(self.left.get().and(before)))
    }
}

fn size_of(value: &Value) -> usize {
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of).sum(),
        Value::Object(map) => MAP_BYTES + map.iter().map(|(key, value)| key.len() + size_of(value)).sum::<usize>(),
        _ => 0,
    };
    VALUE_BYTES + content
}
