use marline_model::{Action, Key, Kind};
use marline_pki::{Authority, Generation};

use super::*;

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// What a leader sees, changed by its own writes and by the clock.
struct Scene {
    observed: Observed,
    memory: Memory,
    now: Timestamp,
    notice: Option<String>,
    /// The CA of the certificate that replicas serve.
    served: Option<Authority>,
}

impl Scene {
    fn new() -> Self {
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut scene =
            Self { observed: Observed::default(), memory: Memory::default(), now, notice: None, served: None };
        let ca = Generation::issue(SERVICE, now, SECOND).unwrap().authority.pem();
        scene.edit(Kind::CONFIG_MAP, json!({ "data": { "requestheader-client-ca-file": ca } }));
        scene.edit(Kind::CLUSTER_ROLE, json!({ "metadata": { "uid": "first" } }));
        scene.set_ready(true);
        scene
    }

    fn registered() -> Self {
        let mut scene = Self::new();
        assert_eq!(scene.after(0), ["create Secret", "create APIService"]);
        scene.set_available("True", "Passed");
        scene
    }

    fn key(kind: Kind) -> Key {
        observed::keys().into_iter().find(|key| key.kind == kind).unwrap_or(kind.key(SERVICE.namespace, "slice"))
    }

    fn edit(&mut self, kind: Kind, patch: Value) {
        let mut value = self.observed.the(kind).map(|live| live.value.clone()).unwrap_or_default();
        json_patch::merge(&mut value, &patch);
        if value["spec"]["insecureSkipTLSVerify"] == false {
            value["spec"].remove("insecureSkipTLSVerify");
        }
        self.observed.insert(Object::at(Self::key(kind), value));
    }

    fn delete(&mut self, kind: Kind) {
        self.observed.remove(&Self::key(kind));
    }

    fn set_ready(&mut self, ready: bool) {
        let endpoints = json!([{ "conditions": { "ready": ready } }]);
        self.edit(Kind::ENDPOINT_SLICE, json!({ "ports": [{ "port": 8443 }], "endpoints": endpoints }));
    }

    fn set_available(&mut self, status: &str, reason: &str) {
        let condition = json!({ "type": "Available", "status": status, "reason": reason, "message": reason });
        self.edit(Kind::API_SERVICE, json!({ "status": { "conditions": [condition] } }));
    }

    /// Lets time pass, then makes one write after another until none is left.
    fn after(&mut self, seconds: i64) -> Vec<String> {
        self.now += SignedDuration::from_secs(seconds);
        let mut writes = Vec::new();
        loop {
            let decision = decide(&self.observed, &mut self.memory, &Policy::default(), self.now);
            self.notice = decision.notice;
            let Some(write) = decision.plan.writes.first() else { return writes };
            match &write.action {
                Action::Create(body) | Action::Merge(body) => self.edit(write.key.kind, body.clone()),
                _ => self.delete(write.key.kind),
            }
            writes.push(format!("{} {}", write.verb(), write.key.kind.name));
            assert!(writes.len() < 10, "it never settles: {writes:?}");
            self.served = self.observed.store().serving.map(|serving| serving.authority).or(self.served.take());
            if self.observed.registration().is_some() {
                assert!(self.trusted().contains(self.served.as_ref().unwrap()), "trust lags after {writes:?}");
            }
        }
    }

    fn trusted(&self) -> Vec<Authority> {
        secret::authorities(&self.observed.registration().unwrap()["spec"]["caBundle"])
    }
}

type Change = fn(&mut Scene);

#[test]
fn it_is_registered_only_when_it_can_be_served_and_removed() {
    let cases: [(Change, &str); 4] = [
        (|scene| scene.set_ready(false), ""),
        (|scene| scene.edit(Kind::ENDPOINT_SLICE, json!({ "ports": null })), ""),
        (|scene| scene.delete(Kind::CONFIG_MAP), "enable the API server's aggregation layer"),
        (|scene| scene.delete(Kind::CLUSTER_ROLE), "ClusterRole marline, which is to own"),
    ];
    for (obstacle, notice) in cases {
        let mut scene = Scene::new();
        obstacle(&mut scene);
        assert_eq!(scene.after(0), ["create Secret"]);
        assert!(scene.notice.unwrap_or_default().contains(notice));
    }
}

