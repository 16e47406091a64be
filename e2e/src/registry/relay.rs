//! A proxy on loopback, and its counterpart for direct connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

/// Forwards every connection to one target, and notes that there was one.
pub struct Relay {
    address: String,
    was_used: Arc<AtomicBool>,
}

impl Relay {
    pub async fn direct(target: &str) -> Result<Self> {
        Self::start(target, false).await
    }

    /// An HTTP proxy, which ignores the host that CONNECT asks for.
    pub async fn proxy(target: &str) -> Result<Self> {
        Self::start(target, true).await
    }

    async fn start(target: &str, is_proxy: bool) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let relay = Self { address: listener.local_addr()?.to_string(), was_used: Arc::default() };
        let (was_used, target) = (relay.was_used.clone(), target.to_owned());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                was_used.store(true, Ordering::Relaxed);
                tokio::spawn(forward(client, target.clone(), is_proxy));
            }
        });
        Ok(relay)
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> &str {
        &self.address
    }

    /// `0.0.0.0:PORT`. Linux connects it to the same socket, but it does not bypass a proxy as a loopback address does.
    pub fn alias(&self) -> String {
        self.address.replace("127.0.0.1", "0.0.0.0")
    }

    /// Whether a connection has come since this was last called.
    pub fn was_used(&self) -> bool {
        self.was_used.swap(false, Ordering::Relaxed)
    }
}

async fn forward(mut client: TcpStream, target: String, is_proxy: bool) -> Result<()> {
    if is_proxy {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await?);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
    Ok(())
}
