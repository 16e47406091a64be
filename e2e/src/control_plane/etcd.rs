//! etcd's JSON gateway.

use anyhow::{Context, Result, ensure};
use http::header::HOST;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::Value;

use crate::probe;

pub(crate) async fn call(port: u16, method: &str, body: &Value) -> Result<Value> {
    let stream = TokioIo::new(probe::connect(port).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = http::Request::post(format!("/v3/{method}")).header(HOST, "127.0.0.1").body(body.to_string())?;
    let (head, answer) = sender.send_request(request).await.context("cannot reach etcd")?.into_parts();
    let answer = answer.collect().await?.to_bytes();
    ensure!(head.status.is_success(), "etcd refused {method}: {}", String::from_utf8_lossy(&answer));
    Ok(serde_json::from_slice(&answer)?)
}
