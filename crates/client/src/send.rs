//! One request that changes an object, with its preconditions, over HTTP.

use http::Method;
use marline_model::json::{self, Json};
use marline_model::typed::Crd;
use marline_model::{Action, DryRun, Object, Version, managed_fields, names, stray_fields};
use serde_json::{Value, json};

use crate::api::{Api, JSON};
use crate::decode;
use crate::error::Error;
use crate::instances::{Halt, Instances};
use crate::paths::{collection, is_metadata_enough, path};
use crate::server::{Request, Response};

const APPLY: &str = "application/apply-patch+yaml";
pub(crate) const MERGE: &str = "application/merge-patch+json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const PATCH: &str = "application/json-patch+json";

/// An apply that names a resourceVersion conflicts with an object at any other, and creates one that is absent. No
/// object of marline's can be at resourceVersion 1, so naming that makes an apply a create.
const NO_SUCH_VERSION: &str = "1";

impl Api {
    pub(crate) async fn act(&self, request: &Request<'_>) -> Result<Response, Error> {
        let action = request.action;
        let at = path(request.key);
        let with_preconditions = |body: &Value| {
            let mut body = body.clone();
            body["metadata"].extend(&request.preconditions());
            body
        };
        let (text, warnings) = match action {
            Action::Apply(body) => self.apply(request, with_preconditions(body)).await?,
            Action::Create(body) => {
                self.http(request, Method::POST, &collection(request.key.kind, &request.key.namespace), JSON, body)
                    .await?
            }
            Action::Replace(body) => self.http(request, Method::PUT, &at, JSON, &with_preconditions(body)).await?,
            Action::Merge(patch) => self.http(request, Method::PATCH, &at, MERGE, &with_preconditions(patch)).await?,
            Action::Patch(operations) => self.patch(request, &at, operations).await?,
            Action::Status(status) => {
                self.patch(request, &format!("{at}/status"), &[Action::set("/status", status.clone())]).await?
            }
            Action::MergeManagers => {
                let merged = managed_fields::merged(&self.get_whole(request.key).await?, self.manager);
                self.patch(request, &at, &[Action::set("/metadata/managedFields", merged)]).await?
            }
            Action::Migrate => {
                let crd = self
                    .get(request.key)
                    .await?
                    .map(Crd::from)
                    .ok_or(Error::Refused { code: 404, message: "it is gone".into() })?;
                let (_, crd) = Instances::of(self, &crd).migrate(request.account).await.map_err(Halt::anonymous)?;
                return Ok(Response { object: Some(crd), warnings: Vec::new() });
            }
            Action::Delete | Action::Orphan => {
                let propagation = if *action == Action::Orphan { "Orphan" } else { "Background" };
                let mut options = json!({ "propagationPolicy": propagation, "preconditions": request.preconditions() });
                // A delete with a body takes its options from there alone.
                if request.is_dry_run {
                    options["dryRun"] = json!(["All"]);
                }
                let (text, warnings) = self.http(request, Method::DELETE, &at, JSON, &options).await?;
                return Ok(Response {
                    object: Some(decode::cached(request.key.kind, &text)).filter(Object::is_deleting),
                    warnings,
                });
            }
        };
        Ok(Response { object: Some(decode::cached(request.key.kind, &text)), warnings })
    }

    /// The dry run has no preconditions, since a Deployment's status changes all through a rollout.
    pub(crate) async fn template_after(&self, DryRun { key, body, account }: &DryRun) -> Result<Value, Error> {
        let action = &Action::Apply(Value::Null);
        let request = Request { key, seen: None, action, account: account.as_deref(), is_dry_run: true };
        match self.apply(&request, serde_json::from_str(body)?).await {
            Ok((text, _)) => Ok(serde_json::from_str::<Value>(&text)?["spec"]["template"].take()),
            Err(error) if error.code().is_none() => Err(error),
            Err(_) => Ok(Value::Null),
        }
    }

    async fn apply(&self, request: &Request<'_>, mut body: Value) -> Result<(String, Vec<String>), Error> {
        loop {
            match self.http(request, Method::PATCH, &path(request.key), APPLY, &body).await {
                Err(Error::Refused { message, .. }) if stray_fields::remove(&mut body, &message) => {}
                result => return result,
            }
        }
    }

    pub(crate) async fn patch(
        &self,
        request: &Request<'_>,
        at: &str,
        operations: &[Value],
    ) -> Result<(String, Vec<String>), Error> {
        let preconditions = request.preconditions();
        let checks =
            preconditions.entries().map(|(field, value)| Action::set(&format!("/metadata/{field}"), value.clone()));
        self.http(request, Method::PATCH, at, PATCH, &checks.chain(operations.iter().cloned()).collect()).await
    }

    /// OLM writes with `create` and `update`, so a ServiceAccount that was set up for it may lack `patch`.
    pub(crate) async fn http(
        &self,
        request: &Request<'_>,
        method: Method,
        at: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<(String, Vec<String>), Error> {
        let accept = if is_metadata_enough(request.key.kind) && method != Method::DELETE { METADATA } else { JSON };
        match self.exchange(self.build(request, method, at, [content_type, accept], body)?).await {
            Err(error) if request.account.is_some() && at == path(request.key) && lacks_patch(&error) => {}
            result => return result,
        }
        let (method, at, whole) = if content_type == APPLY && body["metadata"]["resourceVersion"] == NO_SUCH_VERSION {
            let mut new = body.clone();
            new["metadata"].remove("resourceVersion");
            (Method::POST, collection(request.key.kind, &request.key.namespace), new)
        } else {
            // Only the API server can work out a patch's result. The account then has to be allowed to write it.
            let trial = Request { account: None, is_dry_run: true, seen: None, ..*request };
            let (result, _) = self.exchange(self.build(&trial, Method::PATCH, at, [content_type, JSON], body)?).await?;
            (Method::PUT, at.to_owned(), serde_json::from_str(&result)?)
        };
        self.exchange(self.build(request, method, &at, [JSON, accept], &whole)?).await
    }

    fn build(
        &self,
        request: &Request<'_>,
        method: Method,
        at: &str,
        [content_type, accept]: [&str; 2],
        body: &Value,
    ) -> Result<http::Request<Vec<u8>>, Error> {
        let force = if content_type == APPLY { "&force=true" } else { "" };
        let dry_run = if request.is_dry_run { "&dryRun=All" } else { "" };
        // For its warnings, the API server parses an apply twice. Only an installer passes them on.
        let warnings = if self.manager == names::MANAGER { "&fieldValidation=Ignore" } else { "" };
        let uri = format!("{at}?fieldManager={}{force}{dry_run}{warnings}", self.manager);
        let mut builder = http::Request::builder().method(method).uri(uri).header("Content-Type", content_type);
        if let Some(account) = request.account {
            builder = builder.header("Impersonate-User", account);
        }
        let body = json::bytes(body);
        Ok(builder.header("Accept", accept).body(if content_type == APPLY { as_yaml_safe(body) } else { body })?)
    }
}

/// The API server words this alike for every authorizer. A rule that the account may not grant has the same code.
fn lacks_patch(error: &Error) -> bool {
    matches!(error, Error::Refused { code: 403, message } if message.contains("cannot patch resource"))
}

impl Request<'_> {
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
