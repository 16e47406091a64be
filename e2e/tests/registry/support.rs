//! Clients, sample content, and a server that stands in front of a registry.

use std::convert::Infallible;
use std::fmt::Debug;
use std::path::Path;
use std::sync::{Arc, Mutex};

use e2e::{Registry, SampleBundle, SampleCatalog};
use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use marline_catalog::{Access, Error, Loaded, Registries, Settings};
use tokio::net::TcpListener;

pub fn settings(insecure_hosts: &[&str]) -> Settings {
    let mut settings = Settings::default();
    settings.insecure_hosts = insecure_hosts.iter().map(ToString::to_string).collect();
    settings
}

pub fn client(insecure_hosts: &[&str]) -> Registries {
    Registries::new(settings(insecure_hosts)).unwrap()
}

pub fn caching_client(registry: &Registry, folder: &Path, limit: Option<u64>) -> Registries {
    let mut settings = settings(&[registry.host()]);
    (settings.cache_folder, settings.cache_limit) = (Some(folder.into()), limit);
    Registries::new(settings).unwrap()
}

pub fn anonymous() -> Access {
    Access::of_namespace("team")
}

pub fn with_secret(namespace: &str, secret: &str) -> Access {
    let mut access = Access::of_namespace(namespace);
    access.add_pull_secret("pull", secret.as_bytes()).unwrap();
    access
}

/// A catalog of the one package `<name>-operator`.
pub fn catalog_of(name: &str) -> SampleCatalog {
    SampleCatalog::new().by_image(&SampleBundle::new(name), "example.com/bundle:1")
}

/// The names of the packages, without `-operator`.
pub fn packages(loaded: &Loaded) -> Vec<&str> {
    assert_eq!(loaded.reading.findings, []);
    loaded.reading.catalog.packages().iter().map(|package| package.name.trim_end_matches("-operator")).collect()
}

pub async fn load(client: &Registries, image: &str) -> Result<Loaded, Error> {
    client.catalog(image, None, &anonymous(), None).await.map(Option::unwrap)
}

#[track_caller]
pub fn fails<T: Debug>(outcome: Result<T, Error>, parts: &[&str]) -> Error {
    let error = outcome.unwrap_err();
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}\nlacks one of {parts:?}");
    error
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response<Bytes> {
    let builder =
        headers.iter().fold(Response::builder().status(status), |all, (name, value)| all.header(*name, *value));
    builder.body(body.into()).unwrap()
}

type Rule = Box<dyn FnMut(&mut Request<Bytes>) -> Option<Response<Bytes>> + Send>;

/// A reverse proxy in front of a registry. It records every request, and forwards those that its rule does not answer.
pub struct Front {
    pub host: String,
    state: Arc<Mutex<(Rule, Vec<String>)>>,
}

impl Front {
    pub async fn of(registry: &Registry) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rule: Rule = Box::new(|_| None);
        let front = Self { host: listener.local_addr().unwrap().to_string(), state: Arc::new((rule, vec![]).into()) };
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (state, behind) = (front.state.clone(), registry.host().to_owned());
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (state, behind, client) = (state.clone(), behind.clone(), client.clone());
            async move {
                let (parts, body) = request.into_parts();
                let mut request = Request::from_parts(parts, body.collect().await.unwrap().to_bytes());
                let ruled = {
                    let (rule, seen) = &mut *state.lock().unwrap();
                    seen.push(format!("{} {}", request.method(), request.uri().path()));
                    rule(&mut request)
                };
                let response = match ruled {
                    Some(response) => response,
                    None => forward(&client, &behind, request).await,
                };
                Ok::<_, Infallible>(response.map(Full::new))
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        front
    }

    pub fn rule(&self, rule: impl FnMut(&mut Request<Bytes>) -> Option<Response<Bytes>> + Send + 'static) {
        *self.state.lock().unwrap() = (Box::new(rule), Vec::new());
    }

    /// The requests received since this was last called, or since the rule was last set.
    pub fn seen(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().1)
    }
}

async fn forward(client: &reqwest::Client, host: &str, mut request: Request<Bytes>) -> Response<Bytes> {
    request.headers_mut().remove(HOST);
    let onward = client.request(request.method().clone(), format!("http://{host}{}", request.uri()));
    let answer = onward.headers(request.headers().clone()).send().await.unwrap();
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove(CONTENT_LENGTH);
    let mut response = reply(status.as_u16(), &[], answer.bytes().await.unwrap());
    *response.headers_mut() = headers;
    response
}
