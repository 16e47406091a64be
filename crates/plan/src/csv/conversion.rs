//! What the controller changes in a CRD: its conversion settings, and which versions it serves and stores.
//!
//! These are patches, since a CRD's schemas are not held in memory.

use marline_model::text;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::rollout::Rollout;
use super::{Pass, lineage};
use crate::install::crd::{self, FinalForm};
use crate::json::Json;
use crate::model::{Action, Index, Kind, Object, Question, View, Write};
use crate::render::{Release, apis};
use crate::{group, names, record, secret};

impl<'a> Pass<'a, '_> {
    /// The CRDs whose conversion is the lineage's to keep. One that no CSV declares stays as its author wrote it.
    pub(super) fn converted_crds(&self) -> Vec<&'a Object> {
        let declarations = |crd: &'a Object| {
            let webhooks = self.lineage.members.iter().flat_map(|csv| csv["spec"]["webhookdefinitions"].items());
            webhooks.filter(|webhook| {
                webhook["type"] == "ConversionWebhook"
                    && webhook["conversionCRDs"].texts().any(|name| name == crd.name())
            })
        };
        let is_declared =
            |crd| declarations(crd).any(|webhook| service_of(crd) == names::service(webhook["deploymentName"].text()));
        let secret = |crd: &Object| self.view.get(&Kind::SECRET.key(self.namespace(), &names::secret(service_of(crd))));
        let mut crds = self.view.by_index(Kind::CRD, Index::Calls(self.namespace().into()));
        crds.retain(|crd| match secret(crd) {
            Some(secret) if self.lineage.owns(secret) => is_declared(crd) || is_marked(crd),
            Some(secret) => {
                is_declared(crd) && super::ownership::foreign_owner(secret, &self.lineage, self.view).is_none()
            }
            // An uninstall may have had to leave a conversion, to a Service with another name.
            None => is_declared(crd) || is_marked(crd) && declarations(crd).next().is_some(),
        });
        crds.retain(|crd| foreign_target(crd, self.namespace(), &self.lineage.members, self.view).is_none());
        crds
    }

    /// True once every conversion that the release declares is wired in, to its own Service or the old release's.
    pub(super) fn wire_conversions(
        &mut self,
        release: &Release,
        older: Option<&Release>,
        rollout: &Rollout,
        certificates: &Certificates,
    ) -> bool {
        let old_versions = older.map_or(&[][..], |older| &older.csv.spec.customresourcedefinitions.owned);
        let older = older.map(Release::conversions).unwrap_or_default();
        let mut is_wired = true;
        for (name, own) in release.conversions() {
            let webhook = older.iter().find(|(crd, _)| *crd == name).map_or(own, |(_, old)| old);
            let service = names::service(&webhook.deployment_name);
            let crd = self.view.get(&Kind::CRD.named(name));
            // The old pods serve these versions with no conversion, and could not answer for one.
            let is_old =
                |version: &Value| old_versions.iter().any(|old| old.name == name && version["name"] == old.version);
            if crd.is_some_and(|crd| {
                crd["spec"]["conversion"]["strategy"] != "Webhook" && crd["spec"]["versions"].items().iter().all(is_old)
            }) && std::ptr::eq(webhook, own)
            {
                continue;
            }
            if crd.is_some_and(|crd| self.must_stay_with(service_of(crd), &service, rollout)) {
                continue;
            }
            let ca_bundle = certificates.get(&service).and_then(|certificate| certificate.ca_bundle());
            let has_service = self.view.get(&Kind::SERVICE.key(self.namespace(), &service)).is_some();
            let (Some(crd), Some(ca_bundle), true) = (crd, ca_bundle, has_service) else {
                is_wired = false;
                continue;
            };

            let mut wanted = apis::conversion(self.namespace(), webhook);
            wanted["webhook"]["clientConfig"]["caBundle"] = ca_bundle;
            let mark = format!("{}/{service}", self.namespace());
            let unserved = crd.annotation(names::UNSERVED_VERSIONS);
            let is_in_place = crd["spec"]["conversion"] == wanted && unserved.is_none();
            if is_in_place && crd.annotation(names::CONVERSION) == Some(&mark) {
                continue;
            }
            is_wired &= is_in_place;
            let ca_bundle = |conversion: &Value| conversion["webhook"]["clientConfig"]["caBundle"].clone();
            let field = match is_in_place {
                true => "metadata.annotations",
                false if ca_bundle(&crd["spec"]["conversion"]) == ca_bundle(&wanted) => "spec.conversion",
                false => "spec.conversion's caBundle",
            };
            let mut operations = vec![Action::set("/spec/conversion", wanted)];
            operations.extend(Action::set_annotations(
                crd,
                &[(names::CONVERSION, Some(&mark)), (names::UNSERVED_VERSIONS, None)],
            ));
            let returning = versions(crd)
                .filter(|(_, name)| unserved.is_some_and(|off| off.split(',').any(|version| version == *name)));
            operations.extend(returning.map(|(index, _)| Action::set(&format!("/spec/versions/{index}/served"), true)));
            self.write([Write::to(crd, Action::Patch(operations)).about(field)]);
        }
        is_wired
    }

    /// Once the old pods are gone, each CRD takes the form that this release gives it. True when all have.
    pub(super) fn finish_crds(&mut self, release: &Release, rollout: &Rollout) -> bool {
        let declared = release.conversions();
        let mut due = Vec::new();
        let bundled = record::objects(self.csv, self.view).unwrap_or_default();
        for crd in bundled.iter().filter(|key| key.kind == Kind::CRD).filter_map(|key| self.view.get(key)) {
            // A version that was skipped may have left the same form waiting.
            let is_ours = |form: &FinalForm| {
                self.lineage.before(self.csv).into_iter().chain([self.csv]).any(|csv| form.is_for(&csv.key))
            };
            due.extend(FinalForm::of(crd).filter(is_ours).map(|form| form.write(crd)));
        }
        for crd in self.converted_crds() {
            if declared.iter().all(|(name, _)| *name != crd.name()) && due.iter().all(|write| write.key != crd.key) {
                match switch_off(crd) {
                    Ok(write) => due.push(write),
                    Err(why) => self.notices.push(why),
                }
            }
        }
        let is_finished = due.is_empty();
        if rollout.are_old_pods_gone {
            due.retain(|write| !self.plan.touches(&write.key));
            self.write(due);
        }
        is_finished
    }
}

