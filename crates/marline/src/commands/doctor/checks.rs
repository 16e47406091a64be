//! Whether each call can get through. A pure function of what was read.

use std::collections::BTreeSet;

use marline_plan::json::Json;
use marline_plan::model::{Key, Kind, Object};
use serde::Serialize;

use super::calls::{self, Call, ENDPOINT_SLICE, SLICE_OF};
use super::trust;
use crate::inspect::{Health, Observed, Problem};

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
    pub health: Health,
    pub problems: Vec<Problem>,
}

impl Check {
    fn new(key: &Key, webhook: &str, namespace: &str, operator: Option<&Key>) -> Self {
        Self {
            kind: key.kind.name,
            name: key.name.clone(),
            webhook: (!webhook.is_empty()).then(|| webhook.into()),
            namespace: namespace.into(),
            operator: operator.map(|csv| csv.name.clone()),
            service: None,
            ready_endpoints: None,
            expires: None,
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
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    pub fn add(&mut self, problem: Problem) {
        self.health = self.health.max(problem.severity);
        self.problems.push(problem);
    }

    pub fn cannot_tell(&mut self) {
        self.health = self.health.max(Health::Unknown);
    }
}

pub fn examine(observed: &Observed, namespace: &str) -> Vec<Check> {
    let calls = calls::calls(observed, namespace);
    let mut checks: Vec<_> = calls.iter().map(|call| weigh(call, check(call, observed))).collect();
    for csv in observed.all(Kind::CSV).into_iter().filter(|csv| ["", csv.namespace()].contains(&namespace)) {
        checks.extend(unregistered(csv, &calls, observed));
    }
    checks.sort_by(|a, b| (&a.namespace, &a.operator).cmp(&(&b.namespace, &b.operator)));
    checks
}

fn check(call: &Call, observed: &Observed) -> Check {
    let mut check = Check::new(&call.object.key, call.webhook, call.namespace(), call.operator.as_ref());
    check.service = Some(format!("{}/{}:{}", call.service.namespace, call.service.name, call.port()));
    if let Some(problem) = orphaned(call, observed).or_else(|| unroutable(call, observed)) {
        check.add(problem);
        return check;
    }
    let Some(service) = observed.get(&call.service) else {
        check.cannot_tell();
        return check;
    };
    endpoints(call, service, observed, &mut check);
    if call.config["insecureSkipTLSVerify"] != true {
        trust::examine(call, observed, &mut check);
    }
    // The one verdict that comes from a real request: the aggregator's own.
    let available = call.object.condition("Available");
    if call.object.key.kind == Kind::API_SERVICE && available["status"] == "False" && check.health < Health::Fault {
        let message = format!("{} is not available: {}", call.object.key, available["message"].text());
        let fix = format!("see the log of the pods behind {}, and any NetworkPolicy before them", call.service);
        check.add(Problem::fault("APIUnavailable", message, fix));
    }
    check
}

/// Many bundles leave a conversion that cannot work on a CRD with one version, where it is never called.
fn weigh(call: &Call, mut check: Check) -> Check {
    if call.object.key.kind == Kind::CRD && call.object["spec"]["versions"].items().len() == 1 {
        check.health = check.health.min(Health::Warning);
        check.problems.iter_mut().for_each(|problem| problem.severity = Health::Warning);
    }
    check
}

fn orphaned(call: &Call, observed: &Observed) -> Option<Problem> {
    let key = &call.object.key;
    let gone = match &call.operator {
        Some(csv) => observed.lacks(csv).then_some(csv),
        None => (observed.sees(Kind::CSV, call.namespace()) && observed.lacks(&call.service)).then_some(&call.service),
    }?;
    let fix = match key.kind {
        Kind::CRD => "install its operator again; or, if status.storedVersions has one entry, serve only that \
                      version and set spec.conversion.strategy to None"
            .to_owned(),
        kind => format!("kubectl delete {} {}", kind.name.to_lowercase(), key.name),
    };
    Some(Problem::fault("Orphaned", format!("{key} has outlived {gone}"), fix))
}

fn unroutable(call: &Call, observed: &Observed) -> Option<Problem> {
    let Call { object, service, .. } = call;
    if observed.lacks(service) {
        let message = format!("{} calls {service}, which does not exist", object.key);
        let fix = format!("if the CSV declares the webhook, {REPAIRED}; otherwise correct the Service's name");
        return Some(Problem::fault("NoService", message, fix));
    }
    let spec = &observed.get(service)?["spec"];
    let has_port = spec["type"] == "ExternalName" || spec["ports"].items().iter().any(|at| at["port"] == call.port());
    let message = format!("{} calls port {}, which {service} does not have", object.key, call.port());
    (!has_port).then(|| Problem::fault("NoService", message, format!("add the port; {REPAIRED}")))
}

fn endpoints(call: &Call, service: &Object, observed: &Observed, check: &mut Check) {
    let port = service["spec"]["ports"].items().iter().find(|at| at["port"] == call.port());
    let is_known = observed.sees(ENDPOINT_SLICE, service.namespace()) && service["spec"]["type"] != "ExternalName";
    let Some(port) = port.filter(|_| is_known) else { return check.cannot_tell() };

    let mut slices = observed.within(ENDPOINT_SLICE, service.namespace());
    slices.retain(|slice| {
        slice.label(SLICE_OF) == Some(service.name())
            && slice["ports"].items().iter().any(|at| at["name"].text() == port["name"].text())
    });
    // A pod is in one slice for each address family. Readiness that is not stated counts as ready.
    let ready: BTreeSet<&str> = slices
        .iter()
        .flat_map(|slice| slice["endpoints"].items())
        .filter(|endpoint| endpoint["conditions"]["ready"] != false)
        .map(|endpoint| endpoint["targetRef"]["name"].as_str().unwrap_or(endpoint["addresses"][0].text()))
        .collect();
    check.ready_endpoints = Some(ready.len());
    if ready.is_empty() {
        let fix = match &call.operator {
            Some(csv) => format!("marline status {} -n {} shows its pods", csv.name, csv.namespace),
            None => "start the pods that the Service selects".into(),
        };
        let message = format!("{} has no ready endpoint for port {}", service.key, call.port());
        check.add(Problem::fault("NoEndpoints", message, fix));
    }
}

/// What a CSV that has succeeded declares, and the API server does not call.
fn unregistered(csv: &Object, calls: &[Call], observed: &Observed) -> Vec<Check> {
    let mut neighbours = observed.within(Kind::CSV, csv.namespace()).into_iter();
    if csv["status"]["phase"] != "Succeeded"
        || csv.is_deleting()
        || neighbours.any(|newer| newer["spec"]["replaces"] == csv.name())
    {
        return Vec::new();
    }
    let mut missing = Vec::new();
    for webhook in csv["spec"]["webhookdefinitions"].items() {
        let name = webhook["generateName"].text();
        let kind = match webhook["type"].text() {
            "MutatingAdmissionWebhook" => Kind::MUTATING,
            "ValidatingAdmissionWebhook" => Kind::VALIDATING,
            _ => {
                let crds = webhook["conversionCRDs"].texts().filter_map(|crd| observed.get(&Kind::CRD.named(crd)));
                let unwired = crds.filter(|crd| crd["spec"]["conversion"]["strategy"] != "Webhook");
                missing.extend(unwired.map(|crd| (crd.key.clone(), "the conversion of")));
                continue;
            }
        };
        let is_it =
            |call: &Call| call.object.key.kind == kind && call.webhook == name && call.namespace() == csv.namespace();
        if observed.sees(kind, "") && !calls.iter().any(is_it) {
            missing.push((kind.named(name), "the webhook"));
        }
    }
    for api in csv["spec"]["apiservicedefinitions"]["owned"].items() {
        let key = Kind::API_SERVICE.named(&format!("{}.{}", api["version"].text(), api["group"].text()));
        missing.extend(observed.lacks(&key).then_some((key, "the API")));
    }
    let report = |(key, what): (Key, &str)| {
        let mut check = Check::new(&key, "", csv.namespace(), Some(&csv.key));
        let message = format!("{} declares {what} {}, but the API server does not call it", csv.key, key.name);
        check.add(Problem::fault("NotRegistered", message, REPAIRED));
        check
    };
    missing.into_iter().map(report).collect()
}
