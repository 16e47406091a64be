//! Warnings about pods that cannot be replaced without a gap in their webhooks.

use bundle_schema::Finding;
use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentSpec, WebhookDescription};
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use marline_model::json::Json;
use marline_model::typed::DeploymentSpec;
use serde_json::Value;

use super::admission_rules::{covers, values};
use super::deployments::pod_metadata;
use super::labels;
use super::rule::CsvRule;
use super::view::{admission_webhooks, pod_spec, serving_deployments};

pub const RULES: &[CsvRule] = &[rollout_strategy, room_for_new_pods, readiness, self_interception];

fn rollout_strategy(csv: &ClusterServiceVersion) -> Vec<Finding> {
    serving_deployments(csv)
        .filter(|deployment| DeploymentSpec::of(&deployment.spec).forbids_surge())
        .map(|deployment| {
            let message = "with Recreate or maxSurge: 0 the old pods cannot be drained, so a rollout fails requests";
            Finding::warning("rollout-gap", deployment.field("spec.strategy"), message)
                .fix("use RollingUpdate with a maxSurge of at least 1")
        })
        .collect()
}

fn room_for_new_pods(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let excludes_its_like = |pod: &Value| {
        let mut ports = pod["containers"].items().iter().flat_map(|container| container["ports"].items());
        if !pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].is_zero() {
            Some("affinity")
        } else if pod["hostNetwork"] == true {
            Some("hostNetwork")
        } else {
            ports.any(|port| !port["hostPort"].is_zero()).then_some("containers")
        }
    };
    serving_deployments(csv)
        .filter_map(|deployment| {
            let pod = pod_spec(&deployment);
            let message = "a new pod cannot start on an old one's node, so without a spare node there is no drain";
            let finding = Finding::warning("no-room-to-drain", pod.field(excludes_its_like(&pod)?), message);
            Some(finding.fix("use a preferred anti-affinity, and no host port"))
        })
        .collect()
}

fn readiness(csv: &ClusterServiceVersion) -> Vec<Finding> {
    serving_deployments(csv)
        .map(|deployment| pod_spec(&deployment))
        .filter(|pod| pod.items("containers").all(|container| container["readinessProbe"].is_null()))
        .map(|pod| {
            let message =
                "without a readiness probe, a pod that replaces a lost one gets requests before it can answer";
            Finding::warning("no-readiness-probe", pod.field("containers"), message)
                .fix("add a readinessProbe that passes once the webhook server listens")
        })
        .collect()
}

fn self_interception(csv: &ClusterServiceVersion) -> Vec<Finding> {
    admission_webhooks(csv)
        .filter(|hook| hook.failure_policy != "Ignore")
        .filter_map(|hook| {
            let resource = intercepted(&hook, csv.spec.deployment(&hook.deployment_name)?)?;
            let message =
                format!("the webhook fails closed on its own {resource}, which marline exempts so that it can start");
            let finding = Finding::warning("intercepts-itself", hook.field("rules"), message);
            Some(finding.fix("add an objectSelector that leaves out the operator's own objects"))
        })
        .collect()
}

/// The first of the Deployment's own resources that the webhook would be asked about.
fn intercepted(hook: &WebhookDescription, deployment: &StrategyDeploymentSpec) -> Option<&'static str> {
    let pod_labels = pod_metadata(deployment)?.labels.unwrap_or_default();
    [("", "pods", &pod_labels), ("apps", "replicasets", &pod_labels), ("apps", "deployments", &deployment.label)]
        .into_iter()
        .find(|(group, resource, own_labels)| {
            hook.rules.iter().any(|rule| guards_writes(rule, group, resource))
                && hook
                    .object_selector
                    .as_ref()
                    .is_none_or(|selector| labels::selects(selector, own_labels) == Some(true))
        })
        .map(|(_, resource, _)| resource)
}

fn guards_writes(rule: &RuleWithOperations, group: &str, resource: &str) -> bool {
    values(&rule.operations).iter().any(|operation| matches!(operation.as_str(), "CREATE" | "UPDATE" | "*"))
        && values(&rule.api_groups).iter().any(|listed| listed == group)
        && values(&rule.resources).iter().any(|pattern| covers(pattern, resource))
        && rule.scope.as_deref() != Some("Cluster")
}
