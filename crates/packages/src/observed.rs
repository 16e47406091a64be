//! The few objects that serving the API depends on. Every replica watches them.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use kube::runtime::watcher::Event;
use marline_client::Api;
use marline_client::watch::Source;
use marline_model::names::{MANAGER, SYSTEM_NAMESPACE};
use marline_model::typed::{ClientConfig, EndpointSlice, Typed};
use marline_model::{Key, Kind, Object, secret};
use marline_pki::Store;
use tokio::sync::watch;

use crate::identity::{API_SERVICE, SECRET, SERVICE};

#[derive(Clone, Default)]
pub struct Observed {
    /// A kind is here once it has been listed.
    objects: BTreeMap<Kind, BTreeMap<String, Object>>,
}

/// The objects that are watched by name.
pub fn keys() -> [Key; 4] {
    [
        Kind::SECRET.key(SYSTEM_NAMESPACE, SECRET),
        Kind::API_SERVICE.named(API_SERVICE),
        Kind::CLUSTER_ROLE.named(MANAGER),
        Kind::CONFIG_MAP.key("kube-system", "extension-apiserver-authentication"),
    ]
}

/// Whether an APIService leads to marline's replicas.
pub fn is_ours(api_service: &Object) -> bool {
    let config = ClientConfig::of(&api_service["spec"]);
    (config.service_namespace(), config.service_name()) == (SERVICE.namespace, SERVICE.name)
        && api_service.labelled_owner().is_none()
}

impl Observed {
    /// Never returns.
    pub async fn follow(api: Api, sender: watch::Sender<Self>) {
        let named = keys().map(|key| {
            let events = Source::named(&key).follow_whole(&api);
            events.map(move |event| (key.kind, event)).boxed()
        });
        let labels = format!("{}={}", EndpointSlice::SERVICE_LABEL, SERVICE.name);
        let slices = Source { namespace: SERVICE.namespace, labels: &labels, ..Source::all(Kind::ENDPOINT_SLICE) };
        let slices = slices.follow(&api).map(|event| (Kind::ENDPOINT_SLICE, event)).boxed();

        let mut events = stream::select_all(named.into_iter().chain([slices]));
        let mut listing = Self::default();
        while let Some((kind, event)) = events.next().await {
            match event {
                Event::Init => listing.of(kind).clear(),
                Event::InitApply(object) => listing.insert(object),
                Event::InitDone => sender.send_modify(|observed| *observed.of(kind) = std::mem::take(listing.of(kind))),
                Event::Apply(object) => sender.send_modify(|observed| observed.insert(object)),
                Event::Delete(object) => sender.send_modify(|observed| observed.remove(&object.key)),
            }
        }
    }

    fn of(&mut self, kind: Kind) -> &mut BTreeMap<String, Object> {
        self.objects.entry(kind).or_default()
    }

    pub fn insert(&mut self, object: Object) {
        self.of(object.key.kind).insert(object.name().into(), object);
    }

    pub fn remove(&mut self, key: &Key) {
        self.of(key.kind).remove(&key.name);
    }

    pub fn is_listed(&self) -> bool {
        self.objects.len() == keys().len() + 1
    }

    /// The one of [`keys`] that has this kind.
    pub fn the(&self, kind: Kind) -> Option<&Object> {
        self.objects.get(&kind)?.values().next()
    }

    pub fn registration(&self) -> Option<&Object> {
        self.the(Kind::API_SERVICE).filter(|live| is_ours(live))
    }

    pub fn store(&self) -> Store {
        self.the(Kind::SECRET).map(|live| secret::read_for(live, SERVICE)).unwrap_or_default()
    }

    /// The names of the pods to which the Service sends requests.
    pub fn ready_pods(&self) -> impl Iterator<Item = &str> {
        let slices = self.objects.get(&Kind::ENDPOINT_SLICE).into_iter().flat_map(BTreeMap::values);
        let endpoints =
            slices.map(EndpointSlice::of).filter(|slice| slice.ports().len() > 0).flat_map(EndpointSlice::endpoints);
        endpoints.filter(|endpoint| endpoint.readiness() != Some(false)).map(|ready| ready.pod().unwrap_or_default())
    }
}
