//! What an admin should weigh before an install or an upgrade: new permissions, and webhooks that come, go or change.

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentPermissions, WebhookDescription, WebhookType};
use marline_model::json::Json;
use marline_model::typed::{Binding, Crd, CrdSpec, CrdVersion, Role, Rule, Typed};
use marline_model::{Kind, Object, names, text};
use marline_render::permissions::grantee;
use serde_json::{Value, json};

use super::Step;

/// [`permissions`] and [`webhooks`], each with its heading.
pub fn sections(
    old: Option<&ClusterServiceVersion>,
    new: &ClusterServiceVersion,
    steps: &[Step],
) -> [(&'static str, Vec<String>); 2] {
    [
        ("New permissions", permissions(old, new, steps)),
        ("Webhooks and CRD versions (+ added, - dropped, ~ changed)", webhooks(old, new, steps)),
    ]
}

/// A line for each rule that `new` or its bundled roles grant, and that the old ones did not.
pub fn permissions(old: Option<&ClusterServiceVersion>, new: &ClusterServiceVersion, steps: &[Step]) -> Vec<String> {
    let rules = |csv: &ClusterServiceVersion| -> Vec<String> {
        let install = &csv.spec.install.spec;
        let describe = |scope: &str, permissions: &[StrategyDeploymentPermissions]| -> Vec<String> {
            let of = |permission: &StrategyDeploymentPermissions| {
                lines(&format!("ServiceAccount {}, {scope}", grantee(permission)), json!(permission.rules).items())
            };
            permissions.iter().flat_map(of).collect()
        };
        [describe("cluster-wide", &install.cluster_permissions), describe("in its targets", &install.permissions)]
            .concat()
    };
    let (mut before, mut after) = (old.map(rules).unwrap_or_default(), rules(new));
    for step in steps
        .iter()
        .filter(|step| Kind::RBAC.contains(&step.after.key.kind) && step.after.label(names::PERMISSIONS_HASH).is_none())
    {
        let grants = |object: &Object| {
            let binding = Binding::of(object);
            let bound = binding.subjects().map(|subject| {
                format!("{}: gives {} to {} {}", step.after.key, binding.role_name(), subject.kind(), subject.name())
            });
            lines(&step.after.key.to_string(), Role::of(object).rules()).into_iter().chain(bound).collect::<Vec<_>>()
        };
        before.extend(step.before.iter().flat_map(grants));
        after.extend(grants(&step.after));
    }
    after.retain(|line| !before.contains(line));
    after.dedup();
    after
}

/// One line for each resource, so that a rule that gains one shows only that.
fn lines(holder: &str, rules: &[Value]) -> Vec<String> {
    let of_rule = |rule: &Rule| {
        let verbs = rule.verbs().collect::<Vec<_>>().join(", ");
        let named = match rule.resource_names().len() {
            0 => String::new(),
            _ => format!(" named {}", text::listing(rule.resource_names())),
        };
        let resources =
            rule.api_groups().flat_map(|group| rule.resources().map(move |resource| format!("{resource}.{group}")));
        let targets = resources.chain(rule.non_resource_urls().map(String::from));
        targets.map(|target| format!("{holder}: {verbs} {}{named}", target.trim_end_matches('.'))).collect::<Vec<_>>()
    };
    rules.iter().map(Rule::of).flat_map(of_rule).collect()
}

/// A line for each webhook and CRD version that the two releases do not declare alike. An upgrade promises nothing
/// about these.
pub fn webhooks(old: Option<&ClusterServiceVersion>, new: &ClusterServiceVersion, steps: &[Step]) -> Vec<String> {
    let (before, after) = (old.map_or(&[][..], |old| &old.spec.webhookdefinitions), &new.spec.webhookdefinitions);
    let namesake = |among: &'_ [WebhookDescription], webhook: &WebhookDescription| {
        among.iter().find(|other| other.generate_name == webhook.generate_name && other.type_ == webhook.type_).cloned()
    };
    let mut found = Vec::new();
    for webhook in after {
        match namesake(before, webhook) {
            None => found.push(format!("+ {}", describe(webhook))),
            Some(old) if old != *webhook => found.push(format!("~ {}", describe(webhook))),
            Some(_) => {}
        }
    }
    found.extend(
        before
            .iter()
            .filter(|webhook| namesake(after, webhook).is_none())
            .map(|webhook| format!("- {}", describe(webhook))),
    );

    for step in steps.iter().filter(|step| step.after.key.kind == Kind::CRD) {
        let Some(live) = &step.before else { continue };
        let form = step.after.json_annotation(names::FINAL_FORM);
        let (old, new) =
            (Crd::of(live).spec(), if form.is_object() { CrdSpec::of(&form) } else { Crd::of(&step.after).spec() });
        for (sign, these, those) in [('+', new, old), ('-', old, new)] {
            let served = these.versions().filter(|version| version.is_served()).map(CrdVersion::name);
            found.extend(
                served
                    .filter(|name| !those.serves(name))
                    .map(|name| format!("{sign} version {name} of CRD {}", live.name())),
            );
        }
    }
    found
}

fn describe(webhook: &WebhookDescription) -> String {
    let (kind, subjects) = match webhook.type_ {
        WebhookType::ConversionWebhook => ("conversion", webhook.conversion_crds.clone()),
        type_ => {
            let resources = webhook.rules.iter().flat_map(|rule| rule.resources.clone().unwrap_or_default());
            (
                if type_ == WebhookType::MutatingAdmissionWebhook { "mutating" } else { "validating" },
                resources.collect(),
            )
        }
    };
    let policy = if webhook.failure_policy == "Ignore" { "fails open" } else { "fails closed" };
    format!("{kind} webhook {} on {} ({policy})", webhook.generate_name, text::listing(subjects))
}
