//! A webhook's name, address and settings.

use std::collections::HashMap;

use bundle_schema::Finding;
use bundle_schema::api::{ClusterServiceVersion, WebhookDescription, WebhookType};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use marline_model::json::Json;

use super::labels;
use super::names::{DNS_1035_LABEL, LABEL_VALUE, PORT_NAME, SUBDOMAIN, WEBHOOK_NAME, one_of};
use super::rule::CsvRule;
use super::view::{At, admission_webhooks, each, repeats, webhooks};

pub const RULES: &[CsvRule] = &[names, deployments, paths, ports, shared_ports, review_versions, admission_settings];

fn names(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut findings: Vec<_> = admission_webhooks(csv)
        .filter_map(|hook| {
            let (field, name) = (hook.field("generateName"), &hook.generate_name);
            WEBHOOK_NAME.check("invalid-webhook-name", &field, name, "webhook name").or_else(|| {
                (!(LABEL_VALUE.accepts)(name)).then(|| {
                    Finding::warning(
                        "long-webhook-name",
                        field,
                        "the name is too long for a label, so OLM would refuse it",
                    )
                    .fix("shorten it to 63 characters")
                })
            })
        })
        .collect();
    findings.extend(repeats(webhooks(csv), |hook| &hook.value.generate_name).map(|hook| {
        let message = format!("another webhook is named {:?}", hook.generate_name);
        Finding::error("duplicate-webhook", hook.field("generateName"), message).fix("give each webhook its own name")
    }));
    findings
}

fn deployments(csv: &ClusterServiceVersion) -> Vec<Finding> {
    webhooks(csv)
        .filter_map(|hook| known_deployment(csv, hook.field("deploymentName"), &hook.deployment_name))
        .collect()
}

pub fn known_deployment(csv: &ClusterServiceVersion, field: String, name: &str) -> Option<Finding> {
    csv.spec.deployment(name).is_none().then(|| {
        let known: Vec<_> = csv.spec.install.spec.deployments.iter().map(|deployment| &deployment.name).collect();
        Finding::error("unknown-deployment", field, format!("no Deployment is named {name:?}"))
            .fix(format!("use a name from spec.install.spec.deployments: {known:?}"))
    })
}

fn paths(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let is_valid = |path: &str| {
        let segments = path.strip_prefix('/').map(|rest| rest.strip_suffix('/').unwrap_or(rest));
        matches!(path, "" | "/") || segments.is_some_and(|segments| segments.split('/').all(SUBDOMAIN.accepts))
    };
    webhooks(csv)
        .filter(|hook| !is_valid(&hook.webhook_path))
        .map(|hook| {
            Finding::error(
                "invalid-path",
                hook.field("webhookPath"),
                format!("{:?} is not a valid path", hook.webhook_path),
            )
            .fix("start with '/', and make each segment of lower-case letters, digits, and inner '-' and '.'")
        })
        .collect()
}

fn ports(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let check = |hook: At<WebhookDescription>| {
        let field = hook.field("targetPort");
        let target = match &hook.target_port {
            Some(IntOrString::Int(number)) => port_number(field, *number),
            Some(IntOrString::String(name)) if !name.is_empty() => {
                PORT_NAME.check("invalid-port", &field, name, "port name").or_else(|| declared_port(csv, &hook, name))
            }
            _ => None,
        };
        [port_number(hook.field("containerPort"), hook.container_port), target]
    };
    webhooks(csv).flat_map(check).flatten().collect()
}

/// 0 passes, because it stands for the default.
pub fn port_number(field: String, number: i32) -> Option<Finding> {
    u16::try_from(number).is_err().then(|| {
        Finding::error("invalid-port", field, format!("{number} is not a port")).fix("use a number from 1 to 65535")
    })
}

fn declared_port(csv: &ClusterServiceVersion, hook: &At<WebhookDescription>, name: &str) -> Option<Finding> {
    let pod = &csv.spec.deployment(&hook.deployment_name)?.spec["template"]["spec"];
    let containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
    let is_declared = containers.flat_map(|container| container["ports"].items()).any(|port| port["name"] == name);
    (!is_declared).then(|| {
        let message = format!("no container declares a port named {name:?}, so no request would arrive");
        Finding::warning("undeclared-port", hook.field("targetPort"), message)
            .fix("name the container's port, or use its number")
    })
}

fn shared_ports(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut targets = HashMap::new();
    webhooks(csv)
        .filter(|hook| {
            let first = targets.entry((&hook.value.deployment_name, hook.port())).or_insert_with(|| hook.pod_port());
            *first != hook.pod_port()
        })
        .map(|hook| {
            let message =
                format!("another webhook sends port {} of the same Service to another targetPort", hook.port());
            Finding::error("port-conflict", hook.field("targetPort"), message)
                .fix("give each targetPort its own containerPort")
        })
        .collect()
}

fn review_versions(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let code = "invalid-review-versions";
    let mut findings = Vec::new();
    for hook in webhooks(csv) {
        let field = hook.field("admissionReviewVersions");
        let versions = || each(&hook.value.admission_review_versions, field.clone());
        findings
            .extend(versions().filter_map(|version| DNS_1035_LABEL.check(code, &version.path, &version, "version")));
        findings.extend(repeats(versions(), |version| version.value).map(|version| {
            Finding::error(code, version.path, format!("{:?} is listed twice", version.value)).fix("list it once")
        }));
        if !versions().any(|version| matches!(version.as_str(), "v1" | "v1beta1")) {
            findings.push(Finding::error(code, &field, "no version that the API server knows is listed").fix("add v1"));
        }
    }
    findings
}

fn admission_settings(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut findings = Vec::new();
    for hook in admission_webhooks(csv) {
        let policy = |key, value: &str, allowed| {
            one_of("invalid-policy", hook.field(key), value, allowed).filter(|_| !value.is_empty())
        };
        findings.extend(one_of(
            "invalid-side-effects",
            hook.field("sideEffects"),
            &hook.side_effects,
            &["None", "NoneOnDryRun"],
        ));
        findings.extend(policy("failurePolicy", &hook.failure_policy, &["Fail", "Ignore"]));
        findings.extend(policy("matchPolicy", &hook.match_policy, &["Equivalent", "Exact"]));
        if hook.type_ == WebhookType::MutatingAdmissionWebhook {
            findings.extend(policy("reinvocationPolicy", &hook.reinvocation_policy, &["Never", "IfNeeded"]));
        }
        if let Some(seconds) = hook.timeout_seconds.filter(|seconds| !(1..=30).contains(seconds)) {
            let message = format!("a timeout of {seconds} seconds is not allowed");
            findings.push(Finding::error("invalid-timeout", hook.field("timeoutSeconds"), message).fix("use 1 to 30"));
        }
        if let Some(selector) = &hook.object_selector {
            findings.extend(labels::check_selector(selector, &hook.field("objectSelector")));
        }
    }
    findings
}
