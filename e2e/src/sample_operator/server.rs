//! An HTTP server for JSON that answers one request per connection.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::core::Status;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// Answers a method, a path and a body. `None` is a 404, and an error a 400.
pub(super) type Routes = fn(&Method, &str, &[u8]) -> Result<Option<Value>>;

/// Reads `<stem>.crt` and `<stem>.key`.
pub(super) fn load_tls(stem: &Path) -> Result<TlsAcceptor> {
    let load = || {
        let chain = CertificateDer::pem_file_iter(stem.with_extension("crt"))?.collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_file(stem.with_extension("key"))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        anyhow::Ok(builder.with_no_client_auth().with_single_cert(chain, key)?)
    };
    let config = load().with_context(|| format!("cannot load {}.crt and its key", stem.display()))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Serves `routes` on a free loopback port, and returns that port.
pub(super) async fn spawn(tls: Option<TlsAcceptor>, routes: Routes) -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let port = listener.local_addr()?.port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let tls = tls.clone();
            tokio::spawn(async move {
                if let Err(error) = accept(stream, tls, routes).await {
                    eprintln!("{error:#}");
                }
            });
        }
    });
    Ok(port)
}

async fn accept(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Routes) -> Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => serve_once(tls.accept(stream).await.context("TLS handshake failed")?, routes).await,
        None => serve_once(stream, routes).await,
    }
}

async fn serve_once(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Routes) -> Result<()> {
    let service = service_fn(|request| respond(request, routes));
    // A connection that stayed open would hide a certificate that is no longer trusted.
    Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service).await?)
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
