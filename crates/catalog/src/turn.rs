//! Work that may take a few hundred MiB while it lasts. One piece of each sort runs at a time, so that their sum is
//! bounded however many CatalogSources there are, and no bundle waits for a large catalog.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};

use tokio::sync::Mutex;

use crate::blocking;

static RUNNING: [Mutex<()>; 2] = [Mutex::const_new(()), Mutex::const_new(())];
/// A namespace holds its own lock first. So it has one place in the queue, however much work it brings.
static QUEUED: std::sync::Mutex<NamespaceLocks> = std::sync::Mutex::new(BTreeMap::new());

type NamespaceLocks = BTreeMap<(Turn, String), Arc<Mutex<()>>>;

/// What is unpacked or parsed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Bundle,
    Catalog,
}

impl Turn {
    /// Runs `work` on a blocking thread. Namespaces take turns.
    pub async fn run<T: Send + 'static>(self, namespace: &str, work: impl FnOnce() -> T + Send + 'static) -> T {
        let place = self.lock_of(namespace).lock_owned().await;
        let turn = RUNNING[self as usize].lock().await;
        // The locks move to the thread, since the work goes on when this future is dropped.
        blocking(move || (work(), turn, place).0).await
    }

    fn lock_of(self, namespace: &str) -> Arc<Mutex<()>> {
        let mut locks = QUEUED.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        locks.entry((self, namespace.into())).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_namespace_with_much_work_goes_ahead_of_another_only_once() {
        let (done, order) = mpsc::channel();
        let work = |namespace: &'static str| {
            let done = done.clone();
            Turn::Bundle.run(namespace, move || done.send(namespace).unwrap())
        };
        // All four are queued before the first may run.
        let held = RUNNING[Turn::Bundle as usize].lock().await;

        tokio::join!(biased; work("busy"), work("busy"), work("busy"), work("other"), async { drop(held) });

        assert_eq!(Vec::from_iter(order.try_iter()), ["busy", "other", "busy", "busy"]);
    }
}
