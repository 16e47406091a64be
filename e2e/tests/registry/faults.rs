//! Registries that fail, return the wrong content, redirect, or are replaced by mirrors.

use std::time::{Duration, Instant};

use e2e::{Layer, Registry, SampleBundle, SampleImage};
use marline_catalog::{Access, Registries};
use tokio::net::TcpListener;

use crate::support::{Front, anonymous, catalog_of, client, fails, load, packages, reply, settings};

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn brief_failures_are_retried_and_lasting_ones_reported() {
    let mut registry = Registry::start().await.unwrap();
    let direct = registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let front = Front::of(&registry).await;
    let (client, image) = (client(&[&front.host, registry.host()]), format!("{}/catalog:1", front.host));

    // The manifest, the configuration and the layer each fail twice.
    let mut statuses = [Some(429), Some(503), None, Some(500), Some(502), None, Some(504), Some(429)].into_iter();
    front.rule(move |_| statuses.next().flatten().map(|status| reply(status, &[], "")));
    assert_eq!(packages(&load(&client, &image).await.unwrap()), ["a"]);
    assert_eq!(front.seen().len(), 9);

    let mut once = Some(reply(429, &[("retry-after", "1")], ""));
    front.rule(move |_| once.take());
    let started = Instant::now();
    load(&client, &image).await.unwrap();
    assert!(started.elapsed() >= Duration::from_secs(1));

    front.rule(|_| Some(reply(503, &[], "")));
    assert!(fails(load(&client, &image).await, &[&image, "503"]).is_transient());
    assert_eq!(front.seen().len(), 4);

    front.rule(|_| None);
    let missing = format!("{}/catalog:2", front.host);
    assert!(!fails(load(&client, &missing).await, &[&missing, "manifest unknown"]).is_transient());
    assert_eq!(front.seen().len(), 1);

    registry.stop();
    assert!(fails(load(&client, &direct).await, &[&direct, "refused"]).is_transient());
    registry.restart().await.unwrap();
    assert_eq!(packages(&load(&client, &direct).await.unwrap()), ["a"]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_long_retry_after_stops_the_requests_of_whoever_got_it() {
    let registry = Registry::start().await.unwrap();
    registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let front = Front::of(&registry).await;
    let image = format!("{}/catalog:1", front.host);

    for pause in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let client = client(&[&front.host]);
        let mut once = Some(reply(429, &[("retry-after", pause)], r#"{"errors": [{"message": "quota used up"}]}"#));
        front.rule(move |_| once.take());
        for _ in 0..3 {
            assert!(fails(load(&client, &image).await, &["429", "quota used up", "Retry-After"]).is_transient());
        }
        assert_eq!(front.seen().len(), 1);
        client.catalog(&image, None, &Access::of_namespace("other"), None).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_unusable_image_is_not_pulled_again_until_it_changes() {
    let registry = Registry::start().await.unwrap();
    let front = Front::of(&registry).await;
    let (client, image) = (client(&[&front.host]), format!("{}/catalog:1", front.host));

    for (layer, cause) in [
        (Layer::default().file("elsewhere", "").gzip(), "no catalog files"),
        (Layer::default().symlink("configs/a", "b").gzip(), "leads nowhere"),
    ] {
        registry.push(&SampleImage::new([layer]), "catalog:1").await.unwrap();
        let first = fails(load(&client, &image).await, &[cause]);
        front.seen();
        assert_eq!(load(&client, &image).await.unwrap_err(), first);
        assert_eq!(front.seen(), ["HEAD /v2/catalog/manifests/1"]);
    }
    registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    assert_eq!(packages(&load(&client, &image).await.unwrap()), ["a"]);
}

#[tokio::test]
async fn a_silent_registry_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = silent.local_addr().unwrap().to_string();
    let mut settings = settings(&[&host]);
    settings.timeout = Some(Duration::from_millis(300));

    let outcome = load(&Registries::new(settings).unwrap(), &format!("{host}/catalog:1")).await;

    assert!(fails(outcome, &["did not answer in time"]).is_transient());
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn content_that_does_not_match_its_digest_is_refused() {
    let registry = Registry::start().await.unwrap();
    let layer = |name| Layer::default().file("configs/x", catalog_of(name).to_json()).plain();
    let tagged = registry.push(&SampleImage::new([layer("a")]), "catalog:a").await.unwrap();
    registry.push(&SampleImage::new([layer("b")]), "catalog:b").await.unwrap();
    let front = Front::of(&registry).await;
    let (client, image) = (client(&[&front.host]), tagged.replace(registry.host(), &front.host));
    let pinned = registry.pinned(&tagged).await.unwrap().replace(registry.host(), &front.host);

    front.rule(|request| {
        *request.uri_mut() = "/v2/catalog/manifests/b".parse().unwrap();
        None
    });
    fails(load(&client, &pinned).await, &["has the digest"]);

    // The second request is for the configuration, and the third for the layer.
    for (number, body, expected) in [
        (2, b"{}".to_vec(), "has the digest"),
        (3, layer("b"), "has the digest"),
        (3, [layer("a"), vec![0]].concat(), "longer than its stated"),
        (1, vec![b' '; 5 << 20], "manifest of over 4 MiB"),
        (1, br#"{"schemaVersion": 1}"#.to_vec(), "neither OCI nor Docker schema 2"),
    ] {
        let mut count = 0;
        front.rule(move |_| {
            count += 1;
            (count == number).then(|| reply(200, &[], body.clone()))
        });
        fails(load(&client, &image).await, &[expected]);
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn plain_http_is_only_for_named_hosts_even_after_a_redirect() {
    let registry = Registry::start().await.unwrap();
    let direct = registry.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let (front, storage) = (Front::of(&registry).await, Front::of(&registry).await);
    let (image, storage_host) = (format!("{}/catalog:1", front.host), storage.host.clone());
    front.rule(move |request| {
        let target = format!("http://{storage_host}{}?signature=hunter2", request.uri());
        target.contains("/blobs/").then(|| reply(307, &[("location", &target)], ""))
    });

    let error = fails(load(&client(&[&front.host]), &image).await, &[&format!("--insecure-registry {}", storage.host)]);
    assert!(storage.seen().is_empty() && !error.to_string().contains("hunter2"));

    assert_eq!(packages(&load(&client(&[&front.host, &storage.host]), &image).await.unwrap()), ["a"]);
    assert_eq!(storage.seen().len(), 2);

    let (authority, mut strict) = (crate::credentials::Authority::new("127.0.0.1"), settings(&[&front.host]));
    strict.ca_files.push(authority.file("ca"));
    let outcome = load(&Registries::new(strict).unwrap(), &direct).await;
    fails(outcome, &["does not speak TLS", &format!("--insecure-registry {}", registry.host())]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn mirrors_are_tried_in_order_in_place_of_the_origin() {
    let registry = Registry::start().await.unwrap();
    let (origin, first) = (Front::of(&registry).await, Front::of(&registry).await);
    registry.push_bundle(&SampleBundle::new("widgets"), "copy/widgets:1").await.unwrap();
    let mut settings = settings(&[&origin.host, &first.host, registry.host()]);
    for replacement in [format!("{}/empty", first.host), format!("{}/copy", registry.host())] {
        settings.mirrors.push(format!("{}/team={replacement}", origin.host).parse().unwrap());
    }
    let (client, image) = (Registries::new(settings).unwrap(), format!("{}/team/widgets:1", origin.host));

    let bundle = client.bundle(&image, &anonymous()).await.unwrap().bundle.unwrap();

    assert_eq!(bundle.path.to_str(), Some(&*image));
    assert_eq!(first.seen(), ["GET /v2/empty/widgets/manifests/1"]);
    fails(client.bundle(&format!("{image}0"), &anonymous()).await, &[&image, &first.host, registry.host()]);
    assert!(origin.seen().is_empty());
}
