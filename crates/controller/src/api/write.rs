//! Sends a planned write, with its preconditions.

use http::Method;
use marline_plan::json::{self, Json};
use marline_plan::model::{Action, Key, Kind, Object, Version, Write};
use marline_plan::{managed_fields, stray_fields};
use serde_json::{Value, json};

use super::{Api, Error, JSON, collection, is_metadata_enough, path};
use crate::decode;

const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const PATCH: &str = "application/json-patch+json";

/// An apply that names a version conflicts with an object of any other, and creates one that is absent. No object of
/// marline's can be at version 1, so this makes an apply a create.
const NO_SUCH_VERSION: &str = "1";

pub enum Outcome {
    Written(Object),
    Gone,
}

struct Call<'a> {
    key: &'a Key,
    seen: Option<Version>,
    account: Option<&'a str>,
    dry_run: bool,
}

impl Api {
    pub async fn write(&self, write: &Write) -> Result<Outcome, Error> {
        self.send(write, false).await
    }

    /// Asks the server whether it would accept a write.
    pub async fn dry_run(&self, write: &Write) -> Result<(), Error> {
        self.send(write, true).await.map(drop)
    }

    async fn send(&self, write: &Write, dry_run: bool) -> Result<Outcome, Error> {
        let mut call = Call { key: &write.key, seen: write.seen.clone(), account: write.account.as_deref(), dry_run };
        let mut result = self.act(&call, &write.action).await;
        if let (Err(Error::Refused { code: 422, .. }), Some(fallback)) = (&result, &write.fallback) {
            result = self.act(&call, fallback).await;
        }
        if let (Ok(outcome), Some(then), false) = (&result, &write.then, dry_run) {
            call.seen = if let Outcome::Written(object) = outcome { Some(Version::of(object)) } else { None };
            result = self.act(&call, then).await;
        }
        if matches!(write.key.kind, Kind::SECRET | Kind::RECORD) { result.map_err(Error::redacted) } else { result }
    }

    async fn act(&self, call: &Call<'_>, action: &Action) -> Result<Outcome, Error> {
        let at = path(call.key);
        let pinned = |body: &Value| {
            let mut body = body.clone();
            body["metadata"].extend(&call.preconditions());
            body
        };
        let text = match action {
            Action::Apply(body) => self.apply(call, pinned(body)).await?,
            Action::Create(body) => {
                self.request(call, Method::POST, &collection(call.key.kind, &call.key.namespace), JSON, body).await?
            }
            Action::Replace(body) => self.request(call, Method::PUT, &at, JSON, &pinned(body)).await?,
            Action::Merge(patch) => self.request(call, Method::PATCH, &at, MERGE, &pinned(patch)).await?,
            Action::Patch(operations) => self.patch(call, &at, operations).await?,
            Action::Status(status) => {
                self.patch(call, &format!("{at}/status"), &[Action::set("/status", status.clone())]).await?
            }
            Action::MergeManagers => {
                let merged = managed_fields::merged(&self.get_whole(call.key).await?, self.manager);
                self.patch(call, &at, &[Action::set("/metadata/managedFields", merged)]).await?
            }
            Action::Delete | Action::Orphan => {
                let propagation = if *action == Action::Orphan { "Orphan" } else { "Background" };
                let mut options = json!({ "propagationPolicy": propagation, "preconditions": call.preconditions() });
                // A delete with a body takes its options from there alone.
                if call.dry_run {
                    options["dryRun"] = json!(["All"]);
                }
                let object =
                    decode::cached(call.key.kind, &self.request(call, Method::DELETE, &at, JSON, &options).await?);
                return Ok(if object.is_deleting() { Outcome::Written(object) } else { Outcome::Gone });
            }
        };
        Ok(Outcome::Written(decode::cached(call.key.kind, &text)))
    }

    async fn apply(&self, call: &Call<'_>, mut body: Value) -> Result<String, Error> {
        loop {
            match self.request(call, Method::PATCH, &path(call.key), APPLY, &body).await {
                Err(Error::Refused { message, .. }) if stray_fields::remove(&mut body, &message) => {}
                result => return result,
            }
        }
    }

    async fn patch(&self, call: &Call<'_>, at: &str, operations: &[Value]) -> Result<String, Error> {
        let preconditions = call.preconditions();
        let pins =
            preconditions.entries().map(|(field, value)| Action::set(&format!("/metadata/{field}"), value.clone()));
        self.request(call, Method::PATCH, at, PATCH, &pins.chain(operations.iter().cloned()).collect()).await
    }

    async fn request(
        &self,
        call: &Call<'_>,
        method: Method,
        at: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<String, Error> {
        let force = if content_type == APPLY { "&force=true" } else { "" };
        let dry_run = if call.dry_run { "&dryRun=All" } else { "" };
        let uri = format!("{at}?fieldManager={}{force}{dry_run}", self.manager);
        let mut request = http::Request::builder().method(&method).uri(uri).header("Content-Type", content_type);
        if let Some(account) = call.account {
            request = request.header("Impersonate-User", account);
        }
        if is_metadata_enough(call.key.kind) && method != Method::DELETE {
            request = request.header("Accept", METADATA);
        }
        let body = json::bytes(body);
        self.text(request.body(if content_type == APPLY { as_yaml_safe(body) } else { body })?).await
    }
}

impl Call<'_> {
    fn preconditions(&self) -> Value {
        match &self.seen {
            Some(Version { uid, resource_version }) => json!({ "uid": uid, "resourceVersion": resource_version }),
            None => json!({ "resourceVersion": NO_SUCH_VERSION }),
        }
    }
}

/// An apply's body is read as YAML, which refuses or folds some characters that JSON leaves bare.
fn as_yaml_safe(json: Vec<u8>) -> Vec<u8> {
    let is_special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if json.iter().all(|byte| *byte < 0x7f) {
        return json;
    }
    let escape = |c: char| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    String::from_utf8_lossy(&json).chars().map(escape).collect::<String>().into_bytes()
}
