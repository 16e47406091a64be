//! The kinds of object that a bundle may hold. They are matched by kind alone, whatever their `apiVersion`.

/// What is needed to build the API path of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KindInfo {
    pub kind: &'static str,
    /// The `apiVersion` with which marline writes objects of this kind.
    pub api_version: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

pub const CSV: &str = "ClusterServiceVersion";
pub const CRD: &str = "CustomResourceDefinition";

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const CONSOLE: &str = "console.openshift.io/v1";
const MONITORING: &str = "monitoring.coreos.com/v1";

/// Every supported kind.
pub const ALL: &[KindInfo] = &[
    namespaced(CSV, "operators.coreos.com/v1alpha1", "clusterserviceversions"),
    cluster_wide(CRD, "apiextensions.k8s.io/v1", "customresourcedefinitions"),
    namespaced("ConfigMap", "v1", "configmaps"),
    namespaced("Secret", "v1", "secrets"),
    namespaced("Service", "v1", "services"),
    namespaced("ServiceAccount", "v1", "serviceaccounts"),
    namespaced("Role", RBAC, "roles"),
    namespaced("RoleBinding", RBAC, "rolebindings"),
    cluster_wide("ClusterRole", RBAC, "clusterroles"),
    cluster_wide("ClusterRoleBinding", RBAC, "clusterrolebindings"),
    namespaced("NetworkPolicy", "networking.k8s.io/v1", "networkpolicies"),
    namespaced("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets"),
    cluster_wide("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
    namespaced("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers"),
    namespaced("PodMonitor", MONITORING, "podmonitors"),
    namespaced("PrometheusRule", MONITORING, "prometheusrules"),
    namespaced("ServiceMonitor", MONITORING, "servicemonitors"),
    cluster_wide("ConsoleCLIDownload", CONSOLE, "consoleclidownloads"),
    cluster_wide("ConsoleLink", CONSOLE, "consolelinks"),
    cluster_wide("ConsolePlugin", CONSOLE, "consoleplugins"),
    cluster_wide("ConsoleQuickStart", CONSOLE, "consolequickstarts"),
    cluster_wide("ConsoleYAMLSample", CONSOLE, "consoleyamlsamples"),
];

/// The entry for `kind`, if a bundle may hold it.
pub fn lookup(kind: &str) -> Option<&'static KindInfo> {
    ALL.iter().find(|info| info.kind == kind)
}

const fn namespaced(kind: &'static str, api_version: &'static str, plural: &'static str) -> KindInfo {
    KindInfo { kind, api_version, plural, namespaced: true }
}

const fn cluster_wide(kind: &'static str, api_version: &'static str, plural: &'static str) -> KindInfo {
    KindInfo { kind, api_version, plural, namespaced: false }
}
