//! What is asked of the cluster before an install's first write, so that a refusal leaves nothing half applied.

use kube::core::params::ListParams;
use marline_plan::install::SchemaChange;
use marline_plan::json::Json;
use marline_plan::model::{Kind, Write};
use serde_json::Value;

use crate::api::{Api, Error, side_by_side};

const PAGE: u32 = 200;
const OBJECTS_NAMED: usize = 10;
const REHEARSALS_AT_ONCE: usize = 8;

/// What a CRD's new schema would do to the objects that exist.
#[derive(Default)]
pub struct Impact {
    /// A heading and the first few objects, if any would be rejected.
    pub rejections: Vec<String>,
    /// The first few fields that would be dropped.
    pub losses: Vec<String>,
}

/// Each write that the API server would refuse, or gives no verdict on, by its index.
pub async fn refused(api: &Api, writes: &[Write]) -> Vec<(usize, Error)> {
    refused_from(0, api, writes).await
}

/// Both checks, for a caller that goes on to make the writes in order and stops at a refusal.
pub async fn first_refusal(api: &Api, writes: &[Write], changes: Vec<SchemaChange>) -> Option<(usize, Error)> {
    // The first write is its own rehearsal, and mostly a CRD, on which the API server spends longest. But a new
    // schema's rules are run here, so the API server must first have passed their depth and cost.
    if let Some(refusal) = refused_from(usize::from(changes.is_empty()), api, writes).await.into_iter().next() {
        return Some(refusal);
    }
    for change in changes {
        let crd = writes.iter().position(|write| write.key == Kind::CRD.named(&change.crd)).unwrap_or_default();
        match impact(api, change).await {
            Ok(impact) if impact.rejections.is_empty() => {}
            Ok(impact) => return Some((crd, Error::Refused { code: 400, message: impact.rejections.join(" ") })),
            Err(error) => return Some((crd, error)),
        }
    }
    None
}

async fn refused_from(first: usize, api: &Api, writes: &[Write]) -> Vec<(usize, Error)> {
    let is_new = |namespace: &str| writes.iter().any(|write| write.key == Kind::NAMESPACE.named(namespace));
    let rehearsals: Vec<_> = writes.iter().map(|write| write.rehearse.first().unwrap_or(write)).enumerate().collect();
    let mut refused = Vec::new();
    for batch in rehearsals.get(first..).unwrap_or_default().chunks(REHEARSALS_AT_ONCE) {
        let answers = side_by_side(batch.len(), |index| api.rehearse(batch[index].1)).await;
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

pub async fn impact(api: &Api, change: SchemaChange) -> Result<Impact, Error> {
    let (mut impact, mut count) = (Impact::default(), 0);
    let mut pages = api.pages(&change.list_path, ListParams::default().limit(PAGE));
    while let Some(items) = pages.next().await? {
        for item in items {
            // Rotations share this thread.
            tokio::task::yield_now().await;
            let object: Value = serde_json::from_str(item.get())?;
            let dropped = change.dropped_field(&object).filter(|_| impact.losses.len() < OBJECTS_NAMED);
            impact.losses.extend(dropped.map(|field| format!("{field} of {}", name(&object))));
            if let Some(fault) = change.new_faults(&object).first() {
                count += 1;
                impact.rejections.extend((count <= OBJECTS_NAMED).then(|| format!("  {}: {fault}", name(&object))));
            }
        }
    }
    if count > 0 {
        let SchemaChange { version, crd, .. } = &change;
        let heading = format!(
            "the new {version} schema of CRD {crd} rejects {count} of its objects; correct or delete them first:"
        );
        impact.rejections.insert(0, heading);
    }
    Ok(impact)
}

/// `namespace/name`, or the name alone.
pub fn name(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].text());
    format!("{namespace}/{name}").trim_start_matches('/').to_owned()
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
