//! Removes the finalizer from deleted Templates. While no pod of the operator runs, their deletion is blocked.

use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::FINALIZER;

pub(super) async fn release_forever(client: Client, group: String) {
    let templates = ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "Template"));
    loop {
        // Restarting the watcher lists every Template again, which also retries a failed removal.
        if let Err(error) = release_deleted(&client, &templates).await {
            eprintln!("cannot release finalizers: {error:#}");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn release_deleted(client: &Client, templates: &ApiResource) -> Result<()> {
    let all = Api::<DynamicObject>::all_with(client.clone(), templates);
    let mut changes = pin!(watcher(all, watcher::Config::default()).applied_objects());
    while let Some(template) = changes.try_next().await? {
        let (ours, others): (Vec<_>, Vec<_>) = template.finalizers().iter().partition(|name| *name == FINALIZER);
        if template.metadata.deletion_timestamp.is_none() || ours.is_empty() {
            continue;
        }
        let patch = json!({"metadata": {"resourceVersion": template.resource_version(), "finalizers": others}});
        let namespace = template.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, templates);
        match api.patch(&template.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            // The other replica has already removed the finalizer, or the resourceVersion is stale and the watch will
            // deliver the newer object.
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
