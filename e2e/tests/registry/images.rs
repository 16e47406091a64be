//! What is read out of an image, and what is refused.

use std::path::Path;

use e2e::{BundleFiles, Layer, Registry, SampleBundle, SampleImage};
use serde_json::json;

use crate::support::{Front, anonymous, catalog_of, client, fails, load, packages};

fn with(layer: Layer, path: &str, package: &str) -> Layer {
    layer.file(path, catalog_of(package).to_json())
}

fn only(path: &str, package: &str) -> Layer {
    with(Layer::default(), path, package)
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_bundle_is_read_by_tag_and_digest_in_every_compression() {
    let registry = Registry::start().await.unwrap();
    let (client, sample) = (client(&[registry.host()]), SampleBundle::new("widgets"));
    let layer = sample.layer().unwrap();
    let gzip_members = layer.clone().plain().chunks(3000).flat_map(gzip).collect();
    let layers = [("gzip", layer.clone().gzip()), ("members", gzip_members), ("zstd", layer.clone().zstd())];

    for (tag, layer) in layers.into_iter().chain([("plain", layer.plain())]) {
        let tagged = registry.push(&SampleImage::new([layer]), &format!("a/widgets:{tag}")).await.unwrap();
        for image in [registry.pinned(&tagged).await.unwrap(), tagged] {
            let reading = client.bundle(&image, &anonymous()).await.unwrap();
            assert_eq!(reading.findings, []);
            let bundle = reading.bundle.unwrap();
            assert_eq!((bundle.package(), &bundle.manifests[0].value), (Some("widgets-operator"), sample.crd()));
            assert_eq!(bundle.manifests[0].file(), Path::new(&image).join("manifests/templates.crd.yaml"));
        }
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut compressed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()), &mut compressed).unwrap();
    compressed
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_bundle_with_six_megabytes_of_crds_is_read_whole() {
    let registry = Registry::start().await.unwrap();
    let sample = SampleBundle::new("widgets");
    let layer = (0..6).fold(sample.layer().unwrap(), |layer, index| {
        let mut crd = sample.crd().clone();
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = json!("word ".repeat(210_000));
        layer.file(&format!("manifests/large-{index}.json"), crd.to_string())
    });
    let image = registry.push(&SampleImage::new([layer.plain()]), "large:1").await.unwrap();

    let bundle = client(&[registry.host()]).bundle(&image, &anonymous()).await.unwrap().bundle.unwrap();

    assert_eq!(bundle.crds().count(), 7);
    assert!(bundle.sources.iter().map(|source| source.text.len()).sum::<usize>() > 6 << 20);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn polling_costs_one_head_until_the_tag_moves() {
    let registry = Registry::start().await.unwrap();
    let front = Front::of(&registry).await;
    let (client, image) = (client(&[&front.host]), format!("{}/catalog:latest", front.host));
    let pushed = registry.push_catalog(&catalog_of("a"), "catalog:latest").await.unwrap();
    let first = load(&client, &image).await.unwrap();
    assert!(registry.pinned(&pushed).await.unwrap().ends_with(&first.digest));
    front.seen();

    assert!(client.catalog(&image, None, &anonymous(), Some(&first.digest)).await.unwrap().is_none());
    assert_eq!(front.seen(), ["HEAD /v2/catalog/manifests/latest"]);

    registry.push_catalog(&catalog_of("b"), "catalog:latest").await.unwrap();
    let second = client.catalog(&image, None, &anonymous(), Some(&first.digest)).await.unwrap().unwrap();
    assert_eq!((packages(&first), packages(&second)), (vec!["a"], vec!["b"]));
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_index_gives_this_architecture_or_else_any_linux() {
    let registry = Registry::start().await.unwrap();
    let client = client(&[registry.host()]);
    let here = format!("linux/{}", std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    let images = [("windows/amd64", "windows"), ("unknown/unknown", "proof"), ("linux/mips", "other"), (&here, "here")];
    let images = images.map(|(platform, name)| (platform, SampleImage::new([only("configs/a", name).gzip()])));
    let pushed = async |count| registry.push_index(&images[..count], &format!("index:{count}")).await.unwrap();

    assert_eq!(packages(&load(&client, &pushed(4).await).await.unwrap()), ["here"]);
    assert_eq!(packages(&load(&client, &pushed(3).await).await.unwrap()), ["other"]);
    fails(load(&client, &pushed(2).await).await, &["index:2", "no image for Linux"]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn layers_are_applied_in_order_with_their_whiteouts() {
    let registry = Registry::start().await.unwrap();
    let client = client(&[registry.host()]);
    // Entries that a typical base image has, outside the catalog's folder.
    let base = Layer::default().folder("./").symlink("bin", "/usr/bin").symlink("etc/mtab", "../../proc/mounts");
    let base = base.file("usr/bin/opm", "binary").hard_link("usr/bin/other", "usr/bin/opm").file("configs.d/x", "{");
    let base = with(with(with(base, "./configs/a/x.json", "a"), "/configs/b/x.json", "b"), "configs/c.json", "c");
    let empty = Layer::default;
    let ignored = || empty().file("configs/.indexignore", "raw/");
    let cases = [
        (empty(), &["a", "b", "c"][..]),
        (only("configs/c.json", "d"), &["a", "b", "d"]),
        (empty().file("configs/.wh.c.json", "").file("configs/.wh.a", ""), &["b"]),
        (only("configs/a/y.json", "d").file("configs/a/.wh..wh..opq", ""), &["b", "c", "d"]),
        (only("configs/y.json", "d").file("configs/.wh..wh..opq", ""), &["d"]),
        (with(empty().file(".wh.configs", ""), "configs/y.json", "d"), &["d"]),
        (only("configs/c.json", "d").file("configs/.wh.c.json", ""), &["a", "b", "d"]),
        (only("configs/a", "d"), &["b", "c", "d"]),
        (with(empty().folder("configs/c.json"), "configs/c.json/x", "d"), &["a", "b", "d"]),
        (with(ignored(), "configs/raw/x", "d").symlink("configs/a/y", "../raw/x"), &["a", "b", "c", "d"]),
        (with(ignored(), "configs/raw/x", "d").hard_link("configs/y", "configs/raw/x"), &["a", "b", "c", "d"]),
        (only(&format!("configs/{}/x", "long".repeat(40)), "d"), &["a", "b", "c", "d"]),
    ];
    for (index, (top, expected)) in cases.into_iter().enumerate() {
        let image = SampleImage::new([base.clone().gzip(), top.gzip()]);
        let image = registry.push(&image, &format!("layers:{index}")).await.unwrap();
        assert_eq!(packages(&load(&client, &image).await.unwrap()), expected, "case {index}");
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn layers_that_escape_or_are_too_large_are_refused() {
    let registry = Registry::start().await.unwrap();
    let (client, outside) = (client(&[registry.host()]), tempfile::tempdir().unwrap());
    let target = outside.path().to_str().unwrap();
    let sound = || only("configs/a.json", "a");
    let cases = [
        (sound().file("../x", "").gzip(), "the path ../x in a layer escapes"),
        (sound().file(&format!("configs/../../../..{target}/x"), "").gzip(), "escapes"),
        (sound().hard_link("configs/x", "../x").gzip(), "escapes"),
        (sound().symlink("configs/x", target).gzip(), "outside the folder"),
        (sound().symlink("configs/x", "../../x").gzip(), "outside the folder"),
        (sound().file("y", "").hard_link("configs/x", "y").gzip(), "outside the folder"),
        (sound().symlink("configs/x", target).file("configs/x/y", "").gzip(), "lies below configs/x"),
        (sound().symlink("configs", target).gzip(), "the link configs leads to"),
        (sound().symlink("configs/x", "x").gzip(), "in a circle"),
        (sound().symlink("configs/\u{1b}[2J", "y").gzip(), "configs/\\u{1b}[2J leads nowhere"),
        (sound().file(&format!("configs/{}", "x".repeat(256)), "").gzip(), "over 255 bytes"),
        (sound().file(&format!("configs/\0{}", "x".repeat(100)), "").gzip(), "a name with a NUL"),
        (sound().claim("configs/x", 5 << 30).gzip(), "over 4096 MiB"),
        (sound().claim("elsewhere", 17 << 30).gzip(), "over 16 GiB"),
        (sound().file(&"x".repeat(2 << 20), "").plain(), "header is too long"),
        (sound().plain()[..700].to_vec(), "not a sound tar archive"),
        (vec![7; 2000], "not a sound tar archive"),
    ];
    for (index, (layer, expected)) in cases.into_iter().enumerate() {
        let image = registry.push(&SampleImage::new([layer]), &format!("bad:{index}")).await.unwrap();
        assert!(!fails(load(&client, &image).await, &[&image, expected]).is_transient());
    }
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);

    let image = SampleImage::new([Layer::default().claim("manifests/x", 300 << 20).gzip()]);
    let image = registry.push(&image, "bad:bundle").await.unwrap();
    fails(client.bundle(&image, &anonymous()).await, &["over 256 MiB"]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_catalog_is_where_the_source_or_the_label_says() {
    let registry = Registry::start().await.unwrap();
    let client = client(&[registry.host()]);
    let layer = with(with(only("configs/x", "usual"), "data/labelled/x", "labelled"), "given/x", "given");
    let image = SampleImage::new([layer.file("broken/x.json", "{").gzip()]).catalog_in("/data/labelled/");
    let image = registry.push(&image, "catalog:1").await.unwrap();
    let within = async |folder| client.catalog(&image, Some(folder), &anonymous(), None).await.map(Option::unwrap);

    assert_eq!(packages(&load(&client, &image).await.unwrap()), ["labelled"]);
    assert_eq!(packages(&within("/given").await.unwrap()), ["given"]);
    fails(within("/absent").await, &["no catalog files in /absent", "extractContent.catalogDir"]);
    fails(within("../x").await, &["escapes"]);
    let broken = within("/broken").await.unwrap().reading;
    assert_eq!(broken.losses().next().unwrap().file, Some(Path::new(&image).join("broken/x.json")));
    fails(client.bundle(&image, &anonymous()).await, &["not a bundle"]);

    let old = SampleImage::new([Layer::default().file("database/index.db", "SQLite format 3\0").gzip()]);
    let old = old.label("operators.operatorframework.io.index.database.v1", "/database/index.db");
    let old = registry.push(&old, "catalog:old").await.unwrap();
    fails(load(&client, &old).await, &[&old, "SQLite", "opm migrate"]);
}
