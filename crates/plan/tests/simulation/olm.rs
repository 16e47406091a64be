//! The cluster that OLM left behind, from a snapshot of a real one.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use marline_pki::store::{AUTHORITY, HASH_ANNOTATION};
use marline_pki::{Generation, ServiceName, Store};
use marline_plan::json::Json;
use marline_plan::model::{Kind, Object};
use serde_json::Value;

use crate::cluster::SETTLE;
use crate::kubernetes;
use crate::scenario::must_pass;
use crate::simulation::Simulation;

pub const CSV: &str = "widgets.v1.0.0";
const SERVICE: ServiceName = ServiceName { name: "widgets-service", namespace: "widgets" };
/// The kinds that marline watches and that no bundle may hold.
const UNBUNDLED: [Kind; 10] = [
    Kind::CSV,
    Kind::DEPLOYMENT,
    Kind::INSTALL_PLAN,
    Kind::MUTATING,
    Kind::NAMESPACE,
    Kind::OPERATOR,
    Kind::OPERATOR_CONDITION,
    Kind::OPERATOR_GROUP,
    Kind::SUBSCRIPTION,
    Kind::VALIDATING,
];

pub fn widgets(snapshot: &Path) -> Simulation {
    let mut simulation = Simulation::new();
    let generation = Generation::issue(SERVICE, simulation.cluster.now, simulation.policy.validity()).unwrap();
    let list = with_certificate(&fs::read_to_string(snapshot).unwrap(), generation);
    for item in list["items"].items() {
        let name = item["kind"].text();
        if let Some(kind) = UNBUNDLED.into_iter().find(|kind| kind.name == name).or(Kind::bundled(name)) {
            simulation.cluster.import("olm", Object::new(kind, item.clone()));
        }
    }
    // The snapshot has no pods, so they start here, before anything is promised.
    for _ in 0..2 {
        while kubernetes::step(&mut simulation.cluster).is_some() {}
        simulation.cluster.now += SETTLE;
    }
    must_pass("OLM's install", &mut simulation, |simulation| {
        simulation.promises.admit(simulation.cluster.get(&Kind::CSV.key(SERVICE.namespace, CSV)).unwrap());
        simulation.promises.require_all_of(CSV);
        simulation.promises.check(&simulation.cluster)
    });
    simulation
}

/// The snapshot's key is blank, so `generation` takes the place of its certificate and CA wherever they stand.
fn with_certificate(snapshot: &str, generation: Generation) -> Value {
    let list: Value = serde_json::from_str(snapshot).unwrap();
    let old = list["items"].find("kind", Kind::SECRET.name);
    let snapshot = snapshot
        .replace(old["data"][AUTHORITY].text(), &STANDARD.encode(generation.authority.pem()))
        .replace(old["metadata"]["annotations"][HASH_ANNOTATION].text(), generation.authority.hash());

    let mut list: Value = serde_json::from_str(&snapshot).unwrap();
    let secret = list["items"].list().iter_mut().find(|item| item["kind"] == Kind::SECRET.name).unwrap();
    for (key, bytes) in (Store { serving: Some(generation), ..Store::default() }).content().data {
        secret["data"][key] = STANDARD.encode(bytes).into();
    }
    list
}
