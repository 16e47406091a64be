//! Compares the objects that marline created for a bundle with a snapshot of those that OLM created.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, kind};

/// Every way in which a pod template, Service, webhook or conversion differs, other than on purpose.
pub async fn differences(
    cluster: &Cluster,
    namespace: &str,
    snapshot: &Path,
    is_from_catalog: bool,
) -> Result<Vec<String>> {
    let list: Value = serde_json::from_slice(&std::fs::read(snapshot)?)?;
    let items = list["items"].as_array().context("a snapshot is a List")?;
    let deployment = items.iter().find(|item| item["kind"] == "Deployment").context("a snapshot has a Deployment")?;
    let mut olms = parts(items, deployment["metadata"]["namespace"].as_str().unwrap_or_default());

    let owned = format!("olm.owner.namespace={namespace}");
    let mut live = Vec::new();
    let lists = [
        ("Deployment", cluster.namespaced(kind::DEPLOYMENT, namespace).list().await?),
        ("Service", cluster.namespaced(kind::SERVICE, namespace).list().await?),
        ("MutatingWebhookConfiguration", cluster.all(kind::MUTATING_WEBHOOKS).list_labelled(&owned).await?),
        ("ValidatingWebhookConfiguration", cluster.all(kind::VALIDATING_WEBHOOKS).list_labelled(&owned).await?),
    ];
    for (kind, objects) in lists {
        live.extend(objects.into_iter().map(|mut object| {
            object["kind"] = kind.into();
            object
        }));
    }
    for crd in items.iter().filter(|item| item["kind"] == "CustomResourceDefinition") {
        live.extend(cluster.all(kind::CRD).find(crd["metadata"]["name"].as_str().unwrap_or_default()).await?);
    }

    let mut ours = parts(&live, namespace);
    // Properties that come from a catalog have their keys sorted, so they are compared as JSON and not as text.
    for part in olms.values_mut().chain(ours.values_mut()).filter(|_| is_from_catalog) {
        if let Some(text) = part.pointer_mut("/template/metadata/annotations/operatorframework.io~1properties") {
            *text = serde_json::from_str(text.as_str().unwrap_or_default())?;
        }
    }
    let calls_operator = |part: &Value| part["webhook"]["clientConfig"]["service"]["namespace"] == "<namespace>";
    // OLM's InstallPlan sometimes overwrites the CRD's `spec.conversion`, which OLM had pointed at the operator's
    // Service, with the bundle's original, which cannot work. Do not count that as a difference.
    for (name, olm) in olms.iter_mut().filter(|(_, olm)| olm["strategy"] == "Webhook" && !calls_operator(olm)) {
        if let Some(wired) = ours.get(name).filter(|ours| calls_operator(ours)) {
            olm.clone_from(wired);
        }
    }
    let mut found = Vec::new();
    compare("", &json!(olms), &json!(ours), &mut found);
    Ok(found)
}

/// The parts to compare, keyed by kind and name. Fields that differ between installs, or that marline sets differently
/// on purpose, are masked.
fn parts(objects: &[Value], namespace: &str) -> BTreeMap<String, Value> {
    let part = |object: &Value| {
        let (kind, mut name) = (object["kind"].as_str()?, &object["metadata"]["name"]);
        let (mut part, left_out): (Value, &[&str]) = match kind {
            "Deployment" => (
                object["spec"].clone(),
                &["/template/metadata/annotations/olmcahash", "/template/metadata/annotations/olm.operatorGroup"],
            ),
            "Service" => (object["spec"].clone(), &["/clusterIP", "/clusterIPs"]),
            "CustomResourceDefinition" => (object["spec"]["conversion"].clone(), &["/webhook/clientConfig/caBundle"]),
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => {
                name = &object["webhooks"][0]["name"];
                (object["webhooks"][0].clone(), &["/clientConfig/caBundle", "/matchConditions"])
            }
            _ => return None,
        };
        for (parent, field) in left_out.iter().filter_map(|pointer| pointer.rsplit_once('/')) {
            // Mask the value, but still compare whether the field is set. `matchConditions` is ignored altogether.
            let removed =
                part.pointer_mut(parent).and_then(Value::as_object_mut).and_then(|fields| fields.remove(field));
            if removed.is_some() && field != "matchConditions" {
                part[field] = "present".into();
            }
        }

        for port in part.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
            port.as_object_mut()?.remove("nodePort");
        }
        let text = part.to_string().replace(&format!("\"{namespace}\""), "\"<namespace>\"");
        Some((format!("{kind} {}", name.as_str()?), serde_json::from_str(&text).ok()?))
    };
    objects.iter().filter_map(part).collect()
}

fn compare(path: &str, olms: &Value, ours: &Value, found: &mut Vec<String>) {
    match (olms, ours) {
        (Value::Object(a), Value::Object(b)) => {
            for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                compare(&format!("{path}/{key}"), &olms[key], &ours[key], found);
            }
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            a.iter().zip(b).enumerate().for_each(|(index, (a, b))| compare(&format!("{path}/{index}"), a, b, found));
        }
        _ if olms != ours => {
            found.push(format!("{path}: OLM made {:.300}, marline {:.300}", olms.to_string(), ours.to_string()))
        }
        _ => {}
    }
}
