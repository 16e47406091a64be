//! CustomResourceDefinitions. A cached one has no schemas.

use serde_json::Value;

use super::client_config::ClientConfig;
use super::field::{Items, part};
use super::kinds::kind;
use super::meta::Condition;
use crate::{Key, names};

kind! {
    Crd = [CRD] {
        spec: &CrdSpec = spec;
        group: &str = spec.group;
        kind_name: &str = spec.names.kind;
        plural: &str = spec.names.plural;
        versions: Items<'_, &CrdVersion> = spec.versions;
        conversion: &Value = spec.conversion;
        client_config: &ClientConfig = spec.conversion.webhook.clientConfig;
        stored_versions: Items<'_, &str> = status.storedVersions;
    }
}

impl Crd {
    pub fn established(&self) -> &Condition {
        self.condition("Established")
    }

    pub fn names_accepted(&self) -> &Condition {
        self.condition("NamesAccepted")
    }

    /// Whether marline wired in the conversion that it has now.
    pub fn is_wired_by_marline(&self) -> bool {
        let config = self.client_config();
        self.annotation(names::CONVERSION) == Some(&format!("{}/{}", config.service_namespace(), config.service_name()))
    }

    /// Whether an uninstall stopped serving this version, which comes back with the operator.
    pub fn is_switched_off(&self, version: &str) -> bool {
        self.annotation(names::UNSERVED_VERSIONS).is_some_and(|listed| listed.split(',').any(|name| name == version))
    }

    /// Whether the bundle of this CSV wrote it.
    pub fn is_installed_with(&self, csv: &Key) -> bool {
        self.annotation(&names::installed_alongside(csv).0).is_some()
    }
}

part! {
    CrdSpec {
        versions: Items<'_, &CrdVersion> = versions;
        conversion_strategy: &str = conversion.strategy;
        preserves_unknown_fields: bool = preserveUnknownFields;
    }
}

impl CrdSpec {
    pub fn version(&self, name: &str) -> Option<&CrdVersion> {
        self.versions().find(|version| version.name() == name)
    }

    pub fn serves(&self, name: &str) -> bool {
        self.version(name).is_some_and(CrdVersion::is_served)
    }

    pub fn storage_version(&self) -> &str {
        self.versions().find(|version| version.is_storage()).map_or("", CrdVersion::name)
    }

    pub fn has_conversion_webhook(&self) -> bool {
        self.conversion_strategy() == "Webhook"
    }
}

part! {
    CrdVersion {
        name: &str = name;
        is_served: bool = served;
        is_storage: bool = storage;
        /// Null in a cached CRD.
        schema: &Value = schema.openAPIV3Schema;
    }
}
