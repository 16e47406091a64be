//! A bundle's CRD, and how it takes the place of a live one without harm to objects or requests.

use bundle_schema::Manifest;
use serde_json::{Value, json};

use crate::json::{self, Json};
use crate::model::{Action, Key, Kind, Object, Write};
use crate::render::{self, Release, apis};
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

/// Who else depends on a live CRD.
pub struct Users<'a> {
    /// The CSVs that this install replaces, or is itself.
    pub lineage: &'a [&'a Object],
    pub is_upgrade: bool,
    /// Other CSVs that own it.
    pub others: Vec<&'a Object>,
    pub csv_exists: &'a dyn Fn(&str) -> bool,
}

/// What `live` becomes, unless it stays as it is. An error says why it must not change.
pub fn update(wanted: &Object, live: &Object, release: &Release, users: &Users) -> Result<Option<Object>, String> {
    let is_declared = release.conversions().iter().any(|(crd, _)| *crd == live.name());
    let mut next = live.clone();
    next.value.remove("status");
    let metadata = &mut next.value["metadata"];
    metadata["labels"].extend(wanted.labels());
    drop_annotations(metadata, |key, value| key.starts_with(ALONGSIDE) && !(users.csv_exists)(value.text()));

    let version = |csv: &Value| bundle_schema::parse_version(csv["spec"]["version"].text()).ok();
    let own_version = bundle_schema::parse_version(&release.csv.spec.version).ok();
    let is_same = live.annotation(names::INTENT) == wanted.annotation(names::INTENT);
    if let Some(newer) = users.others.iter().find(|other| version(other) > own_version).filter(|_| !is_same) {
        let mut owned =
            release.csv.spec.customresourcedefinitions.owned.iter().filter(|owned| owned.name == live.name());
        if let Some(lacking) =
            owned.find(|owned| live["spec"]["versions"].find("name", &owned.version)["served"] != true)
        {
            return Err(format!(
                "{} is shared with the newer {}, and no longer serves {}; install that version here too",
                live.key, newer.key, lacking.version
            ));
        }
        return Ok((next.labels() != live.labels()).then_some(next));
    }

    let mut spec = wanted["spec"].clone();
    let final_conversion = spec.remove("conversion");
    let is_marlines = is_marlines(live, users);
    let is_in_flux = [names::FINAL_FORM, names::UNSERVED_VERSIONS].iter().any(|key| live.annotation(key).is_some());
    let has_drifted = || drift::difference(&Object::at(live.key.clone(), json!({ "spec": spec })), live).is_some();
    if is_same && (is_in_flux || !has_drifted()) {
        return Ok((next.labels() != live.labels()).then_some(next));
    }
    let drops_conversion = is_marlines && !is_declared;
    check_versions(&spec, live, drops_conversion, users)?;

    let metadata = &mut next.value["metadata"];
    drop_annotations(metadata, |key, _| {
        is_declared && is_injector(key)
            || [names::FINAL_FORM, names::UNSERVED_VERSIONS, names::AWAITS_CA_BUNDLE].contains(&key)
    });
    metadata["annotations"].extend(&wanted["metadata"]["annotations"]);
    let mut form = FinalForm {
        csv: format!("{}/{}", release.namespace(), release.name()),
        versions: flags(&spec),
        conversion: Value::Null,
    };
    if drops_conversion {
        form.conversion =
            if final_conversion.is_null() { json!({ "strategy": "None" }) } else { final_conversion.clone() };
    }

    let config = &live["spec"]["conversion"]["webhook"]["clientConfig"];
    let is_working = !secret::authorities(&config["caBundle"]).is_empty() || !config["url"].is_null();
    let is_abandoned = drops_conversion && !users.is_upgrade && users.others.is_empty();
    // With no new version, the old pods' requests need no conversion, and the controller adds it when they are gone.
    let is_known = |version: &Value| !live["spec"]["versions"].find("name", version["name"].text()).is_null();
    let can_wait = users.is_upgrade && is_declared && spec["versions"].items().iter().all(is_known);
    spec["conversion"] =
        if is_working && !is_abandoned || can_wait { live["spec"]["conversion"].clone() } else { final_conversion };
    if users.is_upgrade {
        serve_both(&mut spec, live);
        if flags(&spec) != form.versions || !form.conversion.is_null() {
            metadata["annotations"][names::FINAL_FORM] = json!(form).to_string().into();
        }
    }
    json::drop_nulls(&mut spec);
    next.value["spec"] = spec;
    Ok(Some(next))
}

