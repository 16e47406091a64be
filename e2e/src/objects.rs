//! Reads and writes objects of any kind as JSON values.

use anyhow::{Context, Result};
use futures::Stream;
use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, WatchParams};
use kube::core::{GroupVersionKind, Request, TypeMeta, WatchEvent};
use kube::discovery::{Scope, pinned_kind};
use serde::Deserialize;
use serde_json::Value;

use crate::Kind;

const FIELD_MANAGER: &str = "e2e";

/// The objects of one kind, in one namespace or in the whole cluster.
///
/// An error that the API server answered can be downcast to [`kube::Error`].
#[derive(Clone)]
pub struct Objects {
    client: Client,
    request: Request,
    dry_run: bool,
}

impl Objects {
    pub fn new(client: &Client, kind: &Kind, namespace: Option<&str>) -> Self {
        Self { client: client.clone(), request: Request::new(kind.url_path(namespace)), dry_run: false }
    }

    /// The same objects, with writes that pass admission and conversion but are not stored.
    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.send(self.request.get(name, &GetParams::default())?).await
    }

    /// Like [`Objects::get`], but an object that does not exist is no error.
    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        match self.client.request(self.request.get(name, &GetParams::default())?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    pub async fn list(&self) -> Result<Vec<Value>> {
        self.list_with(&ListParams::default()).await
    }

    pub async fn list_labelled(&self, selector: &str) -> Result<Vec<Value>> {
        self.list_with(&ListParams::default().labels(selector)).await
    }

    async fn list_with(&self, params: &ListParams) -> Result<Vec<Value>> {
        let mut list = self.send(self.request.list(params)?).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// The resourceVersion of a list, from which to watch.
    pub(crate) async fn list_version(&self) -> Result<String> {
        let list = self.send(self.request.list(&ListParams::default())?).await?;
        Ok(list["metadata"]["resourceVersion"].as_str().context("the list has no resourceVersion")?.into())
    }

    pub(crate) async fn watch(
        &self,
        version: &str,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Value>>> + use<>> {
        Ok(self.client.request_events(self.request.watch(&WatchParams::default(), version)?).await?)
    }

    pub async fn create(&self, object: &Value) -> Result<Value> {
        let params = PostParams { dry_run: self.dry_run, field_manager: Some(FIELD_MANAGER.to_owned()) };
        self.send(self.request.create(&params, serde_json::to_vec(object)?)?).await
    }

    /// Server-side apply with `force`, which takes over conflicting fields from other field managers.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        self.send(self.request.patch(name_of(object)?, &self.patch_params().force(), &Patch::Apply(object))?).await
    }

    /// Sends an object as a JSON merge patch, and an array as a JSON patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value> {
        let patch = match patch {
            Value::Array(_) => Patch::Json(json_patch::Patch::deserialize(patch)?),
            _ => Patch::Merge(patch),
        };
        self.send(self.request.patch(name, &self.patch_params(), &patch)?).await
    }

    pub async fn patch_status(&self, name: &str, status: &Value) -> Result<Value> {
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        self.send(self.request.patch_subresource("status", name, &self.patch_params(), &patch)?).await
    }

    /// Asks for the deletion, without waiting for finalizers or dependents.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let params = DeleteParams { dry_run: self.dry_run, ..DeleteParams::background() };
        self.send(self.request.delete(name, &params)?).await.map(drop)
    }

    fn patch_params(&self) -> PatchParams {
        PatchParams { dry_run: self.dry_run, ..PatchParams::apply(FIELD_MANAGER) }
    }

    async fn send(&self, request: http::Request<Vec<u8>>) -> Result<Value> {
        Ok(self.client.request(request).await?)
    }
}

/// Applies `object` where its kind and namespace say that it belongs.
pub(crate) async fn apply_manifest(client: &Client, object: &Value) -> Result<Value> {
    let kind = GroupVersionKind::try_from(TypeMeta::deserialize(object)?)?;
    let (resource, capabilities) = pinned_kind(client, &kind).await?;
    let namespace = match capabilities.scope {
        Scope::Namespaced => Some(object["metadata"]["namespace"].as_str().unwrap_or("default")),
        Scope::Cluster => None,
    };
    let name = name_of(object)?;
    let objects = Objects::new(client, &Kind::new(&resource.api_version, &resource.plural), namespace);
    objects.apply(object).await.with_context(|| format!("cannot apply the {} {name}", kind.kind))
}

pub(crate) fn name_of(object: &Value) -> Result<&str> {
    object["metadata"]["name"].as_str().context("the object has no metadata.name")
}

/// Whether the object's status has this condition, and it is `True`.
pub fn has_condition(object: &Value, condition_type: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == condition_type && condition["status"] == "True")
}
