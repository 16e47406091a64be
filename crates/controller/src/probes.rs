//! `/healthz`, `/readyz` and `/metrics`, over plain HTTP.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use marline_client::Readiness;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tracing::info;

use crate::metrics::{self, Metrics};

/// Past this many, the oldest is closed: clients that say nothing must not keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: usize = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(30);
/// Such as while the process is out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// It shares the controller's thread, so `/healthz` goes unanswered if that is stuck.
pub(crate) async fn serve(listener: Option<TcpListener>, readiness: Readiness, metrics: Metrics) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    listener.local_addr().iter().for_each(|address| info!("serving metrics and probes on {address}"));
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().iter().for_each(AbortHandle::abort);
        }
        open.push_back(tasks.spawn(converse(stream, readiness.clone(), metrics.clone())));
    }
}

async fn converse(stream: TcpStream, readiness: Readiness, metrics: Metrics) {
    let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(answer(&request, &readiness, &metrics))));
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST);
    // What goes wrong here is the client's to report.
    let _ = tokio::time::timeout(DEADLINE, server.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer<B>(request: &Request<B>, readiness: &Readiness, metrics: &Metrics) -> Response<String> {
    let reply = |status, content_type, body: String| {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    };
    let say = |status, line: &str| reply(status, "text/plain; charset=utf-8", format!("{line}\n"));
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = say(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/healthz" => say(StatusCode::OK, "ok"),
        "/readyz" => match readiness.reasons().as_slice() {
            [] => say(StatusCode::OK, "ok"),
            reasons => say(StatusCode::SERVICE_UNAVAILABLE, &reasons.join("\n")),
        },
        "/metrics" => reply(StatusCode::OK, metrics::CONTENT_TYPE, metrics.scrape()),
        _ => say(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
