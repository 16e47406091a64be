//! Connections, and the way of a request: authenticate, parse, authorize, answer.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::{ACCEPT, WARNING};
use http::request::Parts;
use http::{Method, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use marline_subscription::Catalogs;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::access::Access;
use crate::answer::answer;
use crate::credentials::Credentials;
use crate::discovery;
use crate::look_up::look_up;
use crate::query::Query;
use crate::reply::{Refusal, Reply};

const MAX_CONNECTIONS: usize = 512;
/// Each of a user's groups is a header.
const MAX_HEADERS: usize = 4096;
/// For a handshake, and for all that a client without a certificate does.
const STRANGERS_TIME: Duration = Duration::from_secs(5);
/// A connection is then closed after its request, so that none is held for good by a client that has vanished.
const LIFETIME: Duration = Duration::from_secs(600);
/// The API server gives up on a request after a minute.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

pub struct Server {
    pub access: Access,
    pub catalogs: watch::Receiver<Catalogs>,
    pub credentials: watch::Receiver<Option<Arc<Credentials>>>,
    pub has_refused_a_certificate: AtomicBool,
}

impl Server {
    /// Returns once `closing` has turned true and the requests under way are answered.
    pub async fn run(self, listener: TcpListener, mut closing: watch::Receiver<bool>) {
        let (server, mut connections) = (Arc::new(self), JoinSet::new());
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(server.clone().converse(stream, closing.clone()))),
                    // Most likely there is no file descriptor left.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                Some(_) = connections.join_next() => {}
                _ = closing.changed() => break,
            }
        }
        drop(listener);
        while connections.join_next().await.is_some() {}
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, mut closing: watch::Receiver<bool>) {
        let Some(tls) = self.credentials.borrow().as_ref().map(|credentials| credentials.tls.clone()) else { return };
        let _ = stream.set_nodelay(true);
        let stream = match timeout(STRANGERS_TIME, TlsAcceptor::from(tls).accept(stream)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return self.note_refusal(&error),
            Err(_) => return,
        };
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let (server, chain) = (&self, &chain);
        let service = service_fn(|request: http::Request<Incoming>| async move {
            let reply = server.respond(chain, request.into_parts().0).await;
            Ok::<_, Infallible>(reply.unwrap_or_else(Refusal::into_reply))
        });
        let mut builder = http1::Builder::new();
        builder.header_read_timeout(None).max_headers(MAX_HEADERS);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if chain.is_empty() {
            return drop(timeout(STRANGERS_TIME, connection).await);
        }
        tokio::select! {
            _ = &mut connection => return,
            _ = timeout(LIFETIME, closing.changed()) => connection.as_mut().graceful_shutdown(),
        }
        let _ = timeout(LONGEST_REQUEST, connection).await;
    }

    /// Only once, since anyone who can reach the port can cause it.
    fn note_refusal(&self, error: &std::io::Error) {
        if let Some(rustls::Error::InvalidCertificate(why)) = error.get_ref().and_then(|cause| cause.downcast_ref())
            && !self.has_refused_a_certificate.swap(true, Ordering::Relaxed)
        {
            warn!("packagemanifests: refused a client certificate that is not a valid one of the front proxy: {why}");
        }
    }

    async fn respond(&self, chain: &[CertificateDer<'static>], request: Parts) -> Result<Reply, Refusal> {
        let credentials = self.credentials.borrow().clone();
        let user = credentials.and_then(|credentials| credentials.proxy.authenticate(chain, &request.headers));
        let user = user.ok_or_else(|| {
            Refusal::new(StatusCode::UNAUTHORIZED, "this API is served only through the Kubernetes API server")
        })?;

        let accept = request.headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        // The API server polls these. A review for each would keep a settled cluster busy, and they hold no secret.
        if let Some(reply) = discovery::document(request.uri.path(), accept).filter(|_| request.method == Method::GET) {
            return Ok(reply);
        }
        let query = Query::parse(&request.method, &request.uri, accept)?;
        self.access.check(&user, &query.attributes()).await?;

        let (offers, warning) = look_up(&self.catalogs.borrow(), &query)?;
        let mut reply = answer(query, offers).await.unwrap_or_else(Refusal::into_reply);
        reply.headers_mut().extend(warning.map(|warning| (WARNING, warning)));
        Ok(reply)
    }
}
