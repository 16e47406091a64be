//! The in-memory index of a catalog, which holds what the resolver needs. Long texts and manifests stay on disk, in a
//! [`SpillFile`].

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use semver::Version;

use super::{SpillFile, Stored, details};
use crate::yaml::Allowance;
use crate::{Dependency, Range, Reservation};

/// The most memory that a bundle's metadata, or its properties, may take once parsed. Published ones take under 2 MiB.
pub const MAX_METADATA_BYTES: usize = 16 << 20;

/// An interned string: equal strings in one catalog share one allocation.
pub type Text = Arc<str>;

#[derive(Debug, Default)]
pub struct Catalog {
    /// Sorted by name.
    packages: Vec<Package>,
    providers: HashMap<Arc<Api>, Vec<usize>>,
    spill: SpillFile,
    /// What [`Listing::details`] points into.
    details: SpillFile,
    _reservation: Reservation,
}

#[derive(Clone, Debug, Default)]
pub struct Package {
    pub name: Text,
    pub default_channel: Text,
    /// Sorted by name.
    pub channels: Vec<Channel>,
    /// Sorted by name.
    pub bundles: Vec<Listing>,
    pub deprecation: Option<Text>,
    /// JSON with `description` and `icon {base64data, mediatype}`.
    pub about: Option<Stored>,
    /// If set, the package is broken and none of its bundles may be installed, for this reason. The catalog's other
    /// packages stay usable.
    pub fault: Option<Text>,
}

#[derive(Clone, Debug, Default)]
pub struct Channel {
    pub name: Text,
    /// In the order of the catalog's file, which need not be the upgrade order.
    pub entries: Vec<Entry>,
    pub deprecation: Option<Text>,
}

/// A bundle's place in a channel's upgrade graph.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: Text,
    pub replaces: Option<Text>,
    pub skips: Vec<Text>,
    pub skip_range: Option<Arc<Range>>,
}

/// A bundle, as a catalog lists it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The name of its ClusterServiceVersion.
    pub name: Text,
    pub version: Version,
    pub image: Option<Text>,
    pub provides: Vec<Arc<Api>>,
    pub requires: Vec<Arc<Dependency>>,
    /// Every property except `olm.bundle.object` and `olm.csv.metadata`. This includes the properties that `provides`
    /// and `requires` were derived from.
    pub properties: Vec<Arc<RawProperty>>,
    /// Its manifests as a stream of JSON objects, where the catalog holds them.
    pub objects: Option<Stored>,
    /// JSON in the shape of `olm.csv.metadata`, plus `relatedImages`. It is stored only for channel heads.
    pub metadata: Option<Stored>,
    /// The same of any bundle, not parsed yet. See [`Catalog::metadata`].
    pub(super) details: Stored,
    pub deprecation: Option<Text>,
}

/// A property whose value is compact JSON text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RawProperty {
    pub type_: Text,
    pub value: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Api {
    pub group: Text,
    pub version: Text,
    pub kind: Text,
}

impl Catalog {
    pub(super) fn new(
        mut packages: Vec<Package>,
        spill: SpillFile,
        details: SpillFile,
        reservation: Reservation,
    ) -> Self {
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        let mut providers: HashMap<Arc<Api>, Vec<usize>> = HashMap::new();
        for (index, package) in packages.iter_mut().enumerate() {
            package.channels.sort_by(|a, b| a.name.cmp(&b.name));
            package.bundles.sort_by(|a, b| a.name.cmp(&b.name));
            for api in package.bundles.iter().flat_map(|bundle| &bundle.provides) {
                let known = providers.entry(api.clone()).or_default();
                known.extend((known.last() != Some(&index)).then_some(index));
            }
        }
        Self { packages, providers, spill, details, _reservation: reservation }
    }

    pub fn packages(&self) -> &[Package] {
        &self.packages
    }

    pub fn package(&self, name: &str) -> Option<&Package> {
        by_name(&self.packages, name, |package| &package.name)
    }

    /// The packages in which some bundle provides `api`, sorted by name.
    pub fn providers(&self, api: &Api) -> impl Iterator<Item = &Package> {
        self.providers.get(api).into_iter().flatten().map(|index| &self.packages[*index])
    }

    /// A bundle's `olm.csv.metadata`, without what the catalog does not state. Each call reads and parses it.
    pub fn metadata(&self, listing: &Listing) -> serde_json::Value {
        let allowance = Allowance::of(MAX_METADATA_BYTES);
        let pending = self.details.read_within(listing.details, &allowance).unwrap_or_default();
        let (json, _) = details::complete(&String::from_utf8_lossy(&pending), &allowance);
        serde_json::from_str(&json).unwrap_or_default()
    }

    /// Parses [`Listing::metadata`] or [`Package::about`]. It is null past [`MAX_METADATA_BYTES`].
    pub fn json(&self, stored: Stored) -> std::io::Result<serde_json::Value> {
        let allowance = Allowance::of(MAX_METADATA_BYTES);
        Ok(allowance.json(self.spill.read_within(stored, &allowance)?).unwrap_or_default())
    }

    /// The temporary file that this catalog's [`Stored`] values point into.
    pub fn spill_file(&self) -> &SpillFile {
        &self.spill
    }
}

impl Package {
    pub fn channel(&self, name: &str) -> Option<&Channel> {
        by_name(&self.channels, name, |channel| &channel.name)
    }

    pub fn bundle(&self, name: &str) -> Option<&Listing> {
        by_name(&self.bundles, name, |bundle| &bundle.name)
    }
}

fn by_name<'a, T>(sorted: &'a [T], name: &str, name_of: fn(&T) -> &Text) -> Option<&'a T> {
    sorted.get(sorted.binary_search_by(|item| (**name_of(item)).cmp(name)).ok()?)
}

impl fmt::Display for Api {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}/{}", self.kind, self.group, self.version)
    }
}
