//! What is asked of the cluster before an install's first write, so that a refusal leaves nothing half applied.

use marline_plan::model::{Kind, Write};

use crate::api::{Api, Error, side_by_side};

const DRY_RUNS_AT_ONCE: usize = 8;

/// Each write that the API server would refuse, or gives no verdict on, by its index.
pub async fn refused(api: &Api, writes: &[Write]) -> Vec<(usize, Error)> {
    refused_from(0, api, writes).await
}

/// The same for a caller that goes on to make the writes in order, and stops at a refusal.
pub async fn first_refusal(api: &Api, writes: &[Write]) -> Option<(usize, Error)> {
    // The first write needs no dry run, since nothing precedes it. It is mostly a CRD, on which the API server
    // spends longest.
    refused_from(1, api, writes).await.into_iter().next()
}

async fn refused_from(first: usize, api: &Api, writes: &[Write]) -> Vec<(usize, Error)> {
    let is_new = |namespace: &str| writes.iter().any(|write| write.key == Kind::NAMESPACE.named(namespace));
    let dry_runs: Vec<_> = writes.iter().map(|write| write.dry_runs.first().unwrap_or(write)).enumerate().collect();
    let mut refused = Vec::new();
    for batch in dry_runs.get(first..).unwrap_or_default().chunks(DRY_RUNS_AT_ONCE) {
        let answers = side_by_side(batch.len(), |index| api.dry_run(batch[index].1)).await;
        for (&(index, write), answer) in batch.iter().zip(answers) {
            let error = answer.err().filter(|error| stands(error, is_new(&write.key.namespace)));
            refused.extend(error.map(|error| (index, error)));
        }
        // Each further batch would wait as long, for nothing.
        if refused.iter().any(|(_, error)| error.code().is_none()) {
            break;
        }
    }
    refused
}

/// False for an answer that may only come of the earlier writes not having been made.
fn stands(error: &Error, is_in_new_namespace: bool) -> bool {
    error.is_transient() || !is_in_new_namespace && !matches!(error.code(), Some(404 | 409))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dry_run_with_no_verdict_does_not_pass() {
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
