//! Requests to the API server, for any kind, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use kube::core::Status;
use kube::core::params::ListParams;
use marline_model::{Key, Kind, Object};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::connections::Connections;
use crate::decode;
use crate::error::Error;
use crate::fence::Fence;
use crate::paths::{collection, page_size, path};

/// The API server's own limit. A write that lands after it is still safe, since it names a resourceVersion.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);
pub(crate) const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub(crate) manager: &'static str,
    pub(crate) timeout: Duration,
    fence: Option<Fence>,
    connections: Option<Arc<Connections>>,
}

/// One page of a list.
#[derive(Deserialize)]
pub struct Page {
    #[serde(deserialize_with = "none_if_null")]
    pub items: Vec<Box<RawValue>>,
    metadata: kube::core::ListMeta,
}

/// An empty list of metadata has null for its items.
fn none_if_null<'de, D: Deserializer<'de>>(items: D) -> Result<Vec<Box<RawValue>>, D::Error> {
    Option::deserialize(items).map(Option::unwrap_or_default)
}

impl Page {
    /// The list's `continue` token, if there is another page.
    pub fn next(&self) -> Option<String> {
        self.metadata.continue_.clone().filter(|token| !token.is_empty())
    }
}

impl Api {
    pub fn new(client: kube::Client, manager: &'static str, timeout: Duration) -> Self {
        Self { client, manager, timeout, fence: None, connections: None }
    }

    /// For a process that runs for long. It notices when a watch's connection goes silent, and it never retries a
    /// request by itself: a late write would be planned against an old cluster.
    pub fn lasting(mut config: kube::Config, manager: &'static str, timeout: Duration) -> Result<Self, kube::Error> {
        config.default_retry = false;
        let client = config.clone().try_into()?;
        Ok(Self { connections: Connections::to(config).map(Arc::new), ..Self::new(client, manager, timeout) })
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The same, but it writes only while the fence is open.
    pub fn behind(self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self }
    }

    /// The same, for an install's writes: under the installers' field manager, and with time for large CRDs.
    pub(crate) fn as_installer(&self) -> Self {
        Self { manager: marline_model::names::INSTALL_MANAGER, timeout: INSTALL_TIMEOUT, ..self.clone() }
    }

    pub(crate) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// To be held for as long as the watch lasts.
    pub(crate) fn watch_client(&self) -> Arc<kube::Client> {
        self.connections.as_deref().and_then(Connections::take).unwrap_or_else(|| Arc::new(self.client()))
    }

    async fn text(&self, request: http::Request<Vec<u8>>) -> Result<String, Error> {
        Ok(self.exchange(request).await?.0)
    }

    /// The body of the answer, and the warnings beside it, such as for a deprecated API or an unknown field.
    pub(crate) async fn exchange(&self, request: http::Request<Vec<u8>>) -> Result<(String, Vec<String>), Error> {
        if request.method() != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(Error::Unreachable("marline writes nothing until it has renewed its Lease".into()));
        }
        // The client's own `request_text` drops the headers.
        let exchange = async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            Ok::<_, Error>((head, body.collect_bytes().await?))
        };
        let (head, body) =
            tokio::time::timeout(self.timeout, exchange).await.map_err(|_| Error::Timeout(self.timeout))??;
        let text = String::from_utf8_lossy(&body).into_owned();
        if !head.status.is_success() {
            let message = serde_json::from_str::<Status>(&text).map_or_else(|_| text.trim().into(), |it| it.message);
            return Err(Error::Refused { code: head.status.as_u16(), message });
        }
        // Each is `299 - "text"`.
        let warnings = head.headers.get_all(http::header::WARNING).iter().filter_map(|header| header.to_str().ok());
        Ok((text, warnings.filter_map(|header| serde_json::from_str(&header[header.find('"')?..]).ok()).collect()))
    }

    /// Whether the cluster's authorizers allow what the `spec` of a SubjectAccessReview describes.
    pub async fn is_allowed(&self, spec: &Value) -> Result<bool, Error> {
        let review = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec });
        let answer =
            self.call(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", Some(&review)).await?;
        Ok(answer["status"]["allowed"] == true)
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
