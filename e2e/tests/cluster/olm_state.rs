//! Puts a cluster into the state that a real OLM left one in, from the snapshot beside the corpus.
//!
//! The snapshot's operator is renamed to the sample's API and given its image, so that its pods answer here.

use std::path::Path;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use e2e::{Cluster, Installed, PATIENCE, SampleBundle, has_condition, kind};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::backup;
use crate::support::*;

/// Owners come before what they own, and webhooks after their pods.
const ORDER: [&str; 8] = [
    "Namespace",
    "CustomResourceDefinition",
    "OperatorGroup",
    "Subscription",
    "ClusterServiceVersion",
    "OperatorCondition",
    "ServiceAccount",
    "Secret",
];

fn snapshot() -> String {
    let corpus = std::env::var_os("MARLINE_CORPUS").expect("MARLINE_CORPUS is not set");
    std::fs::read_to_string(Path::new(&corpus).join("../snapshots/widgets.json")).unwrap()
}

pub async fn load(cluster: &Cluster, time_left: SignedDuration) -> Installed<'_> {
    let mut text = snapshot();
    let renames = [
        ("widgets.widgets.example.com", "templates.widgets.example.com"),
        ("Widget", "Template"),
        ("/validating", "/validate"),
        ("/mutating", "/default"),
        ("example.com/widgets:1", "example.com/operators/sample:1.0.0"),
    ];
    for (old, new) in renames {
        text = text.replace(old, new);
    }
    let mut items = serde_json::from_str::<Value>(&text).unwrap()["items"].take();
    let secret = items.as_array().unwrap().iter().find(|item| item["kind"] == "Secret").unwrap().clone();
    let [ca, certificate, key] = certificate(time_left);
    let mut replacements = vec![
        (secret["data"]["olmCAKey"].to_string(), json!(encode(&ca)).to_string()),
        (secret["metadata"]["annotations"]["olmcahash"].to_string(), format!("\"{:x}\"", Sha256::digest(&ca))),
        (r#""resources":["widgets"]"#.into(), r#""resources":["templates"]"#.into()),
        // The same in the InstallPlan's manifests.
        (r#"\"resources\":[\"widgets\"]"#.into(), r#"\"resources\":[\"templates\"]"#.into()),
    ];

    let bundle = SampleBundle::new("widgets");
    let items = items.as_array_mut().unwrap();
    items.retain(|item| item["kind"] != "CatalogSource" && name_of(item) != "default");
    items.sort_by_key(|item| ORDER.iter().position(|kind| item["kind"] == *kind).unwrap_or(ORDER.len()));
    for item in items {
        let mut object: Value = serde_json::from_str(
            &replacements.iter().fold(item.to_string(), |text, (old, new)| text.replace(old, new)),
        )
        .unwrap();
        match object["kind"].as_str().unwrap() {
            "Secret" => {
                (object["data"]["tls.crt"], object["data"]["tls.key"]) =
                    (encode(&certificate).into(), encode(&key).into())
            }
            "Deployment" => as_sample(&mut object["spec"]),
            "ClusterServiceVersion" => {
                as_sample(&mut object["spec"]["install"]["spec"]["deployments"][0]["spec"]);
                object["spec"]["customresourcedefinitions"]["owned"][1]["version"] = "v1alpha1".into();
            }
            "CustomResourceDefinition" => {
                for field in ["names", "versions"] {
                    object["spec"][field] = bundle.crd()["spec"][field].clone();
                }
            }
            _ => {}
        }
        let created = backup::create_as_it_was(cluster, &object).await;
        replacements.push((
            item["metadata"]["uid"].as_str().unwrap().into(),
            created["metadata"]["uid"].as_str().unwrap().into(),
        ));
    }

    until(&cluster.namespaced(kind::DEPLOYMENT, "widgets"), "widgets", PATIENCE, |live| {
        has_condition(live, "Available")
    })
    .await;
    let renamed = bundle.edit_csv(|csv| csv["metadata"]["name"] = "widgets.v1.0.0".into());
    cluster.operator(renamed.edit_deployment(|deployment| deployment["name"] = "widgets".into()), "widgets")
}

/// The snapshot's operator has one port for all its webhooks.
fn as_sample(spec: &mut Value) {
    spec["template"]["spec"]["containers"][0]["args"] = json!(["--admission-port=9443", "--conversion-port=9443"]);
}

/// A CA, a certificate and a SEC1 key in OLM's form, as PEM.
fn certificate(time_left: SignedDuration) -> [String; 3] {
    let end = time::OffsetDateTime::from_unix_timestamp((Timestamp::now() + time_left).as_second()).unwrap();
    let lasting = |mut params: CertificateParams| {
        (params.not_before, params.not_after) = (end - time::Duration::days(730), end);
        params
    };
    let mut ca = lasting(CertificateParams::default());
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "olm-selfsigned-1");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();

    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let hosts = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("widgets-service.widgets{suffix}"));
    let certificate = lasting(CertificateParams::new(hosts).unwrap()).signed_by(&key, &ca).unwrap();
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der()).unwrap();
    let sec1 = pem::encode(&pem::Pem::new("EC PRIVATE KEY", pair.private_key().as_der().unwrap().as_ref()));
    [ca.pem(), certificate.pem(), sec1]
}
