//! Conversion webhooks, as the ClusterServiceVersion declares them and as CRDs bring their own.

use base64::prelude::{BASE64_STANDARD, Engine};
use bundle_schema::api::{ClusterServiceVersion, InstallMode, WebhookDescription};
use bundle_schema::{Bundle, Finding, Manifest, kinds};
use marline_model::json::Json;

use super::rule::CsvRule;
use super::view::{At, admission_webhooks, each, repeats, webhooks};

pub const RULES: &[CsvRule] = &[converted_crds, install_modes, on_admission_webhooks];

fn conversion_webhooks(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, WebhookDescription>> {
    webhooks(csv).filter(|hook| !hook.is_admission())
}

fn converted(csv: &ClusterServiceVersion) -> impl Iterator<Item = At<'_, String>> {
    conversion_webhooks(csv).flat_map(|hook| each(&hook.value.conversion_crds, hook.field("conversionCRDs")))
}

fn converted_crds(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let empty = conversion_webhooks(csv).filter(|hook| hook.conversion_crds.is_empty()).map(|hook| {
        Finding::error("conversion-without-crds", hook.field("conversionCRDs"), "the conversion webhook names no CRD")
            .fix("list the owned CRDs that it converts")
    });
    let is_owned = |name: &str| csv.spec.customresourcedefinitions.owned.iter().any(|crd| crd.name == name);
    let unowned = converted(csv).filter(|name| !is_owned(name)).map(|name| {
        let message = format!("the ClusterServiceVersion does not own the CRD {:?}", name.value);
        Finding::error("conversion-unowned-crd", name.path, message)
            .fix("add it to spec.customresourcedefinitions.owned, or remove it here")
    });
    let repeated = repeats(converted(csv), |name| name.value).map(|name| {
        Finding::warning("conversion-repeated-crd", name.path, format!("{:?} is already converted", name.value))
            .fix("list each CRD in one webhook only")
    });
    empty.chain(unowned).chain(repeated).collect()
}

fn install_modes(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let Some(hook) = conversion_webhooks(csv).next() else { return Vec::new() };
    let supported = csv.spec.install_modes.iter().filter(|mode| mode.supported).map(|mode| mode.type_.as_str());
    let others: Vec<_> = supported.filter(|mode| *mode != InstallMode::ALL_NAMESPACES).collect();
    if others.is_empty() {
        return Vec::new();
    }
    let message = format!(
        "the conversion webhook {:?} serves the whole cluster, so AllNamespaces must be the only install mode",
        hook.generate_name
    );
    let fix = format!("support AllNamespaces, and set supported: false for {}", others.join(", "));
    vec![Finding::error("conversion-install-modes", "spec.installModes", message).fix(fix)]
}

fn on_admission_webhooks(csv: &ClusterServiceVersion) -> Vec<Finding> {
    admission_webhooks(csv)
        .filter(|hook| !hook.conversion_crds.is_empty())
        .map(|hook| {
            Finding::warning(
                "conversion-ignored",
                hook.field("conversionCRDs"),
                "an admission webhook converts nothing",
            )
            .fix("move the list to a webhook of type ConversionWebhook, and support only AllNamespaces")
        })
        .collect()
}

/// Conversion that a CRD sets up by itself gets no Service and no certificate.
pub fn undeclared(crd: &Manifest, bundle: &Bundle) -> Vec<Finding> {
    let conversion = &crd.value["spec"]["conversion"];
    let is_declared = || converted(&bundle.csv).any(|name| name.value == crd.name());
    if crd.kind() != kinds::CRD || conversion["strategy"] != "Webhook" || is_declared() {
        return Vec::new();
    }
    let declare = "list the CRD in the conversionCRDs of a ConversionWebhook";
    let message = format!("the ClusterServiceVersion does not declare the conversion webhook of {}", crd.name());
    let mut findings = vec![Finding::warning("conversion-undeclared", "spec.conversion", message).fix(declare)];
    let ca_bundle = conversion["webhook"]["clientConfig"]["caBundle"].text();
    let holds_pem =
        BASE64_STANDARD.decode(ca_bundle).is_ok_and(|pem| String::from_utf8_lossy(&pem).contains("-----BEGIN"));
    if !ca_bundle.is_empty() && !holds_pem {
        let field = "spec.conversion.webhook.clientConfig.caBundle";
        findings.push(
            Finding::warning("placeholder-ca-bundle", field, "this placeholder is dropped, not replaced").fix(declare),
        );
    }
    findings
}
