//! What was found for one webhook, conversion or APIService.

use marline_model::Key;
use serde::Serialize;

use crate::inspect::{Diagnosis, Health};

pub const REPAIRED: &str = "marline's controller repairs this within seconds, so see that it runs";

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub kind: &'static str,
    pub name: String,
    pub webhook: Option<String>,
    pub namespace: String,
    /// The CSV's name.
    pub operator: Option<String>,
    pub service: Option<String>,
    pub ready_endpoints: Option<usize>,
    /// Of the certificate or its CA, whichever is first. Absent unless the `caBundle` verifies it.
    pub expires: Option<String>,
    /// What each pod that answered a handshake serves.
    pub served: Vec<ServedCertificate>,
    pub health: Health,
    pub problems: Vec<Diagnosis>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct ServedCertificate {
    pub pod: String,
    pub expires: String,
    /// By the `caBundle`, for the Service's name, and now.
    pub trusted: bool,
}

impl Check {
    pub fn new(key: &Key, webhook: &str, namespace: &str, operator: Option<&Key>) -> Self {
        Self {
            kind: key.kind.name,
            name: key.name.clone(),
            webhook: (!webhook.is_empty()).then(|| webhook.into()),
            namespace: namespace.into(),
            operator: operator.map(|csv| csv.name.clone()),
            service: None,
            ready_endpoints: None,
            expires: None,
            served: Vec::new(),
            health: Health::Ok,
            problems: Vec::new(),
        }
    }

    /// A configuration's name mostly begins with that of its one webhook.
    pub fn title(&self) -> String {
        match self.webhook.as_ref().filter(|webhook| !self.name.starts_with(*webhook)) {
            Some(webhook) => format!("{} ({webhook})", self.name),
            None => self.name.clone(),
        }
    }

    pub fn summary(&self) -> String {
        let parts = [
            Some(self.service.as_ref().map_or("not registered".into(), |service| format!("calls {service}"))),
            self.ready_endpoints.map(|ready| format!("{ready} ready")),
            self.expires.as_ref().map(|expires| format!("trusted until {expires}")),
            self.served
                .iter()
                .map(|served| &served.expires)
                .min()
                .map(|expires| format!("pods serve a certificate until {expires}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn add(&mut self, problem: Diagnosis) {
        self.health = self.health.max(problem.severity);
        self.problems.push(problem);
    }

    pub fn cannot_tell(&mut self) {
        self.health = self.health.max(Health::Unknown);
    }
}
