//! A watch in the version that is not stored, kept open as an informer keeps it.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use kube::core::WatchEvent;
use serde_json::Value;

use super::probe::{OTHER_VERSION, Outcome, Target, failure, is_stored};

const BACKOFF: Duration = Duration::from_millis(200);

/// Tells `record` of each event, and of each error that an informer would log.
pub(super) async fn follow(target: &Target, record: impl Fn(Outcome)) {
    let mut version = String::new();
    loop {
        match watch(target, &mut version, &record).await {
            Ok(()) => drop(target.retries.fetch_add(1, Ordering::Relaxed)),
            Err(error) => record(failure(&error)),
        }
        tokio::time::sleep(BACKOFF).await;
    }
}

/// Lists first if there is no `version` to go on from.
async fn watch(target: &Target, version: &mut String, record: impl Fn(Outcome)) -> Result<()> {
    let templates = target.templates(OTHER_VERSION);
    if version.is_empty() {
        *version = target.retrying(|| templates.list_version()).await?;
    }
    let from = version.clone();
    let mut events = pin!(target.retrying(|| templates.watch(&from)).await?);
    while let Some(event) = events.try_next().await? {
        let template: Value = match event {
            WatchEvent::Added(template) | WatchEvent::Modified(template) | WatchEvent::Deleted(template) => template,
            WatchEvent::Bookmark(_) => continue,
            WatchEvent::Error(status) if status.code == 410 => {
                version.clear();
                break;
            }
            WatchEvent::Error(status) if status.code == 429 => break,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        };
        *version = template["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        if is_stored(&template) {
            record(target.check_content(OTHER_VERSION, &[template], Outcome::Watched));
        }
    }
    Ok(())
}
