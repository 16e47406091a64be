//! Derives the objects of a file-based catalog from a package file and its bundles' manifests.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::fields::{FINDING_BYTES, Log, Node, get};
use super::listing::BUNDLE_OBJECT;
use crate::yaml::{Allowance, Error};
use crate::{Finding, kinds, parse_version};

pub(super) struct Rendered {
    pub name: String,
    /// The `olm.package` and its `olm.channel`s.
    pub objects: Vec<Value>,
    /// The names of the ClusterServiceVersions in those channels.
    pub bundles: BTreeSet<String>,
}

fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, key| get(value, key))
}

fn list<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    at(value, path).as_array().map_or(&[], Vec::as_slice)
}

/// `find` looks up a ClusterServiceVersion by name.
pub(super) fn package(root: &Node, find: impl Fn(&str) -> Result<Option<Value>, Error>) -> Result<Rendered, Error> {
    let (name, channels) = (root.get("packageName").required_text(), root.get("channels").items());
    let default = match (root.get("defaultChannel").text(), &channels[..]) {
        ("", [only]) => get(only.value, "name").as_str().unwrap_or_default(),
        (named, _) => named,
    };
    let mut objects = vec![json!({ "schema": "olm.package", "name": name, "defaultChannel": default })];
    let mut bundles = BTreeSet::new();
    for channel in &channels {
        let (title, head) = (channel.get("name").required_text(), channel.get("currentCSV"));
        let Some(csv) = find(head.required_text())? else {
            if !head.text().is_empty() {
                let message = format!("the channel {title:?} leads to {:?}, which is not there", head.text());
                head.error("missing-bundle", message, "add that ClusterServiceVersion, or correct the name");
            }
            continue;
        };
        if title == default {
            objects[0]["icon"] = at(&csv, &["spec", "icon"])[0].clone();
        }
        let entries = entries(csv, &find, root.log.allowance)?;
        bundles.extend(entries.iter().filter_map(|entry| entry["name"].as_str().map(str::to_owned)));
        if !title.is_empty() {
            objects.push(json!({ "schema": "olm.channel", "package": name, "name": title, "entries": entries }));
        }
    }
    root.log.allowance.check()?;
    Ok(Rendered { name: name.to_owned(), objects, bundles })
}

