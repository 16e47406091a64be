//! `marline render`, and the flags of the commands that need a cluster.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use std::path::Path;
use std::process::{Command, Output};

use bundle_schema::{Bundle, yaml};
use serde_json::{Value, json};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../e2e/sample-operator/bundle");

fn marline(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_marline")).args(arguments).output().unwrap()
}

fn render(path: &str, flags: &[&str]) -> Vec<Value> {
    let output = marline(&[&["render", path, "-n", "ns", "-o", "json"], flags].concat());
    assert!(output.status.success(), "{output:?}");
    let list: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(list["kind"], "List");
    list["items"].as_array().unwrap().clone()
}

/// Renders a file with the sample's CSV, less its conversion and with every install mode, and `others`.
fn render_edited(edit: impl FnOnce(&mut Value), others: &[Value], flags: &[&str]) -> Vec<Value> {
    let mut csv = json!(Bundle::read(Path::new(SAMPLE)).unwrap().csv);
    csv["spec"]["webhookdefinitions"].as_array_mut().unwrap().pop();
    csv["spec"]["installModes"].as_array_mut().unwrap().iter_mut().for_each(|mode| mode["supported"] = true.into());
    edit(&mut csv["spec"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [&[csv], others].concat().iter().map(Value::to_string).collect::<String>()).unwrap();
    render(file.path().to_str().unwrap(), flags)
}

fn first<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn the_sample_renders_in_order_and_alike_in_both_formats() {
    let objects = render(SAMPLE, &[]);
    let order = [
        "Namespace",
        "OperatorGroup",
        "CustomResourceDefinition",
        "ServiceAccount",
        "ClusterServiceVersion",
        "Secret",
        "Service",
        "Deployment",
        "ValidatingWebhookConfiguration",
    ];
    assert!(order.map(|kind| objects.iter().position(|object| object["kind"] == kind).unwrap()).is_sorted());
    assert_eq!(first(&objects, "Secret")["data"], json!({ "tls.crt": "", "tls.key": "" }));

    let service = json!({ "namespace": "ns", "name": "sample-operator-service", "port": 8443, "path": "/convert" });
    assert_eq!(
        first(&objects, "CustomResourceDefinition")["spec"]["conversion"]["webhook"]["clientConfig"]["service"],
        service
    );

    let text = String::from_utf8(marline(&["render", SAMPLE, "-n", "ns"]).stdout).unwrap();
    assert_eq!(yaml::parse(&text).unwrap().into_iter().map(|document| document.value).collect::<Vec<_>>(), objects);
}

#[test]
fn targets_reach_the_pods_the_webhooks_and_the_rbac() {
    let objects = render_edited(|_| {}, &[], &["--target-namespace=b", "--target-namespace=a"]);
    assert_eq!(
        first(&objects, "Deployment")["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"],
        "a,b"
    );
    assert_eq!(
        first(&objects, "MutatingWebhookConfiguration")["webhooks"][0]["namespaceSelector"],
        json!({
            "matchExpressions": [{ "key": "kubernetes.io/metadata.name", "operator": "In", "values": ["a", "b"] }],
        })
    );
    let roles = objects
        .iter()
        .filter(|object| object["kind"] == "Role" && object["rules"][0]["resources"] == json!(["configmaps"]));
    assert_eq!(roles.map(|role| &role["metadata"]["namespace"]).collect::<Vec<_>>(), ["ns", "a", "b"]);
}

#[test]
fn a_mount_in_the_certificates_place_is_replaced_and_one_of_its_name_keeps_its_path() {
    const PATH: &str = "/tmp/k8s-webhook-server/serving-certs";
    for ((name, path), expected) in [(("cert", PATH), PATH), (("webhook-cert", "/certs"), "/certs")] {
        let edit = |spec: &mut Value| {
            let pod = &mut spec["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
            pod["serviceAccountName"].take();
            pod["volumes"] = json!([{ "name": name, "emptyDir": {} }]);
            pod["containers"][0]["volumeMounts"] = json!([{ "name": name, "mountPath": path }]);
        };
        let objects = render_edited(edit, &[], &[]);
        let pod = &first(&objects, "Deployment")["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["volumeMounts"][0], json!({ "name": "webhook-cert", "mountPath": expected }));
        assert_eq!(pod["serviceAccountName"], "default", "OLM names the account that the Secret's Role is bound to");
        let volume = pod["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == "webhook-cert").unwrap();
        assert!(volume["emptyDir"].is_null() && volume["secret"]["secretName"] == "sample-operator-service-cert");
    }
}

#[test]
fn only_a_webhook_that_could_lock_something_out_gets_a_match_condition() {
    let rule = |group: &str, resource: &str| {
        json!({
            "rules": [{
                "apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE"],
            }],
        })
    };
    let with = |mut webhook: Value, field: &str, value: Value| {
        webhook[field] = value;
        webhook
    };
    let cases = [
        (rule("", "pods"), Some("replicaset-controller")),
        (rule("", "pods/*"), Some("system:kube-scheduler")),
        (rule("apps", "replicasets"), Some("deployment-controller")),
        (rule("", "secrets"), Some("sample-operator-service-cert")),
        (rule("coordination.k8s.io", "leases"), Some("system:serviceaccount:marline-system:marline")),
        (rule("", "configmaps"), None),
        (rule("", "pods/exec"), None),
        (with(rule("", "pods"), "failurePolicy", "Ignore".into()), None),
        (with(rule("", "pods"), "objectSelector", json!({ "matchLabels": { "inject": "true" } })), None),
    ];
    for (fields, exempted) in cases {
        let edit = |spec: &mut Value| {
            spec["webhookdefinitions"][0].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone())
        };
        let objects = render_edited(edit, &[], &[]);
        let expression =
            first(&objects, "ValidatingWebhookConfiguration")["webhooks"][0]["matchConditions"][0]["expression"]
                .as_str();
        assert_eq!(expression.is_some(), exempted.is_some(), "{fields}: {expression:?}");
        assert!(expression.zip(exempted).is_none_or(|(expression, name)| expression.contains(name)), "{expression:?}");
    }
}

#[test]
fn a_bundled_private_key_is_not_printed() {
    let data = json!({ "key": "-----BEGIN RSA PRIVATE KEY-----", "other": "a" });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "own" }, "stringData": data });
    assert_eq!(first(&render_edited(|_| {}, &[secret], &[]), "Secret")["data"], json!({ "key": "", "other": "YQ==" }));
}

#[test]
fn misuse_exits_2_and_an_error_1_and_both_name_the_fix() {
    let cases: [(&[&str], i32, &str); 6] = [
        (&["render", SAMPLE, "-n", "Not_Legal"], 2, "lower-case"),
        (&["controller", "--settle=soon"], 2, "such as 60s"),
        (&["controller", "--cert-validity=60s"], 2, "lower --settle"),
        (&["render", SAMPLE, "-n", "ns", "--target-namespace=a"], 1, "SingleNamespace InstallModeType not supported"),
        (&["render", "absent", "-n", "ns"], 1, "absent"),
        (&["install", SAMPLE, "--kubeconfig=absent"], 1, "cannot read absent"),
    ];
    for (arguments, code, text) in cases {
        let output = marline(arguments);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(code), &b""[..]), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(text), "{output:?}");
    }
}
