//! Labels, annotations and label selectors.

use std::collections::BTreeMap;

use bundle_schema::Finding;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::core::{Selector, SelectorExt};

use super::names::{LABEL_KEY, LABEL_VALUE, one_of};
use super::view::each;

pub type Labels = BTreeMap<String, String>;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn check(labels: &Labels, field: &str) -> Vec<Finding> {
    let check_one = |(key, value): (&String, &String)| {
        let field = format!("{field}.{key}");
        LABEL_KEY
            .check("invalid-label", &field, key, "label key")
            .or_else(|| LABEL_VALUE.check("invalid-label", &field, value, "label value"))
    };
    labels.iter().filter_map(check_one).collect()
}

/// Checks the labels and annotations of the metadata at `field`.
pub fn check_metadata(metadata: &ObjectMeta, field: &str) -> Vec<Finding> {
    let mut findings: Vec<_> =
        metadata.labels.iter().flat_map(|labels| check(labels, &format!("{field}.labels"))).collect();
    let annotations = || metadata.annotations.iter().flatten();
    findings.extend(annotations().filter_map(|(key, _)| {
        let field = format!("{field}.annotations.{key}");
        LABEL_KEY.check("invalid-annotation", field, &key.to_ascii_lowercase(), "annotation key")
    }));
    let bytes: usize = annotations().map(|(key, value)| key.len() + value.len()).sum();
    if bytes > MAX_ANNOTATION_BYTES {
        let message = format!("the annotations take {bytes} bytes");
        let finding = Finding::error("invalid-annotation", format!("{field}.annotations"), message);
        findings.push(finding.fix(format!("shorten them to {MAX_ANNOTATION_BYTES}")));
    }
    findings
}

pub fn check_selector(selector: &LabelSelector, field: &str) -> Vec<Finding> {
    let code = "invalid-selector";
    let mut findings: Vec<_> =
        selector.match_labels.iter().flat_map(|labels| check(labels, &format!("{field}.matchLabels"))).collect();
    for term in each(selector.match_expressions.as_deref().unwrap_or_default(), format!("{field}.matchExpressions")) {
        let values = term.values.as_deref().unwrap_or_default();
        findings.extend(LABEL_KEY.check(code, term.field("key"), &term.key, "label key"));
        findings.extend(one_of(
            code,
            term.field("operator"),
            &term.operator,
            &["In", "NotIn", "Exists", "DoesNotExist"],
        ));
        findings.extend(
            values.iter().filter_map(|value| LABEL_VALUE.check(code, term.field("values"), value, "label value")),
        );
        let (problem, fix) = match (term.operator.as_str(), values) {
            ("In" | "NotIn", []) => ("needs values", "list at least one"),
            ("Exists" | "DoesNotExist", [_, ..]) => ("takes no values", "remove them"),
            _ => continue,
        };
        findings.push(Finding::error(code, term.field("values"), format!("{} {problem}", term.operator)).fix(fix));
    }
    findings
}

/// `None` for a selector that is not valid.
pub fn selects(selector: &LabelSelector, labels: &Labels) -> Option<bool> {
    Selector::try_from(selector.clone()).ok().map(|selector| selector.matches(labels))
}
