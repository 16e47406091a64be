//! The one loop that carries out a plan's writes.

use std::slice;

use marline_model::{Kind, Object, Order, Version, Write};

use crate::error::Error;
use crate::server::{Request, Response, Server, side_by_side};

const DRY_RUNS_AT_ONCE: usize = 8;

/// Makes the writes one at a time, as its caller asks for their results.
pub struct Writer<'a, S> {
    server: &'a S,
    left: slice::Iter<'a, Write>,
    order: Order,
}

pub struct Failure<'a> {
    /// The write itself, or one whose dry run it depended on.
    pub refused: &'a Write,
    pub error: Error,
}

impl Failure<'_> {
    fn is_forbidden(&self) -> bool {
        self.error.code() == Some(403)
    }

    /// The first failure. If it is for want of a right, it names each other missing right too, so that an admin need
    /// not grant them one at a time.
    fn join(failures: Vec<Self>) -> Option<Self> {
        let mut failures = failures.into_iter();
        let mut first = failures.next()?;
        if let Error::Refused { code: 403, message } = &mut first.error {
            for other in failures.filter(Self::is_forbidden).map(|failure| failure.error.to_string()) {
                // What comes before names the object, and many objects need the same right.
                let cause = other.split_once(" is forbidden: ").map_or(&*other, |(_, cause)| cause);
                if !message.contains(cause) {
                    *message += &format!("; {cause}");
                }
            }
        }
        Some(first)
    }
}

impl<'a, S: Server> Writer<'a, S> {
    pub fn new(server: &'a S, writes: &'a [Write], order: Order) -> Self {
        Self { server, left: writes.iter(), order }
    }

    pub async fn next(&mut self) -> Option<(&'a Write, Result<Response, Failure<'a>>)> {
        let all = self.left.as_slice();
        let write = self.left.next()?;
        let mut refusal = None;
        if self.order == Order::SequenceAfterDryRun {
            self.order = Order::Sequence;
            // The first write needs no dry run, since nothing precedes it. It is mostly a CRD, on which the API server
            // spends longest.
            let mut failures = refusals_from(1, self.server, all).await;
            if failures.first().is_some_and(Failure::is_forbidden) {
                failures.splice(..0, refusals(self.server, &all[..1]).await);
            }
            refusal = Failure::join(failures);
        }
        let result = match refusal {
            Some(failure) => Err(failure),
            None => make(self.server, write).await,
        };
        if result.is_err() && self.order == Order::Sequence {
            self.left = [].iter();
        }
        Some((write, result))
    }
}

/// For a write that stands alone. Returns the object, unless it is deleted.
pub async fn write(server: &impl Server, write: &Write) -> Result<Option<Object>, Error> {
    make(server, write).await.map(|response| response.object).map_err(|failure| failure.error)
}

/// Asks the server whether it would accept a write.
pub async fn dry_run(server: &impl Server, write: &Write) -> Result<(), Error> {
    send(server, write, true).await.map(drop)
}

/// Each write of a sequence that the API server would refuse, or gives no answer on.
pub async fn refusals<'a>(server: &impl Server, writes: &'a [Write]) -> Vec<Failure<'a>> {
    refusals_from(0, server, writes).await
}

async fn make<'a>(server: &impl Server, write: &'a Write) -> Result<Response, Failure<'a>> {
    for other in &write.dry_runs {
        dry_run(server, other).await.map_err(|error| Failure { refused: other, error })?;
    }
    send(server, write, false).await.map_err(|error| Failure { refused: write, error })
}

async fn send(server: &impl Server, write: &Write, is_dry_run: bool) -> Result<Response, Error> {
    let (key, account) = (&write.key, write.account.as_deref());
    let mut request = Request { key, seen: write.seen.clone(), action: &write.action, account, is_dry_run };
    let mut result = server.send(&request).await;
    if let (Err(Error::Refused { code: 422, .. }), Some(fallback)) = (&result, &write.fallback) {
        request.action = fallback;
        result = server.send(&request).await;
    }
    if let (Ok(response), Some(then), false) = (&result, &write.then, is_dry_run) {
        (request.seen, request.action) = (response.object.as_ref().map(Version::of), then);
        result = server.send(&request).await;
    }
    if matches!(key.kind, Kind::SECRET | Kind::RECORD) { result.map_err(Error::redacted) } else { result }
}

async fn refusals_from<'a>(first: usize, server: &impl Server, writes: &'a [Write]) -> Vec<Failure<'a>> {
    let is_new = |namespace: &str| writes.iter().any(|write| write.key == Kind::NAMESPACE.named(namespace));
    let mut failures: Vec<Failure> = Vec::new();
    for batch in writes.get(first..).unwrap_or_default().chunks(DRY_RUNS_AT_ONCE) {
        let ask = |index: usize| dry_run(server, batch[index].dry_runs.first().unwrap_or(&batch[index]));
        for (refused, answer) in batch.iter().zip(side_by_side(batch.len(), ask).await) {
            let error = answer.err().filter(|error| stands(error, is_new(&refused.key.namespace)));
            failures.extend(error.map(|error| Failure { refused, error }));
        }
        // The server did not answer at all, and each further batch would wait as long for nothing.
        if failures.iter().any(|failure| failure.error.code().is_none()) {
            break;
        }
    }
    failures
}

/// False where the dry run may have failed only because an earlier write, such as the namespace, was not made.
fn stands(error: &Error, is_in_new_namespace: bool) -> bool {
    error.is_transient() || !is_in_new_namespace && !matches!(error.code(), Some(404 | 409))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dry_run_with_no_answer_does_not_pass() {
        let answered = |code| Error::Refused { code, message: String::new() };
        let cases = [
            (answered(404), [false, false]),
            (answered(409), [false, false]),
            (answered(401), [true, false]),
            (answered(403), [true, false]),
            (answered(422), [true, false]),
            (answered(429), [true, true]),
            (answered(500), [true, true]),
            (Error::Timeout(std::time::Duration::ZERO), [true, true]),
            (Error::Unreachable(String::new()), [true, true]),
        ];
        for (error, expected) in cases {
            assert_eq!([false, true].map(|is_new| stands(&error, is_new)), expected, "{error:?}");
        }
    }
}
