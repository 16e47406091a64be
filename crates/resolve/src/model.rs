//! The resolver's input, [`Problem`], and its output, [`Resolution`].

use std::collections::BTreeMap;
use std::fmt;

use bundle_schema::catalog::{Catalog, RawProperty};
use bundle_schema::{Range, Version};

/// Identifies a CatalogSource. It displays as `namespace/name`, or as the name alone if the namespace is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Source<'a> {
    pub id: SourceId,
    pub priority: i64,
    /// `None` if the catalog has not been loaded yet.
    pub content: Option<&'a Catalog>,
}

/// A Subscription.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Want {
    pub name: String,
    pub package: String,
    /// Empty for all channels.
    pub channel: String,
    pub source: SourceId,
    pub starting_csv: String,
    pub range: Option<Range>,
    /// A name in [`Problem::installed`]. Without one, an installed CSV of the package is adopted.
    pub installed: Option<String>,
    /// Keep the installed CSV for now, even if there is an upgrade. This does not prevent a first install.
    pub stays: bool,
}

/// A CSV in the namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    pub name: String,
    pub package: Option<String>,
    pub version: Option<Version>,
    /// Provided APIs and requirements are read from these.
    pub properties: Vec<RawProperty>,
}

#[derive(Clone, Debug, Default)]
pub struct Problem<'a> {
    pub namespace: String,
    /// The catalogs that Subscriptions in this namespace may use.
    pub sources: Vec<Source<'a>>,
    /// Oldest first.
    pub wants: Vec<Want>,
    pub installed: Vec<Installed>,
}

/// A bundle to install.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub package: String,
    pub csv: String,
    pub version: Version,
    pub channel: String,
    pub source: SourceId,
    /// The name of the installed CSV that it replaces.
    pub replaces: Option<String>,
    /// The Subscription that it is for. `None` for a new dependency, which has no Subscription yet.
    pub subscription: Option<String>,
}

/// Changes that must be applied together. Each group can be applied without the others, and in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// Dependencies before dependents.
    pub choices: Vec<Choice>,
    /// The Subscriptions that this group installs, upgrades or adds dependencies for, oldest first. It is never empty,
    /// and no Subscription is in two groups.
    pub subscriptions: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    pub message: String,
    /// Set if the result depends on this catalog, which has not been loaded yet.
    pub awaits: Option<SourceId>,
}

/// A Subscription is in at most one of `failures` and `withheld`, and one that fails is in no group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolution {
    pub groups: Vec<Group>,
    /// Why a Subscription cannot be satisfied, by its name.
    pub failures: BTreeMap<String, Failure>,
    /// Why a Subscription stays at its installed CSV although that is not the channel's latest, by its name.
    pub withheld: BTreeMap<String, String>,
}

impl Failure {
    pub(crate) fn plain(message: impl Into<String>) -> Self {
        Self { message: message.into(), awaits: None }
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => out.write_str(&self.name),
            namespace => write!(out, "{namespace}/{}", self.name),
        }
    }
}
