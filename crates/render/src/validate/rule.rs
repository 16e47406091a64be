//! What a check on a CSV is. Each file of checks lists its own, and `mod.rs` runs the lists.

use bundle_schema::Finding;
use bundle_schema::api::ClusterServiceVersion;

pub type CsvRule = fn(&ClusterServiceVersion) -> Vec<Finding>;
