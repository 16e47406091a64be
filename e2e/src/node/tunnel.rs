//! The Service network: an HTTP CONNECT proxy through which API servers reach pods.
//!
//! The address that a client asks for is only looked up. All that is ever dialled is a container's loopback port.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};

use super::context::Context;
use crate::probe;

pub(super) async fn serve(listener: UnixListener, context: Arc<Context>) {
    for turn in 0.. {
        match listener.accept().await {
            Ok((client, _)) => {
                let context = context.clone();
                tokio::spawn(async move {
                    if let Err(error) = relay(client, turn, &context).await {
                        context.log(format_args!("tunnel: {error:#}"));
                    }
                });
            }
            Err(error) => return context.log(format_args!("the tunnel stopped: {error}")),
        }
    }
}

async fn relay(client: UnixStream, turn: usize, context: &Context) -> Result<()> {
    let mut client = BufReader::new(client);
    let address = read_connect(&mut client).await?;
    match dial(address, turn, context).await {
        Ok(mut pod) => {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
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

async fn dial(address: SocketAddr, turn: usize, context: &Context) -> Result<TcpStream> {
    let backends = context.routed.backends(address);
    ensure!(!backends.is_empty(), "no ready pod serves {address}");
    let backend = &backends[turn % backends.len()];

    let refused = || format!("pod {} does not listen on port {}", backend.pod.name_any(), backend.container_port);
    let uid = backend.pod.uid().unwrap_or_default();
    let port = context.listening().get(&uid).and_then(|ports| ports.get(&backend.container_port).copied());
    probe::connect(port.with_context(refused)?).await.with_context(refused)
}