#[test]
fn every_cause_of_a_rotation_ends_in_one_new_ca_with_no_gap_in_trust() {
    let causes: [Change; 5] = [
        |scene| scene.now += SignedDuration::from_hours(250 * 24),
        |scene| scene.edit(Kind::SECRET, json!({ "metadata": { "annotations": { "marline/rotate": "now" } } })),
        |scene| scene.edit(Kind::SECRET, json!({ "data": { "tls.key": "" } })),
        |scene| scene.edit(Kind::SECRET, json!({ "immutable": true })),
        |scene| scene.delete(Kind::SECRET),
    ];
    for (cause, changes_leader) in causes.into_iter().flat_map(|cause| [(cause, false), (cause, true)]) {
        let mut scene = Scene::registered();
        let old = scene.served.clone();
        cause(&mut scene);
        // Seconds from the last step, whether the old certificate is served, and how many CAs are trusted.
        for (seconds, serves_old, trusted) in
            [(0, true, 2), (29, true, 2), (1, false, 2), (29, false, 2), (1, false, 1)]
        {
            if changes_leader {
                scene.memory = Memory::default();
            }
            scene.after(seconds);
            assert_eq!((scene.served == old, scene.trusted().len()), (serves_old, trusted));
        }
        assert!(scene.after(86400).is_empty());
    }
}

#[test]
fn drift_is_repaired_in_one_write() {
    let drifts: [Change; 4] = [
        |scene| scene.edit(Kind::API_SERVICE, json!({ "spec": { "caBundle": null, "insecureSkipTLSVerify": true } })),
        |scene| scene.edit(Kind::API_SERVICE, json!({ "spec": { "service": { "port": 1 } } })),
        |scene| scene.edit(Kind::API_SERVICE, json!({ "metadata": { "ownerReferences": null } })),
        |scene| scene.edit(Kind::CLUSTER_ROLE, json!({ "metadata": { "uid": "second" } })),
    ];
    for drift in drifts {
        let mut scene = Scene::registered();
        drift(&mut scene);
        assert_eq!(scene.after(0), ["update APIService"]);
    }
}

#[test]
fn it_outlasts_a_short_gap_in_endpoints_but_not_a_long_one() {
    let mut scene = Scene::registered();
    for _ in 0..2 {
        scene.set_ready(true);
        assert!(scene.after(0).is_empty());
        scene.set_ready(false);
        assert!(scene.after(0).is_empty() && scene.after(PATIENCE.as_secs() - 1).is_empty());
    }
    assert_eq!(scene.after(1), ["delete APIService"]);
    scene.set_ready(true);
    assert_eq!(scene.after(0), ["create APIService"]);
}

#[test]
fn what_the_api_server_cannot_reach_is_withdrawn_and_tried_again_later() {
    let mut scene = Scene::registered();
    scene.set_available("False", "FailedDiscoveryCheck");
    assert!(scene.after(0).is_empty());
    assert_eq!(scene.after(PATIENCE.as_secs()), ["delete APIService"]);
    assert!(scene.notice.as_ref().unwrap().contains("(FailedDiscoveryCheck)"));
    assert!(scene.after(RETRY_AFTER.as_secs() - 1).is_empty());
    assert_eq!(scene.after(1), ["create APIService"]);
}

#[test]
fn an_expired_certificate_is_replaced_before_the_api_is_registered() {
    let mut scene = Scene::registered();
    scene.delete(Kind::API_SERVICE);
    assert_eq!(scene.after(400 * 86400), ["update Secret"; 2]);
    assert_eq!(scene.after(30), ["update Secret", "create APIService"]);
}

#[test]
fn anothers_api_service_is_left_alone_unless_it_was_left_behind() {
    let csv = json!({
        "olm.owner": "packageserver", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": "olm",
    });
    for (labels, reason, notice) in [
        (&csv, "Passed", Some("ClusterServiceVersion olm/packageserver owns")),
        (&csv, "ServiceNotFound", Some("ClusterServiceVersion olm/packageserver owns")),
        (&Value::Null, "MissingEndpoints", Some("leads to another server")),
        (&Value::Null, "ServiceNotFound", None),
    ] {
        let mut scene = Scene::new();
        let spec = json!({ "service": { "namespace": "olm", "name": "packageserver-service" } });
        scene.edit(Kind::API_SERVICE, json!({ "metadata": { "labels": labels }, "spec": spec }));
        scene.set_available(if reason == "Passed" { "True" } else { "False" }, reason);
        assert_eq!(scene.after(0), ["create Secret"]);
        let writes = scene.after(PATIENCE.as_secs());
        match notice {
            Some(notice) => assert!(writes.is_empty() && scene.notice.unwrap().contains(notice)),
            None => assert_eq!(writes, ["delete APIService", "create APIService"]),
        }
    }
}
