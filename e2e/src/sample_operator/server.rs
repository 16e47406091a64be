//! An HTTP server for JSON that shuts down as Go's does.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::pin::{Pin, pin};

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::core::Status;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{PORT_MAP_FILE, PortMap};

/// Answers a method, a path and a body. `None` is a 404, and an error a 400.
pub(super) type Routes = fn(&Method, &str, &[u8]) -> Result<Option<Value>>;

pub(super) struct Server {
    /// See `--root`.
    root: Option<PathBuf>,
    ports: PortMap,
    keeps_alive: bool,
    /// Each listener and connection holds a receiver.
    stop: watch::Sender<bool>,
}

#[derive(Clone)]
struct Listener {
    tls: Option<TlsAcceptor>,
    routes: Routes,
    keeps_alive: bool,
    stop: watch::Receiver<bool>,
}

impl Server {
    pub fn new(root: Option<PathBuf>, keeps_alive: bool) -> Self {
        Self { root, ports: PortMap::new(), keeps_alive, stop: watch::Sender::new(false) }
    }

    pub async fn listen(&mut self, port: u16, tls: Option<TlsAcceptor>, routes: Routes) -> Result<()> {
        let address = if self.root.is_some() { (Ipv4Addr::LOCALHOST, 0) } else { (Ipv4Addr::UNSPECIFIED, port) };
        let socket = TcpListener::bind(address).await?;
        self.ports.insert(port, socket.local_addr()?.port());
        if let Some(root) = &self.root {
            // The node may read the file at any moment.
            let draft = root.join(PORT_MAP_FILE).with_extension("new");
            fs::write(&draft, serde_json::to_vec(&self.ports)?)?;
            fs::rename(draft, root.join(PORT_MAP_FILE))?;
        }
        tokio::spawn(Listener { tls, routes, keeps_alive: self.keeps_alive, stop: self.stop.subscribe() }.run(socket));
        Ok(())
    }

    /// Closes the listeners and the idle connections, and waits for the requests in flight.
    pub async fn shut_down(self) {
        self.stop.send_replace(true);
        self.stop.closed().await;
    }
}

impl Listener {
    async fn run(mut self, socket: TcpListener) {
        loop {
            let stream = tokio::select! {
                Ok((stream, _)) = socket.accept() => stream,
                _ = self.stop.changed() => return,
            };
            let listener = self.clone();
            tokio::spawn(async move { listener.accept(stream).await.inspect_err(|error| eprintln!("{error:#}")) });
        }
    }

    async fn accept(self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return self.serve(stream, false).await };
        let stream = tls.accept(stream).await.context("TLS handshake failed")?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        self.serve(stream, is_http2).await
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + 'static, is_http2: bool) -> Result<()> {
        let (routes, stream) = (self.routes, TokioIo::new(stream));
        let service = service_fn(move |request| respond(request, routes));
        if is_http2 {
            let connection = http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service);
            self.until_stopped(connection, http2::Connection::graceful_shutdown).await
        } else {
            let connection = http1::Builder::new().keep_alive(self.keeps_alive).serve_connection(stream, service);
            self.until_stopped(connection, http1::Connection::graceful_shutdown).await
        }
    }

    async fn until_stopped<C>(mut self, connection: C, shut_down: fn(Pin<&mut C>)) -> Result<()>
    where
        C: Future<Output = hyper::Result<()>>,
    {
        let mut connection = pin!(connection);
        tokio::select! {
            ended = &mut connection => return Ok(ended?),
            _ = self.stop.changed() => shut_down(connection.as_mut()),
        }
        Ok(connection.await?)
    }
}

async fn respond(request: Request<Incoming>, routes: Routes) -> Result<Response<String>> {
    let (head, body) = request.into_parts();
    let failure = |code: StatusCode, reason: &str, message: &str| {
        (code, json!(Status::failure(message, reason).with_code(code.as_u16())))
    };
    let (code, body) = match routes(&head.method, head.uri.path(), &body.collect().await?.to_bytes()) {
        Ok(Some(body)) => (StatusCode::OK, body),
        Ok(None) => failure(StatusCode::NOT_FOUND, "NotFound", &format!("nothing is at {}", head.uri.path())),
        Err(error) => failure(StatusCode::BAD_REQUEST, "BadRequest", &format!("{error:#}")),
    };
    Ok(Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body.to_string())?)
}
