//! A parallel map over an iterator that keeps the order of the items, and bounds the memory that they take together.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError, mpsc};
use std::{iter, thread};

use crate::yaml::Allowance;

const BATCH_BYTES: usize = 128 << 10;
const BATCH_ITEMS: usize = 256;
const BATCHES_PER_WORKER: usize = 3;
/// More workers would not help: the one thread that reads the files and builds the index could not keep up with them.
const MAX_WORKERS: usize = 4;

const MAX_BYTES_IN_FLIGHT: usize = 8 << 20;

/// Held while an item has the full allowance, so that catalogs which are read at the same time take turns with it.
static FULL_ALLOWANCE: Mutex<()> = Mutex::new(());

/// What an item of this size gets on a worker. Ordinary documents need less.
fn small_allowance(bytes: usize) -> Allowance {
    Allowance::of((32 * bytes + (8 << 10)).min(16 << 20))
}

/// Runs `work` on each item on worker threads, and passes the results to `take` in order on the calling thread. An item
/// that needs much memory is done again there, alone.
pub(super) fn in_order<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    bytes_of: impl Fn(&T) -> usize + Sync,
    work: impl Fn(&T, &Allowance) -> R + Sync,
    mut take: impl FnMut(R),
) {
    let mut items = items.fuse();
    let batches = iter::from_fn(|| {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && batch.len() < BATCH_ITEMS
            && let Some(item) = items.next()
        {
            bytes += bytes_of(&item);
            batch.push(item);
        }
        (!batch.is_empty()).then_some((batch, bytes))
    });
    let attempt = |item: T| {
        let allowance = small_allowance(bytes_of(&item));
        let result = work(&item, &allowance);
        allowance.check().map(|()| result).map_err(|_| item)
    };
    let mut finish = |attempted: Result<R, T>| match attempted {
        Ok(result) => take(result),
        Err(item) => {
            let _turn = FULL_ALLOWANCE.lock().unwrap_or_else(PoisonError::into_inner);
            take(work(&item, &Allowance::default()));
        }
    };
    let (count, attempt) = (thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS), &attempt);
    thread::scope(|scope| {
        let start = |_| {
            let ((tasks, inbox), (outbox, results)) = (mpsc::channel::<Vec<T>>(), mpsc::channel::<Vec<_>>());
            scope
                .spawn(move || inbox.iter().all(|batch| outbox.send(batch.into_iter().map(attempt).collect()).is_ok()));
            (tasks, results)
        };
        // Channel errors are ignored: a channel closes early only if its worker has panicked, and `thread::scope`
        // propagates that panic.
        let workers: Vec<_> = (0..count).map(start).collect();
        let mut collect = |(worker, _): (usize, usize)| {
            workers[worker].1.recv().into_iter().flatten().for_each(&mut finish);
        };
        // The worker and the size of each batch that has been sent and not collected.
        let mut in_flight = VecDeque::new();
        for (worker, (batch, bytes)) in (0..count).cycle().zip(batches) {
            _ = workers[worker].0.send(batch);
            in_flight.push_back((worker, bytes));
            while in_flight.len() == count * BATCHES_PER_WORKER
                || in_flight.iter().map(|(_, bytes)| bytes).sum::<usize>() > MAX_BYTES_IN_FLIGHT
            {
                in_flight.pop_front().map(&mut collect);
            }
        }
        in_flight.into_iter().for_each(collect);
    });
}
