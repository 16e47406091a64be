//! Catalogs from servers of the registry API.

use std::fs;
use std::time::Duration;

use bundle_schema::catalog::{self, Catalog, Stored};
use e2e::{GrpcCatalog, SampleBundle, SampleCatalog};
use marline_catalog::grpc::{self, messages};
use prost::Message;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::{catalog_of, fails, packages};

fn sample() -> SampleCatalog {
    let icon = json!([{"base64data": "AAAA", "mediatype": "image/png"}]);
    let (a, b) = (SampleBundle::new("a").edit_csv(|csv| csv["spec"]["icon"] = icon), SampleBundle::new("b"));
    let constraint = json!({"gvk": {"group": "c.example.com", "version": "v1", "kind": "C"}});
    SampleCatalog::new()
        .by_image(&a, "example.com/a:1")
        .channels(&["stable", "old"])
        .deprecated("use 2")
        .by_image(&a.clone().version("2.0.0").replaces("1.0.0"), "example.com/a:2")
        .skips(&["1.5.0"])
        .skip_range("<2.0.0")
        .requires_api(&b)
        .requires_package("b-operator", ">=1.0.0")
        .property("olm.constraint", constraint)
        .property("example.com/own", json!({"any": [1]}))
        .deprecate_channel("a-operator", "old", "use stable")
        .inline(&b)
        .deprecate_package("b-operator", "retired")
}

fn from_files(sample: &SampleCatalog) -> Catalog {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, sample.to_json()).unwrap();
    let reading = catalog::read(file.path());
    assert_eq!(reading.findings, []);
    reading.catalog
}

fn stored(catalog: &Catalog, stored: Option<Stored>) -> Value {
    serde_json::from_slice(&catalog.spill_file().read(stored.unwrap()).unwrap()).unwrap()
}

/// All that resolving and installing depend on.
fn outline(catalog: &Catalog) -> Vec<String> {
    let mut lines = Vec::new();
    for package in catalog.packages() {
        let name = &package.name;
        lines.push(format!("{name} {} {:?} {:?}", package.default_channel, package.deprecation, package.fault));
        for channel in &package.channels {
            let prefix = format!("{name} {} {:?}", channel.name, channel.deprecation);
            lines.extend(channel.entries.iter().map(|entry| format!("{prefix} {entry:?}")));
        }
        for bundle in &package.bundles {
            let name = &bundle.name;
            lines.push(format!("{name} {} {:?} {:?}", bundle.version, bundle.image, bundle.deprecation));
            lines.extend(bundle.provides.iter().map(|api| format!("{name} provides {api}")));
            lines.extend(bundle.requires.iter().map(|dependency| format!("{name} requires {dependency}")));
            lines.extend(bundle.properties.iter().map(|property| format!("{name} {property:?}")));
            let inline = catalog.inline_bundle(bundle).map(|reading| reading.bundle.unwrap());
            lines.extend(inline.map(|inline| format!("{name} {:?} {}", inline.csv, inline.manifests[0].value)));
        }
    }
    lines.sort();
    lines
}

#[tokio::test]
async fn a_served_catalog_reads_as_its_files_do() {
    let (full, minimal) = (GrpcCatalog::serve(&sample()).await, GrpcCatalog::serve_minimal(&sample()).await);
    let files = from_files(&sample());
    let mut catalogs = Vec::new();
    for server in [full.unwrap(), minimal.unwrap()] {
        let loaded = grpc::catalog(server.address(), None).await.unwrap().unwrap();
        assert_eq!(packages(&loaded), ["a", "b"]);
        assert_eq!(outline(&loaded.reading.catalog), outline(&files));
        catalogs.push(loaded.reading.catalog);
    }

    let shown = |catalog: &Catalog| {
        let package = catalog.package("a-operator").unwrap();
        let heads: Vec<_> = package.bundles.iter().map(|head| stored(catalog, head.metadata)).collect();
        assert_eq!(heads[1]["displayName"], "Sample Operator");
        (stored(catalog, package.about)["icon"].clone(), heads)
    };
    assert_eq!(shown(&catalogs[0]), shown(&files));
}

#[tokio::test]
async fn a_restart_is_noticed_and_only_other_content_has_another_digest() {
    let mut server = GrpcCatalog::serve(&sample()).await.unwrap();
    let address = server.address().to_owned();
    let digest = grpc::catalog(&address, None).await.unwrap().unwrap().digest;
    for _ in 0..8 {
        assert!(grpc::catalog(&format!("dns:///{address}"), Some(&digest)).await.unwrap().is_none());
    }
    let mut held = std::pin::pin!(grpc::until_disconnected(&address));
    assert!(timeout(Duration::from_millis(300), &mut held).await.is_err());

    server.restart(&sample().default_channel("a-operator", "old")).await.unwrap();

    timeout(Duration::from_secs(10), held).await.unwrap();
    let changed = grpc::catalog(&address, Some(&digest)).await.unwrap().unwrap();
    assert_eq!(&*changed.reading.catalog.packages()[0].default_channel, "old");

    server.stop().await;
    timeout(Duration::from_secs(10), grpc::until_disconnected(&address)).await.unwrap();
    assert!(fails(grpc::catalog(&address, None).await, &[&address, "refused", "spec.address"]).is_transient());
    assert!(!fails(grpc::catalog("not an address", None).await, &["write HOST:PORT"]).is_transient());
}

#[tokio::test]
async fn a_message_may_be_larger_than_grpc_allows_by_default() {
    let data = json!({"text": "word ".repeat(1 << 20)});
    let large = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": data});
    let sample = catalog_of("a").inline(&SampleBundle::new("b").add_manifest(large.clone()));
    let server = GrpcCatalog::serve(&sample).await.unwrap();

    let catalog = grpc::catalog(server.address(), None).await.unwrap().unwrap().reading.catalog;

    let bundle = catalog.inline_bundle(&catalog.packages()[1].bundles[0]).unwrap().bundle.unwrap();
    assert!(bundle.manifests.iter().any(|manifest| manifest.value == large));
}

/// The test server uses the same message definitions as the client, so the tests above would not catch a wrong protobuf
/// field number.
#[test]
fn a_bundle_has_the_field_numbers_of_the_registry_api() {
    let field = |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
    let fields = (1..=15).flat_map(|number| match number {
        7 | 8 | 11 | 12 | 15 => field(number, &field(1, number.to_string().as_bytes())),
        _ => field(number, number.to_string().as_bytes()),
    });

    let bundle = messages::Bundle::decode(&fields.collect::<Vec<_>>()[..]).unwrap();

    let in_order = [
        &bundle.csv_name,
        &bundle.package_name,
        &bundle.channel_name,
        &bundle.csv_json,
        &bundle.object[0],
        &bundle.bundle_path,
        &bundle.provided_apis[0].group,
        &bundle.required_apis[0].group,
        &bundle.version,
        &bundle.skip_range,
        &bundle.dependencies[0].r#type,
        &bundle.properties[0].r#type,
        &bundle.replaces,
        &bundle.skips[0],
        &bundle.deprecation.as_ref().unwrap().message,
    ];
    assert!(in_order.map(|text| text.parse::<u8>().unwrap()).into_iter().eq(1..=15));
}
