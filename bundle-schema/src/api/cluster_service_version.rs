use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::macros::{kind, objects};
use super::{
    ApiServiceDefinitions, ClusterServiceVersionStatus, CustomResourceDefinitions, Embedded, GroupVersionKind,
    WebhookDescription,
};

kind! {
    /// One version of an operator: what to run, what it may do, and which APIs and webhooks it serves.
    pub struct ClusterServiceVersion { spec: ClusterServiceVersionSpec, status: ClusterServiceVersionStatus }
    kind = "ClusterServiceVersion", version = "v1alpha1", plural = "clusterserviceversions",
    scope = NamespaceResourceScope
}

objects! {
    /// How to install an operator, and how to present it.
    pub struct ClusterServiceVersionSpec {
        required {
            /// The operator's name for people.
            display_name: String,
            install: NamedInstallStrategy,
        }
        optional {
            annotations: BTreeMap<String, String>,
            apiservicedefinitions: ApiServiceDefinitions,
            cleanup: CleanupSpec,
            customresourcedefinitions: CustomResourceDefinitions,
            /// What the operator does, in Markdown.
            description: String,
            icon: Vec<Icon>,
            /// The kinds of OperatorGroup that the operator can run in.
            install_modes: Vec<InstallMode>,
            keywords: Vec<String>,
            labels: BTreeMap<String, String>,
            links: Vec<AppLink>,
            maintainers: Vec<Maintainer>,
            maturity: String,
            /// The oldest Kubernetes version that the operator runs on.
            min_kube_version: String,
            /// Built-in APIs that the cluster must serve.
            #[serde(rename = "nativeAPIs")]
            native_apis: Vec<GroupVersionKind>,
            provider: AppLink,
            related_images: Vec<RelatedImage>,
            /// Tells apart several builds of one version.
            #[schemars(length(max = 20), extend("x-kubernetes-validations" = [
                {
                    "rule": r"self.matches('^[0-9A-Za-z-]+(\\.[0-9A-Za-z-]+)*$')",
                    "message": "must be dot-separated identifiers of letters, digits and hyphens",
                },
                {
                    "rule": "!self.split('.').exists(x, x.matches('^0[0-9]+$'))",
                    "message": "a numeric identifier must not start with 0",
                },
            ]))]
            release: String,
            /// The name of the ClusterServiceVersion that this one upgrades.
            replaces: String,
            selector: Option<LabelSelector>,
            /// Names of ClusterServiceVersions that an upgrade may pass over.
            skips: Vec<String>,
            /// The operator's semantic version.
            version: String,
            /// The admission and conversion webhooks that the operator serves.
            webhookdefinitions: Vec<WebhookDescription>,
        }
    }

    /// What to create for the operator.
    pub struct NamedInstallStrategy {
        required {
            /// Always `deployment`.
            strategy: String,
        }
        optional {
            spec: StrategyDetailsDeployment,
        }
    }

    /// The operator's Deployments and the permissions of their accounts.
    pub struct StrategyDetailsDeployment {
        required {
            deployments: Vec<StrategyDeploymentSpec>,
        }
        optional {
            /// Permissions in the whole cluster.
            cluster_permissions: Vec<StrategyDeploymentPermissions>,
            /// Permissions in the operator's own and target namespaces.
            permissions: Vec<StrategyDeploymentPermissions>,
        }
    }

    /// One Deployment of the operator.
    pub struct StrategyDeploymentSpec {
        required {
            name: String,
            /// An apps/v1 DeploymentSpec, which reaches the API server as written.
            #[schemars(with = "Embedded")]
            spec: serde_json::Value,
        }
        optional {
            /// Labels for the Deployment itself.
            label: BTreeMap<String, String>,
        }
    }

    /// The RBAC rules that one ServiceAccount needs.
    pub struct StrategyDeploymentPermissions {
        required {
            rules: Vec<PolicyRule>,
            service_account_name: String,
        }
    }

    /// Whether the operator can run in one kind of OperatorGroup.
    pub struct InstallMode {
        required {
            supported: bool,
            /// OwnNamespace, SingleNamespace, MultiNamespace or AllNamespaces.
            #[serde(rename = "type")]
            type_: String,
        }
    }

    /// Accepted for compatibility; it has no effect.
    pub struct CleanupSpec {
        required {
            enabled: bool,
        }
    }

    /// An image for user interfaces.
    pub struct Icon {
        required {
            base64data: String,
            mediatype: String,
        }
    }

    /// A named web address.
    pub struct AppLink {
        optional {
            name: String,
            url: String,
        }
    }

    /// Who looks after the operator.
    pub struct Maintainer {
        optional {
            email: String,
            name: String,
        }
    }

    /// A container image that the operator uses.
    pub struct RelatedImage {
        required {
            image: String,
            name: String,
        }
    }
}

impl InstallMode {
    pub const OWN_NAMESPACE: &str = "OwnNamespace";
    pub const SINGLE_NAMESPACE: &str = "SingleNamespace";
    pub const MULTI_NAMESPACE: &str = "MultiNamespace";
    pub const ALL_NAMESPACES: &str = "AllNamespaces";
}

impl ClusterServiceVersionSpec {
    /// The Deployment of that name in the install strategy.
    pub fn deployment(&self, name: &str) -> Option<&StrategyDeploymentSpec> {
        self.install.spec.deployments.iter().find(|deployment| deployment.name == name)
    }

    /// Whether an install mode, such as [`InstallMode::ALL_NAMESPACES`], is listed as supported.
    pub fn supports(&self, mode: &str) -> bool {
        self.install_modes.iter().any(|listed| listed.supported && listed.type_ == mode)
    }
}
