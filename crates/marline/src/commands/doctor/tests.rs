use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::typed::EndpointSlice;
use marline_model::{Kind, Object};
use marline_pki::{Authority, Generation, ServiceName, Store};
use serde_json::{Value, json};

use super::examine;
use crate::inspect::{Health, Observed};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const ISSUED: Timestamp = Timestamp::constant(1_800_000_000, 0);

fn issue(service: &str) -> Generation {
    Generation::issue(ServiceName { name: service, namespace: "ns" }, ISSUED, DAY * 365).unwrap()
}

fn bundle(generations: &[&Generation]) -> Value {
    let authorities: Vec<_> = generations.iter().map(|generation| generation.authority.clone()).collect();
    BASE64_STANDARD.encode(Authority::bundle(&authorities)).into()
}

fn data(serving: Option<&Generation>, staged: Option<&Generation>) -> Value {
    let store = Store { serving: serving.cloned(), staged: staged.cloned(), ..Store::default() };
    store.content().data.into_iter().map(|(key, value)| (key, BASE64_STANDARD.encode(value))).collect()
}

/// A working operator. An object that is set to null does not exist.
struct Scene {
    csv: Value,
    configuration: Value,
    service: Value,
    slice: Value,
    pod: Value,
    secret: Value,
    secret_name: &'static str,
    now: Timestamp,
}

impl Scene {
    fn new(serving: &Generation) -> Self {
        let owner =
            json!({ "olm.owner": "op.v1", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "ns" });
        let client = json!({ "service": { "namespace": "ns", "name": "op-service" }, "caBundle": bundle(&[serving]) });
        let declared = json!([{ "type": "ValidatingAdmissionWebhook", "generateName": "v.example.com" }]);
        Self {
            csv: json!({ "spec": { "webhookdefinitions": declared }, "status": { "phase": "Succeeded" } }),
            configuration: json!({
                "metadata": { "labels": owner }, "webhooks": [{ "name": "v.example.com", "clientConfig": client }],
            }),
            service: json!({ "spec": { "selector": { "app": "op" }, "ports": [{ "name": "443", "port": 443 }] } }),
            slice: json!({
                "metadata": { "labels": { EndpointSlice::SERVICE_LABEL: "op-service" } }, "ports": [{ "name": "443" }],
                "endpoints": [{ "addresses": ["10.0.0.1"], "conditions": { "ready": true } }],
            }),
            pod: json!({
                "metadata": { "labels": { "app": "op" }, "annotations": { "olmcahash": serving.authority.hash() } },
                "spec": { "volumes": [{ "secret": { "secretName": "op-service-cert" } }] },
                "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
            }),
            secret: json!({ "data": data(Some(serving), None) }),
            secret_name: "op-service-cert",
            now: ISSUED + DAY,
        }
    }

    fn trust(&mut self, generations: &[&Generation]) {
        self.configuration["webhooks"][0]["clientConfig"]["caBundle"] = bundle(generations);
    }

    fn observed(self) -> Observed {
        let objects = [
            (Kind::CSV.key("ns", "op.v1"), self.csv),
            (Kind::VALIDATING.named("v.example.com-1"), self.configuration),
            (Kind::SERVICE.key("ns", "op-service"), self.service),
            (Kind::ENDPOINT_SLICE.key("ns", "op-service-1"), self.slice),
            (Kind::POD.key("ns", "op-1"), self.pod),
            (Kind::SECRET.key("ns", self.secret_name), self.secret),
        ];
        let existing = objects.into_iter().filter(|(_, body)| !body.is_null());
        Observed::of(existing.map(|(key, body)| Object::at(key, body)), self.now)
    }
}

