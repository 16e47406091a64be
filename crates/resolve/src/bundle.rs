//! One type for installed CSVs and for bundles in catalogs, so that the solver can treat them alike.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::sync::Arc;

use bundle_schema::catalog::{Api, Listing, MAX_METADATA_BYTES, Package, RawProperty, Text};
use bundle_schema::yaml::Allowance;
use bundle_schema::{Dependency, Version, parse_version};
use serde_json::Value;

use crate::Installed;

pub type Item<'a> = Rc<Bundle<'a>>;

pub struct Bundle<'a> {
    /// Unique within a resolution. It is never 0, which the solver uses for slots held by installed CSVs.
    pub id: usize,
    pub name: &'a str,
    pub package: Option<Text>,
    pub version: Option<Version>,
    pub provides: Cow<'a, [Arc<Api>]>,
    pub requires: Cow<'a, [Arc<Dependency>]>,
    pub properties: Cow<'a, [Arc<RawProperty>]>,
    pub origin: Origin<'a>,
    /// Its catalog, as an index into `Problem::sources`.
    pub source: Option<usize>,
    /// Its Subscription, as an index into `Problem::wants` and `Universe::lanes`.
    pub lane: Option<usize>,
    /// Whether it is one of `Problem::elsewhere`.
    pub is_elsewhere: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin<'a> {
    Installed,
    Listed {
        channel: &'a str,
    },
    /// A placeholder for a bundle that might meet one requirement, in a catalog that has not been loaded yet. If the
    /// solver chooses it, the Subscriptions that depend on it wait for that catalog.
    Unread {
        need: usize,
    },
}

/// Something that only one bundle in a namespace may have: a package, a CSV name or a provided API.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Slot<'a> {
    Package(Text),
    Name(&'a str),
    Api(Arc<Api>),
}

impl<'a> Bundle<'a> {
    pub fn blank(id: usize, origin: Origin<'a>, source: Option<usize>) -> Self {
        let (provides, requires, properties) = Default::default();
        let (name, package, version, lane, is_elsewhere) = Default::default();
        Self { id, name, package, version, provides, requires, properties, origin, source, lane, is_elsewhere }
    }

    pub fn listed(id: usize, source: usize, package: &Package, channel: &'a str, listing: &'a Listing) -> Self {
        Self {
            name: &listing.name,
            package: Some(package.name.clone()),
            version: Some(listing.version.clone()),
            provides: Cow::Borrowed(&listing.provides),
            requires: Cow::Borrowed(&listing.requires),
            properties: Cow::Borrowed(&listing.properties),
            ..Self::blank(id, Origin::Listed { channel }, Some(source))
        }
    }

    /// Ignores properties that do not parse: the CSV is already installed, and has to be accounted for anyway.
    pub fn installed(id: usize, csv: &'a Installed) -> Self {
        let mut bundle = Self {
            name: &csv.name,
            package: csv.package.as_deref().map(Text::from),
            version: csv.version.clone(),
            properties: csv.properties.iter().cloned().map(Arc::new).collect(),
            ..Self::blank(id, Origin::Installed, None)
        };
        for property in &csv.properties {
            match &*property.type_ {
                "olm.package" => {
                    let value = json(property);
                    bundle.package = bundle.package.or_else(|| value["packageName"].as_str().map(Text::from));
                    bundle.version = bundle.version.or_else(|| parse_version(value["version"].as_str()?).ok());
                }
                "olm.gvk" => {
                    let value = json(property);
                    let [group, version, kind] =
                        ["group", "version", "kind"].map(|key| value[key].as_str().unwrap_or_default().into());
                    bundle.provides.to_mut().push(Arc::new(Api { group, version, kind }));
                }
                type_ @ ("olm.package.required" | "olm.gvk.required" | "olm.label.required" | "olm.constraint") => {
                    let dependency = Dependency::parse(type_, &json(property)).and_then(Result::ok);
                    bundle.requires.to_mut().extend(dependency.map(Arc::new));
                }
                _ => {}
            }
        }
        bundle
    }

    /// Its requirements are for its own namespace to meet.
    pub fn elsewhere(id: usize, csv: &'a Installed) -> Self {
        Self { requires: Cow::default(), is_elsewhere: true, ..Self::installed(id, csv) }
    }

    pub fn is_installed(&self) -> bool {
        self.origin == Origin::Installed
    }

    pub fn is_unread(&self) -> bool {
        matches!(self.origin, Origin::Unread { .. })
    }

    /// Whether the `olm.deprecated` property forbids installing it. A CSV that is already installed may stay.
    pub fn is_withdrawn(&self) -> bool {
        !self.is_installed() && self.properties.iter().any(|property| &*property.type_ == "olm.deprecated")
    }

    pub fn has_label(&self, label: &str) -> bool {
        self.properties.iter().any(|property| &*property.type_ == "olm.label" && json(property)["label"] == label)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot<'a>> {
        let name = (!self.is_unread()).then_some(Slot::Name(self.name));
        let apis = self.provides.iter().cloned().map(Slot::Api);
        self.package.clone().map(Slot::Package).into_iter().chain(name).chain(apis).filter(|_| !self.is_elsewhere)
    }
}

/// Null for one that would take too much memory.
pub fn json(property: &RawProperty) -> Value {
    Allowance::of(MAX_METADATA_BYTES).json(&*property.value).unwrap_or_default()
}

impl PartialEq for Bundle<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Bundle<'_> {}

impl Hash for Bundle<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.id.hash(hasher);
    }
}

impl fmt::Display for Bundle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl fmt::Debug for Bundle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}
