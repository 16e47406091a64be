//! Installs the sample operator without marline, so that the harness can be tested by itself.

use std::time::Duration;

use anyhow::ensure;
use e2e::{Cluster, SampleBundle, ServingCert, eventually, kind};
use serde_json::{Value, json};

pub const PATIENCE: Duration = Duration::from_secs(30);

/// The namespace and every object in it have this name.
pub const NAME: &str = "sample-operator";

pub async fn install(cluster: &Cluster) -> SampleBundle {
    let bundle =
        SampleBundle::new("sample").with_aggregated_api().reading_once().argument("--shutdown-delay=1s").replicas(2);
    let cert = ServingCert::issue(&format!("{NAME}.{NAME}.svc")).unwrap();
    cluster.create_namespace(NAME).await.unwrap();

    let workload = [crd(&bundle, &cert), secret(&cert), service(), deployment(&bundle)];
    for manifest in rbac(&bundle).iter().chain(&workload) {
        cluster.apply(manifest).await.unwrap();
    }
    rolled_out(cluster).await;

    let webhooks = &bundle.csv()["spec"]["webhookdefinitions"];
    for manifest in [
        admission("ValidatingWebhookConfiguration", &webhooks[0], &cert),
        admission("MutatingWebhookConfiguration", &webhooks[1], &cert),
        api_service(&cert),
    ] {
        cluster.apply(&manifest).await.unwrap();
    }
    bundle
}

/// Waits until the Deployment's two newest pods are ready and no other is left, and returns them.
pub async fn rolled_out(cluster: &Cluster) -> Vec<Value> {
    eventually("the rollout to finish", PATIENCE, async || {
        let deployment = cluster.namespaced(kind::DEPLOYMENT, NAME).get(NAME).await?;
        let status = &deployment["status"];
        ensure!(status["observedGeneration"] == deployment["metadata"]["generation"], "it has not begun");
        ensure!(["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == 2), "{status}");
        let pods = cluster.namespaced(kind::POD, NAME).list().await?;
        ensure!(pods.len() == 2, "an old pod is still terminating");
        Ok(pods)
    })
    .await
}

fn manifest(api_version: &str, kind: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"] = json!({"name": NAME, "namespace": NAME});
    body
}

fn rbac(bundle: &SampleBundle) -> [Value; 3] {
    let rules = &bundle.csv()["spec"]["install"]["spec"]["clusterPermissions"][0]["rules"];
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAME}],
    });
    [
        manifest("v1", "ServiceAccount", json!({})),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", json!({"rules": rules})),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", binding),
    ]
}

fn secret(cert: &ServingCert) -> Value {
    manifest("v1", "Secret", json!({"stringData": {"tls.crt": cert.cert, "tls.key": cert.key}}))
}

fn service() -> Value {
    let ports = json!([
        {"name": "admission", "port": 443, "targetPort": 9443},
        {"name": "conversion", "port": 8443, "targetPort": "conversion"},
        {"name": "api", "port": 6443},
    ]);
    manifest("v1", "Service", json!({"spec": {"selector": {"app": NAME}, "ports": ports}}))
}

fn deployment(bundle: &SampleBundle) -> Value {
    let mut spec = bundle.csv()["spec"]["install"]["spec"]["deployments"][0]["spec"].clone();
    let pod = &mut spec["template"]["spec"];
    let renamed = json!([{"key": "tls.crt", "path": "apiserver.crt"}, {"key": "tls.key", "path": "apiserver.key"}]);
    pod["volumes"] = json!([
        {"name": "webhook-cert", "secret": {"secretName": NAME}},
        {"name": "apiservice-cert", "secret": {"secretName": NAME, "items": renamed}},
    ]);
    pod["containers"][0]["volumeMounts"] = json!([
        {"name": "webhook-cert", "mountPath": "/tmp/k8s-webhook-server/serving-certs"},
        {"name": "apiservice-cert", "mountPath": "/apiserver.local.config/certificates"},
    ]);
    manifest("apps/v1", "Deployment", json!({"spec": spec}))
}

fn client_config(webhook: &Value, cert: &ServingCert) -> Value {
    json!({
        "caBundle": cert.ca_bundle(),
        "service": {"namespace": NAME, "name": NAME, "port": webhook["containerPort"], "path": webhook["webhookPath"]},
    })
}

fn crd(bundle: &SampleBundle, cert: &ServingCert) -> Value {
    let client_config = client_config(&bundle.csv()["spec"]["webhookdefinitions"][2], cert);
    let mut crd = bundle.crd().clone();
    crd["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}});
    crd
}

fn admission(kind: &str, definition: &Value, cert: &ServingCert) -> Value {
    let webhook = json!({
        "name": definition["generateName"],
        "rules": definition["rules"],
        "clientConfig": client_config(definition, cert),
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    manifest("admissionregistration.k8s.io/v1", kind, json!({"webhooks": [webhook]}))
}

fn api_service(cert: &ServingCert) -> Value {
    json!({
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": "v1.reports.sample.example.com"},
        "spec": {
            "group": "reports.sample.example.com",
            "version": "v1",
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
            "caBundle": cert.ca_bundle(),
            "service": {"namespace": NAME, "name": NAME, "port": 6443},
        },
    })
}
