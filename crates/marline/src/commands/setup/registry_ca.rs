//! Private CAs for the controller: a ConfigMap, mounted as the chart mounts it.

use std::path::Path;

use bundle_schema::yaml;
use marline_model::json::Json;
use marline_model::names::SYSTEM_NAMESPACE;
use marline_model::{Kind, Object};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const FLAG: &str = "--registry-ca=/etc/marline/ca/ca.crt";
const CONFIG_MAP: &str = "marline-registry-ca";
/// On the pod template. The file is read at start, so a change must replace the pods.
const DIGEST: &str = "marline/registry-ca";

/// The text of a PEM file.
#[derive(Clone)]
pub struct RegistryCa(String);

impl RegistryCa {
    /// For clap.
    pub fn read(path: &str) -> Result<Self, String> {
        let text = yaml::read_text(Path::new(path)).map_err(|error| format!("the file {error}"))?;
        if text.contains("PRIVATE KEY") {
            return Err("the file holds a private key, which has no place in a ConfigMap; take it out".into());
        }
        match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(Self(text)),
            _ => Err("expected a file of PEM certificates".into()),
        }
    }

    pub fn digest(&self) -> String {
        format!("{:x}", Sha256::digest(&self.0))
    }

    pub fn config_map(&self) -> Object {
        Object::at(Kind::CONFIG_MAP.key(SYSTEM_NAMESPACE, CONFIG_MAP), json!({ "data": { "ca.crt": self.0 } }))
    }
}

/// The digest of the CAs that a Deployment mounts, if any.
pub fn mounted(deployment: &Value) -> Option<&str> {
    deployment["spec"]["template"]["metadata"]["annotations"][DIGEST].as_str()
}

pub fn mount(deployment: &mut Value, digest: &str) {
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["annotations"][DIGEST] = digest.into();
    template["spec"]["volumes"].list().push(json!({ "name": "registry-ca", "configMap": { "name": CONFIG_MAP } }));
    let container = &mut template["spec"]["containers"][0];
    let mount = json!({ "name": "registry-ca", "mountPath": "/etc/marline/ca", "readOnly": true });
    container["volumeMounts"].list().push(mount);
    container["args"].list().push(FLAG.into());
}
