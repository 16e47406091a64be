//! A resolver's problem that owns its parts. A catalog decides how long it takes, so it is solved apart from planning.

use std::sync::Arc;

use marline_plan::json::Json;
use marline_plan::model::{Key, Kind};
use marline_resolve::{Installed, Problem, Resolution, Source, SourceId, Want};

use crate::Stock;

pub struct Puzzle {
    pub(crate) namespace: String,
    pub(crate) stocks: Vec<Arc<Stock>>,
    pub(crate) wants: Vec<Want>,
    pub(crate) installed: Vec<Installed>,
}

pub struct Solved {
    puzzle: Puzzle,
    resolution: Resolution,
}

impl Puzzle {
    /// May take a second.
    pub fn solve(self) -> Solved {
        let resolution = marline_resolve::resolve(&Problem {
            namespace: self.namespace.clone(),
            sources: self.stocks.iter().map(|stock| source(stock)).collect(),
            wants: self.wants.clone(),
            installed: self.installed.clone(),
        });
        Solved { puzzle: self, resolution }
    }
}

impl Solved {
    /// Whether every Subscription can be met.
    pub fn meets_all(&self) -> bool {
        self.resolution.failures.is_empty()
    }

    /// `None` if anything has changed since.
    pub(crate) fn answer_to(&self, puzzle: &Puzzle) -> Option<&Resolution> {
        let identities = |puzzle: &Puzzle| -> Vec<_> {
            let identity = |stock: &Arc<Stock>| {
                (source(stock).id, source(stock).priority, stock.content.as_ref().map(Arc::as_ptr))
            };
            puzzle.stocks.iter().map(identity).collect()
        };
        let own = &self.puzzle;
        (own.wants == puzzle.wants && own.installed == puzzle.installed && identities(own) == identities(puzzle))
            .then_some(&self.resolution)
    }
}

fn source(stock: &Stock) -> Source<'_> {
    Source {
        id: SourceId { namespace: stock.source.namespace().into(), name: stock.source.name().into() },
        priority: stock.source["spec"]["priority"].number(),
        content: stock.content.as_deref(),
    }
}

/// The CatalogSource that the resolver knows by this name.
pub(crate) fn catalog_key(source: &SourceId) -> Key {
    Kind::CATALOG_SOURCE.key(&source.namespace, &source.name)
}
