//! Puts a cluster into the state that OLM leaves one in.

use std::path::Path;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use e2e::{Cluster, Installed, Kind, Objects, PATIENCE, SampleBundle, eventually, has_condition, kind};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::backup;
use crate::olm_objects::{self, Install};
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

/// The sample operator `name`, in the namespace of that name, with a certificate that ends after `time_left`.
pub async fn install<'a>(cluster: &'a Cluster, name: &str, time_left: SignedDuration) -> Installed<'a> {
    // As after a time under marline. OLM copies all of a CSV's annotations into the pod template.
    let annotate = |csv: &mut Value| csv["metadata"]["annotations"]["marline/restart-on-rotation"] = "false".into();
    let operator = cluster.operator(SampleBundle::new(name).edit_csv(annotate), name);
    let [ca, certificate, key] = certificate(&format!("{}.{name}", operator.service_name()), time_left);
    let install = Install {
        csv: operator.bundle.csv(),
        crd: operator.bundle.crd(),
        namespace: name,
        secret: json!({ "olmCAKey": encode(&ca), "tls.crt": encode(&certificate), "tls.key": encode(&key) }),
        ca_hash: format!("{:x}", Sha256::digest(&ca)),
    };
    let mut uids = backup::Replacements::default();
    for (manager, object) in install.objects().into_iter().chain([install.copy_in("default")]) {
        let created = create_as(cluster, manager, uids.applied_to(&object)).await;
        uids.add_uid(&object, &created);
    }
    is_available(&operator).await;
    operator
}

/// The API server works out which fields the write sets, and `manager` is then named as their owner.
async fn create_as(cluster: &Cluster, manager: &str, mut object: Value) -> Value {
    backup::create(cluster, &object).await;
    let mut live = backup::objects_of(cluster, &object).get(name_of(&object)).await.unwrap();
    let mut managers = live["metadata"]["managedFields"].take();
    for entry in managers.as_array_mut().into_iter().flatten().filter(|entry| entry["manager"] == "e2e") {
        entry["manager"] = manager.into();
        entry["operation"] = if manager == olm_objects::OLM_APPLY { "Apply" } else { "Update" }.into();
    }
    if object["kind"] == "ClusterServiceVersion" {
        managers.as_array_mut().unwrap().push(json!({
            "manager": manager, "operation": "Update", "subresource": "status", "apiVersion": object["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": { "f:status": { "f:phase": {} } },
        }));
    }
    object["metadata"]["managedFields"] = managers;
    backup::create_as_it_was(cluster, &object).await
}

async fn is_available(operator: &Installed<'_>) {
    let is_available = async || operator.deployment().await.is_ok_and(|live| has_condition(&live, "Available"));
    eventually("OLM's pods", PATIENCE, is_available).await;
}

/// Starts a Deployment by which marline sees that OLM runs.
pub async fn start_olm(cluster: &Cluster) {
    cluster.create_namespace("olm").await.unwrap();
    let labels = json!({ "app": "olm-operator" });
    let pod = json!({ "containers": [{ "name": "olm", "image": "example.com/olm" }] });
    let spec =
        json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let deployments = cluster.namespaced(kind::DEPLOYMENT, "olm");
    deployments.create(&json!({ "metadata": { "name": "olm-operator" }, "spec": spec })).await.unwrap();
    until(&deployments, "olm-operator", PATIENCE, |live| live["status"]["readyReplicas"] == 1).await;
}

/// Creates OLM's account and its rights, and an unpack Job. Returns where each is, and its name.
pub async fn add_the_rest_of_olm(cluster: &Cluster) -> Vec<(Objects, String)> {
    let (account, digest) = ("olm-operator-serviceaccount", "a1f".repeat(21));
    cluster.apply(&core_object("ServiceAccount", "olm", account)).await.unwrap();
    let role = "system:controller:operator-lifecycle-manager";
    grant(cluster, ("olm", account), None, role, &json!([])).await;

    let bundle = cluster.apply(&core_object("ConfigMap", "olm", &digest)).await.unwrap();
    let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": digest, "uid": bundle["metadata"]["uid"] });
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "extract", "image": "example.com/opm" }] });
    let job = json!({
        "metadata": { "name": digest, "ownerReferences": [owner] },
        "spec": { "suspend": true, "template": { "spec": pod } },
    });
    let jobs = cluster.namespaced(Kind::new("batch/v1", "jobs"), "olm");
    jobs.create(&job).await.unwrap();
    vec![
        (cluster.namespaced(kind::DEPLOYMENT, "olm"), "olm-operator".into()),
        (cluster.namespaced(kind::SERVICE_ACCOUNT, "olm"), account.into()),
        (cluster.all(kind::CLUSTER_ROLE), role.into()),
        (cluster.all(kind::CLUSTER_ROLE_BINDING), role.into()),
        (jobs, digest),
    ]
}

/// The snapshot of a real OLM beside the corpus. Its operator gets the sample's API and image, so that its pods answer.
pub async fn load_snapshot(cluster: &Cluster, time_left: SignedDuration) -> Installed<'_> {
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
    let [ca, certificate, key] = certificate("widgets-service.widgets", time_left);
    let mut replacements = backup::Replacements(vec![
        (secret["data"]["olmCAKey"].to_string(), json!(encode(&ca)).to_string()),
        (secret["metadata"]["annotations"]["olmcahash"].to_string(), format!("\"{:x}\"", Sha256::digest(&ca))),
        (r#""resources":["widgets"]"#.into(), r#""resources":["templates"]"#.into()),
        // The same in the InstallPlan's manifests.
        (r#"\"resources\":[\"widgets\"]"#.into(), r#"\"resources\":[\"templates\"]"#.into()),
    ]);

    let bundle = SampleBundle::new("widgets");
    let items = items.as_array_mut().unwrap();
    items.retain(|item| item["kind"] != "CatalogSource" && name_of(item) != "default");
    items.sort_by_key(|item| ORDER.iter().position(|kind| item["kind"] == *kind).unwrap_or(ORDER.len()));
    for item in items {
        let mut object = replacements.applied_to(item);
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
        replacements.add_uid(item, &created);
    }

    let renamed = bundle.edit_csv(|csv| csv["metadata"]["name"] = "widgets.v1.0.0".into());
    let operator =
        cluster.operator(renamed.edit_deployment(|deployment| deployment["name"] = "widgets".into()), "widgets");
    is_available(&operator).await;
    operator
}

/// The snapshot's operator has one port for all its webhooks.
fn as_sample(spec: &mut Value) {
    spec["template"]["spec"]["containers"][0]["args"] = json!(["--admission-port=9443", "--conversion-port=9443"]);
}

/// A CA, a certificate and a SEC1 key in OLM's form, as PEM.
fn certificate(host: &str, time_left: SignedDuration) -> [String; 3] {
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
    let hosts = ["", ".svc", ".svc.cluster.local"].map(|suffix| format!("{host}{suffix}"));
    let certificate = lasting(CertificateParams::new(hosts).unwrap()).signed_by(&key, &ca).unwrap();
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der()).unwrap();
    let sec1 = pem::encode(&pem::Pem::new("EC PRIVATE KEY", pair.private_key().as_der().unwrap().as_ref()));
    [ca.pem(), certificate.pem(), sec1]
}
