//! Describes a cluster's objects and logs, for the output of a failed test.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::control_plane::Access;
use crate::marline_process::LOG_PREFIX;
use crate::process::log_tail;
use crate::workdir::Workdir;
use crate::{Objects, has_condition, kind};

pub(crate) fn describe(admin: &Access, dir: &Workdir) -> String {
    // Use a new thread: the test's Tokio runtime is unwinding on this one, and runtimes cannot be nested.
    let objects = thread::scope(|scope| scope.spawn(|| block_on_objects(admin)).join());
    let objects = objects.unwrap_or_else(|_| Err(anyhow!("the reader panicked")));
    let mut lines = objects.unwrap_or_else(|error| vec![format!("cannot read the objects: {error:#}")]);
    lines.extend(log_tails(dir));
    lines.join("\n")
}

fn block_on_objects(admin: &Access) -> Result<Vec<String>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(Duration::from_secs(5), objects(admin)).await? })
}

async fn objects(admin: &Access) -> Result<Vec<String>> {
    let client = admin.client().await?;
    let sections = [
        ("ClusterServiceVersions", kind::CSV, phase as fn(&Value) -> String),
        ("Subscriptions", kind::SUBSCRIPTION, condition_messages),
        ("InstallPlans", kind::INSTALL_PLAN, phase),
        ("Deployments", kind::DEPLOYMENT, condition_messages),
        ("Pods", kind::POD, pod_state),
    ];
    let mut lines = Vec::new();
    for (title, kind, state) in sections {
        lines.push(format!("--- {title}"));
        for object in Objects::new(&client, &kind, None).list().await? {
            let metadata = &object["metadata"];
            let deleting = if metadata["deletionTimestamp"].is_null() { "" } else { " (being deleted)" };
            let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
            lines.push(format!("{namespace}/{name}{deleting}: {}", state(&object)));
        }
    }
    Ok(lines)
}

fn phase(object: &Value) -> String {
    ["phase", "reason", "message"].map(|field| text(&object["status"][field])).join(", ")
}

fn condition_messages(object: &Value) -> String {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.map(|condition| text(&condition["message"])).collect::<Vec<_>>().join(" ")
}

fn pod_state(pod: &Value) -> String {
    let readiness = if has_condition(pod, "Ready") { "ready" } else { "not ready" };
    format!("{readiness}, {}", pod["status"]["containerStatuses"][0]["state"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

fn log_tails(dir: &Workdir) -> Vec<String> {
    let mut logs: Vec<_> = fs::read_dir(dir.logs()).into_iter().flatten().flatten().collect();
    logs.sort_by_key(fs::DirEntry::file_name);
    logs.iter()
        .filter_map(|log| {
            let name = log.file_name().display().to_string();
            let tail = log_tail(&log.path(), if name.starts_with(LOG_PREFIX) { 60 } else { 5 });
            (!tail.is_empty()).then(|| format!("--- {name}\n{tail}"))
        })
        .collect()
}