/// A channel's entries: the head, the chain of ClusterServiceVersions that it replaces, and those that any of them
/// skips.
fn entries(
    head: Value,
    find: impl Fn(&str) -> Result<Option<Value>, Error>,
    allowance: &Allowance,
) -> Result<Vec<Value>, Error> {
    let (mut entries, mut seen, mut next) = (Vec::new(), HashSet::new(), Some(head));
    while let Some(csv) = next.take().filter(|csv| seen.insert(at(csv, &["metadata", "name"]).clone())) {
        let replaces = at(&csv, &["spec", "replaces"]);
        let entry = json!({
            "name": at(&csv, &["metadata", "name"]),
            "replaces": replaces,
            "skips": at(&csv, &["spec", "skips"]),
            "skipRange": at(&csv, &["metadata", "annotations"])["olm.skipRange"],
        });
        // Every channel may lead to the same long chain, so the entries can be far more than the files hold.
        allowance.take_copy(&entry)?;
        entries.push(entry);
        next = replaces.as_str().filter(|name| !name.is_empty()).map(&find).transpose()?.flatten();
    }
    let skips: Vec<_> = entries.iter().flat_map(|entry| list(entry, &["skips"])).cloned().collect();
    for skipped in skips.into_iter().filter(|skipped| seen.insert(skipped.clone())) {
        if skipped.as_str().map(&find).transpose()?.flatten().is_some() {
            let entry = json!({ "name": skipped });
            allowance.take_copy(&entry)?;
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// The names of the CRDs that a ClusterServiceVersion owns, each with the versions that it owns.
pub(super) fn owned_crds(csv: &Value) -> BTreeMap<&str, Vec<&Value>> {
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for crd in list(csv, &["spec", "customresourcedefinitions", "owned"]) {
        if let Some(name) = get(crd, "name").as_str() {
            owned.entry(name).or_default().push(get(crd, "version"));
        }
    }
    owned
}

pub(super) fn has_version(crd: &Value, version: &Value) -> bool {
    at(crd, &["spec", "version"]) == version
        || list(crd, &["spec", "versions"]).iter().any(|each| get(each, "name") == version)
}

/// An `olm.bundle` with its objects inline. `others` are the manifests and metadata that come with `csv`.
pub(super) fn bundle(
    package: &str,
    csv: &Value,
    others: &[Value],
    allowance: &Allowance,
) -> Result<(Value, Vec<Finding>), Error> {
    let property = |type_: &str, value: Value| json!({ "type": type_, "value": value });
    let name = at(csv, &["metadata", "name"]);
    let version = match at(csv, &["spec", "version"]) {
        Value::Null => "0.0.0".into(),
        written => written
            .as_str()
            .and_then(|text| parse_version(text).ok())
            .map_or(written.clone(), |version| version.to_string().into()),
    };
    let mut identity = json!({ "packageName": package, "version": version });
    if let release @ Value::String(_) = at(csv, &["spec", "release"]) {
        identity["release"] = release.clone();
    }
    let (manifests, metadata): (Vec<_>, Vec<_>) = others.iter().partition(|other| other["kind"].is_string());
    let crds: Vec<_> = manifests.iter().filter(|manifest| manifest["kind"] == kinds::CRD).collect();
    let log = Log::new(allowance);
    let spec = log.root(csv).get("spec");
    let apis = |section, side| spec.get(section).get(side).items().into_iter().map(|api| described_api(api.value));
    let provided = crds.iter().flat_map(|crd| served_apis(crd)).chain(apis("apiservicedefinitions", "owned"));
    let required = apis("customresourcedefinitions", "required").chain(apis("apiservicedefinitions", "required"));
    let mut properties = vec![property("olm.package", identity)];
    let mut add = |property: Value| allowance.take_copy(&property).map(|()| properties.push(property));
    provided.map(|api| property("olm.gvk", api)).try_for_each(&mut add)?;
    required.map(|api| property("olm.gvk.required", api)).try_for_each(&mut add)?;
    let mut state = |property: Value| if property["type"] == "olm.package" { Ok(()) } else { add(property) };
    annotated_properties(&log.root(csv)).into_iter().try_for_each(&mut state)?;
    for root in metadata.into_iter().map(|document| log.root(document)) {
        root.get("properties").items().iter().try_for_each(|property| state(property.value.clone()))?;
        root.get("dependencies").items().iter().try_for_each(|dependency| state(requirement(dependency.value)))?;
    }
    for manifest in [csv].into_iter().chain(manifests.iter().copied()) {
        properties.push(property(BUNDLE_OBJECT, json!({ "data": BASE64_STANDARD.encode(manifest.to_string()) })));
    }
    let mut findings = log.take_findings();
    for owned in owned_crds(csv).into_keys() {
        if !crds.iter().any(|crd| at(crd, &["metadata", "name"]) == owned) {
            allowance.take(FINDING_BYTES)?;
            let message = format!("the CRD {owned:?} is owned, but does not come with it");
            findings
                .push(Finding::warning("owned-crd-missing", "spec.customresourcedefinitions", message).fix("add it"));
        }
    }
    allowance.check()?;
    let subject = format!("the bundle {name}");
    let mut object = json!({ "schema": "olm.bundle", "package": package, "name": name });
    object["properties"] = properties.into();
    Ok((object, findings.into_iter().map(|finding| finding.about(&subject)).collect()))
}

fn annotated_properties(csv: &Node) -> Vec<Value> {
    let annotation = csv.get("metadata").get("annotations").get("olm.properties");
    let json = Some(annotation.text()).filter(|json| !json.is_empty()).unwrap_or("[]");
    csv.log.allowance.json(json).unwrap_or_else(|error| {
        let message = format!("the annotation olm.properties does not parse: {error}");
        annotation.error("invalid-property", message, "write a JSON list of objects with a type and a value");
        Vec::new()
    })
}

/// The APIs that a CRD provides. Versions with `served: false` are left out, since a dependent could not use them.
fn served_apis(crd: &Value) -> impl Iterator<Item = Value> {
    let versions = match list(crd, &["spec", "versions"]) {
        [] => vec![at(crd, &["spec", "version"])],
        listed => listed.iter().filter(|each| get(each, "served") != false).map(|each| get(each, "name")).collect(),
    };
    let (group, kind) = (at(crd, &["spec", "group"]), at(crd, &["spec", "names", "kind"]));
    versions.into_iter().map(move |version| json!({ "group": group, "kind": kind, "version": version }))
}

/// The group, version and kind of an owned or required API in a ClusterServiceVersion. An APIService entry has a
/// `group` field, while a CRD entry has the group in its name, `<plural>.<group>`.
fn described_api(api: &Value) -> Value {
    let in_name = || Some(get(api, "name").as_str()?.split_once('.')?.1);
    let group = get(api, "group").as_str().or_else(in_name);
    json!({ "group": group, "kind": get(api, "kind"), "version": get(api, "version") })
}

/// The property for an entry of `dependencies.yaml`.
fn requirement(dependency: &Value) -> Value {
    let value = &dependency["value"];
    match dependency["type"].as_str() {
        Some("olm.package") => json!({
            "type": "olm.package.required",
            "value": { "packageName": value["packageName"], "versionRange": value["version"] },
        }),
        Some(type_ @ ("olm.gvk" | "olm.label")) => json!({ "type": format!("{type_}.required"), "value": value }),
        _ => dependency.clone(),
    }
}
