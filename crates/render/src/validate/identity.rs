//! A ClusterServiceVersion's names, versions, annotations and images.

use bundle_schema::api::ClusterServiceVersion;
use bundle_schema::{Finding, Range, Severity, Version, is_image_reference, parse_version};

use super::labels;
use super::names::{LABEL_VALUE, SUBDOMAIN};
use super::rule::CsvRule;
use super::view::{annotation, each};

pub const RULES: &[CsvRule] = &[names, metadata, versions, release, annotations, related_images];

const CASE_SENSITIVE_ANNOTATIONS: [&str; 5] =
    ["olm.skipRange", "olm.operatorGroup", "olm.operatorNamespace", "olm.targetNamespaces", "olm.providedAPIs"];

fn names(csv: &ClusterServiceVersion) -> Vec<Finding> {
    // The name is also the value of the olm.owner label.
    let check = |field, name| {
        [SUBDOMAIN, LABEL_VALUE]
            .iter()
            .find_map(|form| form.check("invalid-name", field, name, "ClusterServiceVersion name"))
    };
    let mut findings = Vec::from_iter(check("metadata.name", csv.metadata.name.as_deref().unwrap_or_default()));
    if !csv.spec.replaces.is_empty() {
        let finding = check("spec.replaces", &csv.spec.replaces);
        findings.extend(finding.map(|finding| Finding { severity: Severity::Warning, ..finding }));
    }
    if csv.spec.display_name.is_empty() {
        let finding = Finding::warning("missing-display-name", "spec.displayName", "there is no display name");
        findings.push(finding.fix("add the operator's name as people should see it"));
    }
    findings
}

fn metadata(csv: &ClusterServiceVersion) -> Vec<Finding> {
    labels::check_metadata(&csv.metadata, "metadata")
}

fn versions(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let check = |code, field: &str, text: &str| {
        let finding = match parse_version(text) {
            _ if Version::parse(text).is_ok() => return None,
            _ if text.is_empty() => Finding::warning(code, field, "no version is given").fix("add one, such as 1.30.0"),
            Ok(version) => Finding::warning(code, field, format!("{text:?} is not a strict semantic version"))
                .fix(format!("write {version}")),
            Err(error) => Finding::error(code, field, format!("{text:?} is not a semantic version: {error}"))
                .fix("write MAJOR.MINOR.PATCH"),
        };
        Some(finding)
    };
    let version = check("version", "spec.version", &csv.spec.version);
    version.into_iter().chain(check("min-kube-version", "spec.minKubeVersion", &csv.spec.min_kube_version)).collect()
}

fn release(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let release = &csv.spec.release;
    if release.len() <= 20 && semver::Prerelease::new(release).is_ok() {
        return Vec::new();
    }
    vec![
        Finding::error("invalid-release", "spec.release", format!("{release:?} is not a valid release"))
            .fix("use at most 20 letters, digits, '-' and '.', with no leading zero in a number"),
    ]
}

fn annotations(csv: &ClusterServiceVersion) -> Vec<Finding> {
    let field = |key: &str| format!("metadata.annotations.{key}");
    let mut findings = Vec::new();
    for (key, _) in csv.metadata.annotations.iter().flatten() {
        if let Some(proper) = CASE_SENSITIVE_ANNOTATIONS.iter().find(|proper| proper.eq_ignore_ascii_case(key))
            && proper != key
        {
            let finding = Finding::warning("annotation-case", field(key), format!("{key} has no effect in this case"));
            findings.push(finding.fix(format!("write {proper}")));
        }
    }
    if annotation(csv, "olm.properties").is_some() {
        let finding =
            Finding::warning("properties-annotation", field("olm.properties"), "this annotation is discouraged");
        findings.push(finding.fix("move its entries to metadata/properties.yaml"));
    }
    if let Some(range) = annotation(csv, "olm.skipRange").filter(|range| !range.is_empty())
        && let Err(error) = range.parse::<Range>()
    {
        let message = format!("{range:?} is not a version range: {error}");
        let finding = Finding::warning("invalid-skip-range", field("olm.skipRange"), message);
        findings.push(finding.fix("write a range such as >=1.0.0 <1.2.0"));
    }
    findings
}

fn related_images(csv: &ClusterServiceVersion) -> Vec<Finding> {
    each(&csv.spec.related_images, "spec.relatedImages".to_owned())
        .filter(|related| !is_image_reference(&related.image))
        .map(|related| {
            Finding::warning("invalid-image", related.field("image"), format!("{:?} is not an image", related.image))
                .fix("write registry/repository, then :tag or @sha256:digest")
        })
        .collect()
}
