//! Work that may take a few hundred MiB while it lasts. One piece of each sort runs at a time, so that their sum is
//! bounded however many CatalogSources there are, and no bundle waits for a large catalog.

use tokio::sync::Mutex;

use crate::blocking;

static RUNNING: [Mutex<()>; 2] = [Mutex::const_new(()), Mutex::const_new(())];

/// What is unpacked or parsed.
#[derive(Clone, Copy)]
pub enum Turn {
    Bundle,
    Catalog,
}

impl Turn {
    /// Runs `work` on a blocking thread, after all that asked earlier.
    pub async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = RUNNING[self as usize].lock().await;
        // The lock moves to the thread, since the work goes on when this future is dropped.
        blocking(move || (work(), turn).0).await
    }
}
