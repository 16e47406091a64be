//! What the API server would refuse in a Deployment or its Service.

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentSpec};
use bundle_schema::{Finding, conform};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use marline_model::json::Json;
use marline_model::names::service;
use serde::Deserialize;

use super::labels;
use super::names::{DNS_1035_LABEL, DNS_LABEL, SUBDOMAIN, one_of};
use super::rule::CsvRule;
use super::view::{At, deployments, pod_spec, repeats, serves, serving_deployments};
use crate::deployment::CERTIFICATE_MOUNTS;

pub const RULES: &[CsvRule] = &[names, types, metadata, selectors, pods, mounts, services];

const INVALID: &str = "invalid-deployment";

/// `None` where the metadata has a wrong type, which [`types`] reports.
pub fn pod_metadata(deployment: &StrategyDeploymentSpec) -> Option<ObjectMeta> {
    Option::deserialize(&deployment.spec["template"]["metadata"]).ok().map(Option::unwrap_or_default)
}

fn names(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let invalid = deployments(csv).filter_map(|deployment| {
        SUBDOMAIN.check("invalid-name", deployment.field("name"), &deployment.name, "Deployment name")
    });
    let repeated = repeats(deployments(csv), |deployment| &deployment.value.name).map(|deployment| {
        let message = format!("another Deployment is named {:?}, and only one of them would run", deployment.name);
        Finding::warning("duplicate-deployment", deployment.field("name"), message).fix("give each its own name")
    });
    invalid.chain(repeated).collect()
}

fn types(csv: &ClusterServiceVersion) -> Vec<Finding> {
    deployments(csv)
        .flat_map(|deployment| conform::deployment_spec(&mut deployment.spec.clone(), &deployment.field("spec")))
        .filter(Finding::is_error)
        .collect()
}

fn metadata(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let check = |deployment: At<StrategyDeploymentSpec>| {
        let pods = pod_metadata(&deployment).unwrap_or_default();
        let own = labels::check(&deployment.label, &deployment.field("label"));
        own.into_iter().chain(labels::check_metadata(&pods, &deployment.field("spec.template.metadata")))
    };
    deployments(csv).flat_map(check).collect()
}

fn selectors(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut findings = Vec::new();
    for deployment in deployments(csv) {
        let Ok(selector) = Option::<LabelSelector>::deserialize(&deployment.spec["selector"]) else { continue };
        let Some(pods) = pod_metadata(&deployment) else { continue };
        let (selector, field) = (selector.unwrap_or_default(), deployment.field("spec.selector"));
        findings.extend(labels::check_selector(&selector, &field));
        let has_labels = selector.match_labels.as_ref().is_some_and(|labels| !labels.is_empty());
        let message = if !has_labels && selector.match_expressions.as_ref().is_none_or(Vec::is_empty) {
            "the Deployment has no selector"
        } else if labels::selects(&selector, &pods.labels.unwrap_or_default()) == Some(false) {
            "the selector does not match the pod template's labels"
        } else if !has_labels && serves(csv, &deployment.name) {
            "the Deployment's Service can select pods only by matchLabels"
        } else {
            continue;
        };
        findings.push(Finding::error(INVALID, field, message).fix("set matchLabels to labels of the pod template"));
    }
    findings
}

fn pods(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut findings = Vec::new();
    for deployment in deployments(csv) {
        let pod = pod_spec(&deployment);
        if deployment.spec["replicas"].as_i64().is_some_and(i64::is_negative) {
            findings.push(
                Finding::error(INVALID, deployment.field("spec.replicas"), "this is negative").fix("use 1 or more"),
            );
        }
        let choices = [
            (
                deployment.field("spec.strategy.type"),
                &deployment.spec["strategy"]["type"],
                &["RollingUpdate", "Recreate"][..],
            ),
            (pod.field("restartPolicy"), &pod["restartPolicy"], &["Always"]),
        ];
        for (field, value, allowed) in choices.into_iter().filter(|(_, value, _)| !value.text().is_empty()) {
            findings.extend(one_of(INVALID, field, value.text(), allowed));
        }
        if pod.items("containers").next().is_none() {
            findings.push(Finding::error(INVALID, pod.field("containers"), "the pod has no containers").fix("add one"));
        }
        let containers = || pod.items("initContainers").chain(pod.items("containers"));
        for container in containers() {
            findings.extend(DNS_LABEL.check(
                INVALID,
                container.field("name"),
                container["name"].text(),
                "container name",
            ));
            if container["image"].text().is_empty() {
                findings.push(
                    Finding::error(INVALID, container.field("image"), "the container has no image").fix("name one"),
                );
            }
        }
        findings.extend(repeats(containers(), |container| container.value["name"].text()).map(|container| {
            Finding::error(INVALID, container.field("name"), "another container has this name").fix("give each its own")
        }));
    }
    findings
}

fn mounts(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let mut findings = Vec::new();
    for deployment in deployments(csv) {
        let pod = pod_spec(&deployment);
        let has_certificate = serves(csv, &deployment.name);
        for mount in
            pod.items("initContainers").chain(pod.items("containers")).flat_map(|each| each.items("volumeMounts"))
        {
            let name = mount["name"].text();
            let is_declared = pod.items("volumes").any(|volume| volume["name"] == name);
            if !(is_declared || has_certificate && is_certificate_mount(&mount)) {
                let finding = Finding::error(INVALID, mount.field("name"), format!("no volume is named {name:?}"));
                findings.push(finding.fix("add the volume, or remove the mount"));
            }
        }
    }
    findings
}

/// Whether the mount gets marline's certificate, whatever its author put behind it.
pub fn is_certificate_mount(mount: &serde_json::Value) -> bool {
    CERTIFICATE_MOUNTS.iter().any(|(name, path, _)| mount["name"] == *name || mount["mountPath"] == *path)
}

fn services(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let error = |deployment: &At<StrategyDeploymentSpec>, problem: &str| {
        let message = format!("the Deployment's Service would be named {:?}, {problem}", service(&deployment.name));
        Finding::error("invalid-service-name", deployment.field("name"), message)
    };
    let invalid = serving_deployments(csv).filter(|each| !(DNS_1035_LABEL.accepts)(&service(&each.name))).map(|each| {
        error(&each, "which is not valid")
            .fix("use a Deployment name of at most 55 characters that starts with a letter")
    });
    let clashing = serving_deployments(csv)
        .filter(|each| {
            serving_deployments(csv).any(|other| other.name < each.name && service(&other.name) == service(&each.name))
        })
        .map(|each| error(&each, "as would another's").fix("use names that differ in more than '.' and '-'"));
    invalid.chain(clashing).collect()
}
