//! How a bundle's CRD takes the place of a live one without harm to objects or requests.

use marline_model::text;
use serde_json::{Value, json};

use super::{ALONGSIDE, FinalForm, drop_annotations, is_injector, storage_version};
use crate::json::{self, Json};
use crate::model::Object;
use crate::render::{self, Release};
use crate::{drift, names, secret};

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
    // An uninstall in the middle of an upgrade leaves a final form that no CSV will ever give it.
    let awaited = live.json_annotation(names::FINAL_FORM);
    let is_stranded = !users.is_upgrade && awaited["csv"].as_str().is_some_and(|csv| !(users.csv_exists)(csv));
    if is_same && !is_stranded && (is_in_flux || !has_drifted()) {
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
    // One that it has wired in is its own to move, and to repair.
    let is_known = |version: &Value| !live["spec"]["versions"].find("name", version["name"].text()).is_null();
    let can_wait = users.is_upgrade && is_declared && (is_marlines || spec["versions"].items().iter().all(is_known));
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
            text::listing(stored.texts()),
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
