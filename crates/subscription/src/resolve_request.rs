//! What the resolver is asked, as owned data. A large catalog can make it take a second, so the controller solves it
//! on another thread and then plans again.

use std::sync::Arc;

use marline_model::{Key, Kind};
use marline_resolve::{Installed, Problem, Resolution, Source, SourceId, Want};

use crate::LoadedCatalog;
use crate::site::Site;

pub struct ResolveRequest {
    pub(crate) namespace: String,
    pub(crate) loaded_catalogs: Vec<Arc<LoadedCatalog>>,
    pub(crate) wants: Vec<Want>,
    pub(crate) installed: Vec<Installed>,
    pub(crate) elsewhere: Vec<Installed>,
    pub(crate) site: Site,
}

pub struct Solved {
    resolve_request: ResolveRequest,
    resolution: Resolution,
}

impl ResolveRequest {
    /// May take a second.
    pub fn solve(self) -> Solved {
        let resolution = marline_resolve::resolve(&Problem {
            namespace: self.namespace.clone(),
            sources: self.loaded_catalogs.iter().map(|loaded| source(loaded)).collect(),
            wants: self.wants.clone(),
            installed: self.installed.clone(),
            elsewhere: self.elsewhere.clone(),
            site: Some(&self.site),
        });
        Solved { resolve_request: self, resolution }
    }
}

impl Solved {
    /// Whether every Subscription can be met.
    pub fn meets_all(&self) -> bool {
        self.resolution.failures.is_empty()
    }

    /// `None` if anything has changed since.
    pub(crate) fn answer_to(&self, resolve_request: &ResolveRequest) -> Option<&Resolution> {
        let identities = |resolve_request: &ResolveRequest| -> Vec<_> {
            let identity = |loaded: &Arc<LoadedCatalog>| {
                (source(loaded).id, source(loaded).priority, loaded.content.as_ref().map(Arc::as_ptr))
            };
            resolve_request.loaded_catalogs.iter().map(identity).collect()
        };
        let own = &self.resolve_request;
        (own.wants == resolve_request.wants
            && own.installed == resolve_request.installed
            && own.elsewhere == resolve_request.elsewhere
            && own.site == resolve_request.site
            && identities(own) == identities(resolve_request))
        .then_some(&self.resolution)
    }
}

fn source(loaded: &LoadedCatalog) -> Source<'_> {
    Source {
        id: SourceId { namespace: loaded.source.namespace().into(), name: loaded.source.name().into() },
        priority: loaded.source.priority(),
        content: loaded.content.as_deref(),
    }
}

/// The CatalogSource that the resolver knows by this name.
pub(crate) fn catalog_key(source: &SourceId) -> Key {
    Kind::CATALOG_SOURCE.key(&source.namespace, &source.name)
}
