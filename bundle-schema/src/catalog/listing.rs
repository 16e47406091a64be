//! Decodes an `olm.bundle` object.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use semver::{Prerelease, Version};
use serde_json::Value;

use super::fields::{Node, get};
use super::report::sentence;
use super::{Api, RawProperty, Text, details};
use crate::conform::WRONG_TYPE;
use crate::yaml::Allowance;
use crate::{Constraint, Dependency, Finding, is_image_reference, kinds, parse_version, yaml};

pub(super) const CSV_METADATA: &str = "olm.csv.metadata";
pub(super) const BUNDLE_OBJECT: &str = "olm.bundle.object";

pub(super) struct Identity {
    pub name: Text,
    pub version: Version,
    pub release: String,
}

pub(super) struct DecodedBundle {
    pub identity: Identity,
    pub image: Option<Text>,
    pub properties: Vec<(RawProperty, Meaning)>,
    /// Set if a property, or an inline manifest that the install needs, could not be decoded. It is a requirement that
    /// can never be met, so the resolver refuses the bundle instead of installing it incompletely.
    pub obstacle: Option<Dependency>,
    /// JSON objects, one to a line.
    pub objects: String,
    /// The unparsed display metadata, which [`details::complete`] turns into the listing's metadata.
    pub details: String,
}

#[derive(Clone, Debug)]
pub(super) enum Meaning {
    Provides(Arc<Api>),
    Requires(Arc<Dependency>),
    Other,
}

/// Reads the bundle's name, version and release. Reports a finding and returns `None` if the name or version is
/// unusable.
pub(super) fn identity(root: &Node, package: &str) -> Option<Identity> {
    let (name, list) = (root.get("name").required_text(), root.get("properties"));
    let mut stated = list.items();
    stated.retain(|property| get(property.value, "type") == "olm.package");
    let [property] = &stated[..] else {
        let message = format!("there are {} olm.package properties", stated.len());
        list.error("package-property", message, "give it one, with packageName and version");
        return None;
    };
    let value = property.get("value");
    let (named, written) = (value.get("packageName"), value.get("version"));
    if named.text() != package {
        let message = format!("the olm.package property names {:?} and not {package:?}", named.text());
        named.error("package-property", message, "write the same package in both places");
    }
    let text = written.text();
    let version = match Version::parse(text).map_err(|_| parse_version(text)) {
        Ok(version) => version,
        Err(Ok(version)) => {
            written.error("version", format!("{text:?} is not a strict semantic version"), format!("write {version}"));
            version
        }
        Err(Err(_)) => {
            if !written.value.is_number() {
                written.error("package-property", format!("{text:?} is not a version"), "write MAJOR.MINOR.PATCH");
            }
            return None;
        }
    };
    let identity = Identity { name: name.into(), version, release: value.get("release").text().to_owned() };
    check_release(root, &value.get("release"), &identity, package);
    (!name.is_empty()).then_some(identity)
}

fn check_release(root: &Node, node: &Node, Identity { name, version, release }: &Identity, package: &str) {
    if release.is_empty() {
        return;
    }
    let expected = format!("{package}-v{version}-{release}");
    if release.len() > 20 || Prerelease::new(release).is_err() {
        let fix = "use at most 20 letters, digits, '-' and '.', with no leading zero in a number";
        node.error("invalid-release", format!("{release:?} is not a valid release"), fix);
    } else if !version.build.is_empty() {
        node.error("invalid-release", "there is a release, and build metadata in the version", "keep one of them");
    } else if **name != expected {
        root.get("name").error("release-name", "the name does not hold the release", format!("write {expected}"));
    }
}

pub(super) fn type_and_value<'a>(property: &Node<'a>) -> (&'a str, Node<'a>) {
    let (type_, value) = (property.get("type").required_text(), property.get("value"));
    if value.value.is_null() && property.value.is_object() {
        value.error("invalid-property", format!("the property {type_:?} has no value"), "give it one");
    }
    (type_, value)
}

