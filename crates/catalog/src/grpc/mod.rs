//! Catalogs from servers of OLM's registry API, which is gRPC without TLS.

mod counted;
mod inventory;
pub mod messages;
mod objects;

use std::error::Error as _;
use std::time::Duration;

use bundle_schema::Reservation;
use futures::{StreamExt, stream};
use http::uri::PathAndQuery;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use self::counted::Counted;
use self::inventory::Inventory;
use self::messages::{Bundle, GetBundleInChannelRequest, GetPackageRequest, Package};
use crate::error::{Failure, Kind, excerpt, root_cause};
use crate::image::split_port;
use crate::{Error, Loaded, Turn, blocking};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const LOAD_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const CHECK: &str = "check spec.address, and that the catalog's server is running";

/// How large a message may be, and how many are asked for, or handed to a blocking thread, at once.
#[derive(Clone, Copy)]
struct Messages {
    max_bytes: usize,
    batch: usize,
}

/// Memory is reserved for the largest that may come, and few servers send large ones.
const USUAL: Messages = Messages { max_bytes: 2 << 20, batch: 4 };
const LARGE: Messages = Messages { max_bytes: 32 << 20, batch: 1 };

/// Loads the catalog that the server at `HOST:PORT` lists. Returns `None` if its digest still equals `known`.
pub async fn catalog(address: &str, known: Option<&str>) -> Result<Option<Loaded>, Error> {
    load(address, known, Reservation::default()).await.map_err(|failure| not_read(address, failure))
}

pub(crate) fn not_read(address: &str, failure: Failure) -> Error {
    failure.of(&format!("read the catalog at {address}"))
}

pub(crate) async fn load(address: &str, known: Option<&str>, memory: Reservation) -> Result<Option<Loaded>, Failure> {
    let slow = |_| Failure::new(Kind::Outage, "the server took over 10 minutes to list it", CHECK);
    let list = async {
        let channel = connect(address).await?;
        match inventory(Server { channel: channel.clone(), size: USUAL }, &memory).await {
            Err(failure) if failure.kind == Kind::MessageTooLarge => {
                inventory(Server { channel, size: LARGE }, &memory).await
            }
            listed => listed,
        }
    };
    let inventory = timeout(LOAD_TIMEOUT, list).await.map_err(slow).flatten()?;
    let (place, known, for_index) = (address.to_owned(), known.map(String::from), memory.another());
    let build = move || {
        let digest = inventory.digest();
        if known.as_ref() == Some(&digest) {
            return Ok(None);
        }
        Ok(Some(Loaded { digest, reading: inventory.build(&place, for_index)? }))
    };
    Turn::Catalog.run(memory.namespace(), build).await
}

/// Holds an idle connection, and returns when it ends or if none can be made.
///
/// A server's catalog changes only when it restarts, and the API has no other sign of that.
pub async fn until_disconnected(address: &str) {
    let Ok(Ok(stream)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(authority(address))).await else { return };
    // gRPC servers hang up on clients that send HTTP/2 pings while idle, so TCP has to notice a peer that vanished.
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(5));
    SockRef::from(&stream).set_tcp_keepalive(&probes).ok();
    let handshake = hyper::client::conn::http2::handshake::<_, _, String>(TokioExecutor::new(), TokioIo::new(stream));
    if let Ok((_sender, connection)) = handshake.await {
        connection.await.ok();
    }
}

/// Turns a gRPC target, with or without a `dns:///` or `http://` prefix, into `HOST:PORT`. The port defaults to 443, as
/// in gRPC.
fn authority(address: &str) -> String {
    let address = address.trim();
    let address = ["dns:///", "http://"].iter().find_map(|scheme| address.strip_prefix(scheme)).unwrap_or(address);
    if split_port(address).1.is_some() { address.to_owned() } else { format!("{address}:443") }
}