/// Whether the live conversion is one that a CSV declared.
fn is_marlines(live: &Object, users: &Users) -> bool {
    let declares = |csv: &&Object| {
        let typed = serde::Deserialize::deserialize(&csv.value).unwrap_or_default();
        render::conversions(&typed).iter().any(|(crd, _)| *crd == live.name())
    };
    live["spec"]["conversion"]["strategy"] == "Webhook"
        && (live.annotation(names::CONVERSION).is_some() || users.lineage.iter().any(declares))
}

fn check_versions(spec: &Value, live: &Object, drops_conversion: bool, users: &Users) -> Result<(), String> {
    let (crd, name) = (&live.key, live.name());
    let stored = &live["status"]["storedVersions"];
    let storage = storage_version(&live["spec"]);
    if let Some(dropped) = stored.texts().find(|stored| spec["versions"].find("name", stored).is_null()) {
        let fix = if dropped == storage {
            format!(
                "first install a release that has both versions and stores the new one, then run marline migrate {name}"
            )
        } else {
            format!("run marline migrate {name}, which rewrites them as {storage}, then install again")
        };
        return Err(format!(
            "{crd} would lose version {dropped}, which is in its \
             status.storedVersions, so objects may be stored in it; {fix}"
        ));
    }
    if drops_conversion && (stored.items().len() > 1 || storage_version(spec) != storage) {
        return Err(format!(
            "{crd} would lose its conversion webhook while objects are stored as {}; \
             keep the webhook for one more release, and run marline migrate {name}",
            names::listing(stored.texts()),
        ));
    }
    for other in &users.others {
        let owned =
            other["spec"]["customresourcedefinitions"]["owned"].items().iter().filter(|owned| owned["name"] == name);
        if let Some(version) = owned
            .map(|owned| owned["version"].text())
            .find(|version| spec["versions"].find("name", version)["served"] != true)
        {
            return Err(format!(
                "{crd} would stop serving {version}, which {} owns; upgrade or remove that first",
                other.key
            ));
        }
    }
    Ok(())
}

pub fn storage_version(spec: &Value) -> &str {
    spec["versions"]
        .items()
        .iter()
        .find(|version| version["storage"] == true)
        .map_or("", |version| version["name"].text())
}

/// While old and new pods both run, the CRD serves the versions of both and stores as before.
fn serve_both(spec: &mut Value, live: &Object) {
    let versions = spec["versions"].list();
    versions.iter_mut().for_each(|version| version["storage"] = false.into());
    for old in live["spec"]["versions"].items() {
        match versions.iter_mut().find(|version| version["name"] == old["name"]) {
            Some(version) => {
                version["served"] = (version["served"] == true || old["served"] == true).into();
                version["storage"] = old["storage"].clone();
            }
            None => versions.push(old.clone()),
        }
    }
}

fn flags(spec: &Value) -> Value {
    let flags = |version: &Value| {
        json!({
            "name": version["name"], "served": version["served"] == true, "storage": version["storage"] == true,
        })
    };
    spec["versions"].items().iter().map(flags).collect()
}

/// How a CRD differs, once an upgrade's old pods are gone, from what it is during the rollout.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct FinalForm {
    /// `<namespace>/<name>`.
    csv: String,
    versions: Value,
    /// Null when it stays as it is.
    conversion: Value,
}

impl FinalForm {
    pub fn of(crd: &Object) -> Option<Self> {
        serde_json::from_str(crd.annotation(names::FINAL_FORM)?).ok()
    }

    pub fn is_for(&self, csv: &Key) -> bool {
        self.csv == format!("{}/{}", csv.namespace, csv.name)
    }

    pub fn write(&self, crd: &Object) -> Write {
        let mut operations = Vec::new();
        // From the end, so that a removal moves no index that is still to come.
        for (index, version) in crd["spec"]["versions"].items().iter().enumerate().rev() {
            let wanted = self.versions.find("name", version["name"].text());
            let pointer = format!("/spec/versions/{index}");
            if wanted.is_null() && !crd["status"]["storedVersions"].items().contains(&version["name"]) {
                operations.push(Action::unset(&pointer));
            } else {
                operations.extend(
                    ["served", "storage"].map(|flag| Action::set(&format!("{pointer}/{flag}"), wanted[flag] == true)),
                );
            }
        }
        let mut annotations = vec![(names::FINAL_FORM, None)];
        if !self.conversion.is_null() {
            operations.push(Action::set("/spec/conversion", self.conversion.clone()));
            annotations.push((names::CONVERSION, None));
        }
        operations.extend(Action::set_annotations(crd, &annotations));
        Write::to(crd, Action::Patch(operations)).about("spec.versions")
    }
}