pub(super) fn bundle(root: &Node, identity: Identity, set_aside: Option<&str>) -> DecodedBundle {
    let earlier = root.log.count();
    let (mut properties, mut inline, mut metadata) = (Vec::new(), Vec::new(), Vec::new());
    for property in root.get("properties").items() {
        match type_and_value(&property) {
            ("", _) => {}
            (BUNDLE_OBJECT, value) => inline.push(value),
            (CSV_METADATA, value) => metadata.push(value),
            (type_, value) => {
                let raw = RawProperty { type_: type_.into(), value: value.value.to_string().into() };
                properties.push((raw, meaning(type_, &value)));
            }
        }
    }
    let mut obstacle = root.log.first(earlier, &["invalid-dependency", "missing-field", WRONG_TYPE]);
    let image = Some(checked_image(&root.get("image"))).filter(|image| !image.is_empty()).map(Text::from);
    if image.is_none() && inline.is_empty() {
        let message = "there is neither an image nor an olm.bundle.object property";
        root.get("image").error("no-content", message, "name the bundle's image");
    }
    let objects = manifests(&inline).unwrap_or_else(|| {
        obstacle = obstacle.take().or(root.log.first(earlier, &["invalid-object"]).filter(|_| image.is_none()));
        Vec::new()
    });
    let related = root.get("relatedImages");
    for each in related.items().iter().map(|each| each.get("image")) {
        each.required_text();
        checked_image(&each);
    }
    metadata.iter().filter(|value| !value.value.is_object()).for_each(|value| value.expect("a map"));
    if let Some(extra) = metadata.get(1) {
        extra.error("invalid-property", "there are several olm.csv.metadata properties", "keep one of them");
    }
    let csv = objects.iter().find(|object| object["kind"] == kinds::CSV);
    let details = details::pending(set_aside, metadata.first().map(|node| node.value), csv, related.value);
    let obstacle = obstacle.map(|finding| unmeetable(&identity.name, &finding));
    let objects = objects.iter().map(|object| format!("{object}\n")).collect();
    DecodedBundle { identity, image, properties, obstacle, objects, details }
}

fn meaning(type_: &str, value: &Node) -> Meaning {
    match type_ {
        "olm.gvk" => {
            let [group, version, kind] = ["group", "version", "kind"].map(|key| value.get(key).text().into());
            return Meaning::Provides(Arc::new(Api { group, version, kind }));
        }
        "olm.label" => _ = value.get("label").text(),
        "olm.package.required" | "olm.gvk.required" | "olm.label.required" | "olm.constraint" => {
            match Dependency::parse_within(type_, value.value, value.log.allowance) {
                Some(Ok(dependency)) => return Meaning::Requires(Arc::new(dependency)),
                Some(Err(problem)) => {
                    value.error("invalid-dependency", problem, format!("correct the {type_} property, or remove it"));
                }
                None => {}
            }
        }
        _ => {}
    }
    Meaning::Other
}

fn unmeetable(bundle: &str, cause: &Finding) -> Dependency {
    let failure_message = format!("the catalog's entry for {bundle} is broken: {}", sentence(cause));
    Dependency::Constraint { failure_message, constraint: Constraint::Any(Vec::new()) }
}

fn checked_image<'a>(node: &Node<'a>) -> &'a str {
    let image = node.text();
    if !image.is_empty() && !is_image_reference(image) {
        let fix = "write registry/repository, then :tag or @sha256:digest";
        node.error("invalid-image", format!("{image:?} is not an image"), fix);
    }
    image
}

/// Decodes a bundle's inline manifests. Returns `None` if any of them is invalid, because a partial bundle must not be
/// installed.
fn manifests(values: &[Node]) -> Option<Vec<Value>> {
    let decode = |node: &Node| {
        let fix = "set data to one manifest in base64, as opm render does";
        manifest(node.value, node.log.allowance)
            .map_err(|problem| node.error("invalid-object", format!("an object {problem}"), fix))
            .ok()
    };
    Some(values.iter().map(decode).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

const MAX_EXPANSION: usize = 16;

fn manifest(value: &Value, allowance: &Allowance) -> Result<Vec<Value>, String> {
    let data = get(value, "data").as_str().ok_or("has no data")?;
    let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).map_err(|_| "is not base64")?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err("is not UTF-8 text".to_owned());
    }
    let documents = yaml::parse_within(&text, allowance).map_err(|error| error.to_string())?;
    if documents.is_empty() || !documents.iter().all(|document| document.value["kind"].is_string()) {
        return Err("has no kind".to_owned());
    }
    // A catalog may have any number of objects, and all are written to a temporary file. So the limit on alias
    // expansion is proportional to the object's size.
    if documents.iter().map(|document| document.value.to_string().len()).sum::<usize>() > MAX_EXPANSION * text.len() {
        return Err(format!("has aliases that make it over {MAX_EXPANSION} times as large"));
    }
    Ok(documents.into_iter().map(|document| document.value).collect())
}
