//! The cluster that OLM left behind.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use marline_model::json::Json;
use marline_model::{Key, Kind, Object};
use marline_pki::store::{AUTHORITY, HASH_ANNOTATION};
use marline_pki::{Generation, ServiceName, Store};
use serde_json::{Value, json};

use crate::cluster::SETTLE;
use crate::kubernetes;
use crate::olm_objects::Install;
use crate::releases::{NAMESPACE, Sample};
use crate::scenario::must_pass;
use crate::simulation::Simulation;

/// Of the snapshot.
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

pub fn sample(release: &Sample) -> Simulation {
    let simulation = Simulation::new();
    let service = ServiceName { name: "sample-operator-service", namespace: NAMESPACE };
    let generation = Generation::issue(service, simulation.cluster.now, simulation.policy.validity()).unwrap();
    let install = Install {
        csv: &json!(release.bundle.csv),
        crd: &release.bundle.manifests[0].value,
        namespace: NAMESPACE,
        ca_hash: generation.authority.hash().into(),
        secret: secret_data(generation),
    };
    let objects = install.objects().into_iter().chain([install.copy_in("default")]);
    left_with(simulation, objects.map(|(_, object)| object), &Kind::CSV.key(NAMESPACE, release.name()))
}

/// From the snapshot of a real cluster.
pub fn widgets(snapshot: &Path) -> Simulation {
    let simulation = Simulation::new();
    let generation = Generation::issue(SERVICE, simulation.cluster.now, simulation.policy.validity()).unwrap();
    let list = with_certificate(&fs::read_to_string(snapshot).unwrap(), generation);
    left_with(simulation, list["items"].items().iter().cloned(), &Kind::CSV.key(SERVICE.namespace, CSV))
}

fn left_with(mut simulation: Simulation, objects: impl Iterator<Item = Value>, csv: &Key) -> Simulation {
    for item in objects {
        let name = item["kind"].text();
        if let Some(kind) = UNBUNDLED.into_iter().find(|kind| kind.name == name).or(Kind::bundled(name)) {
            simulation.cluster.import("olm", Object::new(kind, item.clone()));
        }
    }
    // The pods start here, before anything is promised.
    for _ in 0..2 {
        while kubernetes::step(&mut simulation.cluster).is_some() {}
        simulation.cluster.now += SETTLE;
    }
    must_pass("OLM's install", &mut simulation, |simulation| {
        simulation.promises.admit(simulation.cluster.get(csv).unwrap());
        simulation.promises.require_all_of(&csv.name);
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
    secret["data"] = secret_data(generation);
    list
}

fn secret_data(generation: Generation) -> Value {
    let data = Store { serving: Some(generation), ..Store::default() }.content().data;
    data.into_iter().map(|(key, bytes)| (key, STANDARD.encode(bytes))).collect()
}
