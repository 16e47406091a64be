//! Where a bundle goes: into which OperatorGroup, and in place of which CSV.

use marline_model::text;
use std::collections::BTreeSet;

use bundle_schema::api::InstallMode;
use bundle_schema::parse_version;
use serde_json::json;

use super::Request;
use crate::group::Targets;
use crate::json::Json;
use crate::model::{Kind, Object, View};
use crate::names;
use crate::{Lineage, package};

/// A group for a namespace that has none: with the targets asked for, else global, else its own namespace.
pub fn new_group(csv: &Object, request: &Request) -> Result<(Object, Targets), String> {
    let namespace = csv.namespace();
    let supports = |mode| csv["spec"]["installModes"].find("type", mode)["supported"] == true;
    let targets = if !request.targets.is_empty() {
        Targets::Some(request.targets.clone())
    } else if supports(InstallMode::ALL_NAMESPACES) {
        Targets::All
    } else if supports(InstallMode::OWN_NAMESPACE) {
        Targets::Some(BTreeSet::from([namespace.to_owned()]))
    } else {
        return Err(format!(
            "{} can watch neither all namespaces nor its own; name others with --target-namespace",
            csv.name()
        ));
    };
    if let Some(why) = targets.unsupported_by(&csv["spec"]["installModes"], namespace) {
        return Err(format!("{}: {why}; change --target-namespace", csv.name()));
    }
    let spec = if targets == Targets::All { json!({}) } else { json!({ "targetNamespaces": targets.listed() }) };
    let body = json!({ "metadata": { "annotations": { names::MADE_BY_INSTALL: "true" } }, "spec": spec });
    Ok((Object::at(Kind::OPERATOR_GROUP.key(namespace, namespace), body), targets))
}

/// The CSVs of the same operator in the namespace, oldest first. `stated` is the package, if the bundle or its catalog
/// names one.
pub fn relatives<'a>(csv: &Object, stated: Option<&str>, view: &View<'a>) -> Vec<&'a Object> {
    let spec = &csv["spec"];
    let is_related = |other: &&Object| {
        other.key == csv.key
            || spec["replaces"] == other.name()
            || spec["skips"].texts().any(|skipped| skipped == other.name())
            || package::is_same_operator(csv, stated, other)
    };
    let relative = view.within(Kind::CSV, csv.namespace()).into_iter().find(is_related);
    relative.map(|relative| Lineage::of(relative, view).members).unwrap_or_default()
}

/// Why `csv` may not follow these relatives.
pub fn objection(csv: &Object, relatives: &[&Object], request: &Request) -> Option<String> {
    let newest = relatives.last()?;
    // A rollback may be waiting for this very release to be mended.
    if relatives.iter().rfind(|member| !member.is_deleting()).is_some_and(|active| active.key == csv.key) {
        return None;
    }
    if let Some(leaving) =
        relatives.iter().find(|member| member.is_deleting() && (member.key == csv.key || member.key == newest.key))
    {
        return Some(format!("{} is being deleted; wait until it is gone", leaving.key));
    }
    if relatives.iter().any(|member| member.key == csv.key) {
        return Some(format!(
            "{} is being replaced by {}; to return to it, run marline rollback {}",
            csv.name(),
            newest.name(),
            newest.name()
        ));
    }
    let version = |csv: &Object| parse_version(csv["spec"]["version"].text()).ok();
    let is_older =
        version(csv).zip(version(newest)).is_some_and(|(own, installed)| own.cmp_precedence(&installed).is_lt());
    (is_older && !request.allow_downgrade).then(|| {
        let all = text::listing(relatives.iter().map(|member| member.name()));
        format!(
            "{} is older than the installed {all}, which may have migrated data; \
             to go back anyway, pass --allow-downgrade",
            csv.name()
        )
    })
}
