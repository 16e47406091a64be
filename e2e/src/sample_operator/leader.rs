//! Leader election for life: the leader is the pod that owns a ConfigMap, which is collected with that pod.

use std::env;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::{Objects, kind};

const LOCK: &str = "leader";

pub(super) async fn become_leader() -> Result<()> {
    let (name, uid, namespace) = (env::var("POD_NAME")?, env::var("POD_UID")?, env::var("POD_NAMESPACE")?);
    let locks = Objects::new(&kube::Client::try_default().await?, &kind::CONFIG_MAP, Some(&namespace));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid});
    loop {
        match locks.find(LOCK).await? {
            Some(lock) if lock["metadata"]["ownerReferences"][0]["uid"] == uid => return Ok(()),
            Some(_) => tokio::time::sleep(Duration::from_millis(250)).await,
            None => drop(locks.create(&json!({"metadata": {"name": LOCK, "ownerReferences": [owner]}})).await),
        }
    }
}
