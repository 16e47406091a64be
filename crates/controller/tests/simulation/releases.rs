//! Releases of the sample operator, each with one thing that makes an upgrade hard.

use std::path::Path;

use bundle_schema::{Bundle, Manifest};
use marline_model::json::Json;
use serde_json::{Value, json};

use crate::kubernetes::BROKEN_IMAGE;

pub const NAMESPACE: &str = "sample";
pub const READ_ONCE: &str = "--read-once";

#[derive(Clone)]
pub struct Sample {
    pub bundle: Bundle,
}

impl Sample {
    /// Each version needs a right that no other has, so that its pods depend on its own RBAC. It is the
    /// harder case for a rotation: two pods that read their certificate once.
    pub fn version(major: u8) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../e2e/sample-operator/bundle");
        let sample = Self { bundle: Bundle::read(&path).unwrap() };
        sample.with_image(&format!("example.com/operators/sample:{major}.0.0")).edit(|csv| {
            csv["metadata"]["name"] = format!("sample-operator.v{major}.0.0").into();
            csv["spec"]["version"] = format!("{major}.0.0").into();
            deployment(csv)["spec"]["replicas"] = 2.into();
            arguments(csv).push(READ_ONCE.into());
            for list in ["permissions", "clusterPermissions"] {
                csv["spec"]["install"]["spec"][list][0]["rules"][0]["resourceNames"] = json!([format!("v{major}")]);
            }
        })
    }

    pub fn name(&self) -> &str {
        self.bundle.csv.metadata.name.as_deref().unwrap()
    }

    pub fn never_ready(self) -> Self {
        self.with_image(BROKEN_IMAGE)
    }

    pub fn with_one_pod(self) -> Self {
        self.edit(|csv| deployment(csv)["spec"]["replicas"] = 1.into())
    }

    pub fn reloading(self) -> Self {
        self.edit(|csv| arguments(csv).retain(|argument| argument != READ_ONCE))
    }

    /// Drops the defaulting webhook, and adds a validating one on a port of its own.
    pub fn with_other_webhooks(self) -> Self {
        self.edit(|csv| {
            let webhooks = &mut csv["spec"]["webhookdefinitions"];
            let mut added = webhooks.find("type", "ValidatingAdmissionWebhook").clone();
            added.extend(&json!({
                "generateName": "audit.sample.example.com", "webhookPath": "/audit",
                "containerPort": 444, "targetPort": 9445,
            }));
            webhooks.list().retain(|webhook| webhook["type"] != "MutatingAdmissionWebhook");
            webhooks.list().push(added);
        })
    }

    pub fn with_other_selector(self) -> Self {
        self.edit(|csv| {
            let (spec, labels) = (&mut deployment(csv)["spec"], json!({ "app.kubernetes.io/name": "sample" }));
            spec["selector"]["matchLabels"] = labels.clone();
            spec["template"]["metadata"]["labels"] = labels;
        })
    }

    pub fn with_renamed_deployment(self) -> Self {
        self.edit(|csv| {
            deployment(csv)["name"] = "manager".into();
            for webhook in csv["spec"]["webhookdefinitions"].list() {
                webhook["deploymentName"] = "manager".into();
            }
        })
    }

    /// Adds `v2` as the storage version, and a field to `v1`.
    pub fn with_other_crd(mut self) -> Self {
        let versions = &mut self.crd().value["spec"]["versions"];
        versions[0]["schema"]["openAPIV3Schema"]["properties"]["note"] = json!({ "type": "string" });
        let mut added = versions[0].clone();
        added["name"] = "v2".into();
        versions[0]["storage"] = false.into();
        versions.list().push(added);
        self.edit(|csv| {
            let owned = csv["spec"]["customresourcedefinitions"]["owned"].list();
            owned.push(json!({ "name": owned[0]["name"], "kind": owned[0]["kind"], "version": "v2" }));
        })
    }

    /// Bundles a ConfigMap whose content differs from version to version.
    pub fn with_settings(mut self) -> Self {
        let data = json!({ self.name(): "on" });
        let value =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" }, "data": data });
        let origin = self.crd().origin.clone();
        self.bundle.manifests.push(Manifest { value, origin });
        self
    }

    fn with_image(self, image: &str) -> Self {
        self.edit(|csv| deployment(csv)["spec"]["template"]["spec"]["containers"][0]["image"] = image.into())
    }

    fn crd(&mut self) -> &mut Manifest {
        self.bundle.manifests.iter_mut().find(|manifest| manifest.kind() == "CustomResourceDefinition").unwrap()
    }

    fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        let mut csv = json!(self.bundle.csv);
        change(&mut csv);
        self.bundle.csv = serde_json::from_value(csv).unwrap();
        self
    }
}

fn arguments(csv: &mut Value) -> &mut Vec<Value> {
    deployment(csv)["spec"]["template"]["spec"]["containers"][0]["args"].list()
}

fn deployment(csv: &mut Value) -> &mut Value {
    &mut csv["spec"]["install"]["spec"]["deployments"][0]
}
