//! `status.observedGeneration`, which keeps `kubectl wait` and Flux from passing on the status of an earlier spec.

use marline_model::json::Json;
use marline_model::{Object, status};
use serde_json::Value;

const FIELD: &str = "observedGeneration";

/// `wanted` as the status of this generation, unless `live` says the same already.
pub fn changed_status(live: &Object, mut wanted: Value, generation: i64) -> Option<Value> {
    let mut stored = live.status().clone();
    stored.remove(FIELD);
    (wanted != stored || status::is_of_another_generation(live, generation)).then(|| {
        wanted[FIELD] = generation.into();
        wanted
    })
}
