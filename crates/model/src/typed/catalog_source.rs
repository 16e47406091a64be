//! CatalogSources.

use k8s_openapi::jiff::Timestamp;

use super::field::{Items, part};
use super::kinds::kind;

kind! {
    CatalogSource = [CATALOG_SOURCE] {
        source_type: &str = spec.sourceType;
        address: &str = spec.address;
        image: &str = spec.image;
        catalog_dir: &str = spec.grpcPodConfig.extractContent.catalogDir;
        config_map: &str = spec.configMap;
        secrets: Items<'_, &str> = spec.secrets;
        priority: i64 = spec.priority;
        display_name: &str = spec.displayName;
        publisher: &str = spec.publisher;
        registry_poll: &RegistryPoll = spec.updateStrategy.registryPoll;
        /// A state of a gRPC connection, such as `READY`. Empty before the first report.
        state: &str = status.connectionState.lastObservedState;
        last_connect: Option<Timestamp> = status.connectionState.lastConnect;
        last_poll: Option<Timestamp> = status.latestImageRegistryPoll;
        first_read: Option<Timestamp> = status.registryService.createdAt;
        config_map_updated: Option<Timestamp> = status.configMapReference.lastUpdateTime;
        reason: &str = status.reason;
        message: &str = status.message;
    }
}

impl CatalogSource {
    pub const CONNECTING: &str = "CONNECTING";
    pub const READY: &str = "READY";
    pub const FAILING: &str = "TRANSIENT_FAILURE";
}

part! {
    RegistryPoll {
        interval: &str = interval;
    }
}
