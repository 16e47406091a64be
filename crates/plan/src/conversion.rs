//! A CRD's conversion webhook: whose it is, and how it is switched off. The installer and the controller both ask here.

use marline_model::typed::{Crd, Csv};
use marline_model::{Action, Problem, Question, Reason, View, Write, names, text};
use serde_json::json;

use crate::{group, lineage};

/// What a CRD's conversion calls, if that works and is not the operator's whose CSVs are `members`.
pub fn foreign_target(crd: &Crd, namespace: &str, members: &[&Csv], view: &View) -> Option<String> {
    let config = crd.client_config();
    if crd.is_wired_by_marline() || !config.can_work() {
        return None;
    }
    let is_local = config.service_namespace() == namespace;
    let was_wired_here =
        crd.annotation(names::CONVERSION).is_some_and(|mark| mark.split('/').next() == Some(namespace));
    // OLM leaves no annotation on a conversion, and neither does a bundle that brings one of its own.
    let put_it_there = |csv: &&Csv| {
        let declared = csv.conversions_of(crd.name()).next();
        let came_with_it = is_local && crd.is_installed_with(&csv.key);
        // What an installer wired in can get its `caBundle` before its annotation, and before the first Deployment.
        came_with_it
            && declared.is_some_and(|webhook| names::service(webhook.deployment_name()) == config.service_name())
            || (came_with_it || declared.is_some() && (is_local || was_wired_here)) && lineage::has_started(csv, view)
    };
    if members.iter().any(put_it_there) {
        return None;
    }
    let Some(service) = config.service().filter(|_| config.url().is_none()) else { return Some("a URL".into()) };
    (*view.ask(Question::Exists(service.clone())) == true).then(|| group::named_for(namespace, &service, view))
}

/// Why a conversion that is not marline's cannot work yet. The operator's pods start all the same, since it may be they
/// that inject the `caBundle`.
pub fn awaited_ca_bundle(crd: &Crd) -> Option<Problem> {
    let is_expected = crd.annotation(names::AWAITS_CA_BUNDLE).is_some() || !crd.established().is_true();
    (is_expected && crd.client_config().exists() && crd.client_config().authorities().is_empty()).then(|| {
        let cause = "has a conversion webhook that the CSV does not declare, and only a placeholder for its caBundle";
        let fix = format!(
            "inject a real one or, if no conversion is needed, remove the placeholder and the annotation {}",
            names::AWAITS_CA_BUNDLE
        );
        Problem::new(Reason::RequirementsNotMet, &crd.key, cause, fix)
    })
}

/// Takes a CRD off its conversion webhook. The versions that would then show objects in the wrong shape stop being
/// served. With objects stored in several versions there is no right shape, so the conversion has to stay.
pub fn switch_off(crd: &Crd) -> Result<Write, Problem> {
    if crd.stored_versions().len() > 1 {
        let cause = format!(
            "keeps its conversion webhook, since its objects may be stored as {}",
            text::listing(crd.stored_versions())
        );
        let fix = format!("with the operator installed, run marline migrate {}", crd.name());
        return Err(Problem::new(Reason::ConversionKept, &crd.key, cause, fix));
    }
    let off: Vec<_> =
        crd.versions().enumerate().filter(|(_, version)| version.is_served() && !version.is_storage()).collect();
    let listed = off.iter().map(|(_, version)| version.name()).collect::<Vec<_>>().join(",");
    let mut operations = vec![Action::set("/spec/conversion", json!({ "strategy": "None" }))];
    operations.extend(off.iter().map(|(index, _)| Action::set(&format!("/spec/versions/{index}/served"), false)));
    let unserved = Some(listed.as_str()).filter(|listed| !listed.is_empty());
    operations.extend(Action::set_annotations(crd, &[(names::CONVERSION, None), (names::UNSERVED_VERSIONS, unserved)]));
    Ok(Write::to(crd, Action::Patch(operations)).about("spec.conversion"))
}
