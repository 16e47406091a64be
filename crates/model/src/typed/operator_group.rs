//! OperatorGroups, their namespaces, and the OLMConfig.

use serde_json::Value;

use super::field::Items;
use super::kinds::kind;
use crate::json::Json;
use crate::{Object, names};

kind! {
    OperatorGroup = [OPERATOR_GROUP] {
        target_namespaces: Items<'_, &str> = spec.targetNamespaces;
        /// It counts only while no namespace is listed.
        selector: &Value = spec.selector;
        service_account: Option<&str> = spec.serviceAccountName;
        /// Its `olm.providedAPIs` is written by hand.
        is_static: bool = spec.staticProvidedAPIs;
        upgrade_strategy: &str = spec.upgradeStrategy;
        reported_namespaces: Items<'_, &str> = status.namespaces;
        reported_account_uid: Option<&str> = status.serviceAccountRef.uid;
    }
}

impl OperatorGroup {
    /// An annotation. With `true`, the Subscriptions of its namespace see only that namespace's catalogs.
    pub const EXCLUDE_GLOBAL_CATALOGS: &str = "olm.operatorframework.io/exclude-global-namespace-resolution";

    pub fn lists_targets(&self) -> bool {
        self.target_namespaces().len() > 0
    }

    pub fn has_selector(&self) -> bool {
        self.selector()["matchLabels"].entries().next().is_some()
            || !self.selector()["matchExpressions"].items().is_empty()
    }

    /// Whether it lists or selects `namespace`. A global one does neither.
    pub fn picks(&self, namespace: &Object) -> bool {
        if self.lists_targets() {
            self.target_namespaces().any(|name| name == namespace.name())
        } else {
            self.has_selector() && self.selector().selects(namespace.labels())
        }
    }

    /// The label that its target namespaces get.
    pub fn target_label(&self) -> String {
        format!("{}{}", names::GROUP_PREFIX, self.uid())
    }

    pub fn excludes_global_catalogs(&self) -> bool {
        self.annotation(Self::EXCLUDE_GLOBAL_CATALOGS) == Some("true")
    }

    pub fn fails_forward(&self) -> bool {
        self.upgrade_strategy() == "TechPreviewUnsafeFailForward"
    }
}

kind! {
    OlmConfig = [OLM_CONFIG] {
        disables_copied_csvs: bool = spec.features.disableCopiedCSVs;
    }
}

kind! {
    /// Only its metadata is cached.
    Namespace = [NAMESPACE] {}
}
