//! Requests to the API server, for any kind, each with a deadline.

mod clock;
mod error;
pub(crate) mod fence;
mod pages;
mod warnings;
mod write;

use std::time::Duration;

use http::Method;
use kube::core::ApiResource;
use kube::core::params::ListParams;
use marline_plan::model::{Key, Kind, Object};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub use self::error::Error;
use self::fence::Fence;
pub use self::pages::Pages;
pub(crate) use self::warnings::Warnings;
pub use self::write::Outcome;
use crate::decode;

/// The API server's own limit. A write that lands late is refused for the version that it names.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    manager: &'static str,
    timeout: Duration,
    fence: Option<Fence>,
    warnings: Option<Warnings>,
}

/// One page of a list.
#[derive(Deserialize)]
pub struct Page {
    pub items: Vec<Box<RawValue>>,
    metadata: kube::core::ListMeta,
}

impl Page {
    /// What asks for the next page, if there is one.
    pub fn next(&self) -> Option<String> {
        self.metadata.continue_.clone().filter(|token| !token.is_empty())
    }
}

impl Api {
    pub fn new(client: kube::Client, manager: &'static str, timeout: Duration) -> Self {
        Self { client, manager, timeout, fence: None, warnings: None }
    }

    pub(crate) fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn behind(self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// The same, for an install's writes: under the installers' field manager, and with time for large CRDs.
    pub(crate) fn for_install(&self) -> Self {
        Self { manager: marline_plan::names::INSTALL_MANAGER, timeout: INSTALL_TIMEOUT, ..self.clone() }
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    async fn text(&self, request: http::Request<Vec<u8>>) -> Result<String, Error> {
        if request.method() != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(Error::Unreachable("marline writes nothing until it has renewed its Lease".into()));
        }
        tokio::time::timeout(self.timeout, self.exchange(request)).await.map_err(|_| Error::Timeout(self.timeout))?
    }

    /// A request with a JSON body, or none, to any path.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { JSON };
        let request = http::Request::builder().method(method).uri(path).header("Content-Type", content_type);
        Ok(serde_json::from_str(
            &self.text(request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?).await?,
        )?)
    }

    async fn get_text(&self, key: &Key) -> Result<Option<String>, Error> {
        match self.text(http::Request::get(path(key)).body(Vec::new())?).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            text => text.map(Some),
        }
    }

    /// An object as a cache holds it.
    pub async fn get(&self, key: &Key) -> Result<Option<Object>, Error> {
        Ok(self.get_text(key).await?.map(|text| decode::cached(key.kind, &text)))
    }

    /// An object with nothing trimmed, or null.
    pub async fn get_whole(&self, key: &Key) -> Result<Value, Error> {
        Ok(self.get_text(key).await?.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
    }

    pub async fn page(&self, path: &str, params: &ListParams) -> Result<Page, Error> {
        Ok(serde_json::from_str(&self.text(kube::core::Request::new(path).list(params)?).await?)?)
    }

    /// The objects of a kind, as a cache holds them. An empty `namespace` stands for all.
    pub async fn list(&self, kind: Kind, namespace: &str, mut params: ListParams) -> Result<Vec<Object>, Error> {
        params.limit = Some(page_size(kind));
        let (mut pages, mut objects) = (self.pages(&collection(kind, namespace), params), Vec::new());
        while let Some(items) = pages.next().await? {
            objects.extend(items.iter().map(|item| decode::cached(kind, item.get())));
        }
        Ok(objects)
    }
}

/// Sends `count` requests at once, and returns their answers in order. One that is rejected for load is sent again
/// alone: a server with one seat for marline would reject a part of every batch.
pub(crate) async fn side_by_side<T, F>(count: usize, send: impl Fn(usize) -> F) -> Vec<Result<T, Error>>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut answers = futures::future::join_all((0..count).map(&send)).await;
    for (index, answer) in answers.iter_mut().enumerate() {
        if answer.as_ref().is_err_and(|error| error.code() == Some(429)) {
            *answer = send(index).await;
        }
    }
    answers
}

/// A page is held whole while it is read, and these kinds' objects run to megabytes.
pub(crate) fn page_size(kind: Kind) -> u32 {
    match kind {
        Kind::CRD => 5,
        Kind::CSV | Kind::INSTALL_PLAN => 20,
        _ => 200,
    }
}

/// Whether nothing else is kept of this kind, so that the server need not send it.
pub(crate) fn is_metadata_enough(kind: Kind) -> bool {
    matches!(kind, Kind::COPIED_CSV | Kind::CONFIG_MAP | Kind::EVENT | Kind::NAMESPACE | Kind::SERVICE_ACCOUNT)
}

pub(crate) fn resource(kind: Kind) -> ApiResource {
    ApiResource {
        group: kind.group().into(),
        version: kind.version().into(),
        api_version: kind.api_version.into(),
        kind: kind.on_the_wire().into(),
        plural: kind.plural.into(),
    }
}

pub(crate) fn group_path(api_version: &str) -> String {
    let segments: Vec<_> = api_version.split('/').map(escape).collect();
    format!("/{}/{}", if segments.len() > 1 { "apis" } else { "api" }, segments.join("/"))
}

fn collection(kind: Kind, namespace: &str) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", escape(namespace)) };
    format!("{}{scope}/{}", group_path(kind.api_version), kind.plural)
}

pub fn path(key: &Key) -> String {
    format!("{}/{}", collection(key.kind, &key.namespace), escape(&key.name))
}

/// The field selector for one name. No object's name holds what would end the selector's value.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace([',', '=', '\\', '/', '%'], "-"))
}

/// Names come from CSVs, and RBAC's may hold almost anything.
pub fn escape(segment: &str) -> String {
    const KEPT: percent_encoding::AsciiSet = percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
    percent_encoding::utf8_percent_encode(segment, &KEPT).to_string()
}
