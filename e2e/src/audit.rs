//! The requests that marline's user made, as the API servers logged them.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

/// A generous upper bound: an audit entry holds no request or response body, and is about a kilobyte long.
const LONGEST_LINE: u64 = 1 << 18;

/// The audit logs of all API servers.
#[derive(Clone)]
pub struct Audit {
    logs: Vec<PathBuf>,
}

impl Audit {
    pub(crate) fn new(logs: Vec<PathBuf>) -> Self {
        Self { logs }
    }

    /// Records the current end of each log, so that later requests can be read.
    pub fn mark(&self) -> Mark {
        Mark { offsets: self.logs.iter().map(|log| (log.clone(), end_of_last_line(log).unwrap_or(0))).collect() }
    }
}

/// A point in the audit logs.
pub struct Mark {
    offsets: Vec<(PathBuf, u64)>,
}

impl Mark {
    /// Every request since the mark, oldest first. A request is logged just after it is answered.
    pub fn requests(&self) -> Result<Vec<Request>> {
        Self { offsets: self.offsets.clone() }.advance()
    }

    /// Like [`Mark::requests`], but also moves the mark past them.
    pub(crate) fn advance(&mut self) -> Result<Vec<Request>> {
        let mut entries = Vec::new();
        for (log, offset) in &mut self.offsets {
            let lines = whole_lines(log, *offset).with_context(|| format!("cannot read {}", log.display()))?;
            *offset += lines.len() as u64;
            for line in String::from_utf8_lossy(&lines).lines() {
                entries.push(serde_json::from_str::<Entry>(line).context("cannot read the audit log")?);
            }
        }
        entries.sort_by(|a, b| a.request_received_timestamp.cmp(&b.request_received_timestamp));
        Ok(entries.into_iter().map(Request::from).collect())
    }

    /// The writes since the mark, refused ones included, apart from those to Leases.
    pub fn writes(&self) -> Result<Vec<Request>> {
        Ok(self.requests()?.into_iter().filter(Request::is_write).collect())
    }

    /// The reads since the mark, apart from watches and those of Leases.
    pub fn reads(&self) -> Result<Vec<Request>> {
        Ok(self.requests()?.into_iter().filter(Request::is_read).collect())
    }
}

fn end_of_last_line(log: &Path) -> io::Result<u64> {
    let tail = fs::metadata(log)?.len().saturating_sub(LONGEST_LINE);
    Ok(tail + whole_lines(log, tail)?.len() as u64)
}

/// Leaves out a last line that is still being written.
fn whole_lines(log: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = match File::open(log) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    if file.metadata()?.len() < offset {
        return Err(io::Error::other("the audit log was rotated"));
    }
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1));
    Ok(bytes)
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

impl Request {
    pub(crate) fn is_write(&self) -> bool {
        self.counts_as(&["create", "update", "patch", "delete", "deletecollection"])
    }

    pub(crate) fn is_read(&self) -> bool {
        self.counts_as(&["get", "list"])
    }

    fn counts_as(&self, verbs: &[&str]) -> bool {
        verbs.contains(&self.verb.as_str()) && self.resource != "leases"
    }
}

/// Prints one line per request, since a failed assertion may list dozens.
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
