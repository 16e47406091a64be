//! What an admin should weigh before an install or an upgrade: new permissions, and webhooks that come, go or change.

use bundle_schema::api::{ClusterServiceVersion, StrategyDeploymentPermissions, WebhookDescription, WebhookType};
use marline_model::text;
use serde_json::{Value, json};

use super::Step;
use crate::json::Json;
use crate::model::Kind;
use crate::names;
use crate::render::permissions::grantee;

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
                lines(&format!("ServiceAccount {}, {scope}", grantee(permission)), &json!(permission.rules))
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
        let grants = |object: &Value| {
            let subjects = object["subjects"].items().iter();
            let bound = subjects.map(|subject| {
                format!(
                    "{}: gives {} to {} {}",
                    step.after.key,
                    object["roleRef"]["name"].text(),
                    subject["kind"].text(),
                    subject["name"].text()
                )
            });
            lines(&step.after.key.to_string(), &object["rules"]).into_iter().chain(bound).collect::<Vec<_>>()
        };
        before.extend(step.before.iter().flat_map(|live| grants(live)));
        after.extend(grants(&step.after));
    }
    after.retain(|line| !before.contains(line));
    after.dedup();
    after
}

/// One line for each resource, so that a rule that gains one shows only that.
fn lines(holder: &str, rules: &Value) -> Vec<String> {
    let of_rule = |rule: &Value| {
        let verbs = rule["verbs"].texts().collect::<Vec<_>>().join(", ");
        let named = if rule["resourceNames"].is_zero() {
            String::new()
        } else {
            format!(" named {}", text::listing(rule["resourceNames"].texts()))
        };
        let resources = rule["apiGroups"]
            .texts()
            .flat_map(|group| rule["resources"].texts().map(move |resource| format!("{resource}.{group}")));
        let targets = resources.chain(rule["nonResourceURLs"].texts().map(String::from));
        targets.map(|target| format!("{holder}: {verbs} {}{named}", target.trim_end_matches('.'))).collect::<Vec<_>>()
    };
    rules.items().iter().flat_map(of_rule).collect()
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
        let form: Value = step.after.json_annotation(names::FINAL_FORM);
        let (old, new) = (&live["spec"]["versions"], form.get("versions").unwrap_or(&step.after["spec"]["versions"]));
        for (sign, these, those) in [('+', new, old), ('-', old, new)] {
            let served =
                these.items().iter().filter(|version| version["served"] == true).map(|version| version["name"].text());
            found.extend(
                served
                    .filter(|name| those.find("name", name)["served"] != true)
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
