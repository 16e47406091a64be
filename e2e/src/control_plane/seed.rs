//! What every cluster begins with, copied from the first one's etcd so that the later ones start sooner.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::etcd;

/// Kubernetes' own RBAC, and all that `deploy/` adds. Nothing here depends on a cluster's keys or ports.
const FOLDERS: [&str; 7] = [
    "apiextensions.k8s.io",
    "clusterrolebindings",
    "clusterroles",
    "namespaces",
    "rolebindings",
    "roles",
    "serviceaccounts",
];
/// The most that etcd takes in one transaction.
const BATCH: usize = 128;

static PUTS: OnceLock<Vec<Value>> = OnceLock::new();

/// Call it before the controller manager or a test has written anything.
pub(super) async fn remember(etcd_port: u16) -> Result<()> {
    let mut puts = Vec::new();
    for folder in FOLDERS {
        // '0' is the byte after '/'.
        let [first, end] = ['/', '0'].map(|last| BASE64_STANDARD.encode(format!("/registry/{folder}{last}")));
        let found = etcd::call(etcd_port, "kv/range", &json!({ "key": first, "range_end": end })).await?;
        let pairs = found["kvs"].as_array().with_context(|| format!("etcd holds no {folder}"))?;
        puts.extend(pairs.iter().map(|pair| json!({ "request_put": { "key": pair["key"], "value": pair["value"] } })));
    }
    PUTS.get_or_init(|| puts);
    Ok(())
}

/// Fills an empty etcd. False if this process has remembered nothing yet.
pub(super) async fn plant(etcd_port: u16) -> Result<bool> {
    let Some(puts) = PUTS.get() else { return Ok(false) };
    for batch in puts.chunks(BATCH) {
        etcd::call(etcd_port, "kv/txn", &json!({ "success": batch })).await?;
    }
    Ok(true)
}
