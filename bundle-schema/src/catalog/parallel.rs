//! A parallel map over an iterator that keeps the order of the items, and holds only a few batches in memory at a time.

use std::sync::mpsc;
use std::{iter, thread};

const BATCH_BYTES: usize = 128 << 10;
const BATCH_ITEMS: usize = 256;
const BATCHES_PER_WORKER: usize = 3;
/// More workers would not help: the one thread that reads the files and builds the index could not keep up with them.
const MAX_WORKERS: usize = 4;

/// Runs `work` on each item on worker threads, and passes the results to `take` in order on the calling thread.
pub(super) fn in_order<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    bytes_of: impl Fn(&T) -> usize,
    work: impl Fn(T) -> R + Sync,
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
        (!batch.is_empty()).then_some(batch)
    });
    let (count, work) = (thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS), &work);
    thread::scope(|scope| {
        let start = |_| {
            let ((tasks, inbox), (outbox, results)) = (mpsc::channel::<Vec<T>>(), mpsc::channel::<Vec<R>>());
            scope.spawn(move || inbox.iter().all(|batch| outbox.send(batch.into_iter().map(work).collect()).is_ok()));
            (tasks, results)
        };
        // Channel errors are ignored: a channel closes early only if its worker has panicked, and `thread::scope`
        // propagates that panic.
        let workers: Vec<_> = (0..count).map(start).collect();
        let mut collect = |batch: usize| workers[batch % count].1.recv().into_iter().flatten().for_each(&mut take);
        let (mut sent, mut collected) = (0, 0);
        for batch in batches {
            _ = workers[sent % count].0.send(batch);
            sent += 1;
            if sent - collected == count * BATCHES_PER_WORKER {
                collect(collected);
                collected += 1;
            }
        }
        (collected..sent).for_each(collect);
    });
}
