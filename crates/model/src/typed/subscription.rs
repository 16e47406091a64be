//! Subscriptions.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::field::{Items, part};
use super::kinds::kind;
use crate::{Key, Kind, Object};

kind! {
    Subscription = [SUBSCRIPTION] {
        package: &str = spec.name;
        channel: Option<&str> = spec.channel;
        source: &str = spec.source;
        source_namespace: Option<&str> = spec.sourceNamespace;
        starting_csv: &str = spec.startingCSV;
        approval: Option<&str> = spec.installPlanApproval;
        config: &Value = spec.config;
        state: &str = status.state;
        installed_csv: Option<&str> = status.installedCSV;
        /// The CSV that it has, or is moving to.
        current_csv: Option<&str> = status.currentCSV;
        install_plan_name: Option<&str> = status.installPlanRef.name;
        install_plan_uid: &str = status.installPlanRef.uid;
        install_plan_generation: i64 = status.installPlanGeneration;
        catalog_health: Items<'_, &CatalogHealth> = status.catalogHealth;
    }
}

impl Subscription {
    /// The state of one whose CSV is the last that it has been offered.
    pub const AT_LATEST: &str = "AtLatestKnown";

    pub fn is_manual(&self) -> bool {
        self.approval() == Some("Manual")
    }

    pub fn catalog(&self) -> Key {
        Kind::CATALOG_SOURCE.key(self.source_namespace().unwrap_or(self.namespace()), self.source())
    }

    /// Whether it has installed `csv`, or is moving to it.
    pub fn follows(&self, csv: &Object) -> bool {
        [self.installed_csv(), self.current_csv()].contains(&Some(csv.name()))
    }
}

part! {
    CatalogHealth {
        source_uid: &str = catalogSourceRef.uid;
        is_healthy: bool = healthy;
        last_updated: Option<Timestamp> = lastUpdated;
    }
}
