//! Services and their endpoints.

use serde_json::Value;

use super::field::{Items, part};
use super::kinds::kind;
use crate::json::Json;
use crate::{Drain, names};

kind! {
    Service = [SERVICE] {
        selector: &Value = spec.selector;
        ports: Items<'_, &ServicePort> = spec.ports;
        type_: Option<&str> = spec.type;
        cluster_ip: &str = spec.clusterIP;
    }
}

impl Service {
    pub fn port(&self, number: i64) -> Option<&ServicePort> {
        self.ports().find(|port| port.number() == number)
    }

    /// Without the node ports, which the API server chose.
    pub fn written_ports(&self) -> Vec<Value> {
        let mut ports: Vec<_> = self.ports().map(|port| port.json().clone()).collect();
        ports.iter_mut().for_each(|port| drop(port.remove("nodePort")));
        ports
    }

    pub fn drain(&self) -> Option<Drain> {
        serde_json::from_str(self.annotation(names::DRAIN)?).ok()
    }

    pub fn is_headless(&self) -> bool {
        self.cluster_ip() == "None"
    }

    pub fn is_external_name(&self) -> bool {
        self.type_() == Some("ExternalName")
    }
}

part! {
    ServicePort {
        name: &str = name;
        number: i64 = port;
        /// A number or a name.
        target: &Value = targetPort;
    }
}

kind! {
    EndpointSlice = [ENDPOINT_SLICE] {
        ports: Items<'_, &ServicePort> = ports;
        endpoints: Items<'_, &Endpoint> = endpoints;
    }
}

impl EndpointSlice {
    /// The label that names its Service.
    pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";
}

part! {
    Endpoint {
        addresses: Items<'_, &str> = addresses;
        pod: Option<&str> = targetRef.name;
        /// Kubernetes counts `None` as ready.
        readiness: Option<bool> = conditions.ready;
    }
}
