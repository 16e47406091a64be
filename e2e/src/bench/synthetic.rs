//! A seeded catalog with the proportions of published ones: a bundle is some 16 kB of YAML, with ten APIs.

use fastrand::Rng;
use serde_json::{Value, json};

pub const BUNDLES_PER_PACKAGE: usize = 16;

const WORDS: [&str; 16] = [
    "cluster",
    "backup",
    "the",
    "replicas",
    "of",
    "storage",
    "managed",
    "instance",
    "to",
    "configures",
    "a",
    "service",
    "volume",
    "when",
    "metrics",
    "secret",
];

/// The objects of `packages` valid packages, in the order and with the keys that opm writes.
pub fn objects(packages: usize, seed: u64) -> impl Iterator<Item = Value> {
    let mut rng = Rng::with_seed(seed);
    // Package sizes vary, but each pair of packages averages `BUNDLES_PER_PACKAGE`, so the total does not depend on the
    // seed.
    let mut surplus = 0;
    (0..packages).flat_map(move |index| {
        surplus = if index % 2 == 0 { rng.isize(-14..=14) } else { -surplus };
        package(index, BUNDLES_PER_PACKAGE.saturating_add_signed(surplus), &mut rng)
    })
}

fn name(index: usize) -> String {
    format!("generated-{index}-operator")
}

fn version(release: usize) -> String {
    format!("1.{}.{}", release / 4, release % 4)
}

fn api(package: usize, kind: usize) -> Value {
    json!({ "group": format!("{}.example.com", name(package)), "kind": format!("Resource{kind}"), "version": "v1" })
}

fn prose(words: usize, rng: &mut Rng) -> String {
    (0..words).map(|_| WORDS[rng.usize(..WORDS.len())]).collect::<Vec<_>>().join(" ")
}

fn image(repository: &str, rng: &mut Rng) -> String {
    format!("registry.example.com/operators/{repository}@sha256:{:032x}{:032x}", rng.u128(..), rng.u128(..))
}

fn package(index: usize, releases: usize, rng: &mut Rng) -> Vec<Value> {
    let package = name(index);
    let csv = |release| format!("{package}.v{}", version(release));
    let icon: String = (0..rng.usize(500..3000) * 4).map(|_| rng.alphanumeric()).collect();
    let icon = json!({ "base64data": icon, "mediatype": "image/png" });
    let mut objects =
        vec![json!({ "schema": "olm.package", "name": package, "defaultChannel": "stable", "icon": icon })];
    let has_ranges = rng.u8(..5) == 0;
    let channels = [("stable", 0..releases), ("previous", 0..releases / 2), ("fast", releases / 2..releases)];
    for (channel, members) in channels.into_iter().take(rng.usize(1..=3)) {
        let entry = |release: usize| {
            let mut entry = json!({ "name": csv(release) });
            // Every seventh release skips the one before it, as if that one had been withdrawn.
            match release {
                0 => {}
                _ if release.is_multiple_of(7) => {
                    entry["replaces"] = csv(release - 2).into();
                    entry["skips"] = json!([csv(release - 1)]);
                }
                _ => entry["replaces"] = csv(release - 1).into(),
            }
            if has_ranges {
                entry["skipRange"] = format!(">=1.0.0 <{}", version(release)).into();
            }
            entry
        };
        let entries: Value = members.map(entry).collect();
        objects.push(json!({ "schema": "olm.channel", "package": package, "name": channel, "entries": entries }));
    }
    let (kinds, requirements) = (rng.usize(2..=18), requirements(index, rng));
    for release in 0..releases {
        let property = |type_: &str, value| json!({ "type": type_, "value": value });
        let mut properties: Vec<_> = (0..kinds).map(|kind| property("olm.gvk", api(index, kind))).collect();
        properties.push(property("olm.package", json!({ "packageName": package, "version": version(release) })));
        properties.extend(requirements.iter().cloned());
        properties.push(property("olm.csv.metadata", metadata(index, kinds, rng)));
        let related: Value = (0..6).map(|part| json!({ "name": WORDS[part], "image": image(&package, rng) })).collect();
        objects.push(json!({
            "schema": "olm.bundle",
            "package": package,
            "name": csv(release),
            "image": image(&format!("{package}-bundle"), rng),
            "properties": properties,
            "relatedImages": related,
        }));
    }
    objects
}

/// A quarter of the packages need up to three earlier ones, which is more than in published catalogs.
fn requirements(index: usize, rng: &mut Rng) -> Vec<Value> {
    let count = if index > 0 && rng.u8(..4) == 0 { rng.usize(1..=3) } else { 0 };
    let requirement = |_| match rng.usize(..index) {
        needed if rng.bool() => json!({ "type": "olm.gvk.required", "value": api(needed, 0) }),
        needed => {
            let range = if rng.bool() { ">=1.0.0" } else { ">=1.0.0 <1.1.0" };
            json!({ "type": "olm.package.required", "value": { "packageName": name(needed), "versionRange": range } })
        }
    };
    (0..count).map(requirement).collect()
}

fn metadata(index: usize, kinds: usize, rng: &mut Rng) -> Value {
    let example = |kind| {
        let spec = json!({ "replicas": 3, "note": prose(4, rng) });
        json!({ "apiVersion": "example.com/v1", "kind": format!("Resource{kind}"), "spec": spec })
    };
    let examples = format!("{:#}", (0..kinds).map(example).collect::<Value>());
    let owned = |kind| {
        let descriptor =
            |_| json!({ "description": prose(11, rng), "displayName": prose(2, rng), "path": "spec.size" });
        let descriptors: Value = (0..3).map(descriptor).collect();
        json!({
            "description": prose(10, rng),
            "kind": format!("Resource{kind}"),
            "name": format!("resources{kind}.{}.example.com", name(index)),
            "specDescriptors": descriptors,
            "version": "v1",
        })
    };
    let owned: Value = (0..kinds).map(owned).collect();
    let modes = ["OwnNamespace", "SingleNamespace", "MultiNamespace", "AllNamespaces"];
    json!({
        "annotations": { "alm-examples": examples, "capabilities": "Basic Install", "description": prose(15, rng) },
        "apiServiceDefinitions": {},
        "crdDescriptions": { "owned": owned },
        "description": (0..34).map(|_| prose(12, rng) + "\n").collect::<String>(),
        "displayName": name(index),
        "installModes": modes.map(|mode| json!({ "supported": true, "type": mode })),
        "keywords": &WORDS[..6],
        "links": [{ "name": "Documentation", "url": "https://example.com/docs" }],
        "maturity": "stable",
        "provider": { "name": "Example" },
    })
}