pub fn service_of(crd: &Object) -> &str {
    crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["name"].text()
}

/// What a CRD's conversion calls, if that works and is not the operator's whose CSVs are `members`.
pub fn foreign_target(crd: &Object, namespace: &str, members: &[&Object], view: &View) -> Option<String> {
    let config = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    if is_marked(crd) || config["url"].is_null() && secret::authorities(&config["caBundle"]).is_empty() {
        return None;
    }
    let is_local = config["service"]["namespace"] == namespace;
    let was_wired_here =
        crd.annotation(names::CONVERSION).is_some_and(|mark| mark.split('/').next() == Some(namespace));
    // OLM leaves no mark, and neither does a bundle that brings a conversion of its own.
    let put_it_there = |csv: &&Object| {
        let mut webhooks = csv["spec"]["webhookdefinitions"].items().iter();
        let declared = webhooks.find(|webhook| webhook["conversionCRDs"].texts().any(|name| name == crd.name()));
        let came_with_it = is_local && crd::is_installed_with(crd, &csv.key);
        // What an installer wired in can get its `caBundle` before its mark, and before the first Deployment.
        came_with_it
            && declared.is_some_and(|webhook| names::service(webhook["deploymentName"].text()) == service_of(crd))
            || (came_with_it || declared.is_some() && (is_local || was_wired_here)) && lineage::has_started(csv, view)
    };
    if members.iter().any(put_it_there) {
        return None;
    }
    if config["url"].is_string() {
        return Some("a URL".into());
    }
    let service = Kind::SERVICE.key(config["service"]["namespace"].text(), service_of(crd));
    (*view.ask(Question::Exists(service.clone())) == true).then(|| group::named_for(namespace, &service, view))
}

/// Why a conversion that is not marline's cannot work yet. The operator's pods start all the same, since it may be they
/// that inject the `caBundle`.
pub fn awaited_ca_bundle(crd: &Object) -> Option<String> {
    let config = &crd["spec"]["conversion"]["webhook"]["clientConfig"];
    let is_expected = crd.annotation(names::AWAITS_CA_BUNDLE).is_some() || !crd.holds("Established");
    (is_expected && !config.is_null() && secret::authorities(&config["caBundle"]).is_empty()).then(|| {
        format!(
            "{} has a conversion webhook that the CSV does not declare, and only a placeholder for its caBundle; \
             inject a real one or, if no conversion is needed, remove the placeholder and the annotation {}",
            crd.key,
            names::AWAITS_CA_BUNDLE,
        )
    })
}

/// Whether marline wired in the conversion that a CRD has now.
pub fn is_marked(crd: &Object) -> bool {
    let namespace = crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"]["namespace"].text();
    crd.annotation(names::CONVERSION) == Some(&format!("{namespace}/{}", service_of(crd)))
}

fn versions(crd: &Object) -> impl Iterator<Item = (usize, &str)> {
    crd["spec"]["versions"].items().iter().map(|version| version["name"].text()).enumerate()
}

/// Takes a CRD off its conversion webhook. The versions that would then show objects in the wrong shape stop being
/// served. With objects stored in several versions there is no right shape, so the conversion has to stay.
pub fn switch_off(crd: &Object) -> Result<Write, String> {
    let stored = &crd["status"]["storedVersions"];
    if stored.items().len() > 1 {
        return Err(format!(
            "{} keeps its conversion webhook, since its objects may be stored as {}; \
             with the operator installed, run marline migrate {}",
            crd.key,
            text::listing(stored.texts()),
            crd.name(),
        ));
    }
    let needs_conversion = |version: &Value| version["served"] == true && version["storage"] != true;
    let off: Vec<_> = versions(crd).filter(|(index, _)| needs_conversion(&crd["spec"]["versions"][index])).collect();
    let listed = off.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(",");
    let mut operations = vec![Action::set("/spec/conversion", json!({ "strategy": "None" }))];
    operations.extend(off.iter().map(|(index, _)| Action::set(&format!("/spec/versions/{index}/served"), false)));
    let unserved = Some(listed.as_str()).filter(|listed| !listed.is_empty());
    operations.extend(Action::set_annotations(crd, &[(names::CONVERSION, None), (names::UNSERVED_VERSIONS, unserved)]));
    Ok(Write::to(crd, Action::Patch(operations)).about("spec.conversion"))
}
