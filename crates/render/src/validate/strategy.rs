//! Install modes, the install strategy and its permissions.

use bundle_schema::api::{ClusterServiceVersion, InstallMode};
use bundle_schema::{Finding, Severity};
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::names::{SUBDOMAIN, one_of};
use super::rule::CsvRule;
use super::view::{each, repeats};

pub const RULES: &[CsvRule] = &[install_modes, strategy, permissions];

const MODES: [&str; 4] = [
    InstallMode::OWN_NAMESPACE,
    InstallMode::SINGLE_NAMESPACE,
    InstallMode::MULTI_NAMESPACE,
    InstallMode::ALL_NAMESPACES,
];

fn install_modes(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let modes = || each(&csv.spec.install_modes, "spec.installModes".to_owned());
    let mut findings: Vec<_> = modes()
        .filter_map(|mode| one_of("unknown-install-mode", mode.field("type"), &mode.type_, &MODES))
        .map(|finding| Finding { severity: Severity::Warning, ..finding })
        .collect();
    findings.extend(repeats(modes(), |mode| &mode.value.type_).map(|mode| {
        Finding::error("duplicate-install-mode", mode.field("type"), format!("{:?} is listed twice", mode.type_))
            .fix("list each install mode once")
    }));
    if !MODES.iter().any(|mode| csv.spec.supports(mode)) {
        let finding = Finding::error("no-install-mode", "spec.installModes", "no install mode is supported");
        findings.push(finding.fix(format!("set supported: true for one of {}", MODES.join(", "))));
    }
    findings
}

fn strategy(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let install = &csv.spec.install;
    let mut findings = Vec::from_iter(one_of(
        "invalid-strategy",
        "spec.install.strategy".to_owned(),
        &install.strategy,
        &["deployment"],
    ));
    if install.spec.deployments.is_empty() {
        let finding = Finding::warning("no-deployments", "spec.install.spec.deployments", "nothing would run");
        findings.push(finding.fix("add the operator's Deployment"));
    }
    findings
}

fn permissions(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let strategy = &csv.spec.install.spec;
    let lists =
        [("permissions", &strategy.permissions, true), ("clusterPermissions", &strategy.cluster_permissions, false)];
    let mut findings = Vec::new();
    for (key, entries, namespaced) in lists {
        for entry in each(entries, format!("spec.install.spec.{key}")) {
            let (field, account) = (entry.field("serviceAccountName"), &entry.service_account_name);
            findings.extend(SUBDOMAIN.check("invalid-name", field, account, "ServiceAccount name"));
            findings.extend(each(&entry.rules, entry.field("rules")).filter_map(|rule| {
                let (message, fix) = rule_problem(&rule, namespaced)?;
                Some(Finding::error("invalid-permission", rule.path, message).fix(fix))
            }));
        }
    }
    findings
}

fn rule_problem(rule: &PolicyRule, namespaced: bool) -> Option<(&'static str, &'static str)> {
    let has = |list: &Option<Vec<String>>| list.as_ref().is_some_and(|list| !list.is_empty());
    let is_for_urls = has(&rule.non_resource_urls);
    if rule.verbs.is_empty() {
        Some(("the rule has no verbs", "list at least one"))
    } else if is_for_urls && namespaced {
        Some(("a namespaced rule cannot have nonResourceURLs", "move it to clusterPermissions"))
    } else if is_for_urls && (has(&rule.api_groups) || has(&rule.resources) || has(&rule.resource_names)) {
        Some(("the rule has both resources and nonResourceURLs", "split it in two"))
    } else if !is_for_urls && !has(&rule.api_groups) {
        Some(("the rule has no apiGroups", "list at least one; \"\" is the core group"))
    } else if !is_for_urls && !has(&rule.resources) {
        Some(("the rule has no resources", "list at least one"))
    } else {
        None
    }
}
