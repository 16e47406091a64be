//! Logins that the controller may use for every catalog and bundle: a Secret of a fixed name, as the chart makes it.

use std::path::Path;

use bundle_schema::yaml;
use marline_catalog::Access;
use marline_controller::catalog_store::CLUSTER_PULL_SECRET;
use marline_model::names::SYSTEM_NAMESPACE;
use marline_model::{Kind, Object, secret};
use serde_json::json;

/// The text of a `.dockerconfigjson`.
#[derive(Clone)]
pub struct PullSecret(String);

impl PullSecret {
    /// For clap.
    pub fn read(path: &str) -> Result<Self, String> {
        let text = yaml::read_text(Path::new(path)).map_err(|error| format!("the file {error}"))?;
        let mut access = Access::of_namespace(SYSTEM_NAMESPACE);
        access.add_pull_secret(CLUSTER_PULL_SECRET, text.as_bytes()).map_err(|error| error.to_string())?;
        if !access.has_logins() {
            return Err("the file holds no login, and the controller runs no credential helper; \
                        write one with `podman login --authfile FILE`"
                .into());
        }
        Ok(Self(text))
    }

    pub fn object(&self) -> Object {
        let data = json!({ ".dockerconfigjson": secret::encode(self.0.as_bytes()) });
        let key = Kind::SECRET.key(SYSTEM_NAMESPACE, CLUSTER_PULL_SECRET);
        Object::at(key, json!({ "type": "kubernetes.io/dockerconfigjson", "data": data }))
    }
}
