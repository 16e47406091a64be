//! One request for objects.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::params::ListParams;
use marline_client::{Api, Error};
use marline_model::{Key, Kind, Object};

use crate::cluster;

/// Keeps a selector well within what proxies allow of a URL.
const VALUES_PER_LIST: usize = 100;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// An empty namespace stands for all.
    List {
        kind: Kind,
        namespace: String,
        labels: Option<String>,
        fields: Option<String>,
    },
    Get(Key),
}

impl Read {
    pub fn all(kind: Kind, namespace: &str) -> Self {
        Self::matching(kind, namespace, ListParams::default())
    }

    pub fn matching(kind: Kind, namespace: &str, params: ListParams) -> Self {
        Self::List { kind, namespace: namespace.into(), labels: params.label_selector, fields: params.field_selector }
    }

    /// Those that are not copies.
    pub fn csvs(namespace: &str) -> Self {
        Self::matching(Kind::CSV, namespace, cluster::original_csvs())
    }

    pub fn certificates(namespace: &str) -> Self {
        Self::matching(Kind::SECRET, namespace, cluster::certificate_secrets())
    }

    /// Takes an object, with a kind and a label's key and value to look for beside it. Joins those with the same key.
    pub fn by_labels<'a>(wanted: impl Iterator<Item = (&'a Key, Kind, &'a str, &'a str)>) -> Vec<Self> {
        let mut joined = BTreeMap::<_, (BTreeSet<&str>, BTreeSet<&str>)>::new();
        for (beside, kind, label, value) in wanted {
            let (namespaces, values) = joined.entry((kind, label)).or_default();
            namespaces.insert(&beside.namespace);
            values.insert(value);
        }
        let mut reads = Vec::new();
        for ((kind, label), (namespaces, values)) in joined {
            let scope = namespaces.first().filter(|_| namespaces.len() == 1).copied().unwrap_or_default();
            reads.extend(Vec::from_iter(values).chunks(VALUES_PER_LIST).map(|values| {
                Self::matching(kind, scope, ListParams::default().labels(&format!("{label} in ({})", values.join(","))))
            }));
        }
        reads
    }

    pub(super) fn scope(&self) -> (Kind, &str) {
        match self {
            Self::List { kind, namespace, .. } | Self::Get(Key { kind, namespace, .. }) => (*kind, namespace),
        }
    }

    /// Whether it looks for this kind in this namespace, if only for some.
    pub(super) fn lists(&self, (kind, namespace): (Kind, &str)) -> bool {
        matches!(self, Self::List { .. }) && [(kind, ""), (kind, namespace)].contains(&self.scope())
    }

    /// Whether its answer holds all of `other`'s.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.lists(other.scope()) && [(&None, &None), other.selectors()].contains(&self.selectors())
    }

    fn selectors(&self) -> (&Option<String>, &Option<String>) {
        match self {
            Self::List { labels, fields, .. } => (labels, fields),
            Self::Get(_) => (&None, &None),
        }
    }

    pub(super) async fn send(&self, api: &Api) -> Result<Vec<Object>, Error> {
        match self {
            Self::List { kind, namespace, labels, fields } => {
                let (label_selector, field_selector) = (labels.clone(), fields.clone());
                api.list(*kind, namespace, ListParams { label_selector, field_selector, ..ListParams::default() }).await
            }
            Self::Get(key) if key.name.is_empty() || key.kind.namespaced && key.namespace.is_empty() => Ok(Vec::new()),
            // A cache would drop the content of one that is not named like marline's.
            Self::Get(key) if key.kind == Kind::SECRET => {
                let whole = api.get_whole(key).await?;
                Ok(Vec::from_iter(whole.is_object().then(|| Object::new(key.kind, whole))))
            }
            Self::Get(key) => Ok(Vec::from_iter(api.get(key).await?)),
        }
    }
}
