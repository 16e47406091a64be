//! The command line with images, in a process whose whole environment the test sets.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use e2e::{Registry, SampleBundle, SampleCatalog};
use serde_json::{Value, json};
use tempfile::tempdir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::credentials::Authority;

/// Runs marline with no home folder and no root certificates. Returns whether it succeeded, and all that it printed.
async fn marline(arguments: &[&str], variables: &[(&str, &OsStr)]) -> (bool, String) {
    let empty = tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_e2e"));
    command.arg("marline").args(arguments).current_dir(&empty).env_clear().env("SSL_CERT_DIR", empty.path());
    let output = command.envs(variables.iter().copied()).kill_on_drop(true).output().await.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn validate_and_render_take_images() {
    let registry = Registry::start().await.unwrap();
    let sample = SampleBundle::new("widgets");
    let (folder, sound) = (sample.write().unwrap(), registry.push_bundle(&sample, "widgets:1").await.unwrap());
    let flawed = sample.clone().edit_csv(|csv| csv["spec"]["install"]["strategy"] = json!("helm"));
    let flawed = registry.push_bundle(&flawed, "widgets:2").await.unwrap();
    let two_heads = SampleCatalog::new().inline(&sample).inline(&sample.clone().version("2.0.0"));
    let catalog = registry.push_catalog(&two_heads, "catalog:1").await.unwrap();
    let insecure = [("MARLINE_INSECURE_REGISTRY", registry.host().as_ref())];

    let absent = format!("{sound}0");
    let (passed, printed) = marline(&["validate", "-ojson", &sound, &flawed, &catalog, &absent], &insecure).await;

    let verdicts: Vec<Value> = serde_json::from_str(&printed).unwrap();
    assert!(!passed);
    assert_eq!(verdicts.iter().map(|verdict| &verdict["valid"]).collect::<Vec<_>>(), [true, false, false, false]);
    let first = |index: usize, field: &str| verdicts[index]["findings"][0][field].as_str().unwrap().to_owned();
    assert_eq!(first(1, "file"), format!("{flawed}/manifests/widgets-operator.clusterserviceversion.yaml"));
    assert_eq!(first(2, "file"), format!("{catalog}/configs/catalog.json"));
    assert_eq!(first(3, "code"), "not-pulled");

    let from_folder = marline(&["render", "-n", "a", folder.as_str()], &[]).await;
    let prefixed = format!("docker://{sound}");
    assert!(from_folder.0, "{}", from_folder.1);
    assert_eq!(
        marline(&["render", "-n", "a", &prefixed, "--insecure-registry", registry.host()], &[]).await,
        from_folder
    );

    let (_, printed) = marline(&["install", "-n", "a", &flawed], &insecure).await;
    assert!(printed.contains(&format!("{flawed} cannot be installed")), "{printed}");
    let (_, printed) = marline(&["render", "-n", "a", &sound], &[]).await;
    assert!(printed.contains("TLS cannot be set up") && printed.contains("--registry-ca"), "{printed}");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn commands_use_the_logins_of_docker_and_podman() {
    let registry = Registry::start_private().await.unwrap();
    let image = registry.push_bundle(&SampleBundle::new("widgets"), "team/widgets:1").await.unwrap();
    let validate = ["validate", &image, "--insecure-registry", registry.host()];
    let folder = tempdir().unwrap();
    let (config, helper) = (folder.path().join("config.json"), folder.path().join("docker-credential-sample"));
    let (podman, docker) = ([("REGISTRY_AUTH_FILE", config.as_os_str())], ("DOCKER_CONFIG", folder.path().as_os_str()));

    let (passed, printed) = marline(&validate, &[]).await;
    assert!(!passed && printed.contains(&format!("docker login {}", registry.host())), "{printed}");

    fs::write(&config, registry.pull_secret()).unwrap();
    assert!(marline(&validate, &[docker]).await.0);

    fs::write(&config, registry.pull_secret().replace(registry.host(), &format!("{}/team", registry.host()))).unwrap();
    assert!(marline(&validate, &podman).await.0);

    fs::write(&config, json!({"credsStore": "sample"}).to_string()).unwrap();
    let with_helper = [docker, ("PATH", folder.path().as_os_str())];
    let (_, printed) = marline(&validate, &with_helper).await;
    assert!(printed.contains("credential helper"), "{printed}");
    let login = json!({"Username": Registry::USER, "Secret": Registry::PASSWORD});
    fs::write(&helper, format!("#!/bin/sh\nread -r _\necho '{login}'\n")).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o700)).unwrap();
    assert!(marline(&validate, &with_helper).await.0);
}

/// Forwards every connection to `target` and counts them. As a proxy, it ignores the host that CONNECT asks for.
async fn relay(address: &str, target: &str, is_proxy: bool) -> (String, Arc<AtomicUsize>) {
    let (listener, count) = (TcpListener::bind(address).await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let (started, target) = ((listener.local_addr().unwrap().to_string(), count.clone()), target.to_owned());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::Relaxed);
            if is_proxy {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(client.read_u8().await.unwrap());
                }
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            }
            let mut server = TcpStream::connect(&target).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    started
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_proxy_is_used_but_for_exempt_hosts_and_loopback() {
    let open = Registry::start().await.unwrap();
    let local = open.push_bundle(&SampleBundle::new("widgets"), "widgets:1").await.unwrap();
    // Use 127.0.0.2, which is proxied by default: of the IPv4 loopback addresses, only 127.0.0.1 always bypasses the
    // proxy.
    let authority = Authority::new("127.0.0.2");
    let registry = authority.serve(&open).await;
    let (host, direct) = relay("127.0.0.2:0", registry.host(), false).await;
    let (proxy, proxied) = relay("127.0.0.1:0", registry.host(), true).await;
    let (proxy, remote, ca) = (format!("http://{proxy}"), format!("{host}/widgets:1"), authority.file("ca"));

    for (image, exempt, expected) in [
        (&remote, "example.com", (false, true)),
        (&remote, "example.com, 127.0.0.0/8", (true, false)),
        (&remote, "*", (true, false)),
        (&local, "", (false, false)),
    ] {
        let variables =
            [("HTTPS_PROXY", proxy.as_ref()), ("http_proxy", proxy.as_ref()), ("NO_PROXY", exempt.as_ref())];
        let flags = ["validate", image, "--registry-ca", ca.to_str().unwrap(), "--insecure-registry", open.host()];
        let (passed, printed) = marline(&flags, &variables).await;
        assert!(passed, "{printed}");
        let was_used = |count: &AtomicUsize| count.swap(0, Ordering::Relaxed) > 0;
        assert_eq!((was_used(&direct), was_used(&proxied)), expected, "{image} with NO_PROXY={exempt}");
    }
}

#[tokio::test]
async fn a_mistyped_path_is_not_dialled() {
    // Whatever marline dialled would end at this proxy, and go no further.
    let trap = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", trap.local_addr().unwrap());
    let authority = Authority::new("unused");
    let ca = authority.file("ca");
    let variables = [("HTTPS_PROXY", proxy.as_ref()), ("MARLINE_REGISTRY_CA", ca.as_os_str())];

    let (passed, printed) = marline(&["validate", "bundel", "bundles/a:1", "a.invalid/manifests"], &variables).await;

    assert!(!passed && printed.matches("[unreadable]").count() == 3, "{printed}");
    assert_eq!(printed.matches("docker://").count(), 2, "{printed}");
    trap.set_nonblocking(true).unwrap();
    assert!(trap.accept().is_err());
}
