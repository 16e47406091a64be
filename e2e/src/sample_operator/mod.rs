//! The operator that the local cluster's pods run. It serves one kind, `Template`, in any API group.
//!
//! It is deliberately the hardest case for a certificate rotation: it reads its certificate only at startup, and closes
//! each connection after one reply, so that every request needs a new TLS handshake.

mod admission;
mod aggregated;
mod conversion;
mod finalizer;
mod server;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use http::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

pub use self::admission::{FINALIZER, FORBIDDEN_LABEL, MAX_REPLICAS};
use self::server::Routes;

/// Names the folder that stands for the container's file system.
pub(crate) const ROOT_VARIABLE: &str = "CONTAINER_ROOT";
/// The file in that folder to which the operator writes its [`PortMap`].
pub(crate) const PORT_MAP_FILE: &str = "ports.json";
/// From each container port to the loopback port that stands for it.
pub(crate) type PortMap = BTreeMap<u16, u16>;

const WEBHOOK_CERT: &str = "tmp/k8s-webhook-server/serving-certs/tls";
const API_CERT: &str = "apiserver.local.config/certificates/apiserver";

/// Ports are container ports. Each is served on a free loopback port, which `ports.json` names.
#[derive(clap::Args)]
pub struct Args {
    /// The folder that stands for the container's file system
    #[arg(long, env = ROOT_VARIABLE)]
    root: PathBuf,
    /// Serve /validate, /default and /validate-label here
    #[arg(long)]
    admission_port: Option<u16>,
    /// Serve /convert here
    #[arg(long)]
    conversion_port: Option<u16>,
    /// Serve an aggregated API of `reports` here
    #[arg(long)]
    api_port: Option<u16>,
    /// Serve /readyz here, without TLS
    #[arg(long, default_value_t = 8081)]
    health_port: u16,
    /// Release the finalizer of deleted Templates of this API group
    #[arg(long)]
    api_group: Option<String>,
    /// Keep serving this long after SIGTERM, while the Service learns that the pod is leaving
    #[arg(long, default_value = "1s")]
    shutdown_delay: kube::core::Duration,
}

pub async fn run(args: Args) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;

    let shares_port = args.admission_port == args.conversion_port;
    let listeners: [(Option<u16>, Option<&str>, Routes); 4] = [
        (args.admission_port, Some(WEBHOOK_CERT), if shares_port { webhook_routes } else { admission_routes }),
        (args.conversion_port.filter(|_| !shares_port), Some(WEBHOOK_CERT), conversion_routes),
        (args.api_port, Some(API_CERT), api_routes),
        (Some(args.health_port), None, health_routes),
    ];
    let mut ports = PortMap::new();
    for (container_port, cert, routes) in listeners {
        if let Some(container_port) = container_port {
            let tls = cert.map(|stem| server::load_tls(&args.root.join(stem))).transpose()?;
            ports.insert(container_port, server::spawn(tls, routes).await?);
        }
    }
    if let Some(group) = args.api_group {
        tokio::spawn(finalizer::release_forever(kube::Client::try_default().await?, group));
    }
    fs::write(args.root.join(PORT_MAP_FILE), serde_json::to_vec(&ports)?)?;

    terminated.recv().await;
    tokio::time::sleep(Duration::from(args.shutdown_delay)).await;
    Ok(())
}

fn webhook_routes(method: &Method, path: &str, body: &[u8]) -> Result<Option<Value>> {
    Ok(admission_routes(method, path, body)?.or(conversion_routes(method, path, body)?))
}

fn admission_routes(method: &Method, path: &str, body: &[u8]) -> Result<Option<Value>> {
    let webhook = match (method, path) {
        (&Method::POST, "/validate") => admission::validate,
        (&Method::POST, "/validate-label") => admission::validate_label,
        (&Method::POST, "/default") => admission::default,
        _ => return Ok(None),
    };
    answer(body, |review| admission::review(review, webhook)).map(Some)
}

fn conversion_routes(method: &Method, path: &str, body: &[u8]) -> Result<Option<Value>> {
    (method == Method::POST && path == "/convert").then(|| answer(body, conversion::review)).transpose()
}

fn api_routes(method: &Method, path: &str, _body: &[u8]) -> Result<Option<Value>> {
    Ok(if method == Method::GET { aggregated::get(path) } else { None })
}

fn health_routes(_method: &Method, path: &str, _body: &[u8]) -> Result<Option<Value>> {
    Ok((path == "/readyz").then(|| json!("ok")))
}

fn answer<R: DeserializeOwned + Serialize>(body: &[u8], review: impl FnOnce(R) -> Result<R>) -> Result<Value> {
    Ok(serde_json::to_value(review(serde_json::from_slice(body)?)?)?)
}
