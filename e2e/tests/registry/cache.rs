//! What the disk cache keeps, and for whom.

use std::fs;
use std::path::{Path, PathBuf};

use e2e::{BundleFiles, Layer, Registry, SampleBundle, SampleImage};
use futures::future::join_all;
use marline_catalog::Access;
use tempfile::tempdir;

use crate::support::{anonymous, caching_client, catalog_of, load, packages, with_secret};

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
    let pull = async |client: marline_catalog::Registries, index: usize| {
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
