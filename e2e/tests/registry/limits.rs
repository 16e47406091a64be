//! Images far past each stated limit are refused, by a process that has little memory and processor time.

#[path = "../../../crates/marline/tests/limits/capped.rs"]
mod capped;

use std::convert::Infallible;
use std::io::Write;

use e2e::{Layer, Registry, SampleImage};
use flate2::write::GzEncoder;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use marline_catalog::grpc;
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::support::{Front, fails, reply};

const MIB: usize = 1 << 20;

async fn assert_refused(image: &str, reason: &str) {
    let (host, empty) = (image.split_once('/').unwrap().0, tempfile::tempdir().unwrap());
    let mut command = capped::command(env!("CARGO_BIN_EXE_e2e"), capped::MEMORY_MIB);
    command.args(["marline", "validate", "--cache-size=0", "--insecure-registry", host, image]);
    // Each thread's stack counts against the cap.
    command.env("SSL_CERT_DIR", empty.path()).env("TOKIO_WORKER_THREADS", "2");
    capped::assert_refused(&tokio::process::Command::from(command).output().await.unwrap(), reason);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// One entry that really holds `mib` of zeros.
fn bomb(kind: EntryType, path: &str, mib: usize) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_path(path).unwrap();
    header.set_entry_type(kind);
    header.set_size((mib * MIB) as u64);
    header.set_cksum();
    [gzip(header.as_bytes()), gzip(&vec![0; MIB]).repeat(mib)].concat()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_layer_past_a_limit_is_refused() {
    let registry = Registry::start().await.unwrap();
    let empty = Layer::default;
    let links = (0..1000).fold(empty(), |layer, _| layer.symlink("manifests/a", "b")).plain();
    let one_file = empty().file("manifests/a", vec![0; MIB]);
    let many_names =
        (0..1000).fold(one_file, |layer, index| layer.hard_link(&format!("manifests/{index}"), "manifests/a"));
    // A zstd frame that asks for a window of 2 GiB.
    let wide_window = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 21 << 3, 0x03, 0x00, 0x10, 0];
    let tiny_maps = format!(r#"{{"kind": "ConfigMap", "a": [{}1]}}"#, r#"{"a":1},"#.repeat(3_900_000));
    let cases = [
        (empty().file("manifests/a.json", tiny_maps).gzip(), "error[too-many-values]"),
        (bomb(EntryType::Regular, "manifests/a", 300), "over 256 MiB"),
        (bomb(EntryType::GNULongName, "a", 300), "header is too long"),
        (bomb(EntryType::XHeader, "a", 300), "header is too long"),
        (many_names.gzip(), "over 256 MiB"),
        (empty().claim("elsewhere", 1 << 40).gzip(), "over 16 GiB"),
        (gzip(&links[..1000 * 512]).repeat(300), "over 100000 files"),
        (empty().file(&format!("manifests/{}a", "a/".repeat(50_000)), "").gzip(), "over 1024 bytes long"),
        (wide_window, "window"),
    ];
    for (index, (layer, reason)) in cases.into_iter().enumerate() {
        assert_refused(&registry.push(&SampleImage::new([layer]), &format!("bomb:{index}")).await.unwrap(), reason)
            .await;
    }
    let own_files = (0..20_000).fold(empty(), |layer, index| layer.symlink(&format!("manifests/{index}"), "nowhere"));
    let whiteouts = (0..20_000).fold(own_files, |layer, _| layer.file(".wh.manifests", ""));
    assert_refused(&registry.push(&SampleImage::new([whiteouts.gzip()]), "bomb:a").await.unwrap(), "leads nowhere")
        .await;
    let catalog = SampleImage::new([empty().claim("configs/a", 8 << 30).gzip()]).catalog_in("/configs");
    assert_refused(&registry.push(&catalog, "bomb:catalog").await.unwrap(), "over 4096 MiB").await;
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_answer_past_a_limit_is_refused() {
    let registry = Registry::start().await.unwrap();
    let front = Front::of(&registry).await;
    let image = registry.push(&SampleImage::new([Layer::default().gzip()]), "a:1").await.unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let request = client.get(format!("http://{}/v2/a/manifests/1", registry.host()));
    let answer = request.header("accept", "application/vnd.oci.image.manifest.v1+json").send().await.unwrap();
    let sound: Value = serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap();
    let with_layers = |count: usize, size: u64| {
        let (mut manifest, mut layer) = (sound.clone(), sound["layers"][0].clone());
        layer["size"] = size.into();
        manifest["layers"] = json!(vec![layer; count]);
        Bytes::from(manifest.to_string())
    };
    // Zeroed pages that are never written to use no physical memory in the test process.
    let huge = Bytes::from(vec![0; 1024 * MIB]);
    let digest = |blob: &Value| blob["digest"].as_str().unwrap().to_owned();
    let cases = [
        ("manifests/1".to_owned(), huge.clone(), "sent a manifest of over 4 MiB"),
        (digest(&sound["config"]), huge.clone(), "sent a configuration of over 4 MiB"),
        (digest(&sound["layers"][0]), huge, "is longer than its stated"),
        ("manifests/1".to_owned(), format!("[{}1]", "[[1]],".repeat(690_000)).into(), "neither OCI nor Docker"),
        ("manifests/1".to_owned(), with_layers(10_000, 1), "over 4 GiB or 256 layers"),
        ("manifests/1".to_owned(), with_layers(2, 1 << 62), "over 4 GiB or 256 layers"),
    ];
    for (ending, body, reason) in cases {
        front.rule(move |request| request.uri().path().ends_with(&ending).then(|| reply(200, &[], body.clone())));
        assert_refused(&image.replace(registry.host(), &front.host), reason).await;
    }
}

/// Only the controller uses gRPC, so this calls the library and not a memory-capped command. The client must refuse by
/// the length prefix alone, since the message itself is never sent.
#[tokio::test]
async fn a_grpc_message_past_the_limit_is_refused_by_its_header() {
    assert_too_large(b"\0\x80\0\0\0".to_vec(), "a message is too large").await;
}

#[tokio::test]
async fn a_grpc_message_of_too_many_fields_is_refused() {
    let empty_apis = [7 << 3 | 2, 0].repeat(100_000);
    assert_too_large([&[0][..], &200_000_u32.to_be_bytes(), &empty_apis].concat(), "over 20000 fields").await;
}

async fn assert_too_large(answer: Vec<u8>, reason: &str) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let service = hyper::service::service_fn(move |_| {
        let answer = reply(200, &[("content-type", "application/grpc")], answer.clone());
        async { Ok::<_, Infallible>(answer.map(Full::new)) }
    });
    tokio::spawn(async move {
        let stream = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    });
    assert!(!fails(grpc::catalog(&address, None).await, &[reason]).is_transient());
}
