//! Which of a plan's writes may be made now, given what came of the same writes before.

use std::time::Instant;

use marline_client::backoff::{Advice, Backoff};
use marline_model::status::WriteFailure;
use marline_model::{Order, Write};

#[derive(Default)]
pub struct Triage {
    pub due: Vec<Write>,
    /// Why the others are held back.
    pub failures: Vec<WriteFailure>,
    /// A write failed with a transient error. No status is written meanwhile, since it would claim that write's result.
    pub is_in_doubt: bool,
    pub retry_at: Option<Instant>,
}

impl Triage {
    pub fn of(writes: Vec<Write>, order: Order, backoff: &Backoff, now: Instant) -> Self {
        let (mut triage, is_sequence) = (Self::default(), order != Order::Any);
        for write in writes {
            let Advice::Hold(retry_at, failure) = backoff.advise(&write, now) else {
                triage.due.push(write);
                continue;
            };
            let has_failed = backoff.has_failed(&write);
            triage.is_in_doubt |= failure.is_none() && (has_failed || is_sequence && retry_at.is_some());
            triage.failures.extend(failure);
            let meanwhile = write.meanwhile.map(|write| *write).filter(|_| has_failed);
            triage.due.extend(meanwhile.filter(|write| matches!(backoff.advise(write, now), Advice::Go)));
            triage.retry_at = triage.retry_at.into_iter().chain(retry_at).min();
            if is_sequence && retry_at.is_some() {
                break;
            }
        }
        triage
    }
}
