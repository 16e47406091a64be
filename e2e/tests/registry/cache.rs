//! What the disk cache keeps, and for whom.

use std::fs;
use std::path::{Path, PathBuf};

use e2e::{BundleFiles, Layer, Registry, SampleBundle, SampleImage};
use futures::future::join_all;
use marline_catalog::{Access, Registries};
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::tempdir;

use crate::support::{Front, anonymous, caching_client, catalog_of, load, packages, settings, with_secret};

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_private_image_serves_only_the_namespace_and_the_credentials_that_pulled_it() {
    let mut registry = Registry::start_private().await.unwrap();
    let catalog = registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let bundle = registry.push_bundle(&SampleBundle::new("a"), "bundle:1").await.unwrap();
    let (bundle, folder) = (registry.pinned(&bundle).await.unwrap(), tempdir().unwrap());
    let (client, owner) =
        (caching_client(&registry, folder.path(), None), with_secret("team", &registry.pull_secret()));
    client.catalog(&catalog, None, &owner, None).await.unwrap();
    client.bundle(&bundle, &owner).await.unwrap();

    for unauthorized in [Access::of_namespace("other"), anonymous()] {
        assert!(client.bundle(&bundle, &unauthorized).await.is_err());
        assert!(client.catalog(&catalog, None, &unauthorized, None).await.is_err());
        assert!(client.last_catalog(&catalog, None, &unauthorized).await.is_none());
    }

    registry.stop();
    let restarted = caching_client(&registry, folder.path(), None);
    assert!(restarted.bundle(&bundle, &owner).await.unwrap().bundle.is_ok());
    assert_eq!(packages(&restarted.last_catalog(&catalog, None, &owner).await.unwrap()), ["a"]);
    assert!(restarted.last_catalog(&catalog, None, &with_secret("other", &registry.pull_secret())).await.is_none());
    assert!(restarted.last_catalog(&catalog, Some("/other"), &owner).await.is_none());
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_last_whole_catalog_is_kept_and_a_damaged_entry_is_not_used() {
    let registry = Registry::start().await.unwrap();
    let folder = tempdir().unwrap();
    let client = caching_client(&registry, folder.path(), None);
    let image = registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    load(&client, &image).await.unwrap();
    registry.push_catalog(&catalog_of("b"), "catalog:1").await.unwrap();
    let good = load(&client, &image).await.unwrap();
    let broken = SampleImage::new([Layer::default().file("configs/x.json", "{").gzip()]);
    registry.push(&broken, "catalog:1").await.unwrap();
    assert!(!load(&client, &image).await.unwrap().reading.is_whole());

    let last = client.last_catalog(&image, None, &anonymous()).await.unwrap();

    assert_eq!((packages(&last), &last.digest), (vec!["b"], &good.digest));
    let kept: Vec<_> = files(folder.path()).into_iter().filter(|file| file.extension().is_some()).collect();
    assert_eq!(kept.len(), 1, "{kept:?}");
    fs::write(&kept[0], "").unwrap();
    assert!(client.last_catalog(&image, None, &anonymous()).await.is_none());
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_cache_keeps_what_was_used_last_within_its_limit_among_several_users() {
    const LIMIT: u64 = 500_000;
    let mut registry = Registry::start().await.unwrap();
    let (folder, mut images) = (tempdir().unwrap(), Vec::new());
    for index in 0..4 {
        let layer = SampleBundle::new("a").layer().unwrap().file("metadata/.padding", vec![index; 200_000]);
        let image = registry.push(&SampleImage::new([layer.plain()]), &format!("bundle:{index}")).await.unwrap();
        images.push(registry.pinned(&image).await.unwrap());
    }
    // Simulate the folder that is left behind by a process killed while unpacking.
    let abandoned = folder.path().join("marline-images/marline-draft-x");
    fs::create_dir_all(&abandoned).unwrap();
    // Clients share nothing but the folder, and their file locks exclude each other as those of processes do.
    let pull = async |client: Registries, index: usize| {
        client.bundle(&images[index], &anonymous()).await.map(|reading| assert_eq!(reading.findings, []))
    };
    let client = caching_client(&registry, folder.path(), Some(LIMIT));

    let pulls = (0..24).map(|index| pull(caching_client(&registry, folder.path(), Some(LIMIT)), index % 4));
    join_all(pulls).await.into_iter().for_each(Result::unwrap);
    for index in [0, 1, 2, 1, 3] {
        pull(client.clone(), index).await.unwrap();
    }

    assert!(files(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= LIMIT);
    assert!(!abandoned.exists());
    registry.stop();
    let kept = join_all((0..4).map(|index| pull(client.clone(), index))).await;
    assert_eq!(kept.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true, false, true]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_layer_that_revisions_share_is_fetched_once_for_each_namespace() {
    let (registry, folder) = (Registry::start().await.unwrap(), tempdir().unwrap());
    let (front, mut settings) = (Front::of(&registry).await, settings(&[]));
    (settings.insecure_hosts, settings.cache_folder) = (vec![front.host.clone()], Some(folder.path().into()));
    let client = Registries::new(settings).unwrap();
    let base = Layer::default().file("bin/opm", "a program").gzip();
    let of_base = format!("GET /v2/catalog/blobs/sha256:{:x}", Sha256::digest(&base));

    for (name, tag, namespace, downloads) in
        [("a", 1, "team", 1), ("b", 1, "team", 0), ("c", 2, "team", 0), ("c", 2, "other", 1)]
    {
        let own = Layer::default().file("configs/catalog.json", catalog_of(name).to_json()).gzip();
        registry.push(&SampleImage::new([base.clone(), own]), &format!("catalog:{tag}")).await.unwrap();
        let image = format!("{}/catalog:{tag}", front.host);
        let loaded = client.catalog(&image, None, &Access::of_namespace(namespace), None).await.unwrap().unwrap();
        assert_eq!(packages(&loaded), [name]);
        assert_eq!(front.seen().iter().filter(|request| **request == of_base).count(), downloads, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn on_a_full_volume_the_least_recently_used_goes() {
    let (registry, volume, mut images) = (Registry::start().await.unwrap(), tempdir().unwrap(), Vec::new());
    let bundle = SampleBundle::new("a").layer().unwrap();
    for (index, bytes) in [300_000, 300_000, 300_000, 300_000, 2_000_000].into_iter().enumerate() {
        let layer = bundle.clone().file("metadata/.padding", vec![index as u8; bytes]);
        let image = registry.push(&SampleImage::new([layer.gzip()]), &format!("bundle{index}:1")).await.unwrap();
        images.push(registry.pinned(&image).await.unwrap());
    }
    // Its files fit beside one bundle, but not together with the temporary file that its description goes to.
    let package =
        json!({"schema": "olm.package", "name": "a", "defaultChannel": "a", "description": "x".repeat(420_000)});
    let catalog = SampleImage::new([Layer::default().file("configs/a.json", package.to_string()).gzip()]);
    images.push(registry.push(&catalog.catalog_in("/configs"), "catalog:1").await.unwrap());

    // The volume holds three of the small bundles. As in marline's pod, temporary files share it.
    let script =
        r#"mount -t tmpfs -o size=1100k tmpfs "$TMPDIR" || exit; for image; do "$0" marline validate "$image"; done"#;
    let mut command = tokio::process::Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_e2e")]);
    command
        .args([0, 1, 2, 0, 3, 0, 2, 5, 4].map(|index| &images[index]))
        .env("MARLINE_INSECURE_REGISTRY", registry.host());
    let output = command.env("TMPDIR", volume.path()).env("MARLINE_CACHE_DIR", volume.path()).output().await.unwrap();

    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let full: Vec<_> = printed.lines().filter(|line| line.contains("No space left")).collect();
    assert!(matches!(full[..], [only] if only.contains("/bundle4@")), "{printed}");
    assert!(printed.contains("error[no-channels]"), "{printed}");
    let pulls = |index: usize| registry.log().matches(&format!("\"GET /v2/bundle{index}/manifests/")).count();
    assert_eq!([0, 1, 2].map(pulls), [1; 3], "what was used later than the second was evicted before it");
}
