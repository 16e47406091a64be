//! Health checks of programs on loopback.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use http::header::HOST;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub(crate) async fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(crate) async fn http_get(port: u16, path: &str) -> Result<()> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(connect(port).await?)).await?;
    tokio::spawn(connection);
    let request = http::Request::get(path).header(HOST, "127.0.0.1").body(String::new())?;
    let status = sender.send_request(request).await?.status();
    ensure!(status.is_success(), "GET {path} answered {status}");
    Ok(())
}
