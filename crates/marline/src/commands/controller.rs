use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::{env, io};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use k8s_openapi::jiff::SignedDuration;
use marline_controller::{Options, Stopped};
use marline_model::names;
use marline_pki::Policy;
use marline_plan::Settings;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::{self, Connection, namespace_name};
use crate::sources::RegistryArgs;
use crate::{duration, logging};

#[derive(clap::Args)]
pub struct Args {
    /// How long a webhook certificate lasts. It is replaced when a third of that is left
    #[arg(long, value_name = "DURATION", default_value = "365d", value_parser = duration::parse)]
    cert_validity: SignedDuration,
    /// The time that every API server and kubelet gets to see a change
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    settle: SignedDuration,
    /// Write only while holding a Lease in marline-system
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    #[arg(default_missing_value = "true", num_args = 0..=1)]
    leader_elect: bool,
    /// Serve /metrics, /healthz and /readyz here, such as `[::]:8080`
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// The namespace whose catalogs every namespace sees
    #[arg(long, value_name = "NAMESPACE", default_value = names::CATALOG_NAMESPACE, value_parser = namespace_name)]
    #[arg(env = "GLOBAL_CATALOG_NAMESPACE")]
    catalog_namespace: String,
    /// Serve the packagemanifests API here, for the Service marline-packages, such as `[::]:8443`
    #[arg(long, value_name = "ADDR")]
    packages_address: Option<SocketAddr>,
    /// Give marline's own HTTP_PROXY, HTTPS_PROXY and NO_PROXY to every operator's pods
    #[arg(long)]
    proxy_operators: bool,
    #[command(flatten)]
    registries: RegistryArgs,
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let policy = Policy::new(args.cert_validity, args.settle)
        .unwrap_or_else(|error| clap::Error::raw(ErrorKind::ValueValidation, format!("{error}\n")).exit());
    logging::start(args.log_format);

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let mut options = Options {
        settings: Settings { certificates: policy, proxy_variables: Vec::new() },
        leader_elect: args.leader_elect,
        registries: args.registries.registries()?,
        catalog_namespace: args.catalog_namespace,
        metrics: None,
        packages: None,
    };
    if let Some(address) = args.metrics_address {
        let refusal = || format!("cannot listen on {address}; choose another --metrics-address");
        options.metrics = Some(listen(address).await.with_context(refusal)?);
    }
    if let Some(address) = args.packages_address {
        let listener = listen(address).await;
        options.packages = Some(listener.with_context(|| format!("cannot listen on --packages-address {address}"))?);
    }
    if args.proxy_operators {
        let read = |name: &str| env::var(name).or_else(|_| env::var(name.to_lowercase())).ok();
        options.settings.proxy_variables =
            names::PROXY_VARIABLES.iter().filter_map(|name| Some(((*name).into(), read(name)?))).collect();
    }
    marline_controller::run(connection.config()?, options, shutdown).await.map_err(|stopped| match stopped {
        Stopped::Config(error) => cluster::unusable(error),
        Stopped::LostLease => stopped.into(),
    })
}

/// `[::]` takes both IPv6 and IPv4, and IPv4 alone on a node whose kernel has no IPv6.
async fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}
