//! Warnings about pods that cannot be replaced without a gap in their webhooks.

use bundle_schema::Finding;
use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentSpec, WebhookDescription};
use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use marline_model::json::Json;

use super::admission_rules::{covers, values};
use super::deployments::pod_metadata;
use super::labels;
use super::rule::CsvRule;
use super::view::{admission_webhooks, pod_spec, serving_deployments};

pub const RULES: &[CsvRule] = &[rollout_strategy, readiness, self_interception];

fn rollout_strategy(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let stops_all_pods = |deployment: &StrategyDeploymentSpec| {
        let strategy = &deployment.spec["strategy"];
        let unavailable = &strategy["rollingUpdate"]["maxUnavailable"];
        let replicas = deployment.spec["replicas"].as_i64().unwrap_or(1).max(1);
        strategy["type"] == "Recreate"
            || unavailable.text() == "100%"
            || unavailable.as_i64().is_some_and(|pods| pods >= replicas)
    };
    serving_deployments(csv)
        .filter(|deployment| stops_all_pods(deployment))
        .map(|deployment| {
            let message =
                "with Recreate, or maxUnavailable as high as replicas, no pod serves during a rotation or upgrade";
            Finding::warning("rollout-gap", deployment.field("spec.strategy"), message)
                .fix("use RollingUpdate with maxUnavailable: 0")
        })
        .collect()
}

fn readiness(csv: &ClusterServiceVersion) -> Vec<Finding> {
    serving_deployments(csv)
        .map(|deployment| pod_spec(&deployment))
        .filter(|pod| pod.items("containers").all(|container| container["readinessProbe"].is_null()))
        .map(|pod| {
            let message = "without a readiness probe, a new pod gets requests before it can answer them";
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
