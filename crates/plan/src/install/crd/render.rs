//! A bundle's CRD, as a first install creates it.

use bundle_schema::Manifest;
use marline_model::json::Json;
use marline_model::typed::ClientConfig;
use marline_model::{Kind, Object, drift, names};
use marline_render::{Release, apis};
use serde_json::Value;

/// Annotations that ask another controller to write the `caBundle`.
const INJECTORS: [&str; 3] =
    ["cert-manager.io/inject-", "certmanager.k8s.io/inject-", "service.beta.openshift.io/inject-cabundle"];

pub fn is_injector(annotation: &str) -> bool {
    INJECTORS.iter().any(|prefix| annotation.starts_with(prefix))
}

pub fn drop_annotations(metadata: &mut Value, is_dropped: impl Fn(&str, &Value) -> bool) {
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|key, value| !is_dropped(key, value));
    }
}

/// The CRD as a first install creates it.
///
/// A declared conversion is there from the start, though it has no `caBundle` until the controller adds one: a
/// request that fails is better than an object stored in the wrong shape.
pub fn render(manifest: &Manifest, release: &Release) -> Object {
    let mut body = crate::install::objects::content(manifest);
    let declared = release.conversions().into_iter().find(|(crd, _)| *crd == manifest.name());
    if declared.is_some() {
        drop_annotations(&mut body["metadata"], |key, _| is_injector(key));
        body["spec"]["conversion"] = "declared by the CSV".into();
    } else if let Some(config) = body.pointer_mut("/spec/conversion/webhook/clientConfig")
        && ClientConfig::of(config).authorities().is_empty()
        && !config.remove("caBundle").is_zero()
    {
        body["metadata"]["annotations"][names::AWAITS_CA_BUNDLE] = "true".into();
    }

    // The intent leaves out all that depends on the namespace, since installs in several share the CRD.
    let mut crd = drift::stamp(Object::at(Kind::CRD.named(manifest.name()), body));
    if let Some((_, webhook)) = declared {
        crd.value["spec"]["conversion"] = apis::conversion(release.namespace(), webhook);
    }
    let (key, value) = names::installed_alongside(&release.owner.csv);
    crd.value["metadata"]["annotations"][key] = value.into();
    release.owner.refer(crd.key, crd.value)
}
