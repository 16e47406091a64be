//! Decodes one object of a file-based catalog, and runs the checks that need no other object.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::document::flaw;
use super::fields::{Log, Node};
use super::listing::{self, DecodedBundle};
use super::report::{Place, sentence};
use super::{Channel, Entry, Text};
use crate::conform::WRONG_TYPE;
use crate::yaml::Allowance;
use crate::{Finding, Range};

/// Finding codes that make the whole package unusable if they concern an object's name, version or upgrade edges,
/// because it is then unclear what would be installed.
const FAULTS: [&str; 5] = [WRONG_TYPE, "missing-field", "duplicate-key", "duplicate-entry", "package-property"];

pub(super) struct Decoded {
    pub place: Place,
    pub package: String,
    pub content: Option<Content>,
    pub fault: Option<Text>,
    /// The caller fills in their file and line.
    pub findings: Vec<Finding>,
}

pub(super) enum Content {
    Package { default_channel: String, about: Option<String> },
    Channel(Channel),
    Bundle(Box<DecodedBundle>),
    Deprecations(Vec<Deprecation>),
}

pub(super) struct Deprecation {
    /// Its index in the `entries` of the `olm.deprecations` object.
    pub index: usize,
    pub schema: String,
    pub name: String,
    pub message: Text,
}

/// `set_aside` is the unparsed text of a bundle's `olm.csv.metadata`, if `bulk` has cut that out of `value`.
pub(super) fn object(value: &Value, set_aside: Option<&str>, place: Place, allowance: &Allowance) -> Decoded {
    let log = Log::new(allowance);
    let root = log.root(value);
    check_keys(&root);
    let schema = root.get("schema").required_text();
    let package = match schema {
        "olm.package" => root.get("name").required_text(),
        "olm.channel" | "olm.bundle" | "olm.deprecations" => root.get("package").required_text(),
        _ => "",
    };
    if let Some(cause) = log.first(0, &[WRONG_TYPE, "missing-field"]) {
        let finding = Finding { code: "unidentified-object", ..cause };
        return Decoded { place, package: String::new(), content: None, fault: None, findings: vec![finding] };
    }
    let fault = || log.first(0, &FAULTS);
    let (fault, content) = match schema {
        "olm.package" => (fault(), Some(package_content(&root, package))),
        "olm.channel" => {
            let channel = channel(&root);
            (fault(), (!channel.name.is_empty()).then_some(Content::Channel(channel)))
        }
        "olm.bundle" => {
            let identity = listing::identity(&root, package);
            (fault(), identity.map(|identity| Content::Bundle(listing::bundle(&root, identity, set_aside).into())))
        }
        "olm.deprecations" => (None, Some(Content::Deprecations(deprecations(&root)))),
        _ => (None, None),
    };
    if matches!(schema, "olm.package" | "olm.channel") {
        root.get("properties").items().iter().for_each(|property| _ = listing::type_and_value(property));
    }
    if let Err(error) = allowance.check() {
        let finding = flaw(&place, error);
        let fault = Some(sentence(&finding));
        return Decoded { place, package: package.to_owned(), content: None, fault, findings: vec![finding] };
    }
    let subject = match super::fields::get(value, "name").as_str().filter(|_| schema != "olm.deprecations") {
        Some(name) => format!("{schema} {name:?}"),
        None => format!("an {schema} object of the package {package:?}"),
    };
    let about = |finding: Finding| finding.about(&subject);
    let fault = fault.map(|fault| sentence(&about(fault)));
    let findings = log.take_findings().into_iter().map(about).collect();
    Decoded { place, package: package.to_owned(), content, fault, findings }
}

fn check_keys(root: &Node) {
    let mut seen = HashMap::new();
    for key in root.value.as_object().into_iter().flat_map(|map| map.keys()) {
        if let Some(other) = seen.insert(key.to_lowercase(), key) {
            let message = format!("the keys {other:?} and {key:?} differ only in case");
            root.get(other).error("duplicate-key", message, "keep one of them");
        }
    }
}

