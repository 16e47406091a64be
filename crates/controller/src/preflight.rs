//! What is asked of the cluster before an install's first write, so that a refusal leaves nothing half applied.

use futures::future::join_all;
use kube::core::params::ListParams;
use marline_plan::install::SchemaChange;
use marline_plan::json::Json;
use marline_plan::model::{Kind, Write};
use serde_json::Value;

use crate::api::{Api, Error};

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

/// Each write that the API server would refuse, by its index.
pub async fn refused(api: &Api, writes: &[Write]) -> Vec<(usize, Error)> {
    let is_new = |namespace: &str| writes.iter().any(|write| write.key == Kind::NAMESPACE.named(namespace));
    let mut answers = Vec::new();
    for batch in writes.chunks(REHEARSALS_AT_ONCE) {
        let batch: Vec<_> = batch.iter().map(|write| write.rehearse.first().unwrap_or(write)).collect();
        let rehearsals: Vec<_> = batch.iter().map(|write| api.rehearse(write)).collect();
        for (write, answer) in batch.iter().zip(join_all(rehearsals).await) {
            // A server with one seat for marline would reject a part of every batch.
            let is_rejected = answer.as_ref().is_err_and(|error| error.code() == Some(429));
            answers.push(if is_rejected { api.rehearse(write).await } else { answer });
        }
    }
    // Other answers come of the earlier writes not having been made.
    let counts = |(index, error): &(usize, Error)| {
        matches!(error.code(), Some(400 | 403 | 413 | 422 | 429)) && !is_new(&writes[*index].key.namespace)
    };
    answers.into_iter().enumerate().filter_map(|(index, answer)| Some((index, answer.err()?))).filter(counts).collect()
}

pub async fn impact(api: &Api, change: SchemaChange) -> Result<Impact, Error> {
    let (mut impact, mut count) = (Impact::default(), 0);
    let mut pages = api.pages(&change.list_path, ListParams::default().limit(PAGE));
    while let Some(items) = pages.next().await? {
        for item in items {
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
