//! A server of OLM's registry API on loopback.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::Result;
use futures::stream;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use marline_catalog::grpc::messages::{
    self, Bundle, Channel, Deprecation, GetBundleInChannelRequest, GetPackageRequest, GroupVersionKind, Package,
    Property,
};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstCodec;

use crate::SampleCatalog;
use crate::sample_catalog::Member;

/// A gRPC catalog server. Like opm, it lists bundles in a different order each time. It stops when dropped.
pub struct GrpcCatalog {
    address: String,
    is_minimal: bool,
    task: JoinHandle<()>,
}

impl GrpcCatalog {
    pub async fn serve(catalog: &SampleCatalog) -> Result<Self> {
        Self::listen("127.0.0.1:0", catalog, false).await
    }

    /// Serves only ListBundles and GetPackage, and leaves out the properties that repeat other fields of a bundle.
    pub async fn serve_minimal(catalog: &SampleCatalog) -> Result<Self> {
        Self::listen("127.0.0.1:0", catalog, true).await
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Closes the port and every connection.
    pub async fn stop(&mut self) {
        if !self.task.is_finished() {
            self.task.abort();
            (&mut self.task).await.ok();
        }
    }

    /// Stops, and serves `catalog` at the same address.
    pub async fn restart(&mut self, catalog: &SampleCatalog) -> Result<()> {
        self.stop().await;
        *self = Self::listen(&self.address, catalog, self.is_minimal).await?;
        Ok(())
    }

    async fn listen(address: &str, catalog: &SampleCatalog, is_minimal: bool) -> Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?.to_string();
        let served = Arc::new(Served { catalog: catalog.clone(), is_minimal });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let served = served.clone();
                let service = hyper::service::service_fn(move |request| answer(served.clone(), request));
                let server = http2::Builder::new(TokioExecutor::new());
                connections.spawn(server.serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(Self { address, is_minimal, task })
    }
}

impl Drop for GrpcCatalog {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(
    served: Arc<Served>,
    request: http::Request<Incoming>,
) -> Result<http::Response<tonic::body::Body>, Infallible> {
    let method = request.uri().path().to_owned();
    Ok(match &*method {
        messages::LIST_BUNDLES => {
            let list = Handler(move |()| Some(stream::iter(served.list().into_iter().map(Ok::<_, Status>))));
            Grpc::new(ProstCodec::<Bundle, ()>::default()).server_streaming(list, request).await
        }
        messages::GET_PACKAGE => {
            let get = Handler(move |asked: GetPackageRequest| served.package(&asked.name));
            Grpc::new(ProstCodec::<Package, GetPackageRequest>::default()).unary(get, request).await
        }
        messages::GET_BUNDLE_FOR_CHANNEL if !served.is_minimal => {
            let get = Handler(move |asked: GetBundleInChannelRequest| served.head(&asked));
            Grpc::new(ProstCodec::<Bundle, GetBundleInChannelRequest>::default()).unary(get, request).await
        }
        _ => Status::unimplemented(method).into_http(),
    })
}

struct Handler<F>(F);

impl<Q, A, F: FnMut(Q) -> Option<A>> tower_service::Service<Request<Q>> for Handler<F> {
    type Response = Response<A>;
    type Error = Status;
    type Future = Ready<Result<Response<A>, Status>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Status>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Q>) -> Self::Future {
        ready(self.0(request.into_inner()).map(Response::new).ok_or_else(|| Status::unknown("not found")))
    }
}

struct Served {
    catalog: SampleCatalog,
    is_minimal: bool,
}

impl Served {
    fn list(&self) -> Vec<Bundle> {
        let mut bundles = Vec::new();
        for member in &self.catalog.members {
            bundles.extend(member.channels.iter().map(|channel| self.bundle(member, channel)));
        }
        fastrand::shuffle(&mut bundles);
        bundles
    }

    fn package(&self, name: &str) -> Option<Package> {
        let deprecation = |channel: Option<&str>| {
            let message = self.catalog.deprecations.get(&(name.to_owned(), channel.map(String::from)))?;
            Some(Deprecation { message: message.clone() })
        };
        let channel = |(name, members): (&str, Vec<&Member>)| Channel {
            name: name.into(),
            csv_name: head(&members).map(|head| head.bundle.csv_name().into()).unwrap_or_default(),
            deprecation: deprecation(Some(name)),
        };
        let mut channels: Vec<_> = self.catalog.packages().remove(name)?.into_iter().map(channel).collect();
        fastrand::shuffle(&mut channels);
        let default_channel_name = self.catalog.default_of(name).into();
        Some(Package { name: name.into(), channels, default_channel_name, deprecation: deprecation(None) })
    }

    fn head(&self, asked: &GetBundleInChannelRequest) -> Option<Bundle> {
        let member = head(self.catalog.packages().get(&asked.pkg_name)?.get(&*asked.channel_name)?)?;
        let csv_json = member.bundle.csv().to_string();
        Some(Bundle {
            csv_json,
            replaces: String::new(),
            skips: Vec::new(),
            ..self.bundle(member, &asked.channel_name)
        })
    }

    fn bundle(&self, member: &Member, channel: &str) -> Bundle {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut bundle = Bundle {
            csv_name: member.bundle.csv_name().into(),
            package_name: member.bundle.package(),
            channel_name: channel.into(),
            bundle_path: member.image.clone().unwrap_or_default(),
            version: text(&member.bundle.csv()["spec"]["version"]),
            replaces: text(&member.entry["replaces"]),
            skips: member.entry["skips"].as_array().into_iter().flatten().map(text).collect(),
            skip_range: text(&member.entry["skipRange"]),
            deprecation: member.deprecation.clone().map(|message| Deprecation { message }),
            ..Bundle::default()
        };
        if member.image.is_none() {
            bundle.csv_json = member.bundle.csv().to_string();
            bundle.object = member.bundle.objects().skip(self.is_minimal.into()).map(Value::to_string).collect();
        }
        let typed = |kind: &str, value: &Value| Property { r#type: kind.into(), value: value.to_string() };
        for property in member.properties() {
            let (kind, value) = (text(&property["type"]), &property["value"]);
            let [group, version, api_kind] = ["group", "version", "kind"].map(|field| text(&value[field]));
            let api = GroupVersionKind { group, version, kind: api_kind };
            match &*kind {
                "olm.gvk" => bundle.provided_apis.push(api),
                "olm.gvk.required" => {
                    bundle.required_apis.push(api);
                    bundle.dependencies.extend((!self.is_minimal).then(|| typed("olm.gvk", value)));
                }
                "olm.package.required" => {
                    let value = json!({"packageName": value["packageName"], "version": value["versionRange"]});
                    bundle.dependencies.push(typed("olm.package", &value));
                }
                _ => {}
            }
            if !(self.is_minimal && (kind.starts_with("olm.gvk") || kind.starts_with("olm.package"))) {
                bundle.properties.push(typed(&kind, value));
            }
        }
        fastrand::shuffle(&mut bundle.provided_apis);
        bundle
    }
}

fn head<'a>(members: &[&'a Member]) -> Option<&'a Member> {
    let is_superseded = |name: &Value| {
        let skips = |other: &Member| other.entry["skips"].as_array().is_some_and(|skips| skips.contains(name));
        members.iter().any(|other| other.entry["replaces"] == *name || skips(other))
    };
    members.iter().find(|member| !is_superseded(&member.entry["name"])).copied()
}
