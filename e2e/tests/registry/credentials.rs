//! Registry logins, bearer tokens and private CAs.

use std::fs;
use std::path::PathBuf;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P384_SHA384_FIXED_SIGNING, EcdsaKeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use e2e::{Registry, SampleBundle, ServingCert};
use http::header::AUTHORIZATION;
use marline_catalog::{Access, Registries};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Front, anonymous, catalog_of, client, fails, load, packages, reply, settings, with_secret};

/// A temporary folder with a CA, a certificate and its key, in the files `ca`, `cert` and `key`.
pub struct Authority(TempDir);

impl Authority {
    pub fn new(name: &str) -> Self {
        let (ServingCert { ca, cert, key }, folder) = (ServingCert::issue(name).unwrap(), TempDir::new().unwrap());
        for (name, pem) in [("ca", ca), ("cert", cert), ("key", key)] {
            fs::write(folder.path().join(name), pem).unwrap();
        }
        Self(folder)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub async fn serve(&self, registry: &Registry) -> Registry {
        let tls = json!({"certificate": self.file("cert"), "key": self.file("key")});
        registry.twin(json!({"http": {"tls": tls}})).await.unwrap()
    }

    /// A token that allows pulls from these repositories.
    fn token(&self, repositories: &[&str]) -> String {
        let der = |name| pem::parse(fs::read(self.file(name)).unwrap()).unwrap().into_contents();
        let header = json!({"typ": "JWT", "alg": "ES384", "x5c": [BASE64_STANDARD.encode(der("cert"))]});
        let grant = |name| json!({"type": "repository", "name": name, "actions": ["pull"]});
        let access: Value = repositories.iter().map(grant).collect();
        let claims = json!({"iss": "issuer", "aud": "registry", "exp": u32::MAX, "access": access});
        let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P384_SHA384_FIXED_SIGNING, &der("key")).unwrap();
        format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap())
        )
    }
}

