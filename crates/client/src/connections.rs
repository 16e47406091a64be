//! The connections that watches share. A watch may say nothing for minutes, so only HTTP/2's pings can tell a quiet
//! cluster from a connection that has gone silent. kube's own client speaks HTTP/1.1.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::Uri;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use tracing::warn;

const PING_AFTER: Duration = Duration::from_secs(25);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// An API server allows 100 streams on a connection, and hyper would have a further one wait.
const WATCHES: usize = 64;
/// Bytes that a watch may have unread. Each has its own share, so one that is not polled holds up no other.
const WINDOW: u32 = 256 << 10;

pub(crate) struct Connections {
    config: Config,
    /// Each watch holds the one that it uses.
    open: Mutex<Vec<Arc<Client>>>,
}

impl Connections {
    /// `None` for a cluster behind a proxy that speaks TLS itself, which only kube's own client can reach.
    pub fn to(config: Config) -> Option<Self> {
        let scheme = config.proxy_url.as_ref().and_then(Uri::scheme_str);
        (scheme != Some("https")).then(|| Self { config, open: Mutex::default() })
    }

    /// One that has room for another watch.
    pub fn take(&self) -> Option<Arc<Client>> {
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = open.iter().find(|client| Arc::strong_count(client) <= WATCHES) {
            return Some(client.clone());
        }
        let client = connect(&self.config).inspect_err(|error| warn!("a watch goes without pings: {error}")).ok()?;
        open.push(Arc::new(client));
        open.last().cloned()
    }
}

/// Opens TCP connections, through the proxy if there is one.
fn dialer(config: &Config) -> BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(url) = config.proxy_url.clone() else { return BoxCloneSyncService::new(tcp.map_err(BoxError::from)) };
    if url.scheme_str() != Some("http") {
        return BoxCloneSyncService::new(SocksV5::new(url, tcp).map_err(BoxError::from));
    }
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let login = proxy.and_then(|proxy| proxy.basic_auth().cloned());
    BoxCloneSyncService::new(login.into_iter().fold(Tunnel::new(url, tcp), Tunnel::with_auth).map_err(BoxError::from))
}

fn connect(config: &Config) -> Result<Client, BoxError> {
    let mut tls = config.rustls_client_config()?;
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let server_name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
        Some(name) => Arc::new(FixedServerNameResolver::new(name.try_into()?)),
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        // The pool takes a connection with only old watches on it for idle, and would open another for each new one.
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(WINDOW)
        .http2_initial_connection_window_size(WINDOW * WATCHES as u32)
        .build(HttpsConnector::new(dialer(config), tls, false, server_name));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}
