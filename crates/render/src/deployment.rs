//! An operator's Deployment: the author's spec, with what OLM adds to it.

use bundle_schema::api::StrategyDeploymentSpec;
use marline_model::json::{self, Json};
use marline_model::{Kind, Object, names};
use marline_pki::store::{CERTIFICATE, KEY};
use serde_json::{Value, json};

use crate::subscription_config::{self, replace_by_name};
use crate::{Backend, Release};

/// Volume, mount path, and the stem of the file names in it.
pub(crate) const CERTIFICATE_MOUNTS: [(&str, &str, &str); 2] = [
    ("apiservice-cert", "/apiserver.local.config/certificates", "apiserver"),
    (names::CERTIFICATE_VOLUME, "/tmp/k8s-webhook-server/serving-certs", "tls"),
];

/// The CA's hash is left out, so that the hashes here change with the release and not with a rotation.
pub fn render(release: &Release, deployment: &StrategyDeploymentSpec) -> Object {
    let mut spec = deployment.spec.clone();
    json::drop_nulls(&mut spec);
    spec["revisionHistoryLimit"] = 1.into();

    let template = &mut spec["template"];
    template["metadata"]["annotations"].extend(&names::without_own_keys(&release.annotations()));
    if let Some(backend) = Backend::of(release, deployment) {
        mount_certificate(&mut template["spec"], &names::secret(&backend.service_name));
        template["spec"]["serviceAccountName"] = backend.template().service_account().into();
    }
    let config_annotations = subscription_config::apply(&release.config, template);
    for container in template["spec"]["containers"].list() {
        replace_by_name(&mut container["env"], json!({ "name": names::CONDITION_VARIABLE, "value": release.name() }));
    }
    drop_repeated_items(&mut template["spec"]);

    let mut metadata = json!({ "labels": deployment.label, "annotations": config_annotations });
    metadata["labels"][names::DEPLOYMENT_HASH] = names::digest(&spec).into();
    metadata["annotations"][names::RELEASE] = metadata["labels"][names::DEPLOYMENT_HASH].clone();
    let body = json!({ "metadata": metadata, "spec": spec });
    release.owner.own(Kind::DEPLOYMENT.key(release.namespace(), &deployment.name), body)
}

fn mount_certificate(pod: &mut Value, secret: &str) {
    for (name, path, stem) in CERTIFICATE_MOUNTS {
        let items = json!([{
            "key": CERTIFICATE, "path": format!("{stem}.crt"),
        }, { "key": KEY, "path": format!("{stem}.key") }]);
        replace_by_name(
            &mut pod["volumes"],
            json!({ "name": name, "secret": { "secretName": secret, "items": items } }),
        );
        for container in pod["containers"].list() {
            let mounts = container["volumeMounts"].list();
            let mount = json!({ "name": name, "mountPath": path });
            match mounts.iter_mut().find(|other| other["name"] == name || other["mountPath"] == path) {
                Some(own) if own["name"] == name => {}
                Some(other) => *other = mount,
                None => mounts.push(mount),
            }
        }
    }
}

/// A create accepts a repeated variable or port, and an apply does not. The kubelet lets the last variable win.
fn drop_repeated_items(pod: &mut Value) {
    fn keep_last(list: Option<&mut Value>, key: impl Fn(&Value) -> Value) {
        if let Some(Value::Array(items)) = list {
            let mut seen = std::collections::HashSet::new();
            items.reverse();
            items.retain(|item| seen.insert(key(item)));
            items.reverse();
        }
    }
    keep_last(pod.get_mut("imagePullSecrets"), |secret| secret["name"].clone());
    for list in ["containers", "initContainers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            keep_last(container.get_mut("env"), |variable| variable["name"].clone());
            keep_last(container.get_mut("ports"), |port| {
                json!([port["containerPort"], port["protocol"].as_str().unwrap_or("TCP")])
            });
        }
    }
}
