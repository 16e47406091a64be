//! The requests that marline's user made, as the API servers logged them.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::process::read_log;

/// The audit logs of all API servers.
#[derive(Clone)]
pub struct Audit {
    logs: Vec<PathBuf>,
}

impl Audit {
    pub(crate) fn new(logs: Vec<PathBuf>) -> Self {
        Self { logs }
    }

    /// Marks the present, so that the requests from now on can be read.
    pub fn mark(&self) -> Mark {
        Mark { offsets: self.logs.iter().map(|log| (log.clone(), whole_lines(&read_log(log)).len())).collect() }
    }
}

/// A point in the audit logs.
pub struct Mark {
    offsets: Vec<(PathBuf, usize)>,
}

impl Mark {
    /// Every request since the mark, oldest first. A request is logged just after it is answered.
    pub fn requests(&self) -> Result<Vec<Request>> {
        let mut entries = Vec::new();
        for (log, offset) in &self.offsets {
            let text = read_log(log);
            for line in whole_lines(&text).get(*offset..).context("the audit log was rotated")?.lines() {
                entries.push(serde_json::from_str::<Entry>(line).context("cannot read the audit log")?);
            }
        }
        entries.sort_by(|a, b| a.request_received_timestamp.cmp(&b.request_received_timestamp));
        Ok(entries.into_iter().map(Request::from).collect())
    }

    /// The writes since the mark, refused ones included, apart from those to Leases.
    pub fn writes(&self) -> Result<Vec<Request>> {
        self.with_verbs(&["create", "update", "patch", "delete", "deletecollection"])
    }

    /// The reads since the mark, apart from watches and those of Leases.
    pub fn reads(&self) -> Result<Vec<Request>> {
        self.with_verbs(&["get", "list"])
    }

    fn with_verbs(&self, verbs: &[&str]) -> Result<Vec<Request>> {
        let mut requests = self.requests()?;
        requests.retain(|request| verbs.contains(&request.verb.as_str()) && request.resource != "leases");
        Ok(requests)
    }
}

/// Leaves out a last line that is still being written.
fn whole_lines(text: &str) -> &str {
    &text[..text.rfind('\n').map_or(0, |newline| newline + 1)]
}

/// One request. Parts that it does not have are empty.
#[derive(Clone, PartialEq, Eq)]
pub struct Request {
    pub verb: String,
    /// The plural, such as `secrets`. Empty for discovery and the like.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
}

/// One line each, since requests are read by the dozen in failed assertions.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.verb, self.uri, self.code)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    /// In UTC and of fixed width, so it sorts as text.
    request_received_timestamp: String,
    #[serde(default)]
    object_ref: ObjectRef,
    #[serde(default)]
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl From<Entry> for Request {
    fn from(entry: Entry) -> Self {
        let ObjectRef { resource, subresource, namespace, name } = entry.object_ref;
        let code = entry.response_status.code;
        Self { verb: entry.verb, resource, subresource, namespace, name, uri: entry.uri, code }
    }
}