fn login(host: &str, password: &str) -> String {
    json!({"auths": {host: {"username": Registry::USER, "password": password}}}).to_string()
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn each_matching_login_is_tried_and_none_is_shown_or_passed_on() {
    let registry = Registry::start_private().await.unwrap();
    let image = registry.push_bundle(&SampleBundle::new("widgets"), "widgets:1").await.unwrap();
    let open = registry.twin(json!({})).await.unwrap();
    let (front, storage) = (Front::of(&registry).await, Front::of(&open).await);
    let client = client(&[registry.host(), &front.host, &storage.host]);

    fails(client.bundle(&image, &anonymous()).await, &[&image, "wants credentials", "in team under spec.secrets"]);
    let mut access = with_secret("team", &login(registry.host(), "hunter2"));
    let error = fails(client.bundle(&image, &access).await, &["refused the credentials in team/pull"]);
    assert!(!error.is_transient() && !format!("{error:?}").contains("hunter2"));
    access.add_pull_secret("second", registry.pull_secret().as_bytes()).unwrap();
    assert!(client.bundle(&image, &access).await.unwrap().bundle.is_ok());

    let storage_host = storage.host.clone();
    front.rule(move |request| {
        let target = format!("http://{storage_host}{}", request.uri());
        (target.contains("/blobs/") && request.headers().contains_key(AUTHORIZATION))
            .then(|| reply(307, &[("location", &target)], ""))
    });
    storage.rule(|request| request.headers().contains_key(AUTHORIZATION).then(|| reply(400, &[], "")));
    let access = with_secret("team", &login(&front.host, Registry::PASSWORD));
    assert!(client.bundle(&format!("{}/widgets:1", front.host), &access).await.unwrap().bundle.is_ok());
    assert_eq!(storage.seen().len(), 1);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn tokens_are_fetched_once_for_each_namespace_and_again_when_refused() {
    let open = Registry::start().await.unwrap();
    for name in ["public", "private"] {
        open.push_catalog(&catalog_of(name), &format!("{name}:1")).await.unwrap();
    }
    let (issuer, authority) = (Front::of(&open).await, Authority::new("issuer"));
    let (limited, full) = (authority.token(&["public"]), authority.token(&["public", "private"]));
    issuer.rule(move |request| {
        let good = format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD)));
        let parameters = format!("{}{}", request.uri(), String::from_utf8_lossy(request.body()));
        let answer = match request.headers().get(AUTHORIZATION) {
            _ if !parameters.contains("service=registry&scope=repository%3A") => return Some(reply(400, &[], "")),
            Some(login) if *login == *good => json!({"token": full}),
            Some(_) => return Some(reply(401, &[], "")),
            None if parameters.contains("grant_type=refresh_token&refresh_token=a%26b") => {
                json!({"access_token": full})
            }
            None => json!({"token": limited}),
        };
        Some(reply(200, &[], answer.to_string()))
    });
    let realm = format!("http://{}/token", issuer.host);
    let token =
        json!({"realm": realm, "service": "registry", "issuer": "issuer", "rootcertbundle": authority.file("ca")});
    let guarded = open.twin(json!({"auth": {"token": token}})).await.unwrap();
    let front = Front::of(&guarded).await;
    let (public, private) = (format!("{}/public:1", front.host), format!("{}/private:1", front.host));
    let member = with_secret("team", &login(&front.host, Registry::PASSWORD));

    let strict = client(&[&front.host]).catalog(&private, None, &member, None).await;
    fails(strict, &[&format!("--insecure-registry {}", issuer.host)]);
    assert!(issuer.seen().is_empty());

    let client = client(&[&front.host, &issuer.host]);
    let loaded = client.catalog(&private, None, &member, None).await.unwrap().unwrap();
    assert_eq!((packages(&loaded), issuer.seen().len()), (vec!["private"], 1));
    let poll = async |access: &Access| client.catalog(&private, None, access, Some(&loaded.digest)).await;
    front.seen();
    assert!(poll(&member).await.unwrap().is_none());
    assert_eq!((front.seen().len(), issuer.seen().len()), (1, 0));

    let mut expired = Some("Bearer expired".parse().unwrap());
    front.rule(move |request| {
        if let Some(token) = expired.take() {
            request.headers_mut().insert(AUTHORIZATION, token);
        }
        None
    });
    assert!(poll(&member).await.unwrap().is_none());
    assert_eq!(issuer.seen(), ["GET /token"]);

    fails(poll(&Access::of_namespace("other")).await, &["wants credentials"]);
    fails(poll(&anonymous()).await, &["wants credentials"]);
    let stale = with_secret("team", &login(&front.host, "stale"));
    fails(poll(&stale).await, &["refused the credentials"]);
    assert_eq!(packages(&client.catalog(&public, None, &stale, None).await.unwrap().unwrap()), ["public"]);

    issuer.seen();
    let identity = json!({"auths": {&front.host: {"identitytoken": "a&b"}}}).to_string();
    assert!(poll(&with_secret("team", &identity)).await.unwrap().is_none());
    assert_eq!(issuer.seen(), ["POST /token"]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_private_authority_is_trusted_only_when_named() {
    let open = Registry::start().await.unwrap();
    open.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let (authority, unrelated) = (Authority::new("127.0.0.1"), Authority::new("stranger"));
    let registry = authority.serve(&open).await;
    let image = format!("{}/catalog:1", registry.host());
    let trusting = |file: PathBuf| {
        let mut settings = settings(&[]);
        settings.ca_files.push(file);
        Registries::new(settings)
    };

    let outcome = load(&trusting(unrelated.file("ca")).unwrap(), &image).await;
    assert!(!fails(outcome, &[&image, "is not trusted", "--registry-ca"]).is_transient());

    let both = [unrelated.file("ca"), authority.file("ca")].map(|file| fs::read_to_string(file).unwrap()).concat();
    fs::write(authority.file("both"), format!("\u{feff}{}", both.replace('\n', "\r\n"))).unwrap();
    assert_eq!(packages(&load(&trusting(authority.file("both")).unwrap(), &image).await.unwrap()), ["a"]);

    fails(trusting(authority.file("key")).map(drop), &["/key", "holds no certificate"]);
    fails(trusting(authority.file("absent")).map(drop), &["/absent", "No such file"]);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_self_signed_certificate_marked_as_a_ca_is_trusted_when_named() {
    let open = Registry::start().await.unwrap();
    open.push_catalog(&catalog_of("a"), "catalog:1").await.unwrap();
    let self_signed = |name: &str, last_year| {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        (params.is_ca, params.not_after) = (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(last_year, 1, 1));
        let authority = Authority(TempDir::new().unwrap());
        fs::write(authority.file("cert"), params.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(authority.file("key"), key.serialize_pem()).unwrap();
        authority
    };
    let another = self_signed("127.0.0.1", 4000);

    for (name, last_year, is_named, refusal) in [
        ("127.0.0.1", 4000, true, None),
        ("127.0.0.1", 4000, false, Some("is not trusted")),
        ("127.0.0.1", 2000, true, Some("Expired")),
        ("other.test", 4000, true, Some("not valid for name")),
    ] {
        let (own, mut settings) = (self_signed(name, last_year), settings(&[]));
        let registry = own.serve(&open).await;
        settings.ca_files.push(if is_named { &own } else { &another }.file("cert"));
        let outcome = load(&Registries::new(settings).unwrap(), &format!("{}/catalog:1", registry.host())).await;
        match refusal {
            None => assert_eq!(packages(&outcome.unwrap()), ["a"]),
            Some(refusal) => _ = fails(outcome, &[refusal]),
        }
    }
}
