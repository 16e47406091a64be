//! The Service network: an HTTP CONNECT proxy through which API servers reach pods.
//!
//! The address that a client asks for is only looked up. All that is ever dialled is a container's loopback port.
//! As with kube-proxy, a connection stays with its pod when that stops being an endpoint.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::OwnedRwLockReadGuard;
use tokio_rustls::TlsAcceptor;

use super::context::Context;
use super::port_forward::{self, KUBELET};

const CONNECTED: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";

pub(super) async fn serve(listener: UnixListener, kubelet: TlsAcceptor, context: Arc<Context>) {
    for turn in 0.. {
        match listener.accept().await {
            Ok((client, _)) => {
                let (kubelet, context) = (kubelet.clone(), context.clone());
                tokio::spawn(async move {
                    if let Err(error) = relay(client, turn, &kubelet, &context).await {
                        context.log(format_args!("tunnel: {error:#}"));
                    }
                });
            }
            Err(error) => return context.log(format_args!("the tunnel stopped: {error}")),
        }
    }
}

async fn relay(client: UnixStream, turn: usize, kubelet: &TlsAcceptor, context: &Context) -> Result<()> {
    let mut client = BufReader::new(client);
    let address = read_connect(&mut client).await?;
    if address == KUBELET.into() {
        client.write_all(CONNECTED).await?;
        return port_forward::serve(kubelet.accept(client).await?, context).await;
    }
    match dial(address, turn, context).await {
        Ok((mut pod, _counted)) => {
            client.write_all(CONNECTED).await?;
            // Either side may hang up abruptly, which is its own business.
            copy_bidirectional(&mut client, &mut pod).await.ok();
            Ok(())
        }
        Err(error) => {
            // The API server quotes the reason phrase to its own client.
            client.write_all(format!("HTTP/1.1 503 {error}\r\nContent-Length: 0\r\n\r\n").as_bytes()).await?;
            Err(error)
        }
    }
}

async fn read_connect(client: &mut BufReader<UnixStream>) -> Result<SocketAddr> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0, "the request ended early");
    }
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    let target = target.context("the request is not a CONNECT")?;
    target.parse().with_context(|| format!("{target} is not an address in the cluster"))
}

async fn dial(address: SocketAddr, turn: usize, context: &Context) -> Result<(TcpStream, OwnedRwLockReadGuard<()>)> {
    let backends = context.routed.backends(address);
    ensure!(!backends.is_empty(), "no ready pod serves {address}");
    let backend = &backends[turn % backends.len()];
    let counted = context.connections_to(&backend.pod).read_owned().await;
    Ok((context.connect(&backend.pod, backend.container_port).await?, counted))
}