fn package_content(root: &Node, name: &str) -> Content {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if name.len() > 63 || !name.bytes().all(is_allowed) || name.trim_matches('-') != name {
        let fix = "use at most 63 lower-case letters, digits and '-', with a letter or digit at each end";
        root.get("name").error("invalid-name", "the name is not a DNS label", fix);
    }
    let (description, icon) = (root.get("description").text(), root.get("icon"));
    let (data, media_type) = (icon.get("base64data").text(), icon.get("mediatype").text());
    let mut about = serde_json::Map::new();
    if !description.is_empty() {
        about.insert("description".to_owned(), description.into());
    }
    if !data.is_empty() {
        about.insert("icon".to_owned(), json!({ "base64data": data, "mediatype": media_type }));
    }
    let about = (!about.is_empty()).then(|| Value::from(about).to_string());
    Content::Package { default_channel: root.get("defaultChannel").required_text().to_owned(), about }
}

fn channel(root: &Node) -> Channel {
    let name = root.get("name").required_text().into();
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for node in root.get("entries").items() {
        let entry = entry(&node);
        if !entry.name.is_empty() && !seen.insert(entry.name.clone()) {
            node.error("duplicate-entry", format!("{:?} is listed twice", entry.name), "keep one of the entries");
        }
        entries.push(entry);
    }
    Channel { name, entries, deprecation: None }
}

fn entry(node: &Node) -> Entry {
    let name = node.get("name").required_text().into();
    let replaces = Some(node.get("replaces").text()).filter(|replaced| !replaced.is_empty()).map(Text::from);
    let mut skips = Vec::new();
    for skip in node.get("skips").items() {
        if skip.value.is_null() || skip.value == "" {
            skip.error("empty-skip", "an entry skips an empty name", "name a bundle, or remove the item");
        } else {
            skips.push(skip.text().into());
        }
    }
    let range = node.get("skipRange");
    let skip_range = Some(range.text()).filter(|text| !text.is_empty()).and_then(|text| {
        node.log.allowance.take(Range::BYTES_PER_BYTE * text.len()).ok()?;
        let parsed = text.parse::<Range>().inspect_err(|error| {
            let message = format!("{text:?} is not a version range: {error}");
            range.error("invalid-skip-range", message, "write a range such as >=1.0.0 <1.2.0");
        });
        parsed.ok().map(Arc::new)
    });
    Entry { name, replaces, skips, skip_range }
}

fn deprecations(root: &Node) -> Vec<Deprecation> {
    let (mut deprecations, mut seen) = (Vec::new(), HashSet::new());
    for (index, entry) in root.get("entries").items().iter().enumerate() {
        let (reference, message) = (entry.get("reference"), entry.get("message").required_text());
        let (schema, name) = (reference.get("schema").text(), reference.get("name").text());
        let invalid = |message: &str, fix| reference.error("invalid-deprecation", message, fix);
        match (schema, name.is_empty()) {
            ("olm.package", false) => invalid("a reference to the package has a name", "remove the name"),
            ("olm.channel" | "olm.bundle", true) => invalid("a reference has no name", "name what is deprecated"),
            ("olm.package" | "olm.channel" | "olm.bundle", _) if !seen.insert((schema, name)) => {
                invalid("two entries have the same reference", "keep one of them");
            }
            ("olm.package" | "olm.channel" | "olm.bundle", _) if message.is_empty() => {}
            ("olm.package" | "olm.channel" | "olm.bundle", _) => {
                deprecations.push(Deprecation {
                    index,
                    schema: schema.into(),
                    name: name.into(),
                    message: message.into(),
                });
            }
            _ => invalid(&format!("{schema:?} cannot be deprecated"), "use olm.package, olm.channel or olm.bundle"),
        }
    }
    deprecations
}
