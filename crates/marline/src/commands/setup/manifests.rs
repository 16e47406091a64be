//! The objects that `setup` installs. The files are links to those in `deploy/`, which a packaged crate holds whole.

use anyhow::{Context, Result};
use bundle_schema::yaml;
use marline_model::json::Json;
use marline_model::{Kind, Object};
use serde_json::{Value, json};

const RBAC: &str = include_str!("../../../manifests/rbac.yaml");
const CONTROLLER: &str = include_str!("../../../manifests/controller.yaml");
const DEFAULTS: &str = include_str!("../../../manifests/defaults.yaml");
const KEEP: &str = include_str!("../../../manifests/keep.yaml");

const NEVER_BUNDLED: [Kind; 7] = [
    Kind::ADMISSION_POLICY,
    Kind::ADMISSION_POLICY_BINDING,
    Kind::NAMESPACE,
    Kind::DEPLOYMENT,
    Kind::OPERATOR_GROUP,
    Kind::OLM_CONFIG,
    Kind::CATALOG_SOURCE,
];

pub fn crds() -> Vec<Object> {
    bundle_schema::crds().iter().map(|crd| Object::new(Kind::CRD, json!(crd))).collect()
}

/// marline's namespace, account, pods and Services, each after what it needs.
pub fn own() -> Result<Vec<Object>> {
    Ok([read(RBAC)?, read(CONTROLLER)?].concat())
}

/// The policy that keeps the CRDs and namespaces when marline is removed.
pub fn policy() -> Result<Vec<Object>> {
    read(KEEP)
}

/// What OLM's users expect to find, with another catalog if one is named.
pub fn defaults(catalog: Option<&str>) -> Result<Vec<Object>> {
    let mut objects = read(DEFAULTS)?;
    for source in objects.iter_mut().filter(|object| object.key.kind == Kind::CATALOG_SOURCE) {
        let spec = &mut source.value["spec"];
        if let Some(image) = catalog.filter(|image| spec["image"] != *image) {
            spec["image"] = image.into();
            spec.remove("displayName");
            spec.remove("publisher");
        }
    }
    Ok(objects)
}

/// The controller's container in its Deployment. An admin may have put others beside it.
pub fn container(deployment: &Value) -> &Value {
    deployment["spec"]["template"]["spec"]["containers"].find("name", "marline")
}

fn read(text: &str) -> Result<Vec<Object>> {
    let object = |document: yaml::Document| {
        let name = document.value["kind"].text();
        let kind = NEVER_BUNDLED.into_iter().find(|kind| kind.name == name).or_else(|| Kind::bundled(name));
        let kind = kind.with_context(|| format!("marline's manifests hold the unknown kind {name:?}"))?;
        Ok(Object::new(kind, document.value))
    };
    yaml::parse(text)?.into_iter().map(object).collect()
}
