use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::macros::{kind, objects};
use super::{Embedded, Icon};

kind! {
    /// A catalog of operators.
    pub struct CatalogSource { spec: CatalogSourceSpec, status: CatalogSourceStatus }
    kind = "CatalogSource", version = "v1alpha1", plural = "catalogsources", scope = NamespaceResourceScope
}

objects! {
    /// Where the catalog is.
    pub struct CatalogSourceSpec {
        required {
            /// grpc, configmap or internal.
            source_type: String,
        }
        optional {
            /// The `host:port` of a running registry server.
            address: String,
            /// The ConfigMap that holds the catalog.
            config_map: String,
            description: String,
            display_name: String,
            grpc_pod_config: Option<GrpcPodConfig>,
            icon: Icon,
            /// The catalog's image.
            image: String,
            /// Catalogs with a higher priority are preferred for dependencies.
            priority: i64,
            publisher: String,
            /// Names of pull Secrets.
            secrets: Vec<String>,
            update_strategy: Option<UpdateStrategy>,
        }
    }

    /// Settings for a pod that serves the catalog.
    pub struct GrpcPodConfig {
        optional {
            /// A core/v1 Affinity.
            affinity: Option<Embedded>,
            extract_content: Option<ExtractContentConfig>,
            /// A quantity, such as `100Mi`.
            memory_target: Option<IntOrString>,
            node_selector: BTreeMap<String, String>,
            priority_class_name: Option<String>,
            #[schemars(extend("enum" = ["legacy", "restricted"]))]
            security_context_config: String,
            /// core/v1 Tolerations.
            tolerations: Vec<Embedded>,
        }
    }

    /// Where a file-based catalog lies in its image.
    pub struct ExtractContentConfig {
        required {
            catalog_dir: String,
        }
        optional {
            cache_dir: String,
        }
    }

    /// How new content is found.
    pub struct UpdateStrategy {
        optional {
            registry_poll: Option<RegistryPoll>,
        }
    }

    /// Looks for a new image at intervals.
    pub struct RegistryPoll {
        optional {
            /// A duration, such as `15m`.
            interval: String,
        }
    }

    /// Whether the catalog can be read.
    pub struct CatalogSourceStatus {
        optional {
            #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
            conditions: Vec<Condition>,
            config_map_reference: Option<ConfigMapResourceReference>,
            connection_state: Option<GrpcConnectionState>,
            latest_image_registry_poll: Option<Time>,
            message: String,
            /// The metadata.generation that this status is about.
            observed_generation: i64,
            reason: String,
            registry_service: Option<RegistryServiceStatus>,
        }
    }

    /// The version of the ConfigMap that was read.
    pub struct ConfigMapResourceReference {
        required {
            name: String,
            namespace: String,
        }
        optional {
            last_update_time: Option<Time>,
            resource_version: String,
            uid: String,
        }
    }

    /// The connection to the catalog.
    pub struct GrpcConnectionState {
        required {
            last_observed_state: String,
        }
        optional {
            address: String,
            last_connect: Option<Time>,
        }
    }

    /// The Service in front of the catalog.
    pub struct RegistryServiceStatus {
        optional {
            created_at: Option<Time>,
            port: String,
            protocol: String,
            service_name: String,
            service_namespace: String,
        }
    }
}
