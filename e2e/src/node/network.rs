//! Which pod answers at which address.

use std::net::SocketAddr;
use std::sync::Arc;

use futures::channel::mpsc::{self, UnboundedReceiver};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::reflector::store::{Store, Writer};
use kube::runtime::watcher::Event;
use kube::{Client, ResourceExt};

use super::lag::{self, Lag};

/// Returns the network as it is, the same after `lag`, and the pods' events without delay.
pub(super) fn watch(client: &Client, lag: Lag) -> (Network, Network, UnboundedReceiver<Event<Pod>>) {
    let (mut current, mut routed) = (NetworkWriter::default(), NetworkWriter::default());
    let (pod_sender, pod_events) = mpsc::unbounded();
    let views = (current.reader(), routed.reader(), pod_events);

    // One queue for both kinds: a Service must not switch to pods that the tunnel has yet to see ready.
    let pods = lag::events(client).map(|event| Change::Pod(Box::new(event)));
    let services = lag::events(client).map(|event| Change::Service(Box::new(event)));
    let changes = stream::select(pods, services).inspect(move |change| {
        current.apply(change);
        if let Change::Pod(event) = change {
            pod_sender.unbounded_send(Event::clone(event)).ok();
        }
    });
    tokio::spawn(lag.delay(changes).map(move |change| routed.apply(&change)).collect::<()>());
    views
}

enum Change {
    Pod(Box<Event<Pod>>),
    Service(Box<Event<Service>>),
}

#[derive(Default)]
struct NetworkWriter {
    pods: Writer<Pod>,
    services: Writer<Service>,
}

impl NetworkWriter {
    fn reader(&self) -> Network {
        Network { pods: self.pods.as_reader(), services: self.services.as_reader() }
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Pod(event) => self.pods.apply_watcher_event(event),
            Change::Service(event) => self.services.apply_watcher_event(event),
        }
    }
}

pub(super) struct Network {
    pods: Store<Pod>,
    services: Store<Service>,
}

pub(super) struct Backend {
    pub pod: Arc<Pod>,
    pub container_port: u16,
}

impl Network {
    /// Where a connection to a cluster IP or a pod IP may go, in a stable order.
    pub fn backends(&self, address: SocketAddr) -> Vec<Backend> {
        let ip = Some(address.ip().to_string());
        if let Some(pod) = self.pods.find(|pod| pod.status.as_ref().is_some_and(|status| status.pod_ip == ip)) {
            return vec![Backend { pod, container_port: address.port() }];
        }
        let service = self.services.find(|service| service.spec.as_ref().is_some_and(|spec| spec.cluster_ip == ip));
        service.and_then(|service| self.service_backends(&service, address.port())).unwrap_or_default()
    }

    fn service_backends(&self, service: &Service, port: u16) -> Option<Vec<Backend>> {
        let ports = service.spec.as_ref()?.ports.as_ref()?;
        let target = ports.iter().find(|candidate| candidate.port == i32::from(port))?.target_port.as_ref()?;
        let backend = |pod: Arc<Pod>| Some(Backend { container_port: container_port(&pod, target)?, pod });
        Some(self.endpoints(service).into_iter().filter_map(backend).collect())
    }

    fn endpoints(&self, service: &Service) -> Vec<Arc<Pod>> {
        let mut pods = self.pods.state();
        pods.retain(|pod| selects(service, pod) && takes_traffic(pod));
        pods.sort_by_key(|pod| pod.name_any());
        pods
    }

    pub fn pod(&self, uid: &str) -> Option<Arc<Pod>> {
        self.pods.find(|pod| pod.metadata.uid.as_deref() == Some(uid))
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<Arc<Pod>> {
        self.pods.get(&ObjectRef::new(name).within(namespace))
    }

    pub fn has(&self, pod: &Pod) -> bool {
        self.pods.get(&ObjectRef::from_obj(pod)).is_some_and(|live| live.metadata.uid == pod.metadata.uid)
    }

    pub fn sends_traffic_to(&self, uid: &str) -> bool {
        self.pod(uid).is_some_and(|pod| takes_traffic(&pod))
    }

    /// Whether every Service that selects `pod` has another endpoint. One that none selects may be about to be called.
    pub fn can_spare(&self, pod: &Pod) -> bool {
        let has_another = |service: &Service| self.endpoints(service).iter().any(|other| other.uid() != pod.uid());
        let mut services = self.services.state();
        services.retain(|service| selects(service, pod));
        !services.is_empty() && services.iter().all(|service| has_another(service))
    }
}

/// The number of a port that is given by number or by name.
pub(super) fn container_port(pod: &Pod, port: &IntOrString) -> Option<u16> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
            ports.find(|port| port.name.as_ref() == Some(name))?.container_port
        }
    };
    number.try_into().ok()
}

fn selects(service: &Service, pod: &Pod) -> bool {
    let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    service.metadata.namespace == pod.metadata.namespace
        && selector.is_some_and(|labels| labels.iter().all(|(key, value)| pod.labels().get(key) == Some(value)))
}

fn takes_traffic(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(name: &str) -> Value {
        json!({
            "metadata": {"name": name, "uid": name, "namespace": "a", "labels": {"app": "web"}},
            "spec": {"containers": [{"name": "web", "ports": [{"name": "https", "containerPort": 9443}]}]},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        })
    }

    fn network(pods: &[Value]) -> Network {
        let service = json!({
            "metadata": {"name": "web", "namespace": "a"},
            "spec": {
                "clusterIP": "198.18.0.7",
                "selector": {"app": "web"},
                "ports": [{"port": 443, "targetPort": "https"}, {"port": 80, "targetPort": 8080}],
            },
        });
        let mut writer = NetworkWriter::default();
        writer.services.apply_watcher_event(&Event::Apply(serde_json::from_value(service).unwrap()));
        for pod in pods {
            writer.pods.apply_watcher_event(&Event::Apply(serde_json::from_value(pod.clone()).unwrap()));
        }
        writer.reader()
    }

    fn backends(network: &Network, address: &str) -> Vec<String> {
        let backends = network.backends(address.parse().unwrap());
        backends.iter().map(|backend| format!("{}:{}", backend.pod.name_any(), backend.container_port)).collect()
    }

    #[test]
    fn a_service_port_leads_to_its_target_by_name_or_number() {
        let network = network(&[pod("one")]);

        assert_eq!(backends(&network, "198.18.0.7:443"), ["one:9443"]);
        assert_eq!(backends(&network, "198.18.0.7:80"), ["one:8080"]);
        assert_eq!(backends(&network, "198.18.0.7:81"), [""; 0]);
    }

    #[test]
    fn only_selected_ready_pods_that_are_not_terminating_are_endpoints() {
        let [mut unready, mut terminating, mut foreign, mut other] =
            ["unready", "terminating", "foreign", "other"].map(pod);
        unready["status"]["conditions"][0]["status"] = json!("False");
        terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        foreign["metadata"]["namespace"] = json!("b");
        other["metadata"]["labels"]["app"] = json!("db");

        let network = network(&[pod("one"), unready, terminating, foreign, other]);

        assert_eq!(backends(&network, "198.18.0.7:443"), ["one:9443"]);
        assert!(!network.can_spare(&network.pod("one").unwrap()));
        assert!(network.can_spare(&network.pod("unready").unwrap()));
    }

    #[test]
    fn a_pod_address_leads_to_that_pod() {
        let mut addressed = pod("two");
        addressed["status"]["podIP"] = json!("198.19.0.2");

        assert_eq!(backends(&network(&[pod("one"), addressed]), "198.19.0.2:8443"), ["two:8443"]);
    }
}
