//! How a bundle's CRD takes the place of a live one without harm to objects or requests.

use marline_compat::{Change, Conversion, Finding, Owner, Reason};
use serde_json::{Value, json};

use super::{ALONGSIDE, FinalForm, drop_annotations, is_injector};
use crate::csv::conversion;
use crate::json::{self, Json};
use crate::model::{Kind, Object, View};
use crate::render::{self, Release};
use crate::{drift, group, names, package, secret};

/// Who else depends on a live CRD.
pub struct Users<'a> {
    /// The CSV that is being installed.
    pub csv: &'a Object,
    /// The CSVs that this install replaces, or is itself.
    pub lineage: &'a [&'a Object],
    pub is_upgrade: bool,
    /// Other CSVs that own it.
    pub others: Vec<&'a Object>,
    /// The user that writes it, in place of marline or the caller.
    pub account: Option<&'a str>,
}

/// What `live` becomes, unless it stays as it is, and what an admin must know of that.
pub fn update(
    wanted: &Object,
    live: &Object,
    release: &Release,
    users: &Users,
    view: &View,
) -> (Option<Object>, Vec<Finding>) {
    let csv_exists = |csv: &str| {
        csv.split_once('/').is_some_and(|(namespace, name)| view.get(&Kind::CSV.key(namespace, name)).is_some())
    };
    let mut labelled = live.clone();
    labelled.value.remove("status");
    let metadata = &mut labelled.value["metadata"];
    metadata["labels"].extend(wanted.labels());
    drop_annotations(metadata, |key, value| key.starts_with(ALONGSIDE) && !csv_exists(value.text()));

    let mut spec = wanted["spec"].clone();
    spec.remove("conversion");
    let is_same = live.annotation(names::INTENT) == wanted.annotation(names::INTENT);
    let is_in_flux = [names::FINAL_FORM, names::UNSERVED_VERSIONS].iter().any(|key| live.annotation(key).is_some());
    // An uninstall in the middle of an upgrade leaves a final form that no CSV will ever give it.
    let awaited = live.json_annotation(names::FINAL_FORM);
    let is_stranded = !users.is_upgrade && awaited["csv"].as_str().is_some_and(|csv| !csv_exists(csv));
    let is_current = is_same && !is_stranded && (is_in_flux || includes(&live["spec"], &spec));
    let next = (!is_current).then(|| replacement(labelled.clone(), wanted, live, release, users));

    // Other owners are no worse off for a CRD that says the same.
    let is_alike = || {
        includes(&live["spec"], &spec)
            && includes(&spec["versions"], &live["spec"]["versions"])
            && ["shortNames", "categories"]
                .iter()
                .all(|list| spec["names"][list].items() == live["spec"]["names"][list].items())
    };
    let others = if is_current || users.others.is_empty() || is_alike() { &[][..] } else { &users.others };
    let owner = |csv: &Object| Owner {
        name: group::named_for(release.namespace(), &csv.key, view),
        package: package::stated(csv)
            .unwrap_or_else(|| package::without_version(csv.name(), csv["spec"]["version"].text()).into()),
        version: bundle_schema::parse_version(csv["spec"]["version"].text()).ok(),
        crd_versions: owned_versions(csv, live.name()),
    };
    let change = Change {
        live,
        spec: next.is_some().then_some(&spec),
        conversion: conversion_of(next.as_ref().unwrap_or(live), live, release, users, view),
        release: owner(users.csv),
        others: others.iter().map(|other| owner(other)).collect(),
    };
    let findings = super::judge(&change, next.as_ref().unwrap_or(live), users.account, view);
    let next = next.filter(|_| findings.iter().all(|finding| finding.reason != Reason::NotApplied));
    (next.or_else(|| (labelled.labels() != live.labels()).then_some(labelled)), findings)
}

fn owned_versions(csv: &Object, crd: &str) -> Vec<String> {
    let owned = csv["spec"]["customresourcedefinitions"]["owned"].items().iter().filter(|owned| owned["name"] == crd);
    owned.map(|owned| owned["version"].text().to_owned()).collect()
}

/// Whether `whole` has all of `part`, give or take the server's defaults.
fn includes(whole: &Value, part: &Value) -> bool {
    let [whole, part] = [whole, part].map(|spec| Object::at(Kind::CRD.named(""), json!({ "spec": spec })));
    drift::difference(&part, &whole).is_none()
}

fn is_declared(live: &Object, release: &Release) -> bool {
    release.conversions().iter().any(|(crd, _)| *crd == live.name())
}

fn conversion_of(next: &Object, live: &Object, release: &Release, users: &Users, view: &View) -> Conversion {
    if is_declared(live, release) {
        let foreign = conversion::foreign_target(live, release.namespace(), users.lineage, view);
        foreign.map_or(Conversion::Webhook, Conversion::Conflict)
    } else if is_marlines(live, users) {
        Conversion::Dropped
    } else if next["spec"]["conversion"]["strategy"] == "Webhook" {
        Conversion::Webhook
    } else {
        Conversion::None
    }
}

/// `next` with the release's content, in a form that the old release's pods can work with too.
fn replacement(mut next: Object, wanted: &Object, live: &Object, release: &Release, users: &Users) -> Object {
    let (is_declared, is_marlines) = (is_declared(live, release), is_marlines(live, users));
    let drops_conversion = is_marlines && !is_declared;
    let mut spec = wanted["spec"].clone();
    let final_conversion = spec.remove("conversion");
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
    next
}

/// Whether the live conversion is one that a CSV declared.
fn is_marlines(live: &Object, users: &Users) -> bool {
    let declares = |csv: &&Object| {
        let typed = serde::Deserialize::deserialize(&csv.value).unwrap_or_default();
        render::conversions(&typed).iter().any(|(crd, _)| *crd == live.name())
    };
    live["spec"]["conversion"]["strategy"] == "Webhook"
        && (conversion::is_marked(live) || users.lineage.iter().any(declares))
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