fn findings(observed: &Observed) -> String {
    let checks = examine(observed, "");
    let reasons = checks.iter().flat_map(|check| &check.problems).map(|problem| problem.reason.clone());
    checks.iter().map(|check| format!("{:?}", check.health)).chain(reasons).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_fault_is_named_alone() {
    let (old, new, other) = (issue("op-service"), issue("op-service"), issue("other-service"));
    let check = |expected: &str, change: &dyn Fn(&mut Scene)| {
        let mut scene = Scene::new(&old);
        change(&mut scene);
        assert_eq!(findings(&scene.observed()), expected);
    };
    check("Ok", &|_| {});
    check("Fault Orphaned", &|scene| scene.csv = Value::Null);
    check("Fault NotRegistered", &|scene| scene.configuration = Value::Null);
    check("Fault NoService", &|scene| scene.service = Value::Null);
    check("Fault NoService", &|scene| scene.service["spec"]["ports"][0]["port"] = 8443.into());
    check("Fault NoEndpoints", &|scene| scene.slice["endpoints"][0]["conditions"]["ready"] = false.into());
    check("Fault NoEndpoints", &|scene| scene.slice["ports"][0]["name"] = "metrics".into());
    check("Fault NoCABundle", &|scene| scene.trust(&[]));
    check("Fault CABundleMismatch", &|scene| scene.trust(&[&new]));
    check("Fault NoCertificate", &|scene| scene.secret = Value::Null);
    check("Fault NoCertificate", &|scene| scene.secret["data"]["tls.crt"] = "AAAA".into());
    check("Fault NoCertificate", &|scene| scene.secret["data"]["tls.key"] = data(Some(&new), None)["tls.key"].take());
    check("Fault WrongName", &|scene| scene.secret["data"] = data(Some(&other), None));
    check("Fault CertificateExpired", &|scene| scene.now = ISSUED + DAY * 366);
    check("Fault CertificateNotYetValid", &|scene| scene.now = ISSUED - DAY);
    check("Ok", &|scene| scene.now = ISSUED + DAY * 334);
    check("Warning CertificateExpiring", &|scene| scene.now = ISSUED + DAY * 336);
    check("Warning StalePod", &|scene| {
        scene.secret["data"] = data(Some(&new), None);
        scene.trust(&[&new]);
    });
    check("Warning NoCertificate", &|scene| {
        scene.secret["data"] = data(None, Some(&new));
        scene.trust(&[&old, &new]);
    });
    check("", &|scene| {
        scene.csv = Value::Null;
        scene.configuration["metadata"] = json!({});
    });
}

#[test]
fn no_step_of_a_rotation_raises_an_alarm() {
    let (old, new) = (issue("op-service"), issue("op-service"));
    let steps: [(&str, _, _, &[&Generation], _); 5] = [
        ("Stage", &old, Some(&new), &[&old], &old),
        ("Trust", &old, Some(&new), &[&old, &new], &old),
        ("Serve", &new, None, &[&old, &new], &old),
        ("Roll", &new, None, &[&old, &new], &new),
        ("Retire", &new, None, &[&new], &new),
    ];
    for (step, serving, staged, trusted, started_with) in steps {
        let mut scene = Scene::new(started_with);
        scene.secret["data"] = data(Some(serving), staged);
        scene.trust(trusted);
        assert_eq!(findings(&scene.observed()), "Ok", "{step}");
    }
}

#[test]
fn another_issuers_certificate_is_found_through_the_pods() {
    let (serving, other) = (issue("op-service"), issue("op-service"));
    for (trusted, expected) in [(&serving, "Ok"), (&other, "Fault CABundleMismatch")] {
        let mut scene = Scene { secret_name: "issued", ..Scene::new(&serving) };
        scene.pod["spec"]["volumes"][0]["secret"]["secretName"] = "issued".into();
        scene.trust(&[trusted]);
        assert_eq!(findings(&scene.observed()), expected);
    }
}

#[test]
fn what_may_not_be_read_is_neither_a_fault_nor_fine() {
    let serving = issue("op-service");
    let scene = || Scene::new(&serving);
    let cases = [
        (Kind::SECRET, Scene { secret: Value::Null, ..scene() }),
        (Kind::SERVICE, Scene { service: Value::Null, ..scene() }),
        (Kind::ENDPOINT_SLICE, Scene { slice: Value::Null, ..scene() }),
    ];
    for (kind, scene) in cases {
        let mut observed = scene.observed();
        observed.hide(kind, "ns");
        assert_eq!(examine(&observed, "")[0].health, Health::Unknown, "{kind:?}");
    }
}

#[test]
fn a_dead_conversion_is_a_fault_only_where_it_would_be_called() {
    let client = json!({ "service": { "namespace": "system", "name": "webhook-service" } });
    let (one, two) = (json!([{ "name": "v1" }]), json!([{ "name": "v1" }, { "name": "v2" }]));
    for (versions, expected) in [(one, "Warning Orphaned"), (two, "Fault Orphaned")] {
        let spec = json!({ "versions": versions, "conversion": { "webhook": { "clientConfig": client } } });
        let crd = json!({ "metadata": { "labels": { "olm.managed": "true" } }, "spec": spec });
        assert_eq!(findings(&Observed::of([Object::at(Kind::CRD.named("as.example.com"), crd)], ISSUED)), expected);
    }
}
