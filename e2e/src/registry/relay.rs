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

#[derive(Clone, Copy)]
enum Protocol {
    Direct,
    Http,
    Socks,
}

impl Relay {
    pub async fn direct(target: &str) -> Result<Self> {
        Self::start(target, Protocol::Direct).await
    }

    /// An HTTP proxy, which ignores the host that CONNECT asks for.
    pub async fn proxy(target: &str) -> Result<Self> {
        Self::start(target, Protocol::Http).await
    }

    /// The same for SOCKS 5, with no login.
    pub async fn socks(target: &str) -> Result<Self> {
        Self::start(target, Protocol::Socks).await
    }

    async fn start(target: &str, protocol: Protocol) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let relay = Self { address: listener.local_addr()?.to_string(), was_used: Arc::default() };
        let (was_used, target) = (relay.was_used.clone(), target.to_owned());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                was_used.store(true, Ordering::Relaxed);
                tokio::spawn(forward(client, target.clone(), protocol));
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

async fn forward(mut client: TcpStream, target: String, protocol: Protocol) -> Result<()> {
    match protocol {
        Protocol::Direct => {}
        Protocol::Http => {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await?);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        // RFC 1928: the client offers methods, and then names an IPv4 address and a port.
        Protocol::Socks => {
            let methods = client.read_u16().await? & 0xff;
            client.read_exact(&mut vec![0; methods.into()]).await?;
            client.write_all(&[5, 0]).await?;
            client.read_exact(&mut [0; 10]).await?;
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        }
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await?;
    Ok(())
}
