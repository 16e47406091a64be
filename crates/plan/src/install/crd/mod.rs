//! A bundle's CRD, as a first install and as an upgrade write it.

mod final_form;
mod update;

use bundle_schema::Manifest;
use marline_compat::{Change, Finding, Impact};
use serde::Deserialize;
use serde_json::Value;

pub use self::final_form::FinalForm;
pub use self::update::{Users, update};
use crate::json::Json;
use crate::model::{Inspection, Key, Kind, Object, Question, View};
use crate::render::{Release, apis};
use crate::{drift, names, secret};

/// Annotations that ask another controller to write the `caBundle`.
const INJECTORS: [&str; 3] =
    ["cert-manager.io/inject-", "certmanager.k8s.io/inject-", "service.beta.openshift.io/inject-cabundle"];
const ALONGSIDE: &str = "operatorframework.io/installed-alongside-";

fn is_injector(annotation: &str) -> bool {
    INJECTORS.iter().any(|prefix| annotation.starts_with(prefix))
}

fn drop_annotations(metadata: &mut Value, is_dropped: impl Fn(&str, &Value) -> bool) {
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, value| !is_dropped(key, value));
    }
}

/// The CRD as a first install creates it.
///
/// A declared conversion is there from the start, though it has no `caBundle` until the controller adds one: a
/// request that fails is better than an object stored in the wrong shape.
pub fn render(manifest: &Manifest, release: &Release) -> Object {
    let mut body = super::objects::content(manifest);
    let declared = release.conversions().into_iter().find(|(crd, _)| *crd == manifest.name());
    if declared.is_some() {
        drop_annotations(&mut body["metadata"], |key, _| is_injector(key));
        body["spec"]["conversion"] = "declared by the CSV".into();
    } else if let Some(config) = body.pointer_mut("/spec/conversion/webhook/clientConfig")
        && secret::authorities(&config["caBundle"]).is_empty()
        && !config.remove("caBundle").is_zero()
    {
        body["metadata"]["annotations"][names::AWAITS_CA_BUNDLE] = "true".into();
    }

    // The intent leaves out all that depends on the namespace, since installs in several share the CRD.
    let mut crd = drift::stamp(Object::at(Kind::CRD.named(manifest.name()), body));
    if let Some((_, webhook)) = declared {
        crd.value["spec"]["conversion"] = apis::conversion(release.namespace(), webhook);
    }
    let (key, value) = alongside(&release.owner.csv);
    crd.value["metadata"]["annotations"][key] = value.into();
    release.owner.refer(crd.key, crd.value)
}

/// Whether the bundle of this CSV wrote the CRD.
pub fn is_installed_with(crd: &Object, csv: &Key) -> bool {
    crd.annotation(&alongside(csv).0).is_some()
}

/// OLM's annotation for that, and its value.
fn alongside(csv: &Key) -> (String, String) {
    let value = format!("{}/{}", csv.namespace, csv.name);
    (format!("{ALONGSIDE}{}", names::fnv(&value)), value)
}

/// Has a change judged against the CRD's objects. `next` is what would be written, as `account` if there is one.
pub(super) fn judge(change: &Change, next: &Object, account: Option<&str>, view: &View) -> Vec<Finding> {
    marline_compat::judge(change, |schema| {
        let inspection = Inspection {
            schema: schema.clone(),
            crd: next.key.clone(),
            replacement: next.value.to_string(),
            account: account.map(String::from),
        };
        // While the question is open, this plan is thrown away.
        Impact::deserialize(view.ask(Question::Impact(inspection.into()))).unwrap_or_default()
    })
}
