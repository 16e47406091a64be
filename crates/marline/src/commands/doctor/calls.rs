//! The places from which the API server calls an operator, and what stands behind each.

use std::collections::BTreeSet;

use marline_client::{Api, Error};
use marline_model::json::Json;
use marline_model::typed::{Caller, ClientConfig, Csv, EndpointSlice, Pod, Service};
use marline_model::{Key, Kind, Object, Served, names};
use marline_plan::pods::served;
use serde_json::Value;

use crate::cluster;
use crate::inspect::{Observed, Read};

pub struct Call<'a> {
    pub object: &'a Object,
    /// Empty but for an admission webhook.
    pub webhook: &'a str,

    pub config: &'a ClientConfig,
    pub service: Key,
    /// The CSV that it was made for, which may be gone.
    pub operator: Option<Key>,
}

impl Call<'_> {
    pub fn port(&self) -> i64 {
        self.config.port().unwrap_or(443)
    }

    /// The name that the API server verifies.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.service.name, self.service.namespace)
    }

    pub fn namespace(&self) -> &str {
        &self.operator.as_ref().unwrap_or(&self.service).namespace
    }
}

/// The calls to the operators of a namespace, or of all.
pub fn calls<'a>(observed: &'a Observed, namespace: &str) -> Vec<Call<'a>> {
    let mut calls = Vec::new();
    for Caller { object, webhook, config, .. } in
        Caller::KINDS.into_iter().flat_map(|kind| observed.all(kind)).flat_map(Caller::within)
    {
        let Some(service) = config.service() else { continue };
        let operator = operator_of(object, &service, observed);
        let is_marked = object.label(names::MANAGED) == Some("true")
            || service.namespace == names::SYSTEM_NAMESPACE
            || object.operators().next().is_some()
            || [names::INTENT, names::CONVERSION].iter().any(|mark| object.annotation(mark).is_some());
        let call = Call { object, webhook, config, service, operator };
        if (call.operator.is_some() || is_marked) && ["", call.namespace()].contains(&namespace) {
            calls.push(call);
        }
    }
    calls
}

fn operator_of(object: &Object, service: &Key, observed: &Observed) -> Option<Key> {
    let owns_crd = |csv: &Csv| object.key.kind == Kind::CRD && csv.owns_crd(object.name());
    let runs_service = |csv: &Csv| {
        csv.namespace() == service.namespace
            && csv.deployments().any(|deployment| names::service(deployment.name()) == service.name)
    };
    let labelled = object.labelled_owner().filter(|owner| owner.kind == Kind::CSV && object.key.kind != Kind::CRD);
    labelled.or_else(|| {
        let csvs = observed.objects::<Csv>("");
        let found = csvs.iter().find(|csv| runs_service(csv)).or_else(|| csvs.iter().find(|csv| owns_crd(csv)));
        found.map(|csv| csv.key.clone())
    })
}

/// The pods that a Service selects, and that are ready.
pub fn pods<'a>(observed: &'a Observed, service: &Key) -> Vec<&'a Pod> {
    let selector = observed.find(service).map_or(&Value::Null, Service::selector);
    let mut pods = observed.objects::<Pod>(&service.namespace);
    pods.retain(|pod| !selector.is_zero() && pod.labels().includes(selector) && pod.passes_readiness());
    pods
}

/// What each pod behind a call shows in a handshake.
pub fn handshakes<'a>(observed: &'a Observed, call: &Call) -> Vec<(&'a Pod, Served)> {
    let port = observed.find::<Service>(&call.service).and_then(|service| service.port(call.port()));
    let pods = pods(observed, &call.service).into_iter().filter(|pod| !pod.is_deleting());
    pods.filter_map(|pod| Some((pod, served(pod, port?.target(), &call.service.name, &observed.view())))).collect()
}

/// Makes the handshakes, where the caller may forward a port.
pub async fn shake_hands(api: &Api, observed: &mut Observed, namespace: &str) -> Result<(), Error> {
    let asked = calls(observed, namespace).into_iter().flat_map(|call| {
        let port = observed.find::<Service>(&call.service).and_then(|service| service.port(call.port()));
        let pods = pods(observed, &call.service).into_iter();
        pods.filter_map(move |pod| Some((pod.clone(), port?.target().clone(), call.service.name.clone())))
    });
    let asked: Vec<_> = asked.collect();
    observed
        .ask(api, |view| asked.iter().for_each(|(pod, target, service)| drop(served(pod, target, service, view))))
        .await
}

/// The Secret that marline and OLM keep for a Service.
pub fn own_secret(service: &Key) -> Key {
    Kind::SECRET.key(&service.namespace, &names::secret(&service.name))
}

/// Where a certificate from another issuer would be.
pub fn mounted_secrets(observed: &Observed, service: &Key) -> BTreeSet<Key> {
    let volumes = pods(observed, service).into_iter().flat_map(|pod| pod.template().volumes());
    let names = volumes.filter_map(|volume| volume.secret());
    names.map(|name| Kind::SECRET.key(&service.namespace, name)).collect()
}

/// Reads the Services, endpoints, pods and certificates behind the calls that `observed` holds. They come in a few
/// lists, however many operators there are.
pub async fn read_backends(api: &Api, observed: &mut Observed, namespace: &str) -> Result<(), Error> {
    let mut services: BTreeSet<Key> = calls(observed, namespace).into_iter().map(|call| call.service).collect();
    if services.len() > 1 {
        let managed = Read::matching(Kind::SERVICE, namespace, cluster::managed());
        observed.read_if_allowed(api, [managed, Read::certificates(namespace)]).await?;
    }
    observed.read(api, services.iter().cloned().map(Read::Get)).await?;
    services.retain(|service| observed.get(service).is_some());

    // One label of each selector is enough to ask by, since `pods` checks them all.
    let of_pods = services.iter().filter_map(|service| {
        let selector = observed.find::<Service>(service)?.selector();
        let (label, value) = selector.entries().find(|(label, _)| *label != names::TEMPLATE_HASH)?;
        Some((service, Kind::POD, label, value.text()))
    });
    let of_slices = services.iter().map(|it| (it, Kind::ENDPOINT_SLICE, EndpointSlice::SERVICE_LABEL, &*it.name));
    let mut reads = Read::by_labels(of_pods.chain(of_slices));
    reads.extend(services.iter().map(|service| Read::Get(own_secret(service))));
    observed.read(api, reads).await?;

    services.retain(|service| observed.lacks(&own_secret(service)));
    let mounted: Vec<_> = services.iter().flat_map(|service| mounted_secrets(observed, service)).collect();
    observed.read(api, mounted.into_iter().map(Read::Get)).await
}
