//! The order of a channel's entries. It comes from `replaces` and `skips` alone: versions are never compared.

use std::collections::{HashMap, HashSet};

use super::{Channel, Entry, Text};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("it has no head, since it is empty or each entry is replaced or skipped by another")]
    NoHead,
    #[error("it has several heads, which no other entry replaces or skips: {}", .0.join(", "))]
    SeveralHeads(Vec<Text>),
    #[error("its replaces form a cycle at {0}")]
    Cycle(Text),
}

impl Channel {
    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| *entry.name == *name)
    }

    pub(super) fn heads(&self) -> Vec<&Entry> {
        let superseded: HashSet<&Text> =
            self.entries.iter().flat_map(|entry| entry.replaces.iter().chain(&entry.skips)).collect();
        self.entries.iter().filter(|entry| !superseded.contains(&entry.name)).collect()
    }

    /// The one entry that no other replaces or skips.
    pub fn head(&self) -> Result<&Entry, GraphError> {
        let heads = self.heads();
        match heads[..] {
            [] => Err(GraphError::NoHead),
            [head] => Ok(head),
            _ => Err(GraphError::SeveralHeads(heads.iter().map(|head| head.name.clone()).collect())),
        }
    }

    /// The entries from the head backwards along `replaces`, leaving out those that any entry lists in `skips`.
    pub fn order(&self) -> Result<Vec<&Entry>, GraphError> {
        let by_name: HashMap<&Text, &Entry> = self.entries.iter().map(|entry| (&entry.name, entry)).collect();
        let skipped: HashSet<&Text> = self.entries.iter().flat_map(|entry| &entry.skips).collect();
        let (mut order, mut visited, mut next) = (Vec::new(), HashSet::new(), Some(self.head()?));
        while let Some(entry) = next {
            if !visited.insert(&entry.name) {
                return Err(GraphError::Cycle(entry.name.clone()));
            }
            order.extend((!skipped.contains(&entry.name)).then_some(entry));
            next = entry.replaces.as_ref().and_then(|replaced| by_name.get(replaced).copied());
        }
        Ok(order)
    }
}