async fn inventory(server: Server, memory: &Reservation) -> Result<Inventory, Failure> {
    let size = server.size;
    let (mut inventory, mut in_flight) = (Inventory::within(memory.another()), memory.another());
    // Each is held as it came, and decoded.
    in_flight.resize(2 * size.batch * size.max_bytes)?;

    let mut client = server.ready().await.map_err(failure)?;
    let path = PathAndQuery::from_static(messages::LIST_BUNDLES);
    let listing = client.server_streaming(Request::new(()), path, ProstCodec::<(), Counted<Bundle>>::default());
    let mut batches = in_time(listing).await.map_err(failure)?.into_inner().ready_chunks(size.batch);
    while let Some(batch) = in_time(async { Ok(batches.next().await) }).await.map_err(failure)? {
        inventory = absorb(
            inventory,
            batch.into_iter().map(|bundle| bundle.and_then(Counted::whole).map_err(failure)),
            Inventory::list,
        )
        .await?;
    }

    for names in inventory.package_names().chunks(size.batch) {
        let calls: Vec<_> = names.iter().map(|name| server.package(name)).collect();
        inventory = absorb(inventory, futures::future::join_all(calls).await, Inventory::describe).await?;
    }

    let calls: Vec<_> = inventory.heads().into_iter().map(|request| server.head(request)).collect();
    let mut batches = stream::iter(calls).buffered(size.batch).ready_chunks(size.batch);
    while let Some(batch) = batches.next().await {
        inventory = absorb(inventory, batch, Inventory::add_head).await?;
    }
    Ok(inventory)
}

async fn absorb<T: Send + 'static>(
    mut inventory: Inventory,
    batch: impl IntoIterator<Item = Result<T, Failure>>,
    add: fn(&mut Inventory, T) -> Result<(), Failure>,
) -> Result<Inventory, Failure> {
    let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
    blocking(move || batch.into_iter().try_for_each(|item| add(&mut inventory, item)).map(|()| inventory)).await
}

async fn connect(address: &str) -> Result<Channel, Failure> {
    let endpoint = Endpoint::from_shared(format!("http://{}", authority(address))).ok();
    let endpoint = endpoint.filter(|endpoint| endpoint.uri().path() == "/" && endpoint.uri().port().is_some());
    let endpoint = endpoint.ok_or_else(|| Failure::lasting("that is not an address", "write HOST:PORT"))?;
    let unreachable =
        |error| Failure::new(Kind::Outage, format!("the connection failed ({})", root_cause(&error)), CHECK);
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await.map_err(unreachable)
}

struct Server {
    channel: Channel,
    size: Messages,
}

impl Server {
    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(self.size.max_bytes);
        client.ready().await.map_err(|error| Status::unavailable(root_cause(&error)))?;
        Ok(client)
    }

    async fn package(&self, name: &str) -> Result<(String, Option<Package>), Failure> {
        Ok((name.to_owned(), self.ask(messages::GET_PACKAGE, GetPackageRequest { name: name.into() }).await?))
    }

    async fn head(&self, request: GetBundleInChannelRequest) -> Result<(String, Option<Bundle>), Failure> {
        Ok((request.pkg_name.clone(), self.ask(messages::GET_BUNDLE_FOR_CHANNEL, request).await?))
    }

    /// Makes a unary call. Returns `None` if the server does not implement it or cannot find the item, so that the rest
    /// of its catalog stays usable.
    async fn ask<Q, A>(&self, method: &'static str, question: Q) -> Result<Option<A>, Failure>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let mut client = self.ready().await.map_err(failure)?;
        let call = client.unary(
            Request::new(question),
            PathAndQuery::from_static(method),
            ProstCodec::<Q, Counted<A>>::default(),
        );
        match in_time(call).await {
            Ok(answer) => answer.into_inner().whole().map(Some).map_err(failure),
            // A status with a source comes from a local transport error and not from the server, even if its code is
            // `Unknown`.
            Err(status) if status.source().is_some() => Err(failure(status)),
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::NotFound | Code::Unknown) => Ok(None),
            Err(status) => Err(failure(status)),
        }
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(SILENCE_TIMEOUT, call).await.unwrap_or_else(|_| Err(Status::deadline_exceeded("it was silent for 60 s")))
}

fn failure(status: Status) -> Failure {
    let cause = status.source().map_or_else(|| excerpt(status.message()), root_cause);
    match status.code() {
        Code::Unimplemented => Failure::lasting("the server does not offer api.Registry/ListBundles", CHECK),
        Code::OutOfRange => Failure::new(
            Kind::MessageTooLarge,
            format!("a message is too large ({cause})"),
            "list that bundle by image",
        ),
        code => Failure::new(Kind::Outage, format!("a call failed with {code:?} ({cause})"), CHECK),
    }
}
