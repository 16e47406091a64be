//! The one request of a kubelet's API that marline causes: a port forward over a WebSocket.
//!
//! Each message begins with its channel, 0 for data and 1 for errors. The first on each channel names the port.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::{SinkExt, StreamExt};
use http::header::SEC_WEBSOCKET_PROTOCOL;
use http::{HeaderValue, StatusCode, Uri};
use k8s_openapi::api::core::v1::Pod;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::accept_hdr_async;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request, Response};

use super::container::Program;
use super::context::{Context, NODE_NAME};
use crate::ServingCert;

/// Only the tunnel gives this address a meaning.
pub(super) const KUBELET: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 19, 0, 0), 10250);
const DATA: u8 = 0;
const ERROR: u8 = 1;

/// An API server does not verify a kubelet's certificate unless it is told to.
pub(super) fn acceptor() -> Result<TlsAcceptor> {
    let ServingCert { cert, key, .. } = ServingCert::issue(NODE_NAME)?;
    let (cert, key) =
        (CertificateDer::from_pem_slice(cert.as_bytes())?, PrivateKeyDer::from_pem_slice(key.as_bytes())?);
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(vec![cert], key)?).into())
}

pub(super) async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, context: &Context) -> Result<()> {
    let mut asked = None;

    let accept = |request: &Request, mut response: Response| {
        asked = target(request.uri(), context);
        if asked.is_none() {
            let mut refusal = ErrorResponse::new(Some("port forwarding is not supported for this pod".into()));
            *refusal.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            return Err(refusal);
        }
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("v4.channel.k8s.io"));
        Ok(response)
    };
    let Ok(mut socket) = accept_hdr_async(stream, accept).await else { return Ok(()) };
    let (pod, port) = asked.context("the request named no pod")?;
    let message = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERROR] {
        socket.send(message(channel, &port.to_le_bytes())).await?;
    }
    let mut container = match context.connect(&pod, port).await {
        Ok(container) => container,
        Err(error) => {
            socket.send(message(ERROR, error.to_string().as_bytes())).await?;
            return Ok(socket.close(None).await?);
        }
    };
    let mut buffer = [0; 4096];
    loop {
        tokio::select! {
            received = socket.next() => match received {
                Some(Ok(Message::Binary(bytes))) => container.write_all(&bytes[1..]).await?,
                _ => return Ok(()),
            },
            read = container.read(&mut buffer) => match read {
                Ok(length @ 1..) => socket.send(message(DATA, &buffer[..length])).await?,
                _ => return Ok(socket.close(None).await?),
            },
        }
    }
}

/// A pod that runs no program has no ports to reach.
fn target(uri: &Uri, context: &Context) -> Option<(Arc<Pod>, u16)> {
    let (namespace, name) = uri.path().strip_prefix("/portForward/")?.split_once('/')?;
    let port = uri.query()?.split('&').find_map(|pair| pair.strip_prefix("port="))?.parse().ok()?;
    let pod = context.current.named(namespace, name)?;
    pod.spec.as_ref()?.containers.iter().find_map(Program::of)?;
    Some((pod, port))
}
