//! Interns a catalog's strings, version ranges and properties, so that equal values are held in memory once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::listing::Meaning;
use super::{Api, Channel, RawProperty, Text};
use crate::{Dependency, Range};

/// What a shared value takes besides its text: its counters, and its place in a hash table.
const SHARED_BYTES: usize = 80;

#[derive(Debug, Default)]
pub(super) struct Interner {
    texts: HashSet<Text>,
    ranges: HashMap<String, Arc<Range>>,
    properties: HashMap<Arc<RawProperty>, Meaning>,
    /// The memory that all of these take.
    pub bytes: usize,
}

impl Interner {
    pub fn text(&mut self, text: &str) -> Text {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            self.bytes += SHARED_BYTES + text.len();
            let text = Text::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    pub fn channel(&mut self, mut channel: Channel) -> Channel {
        channel.name = self.text(&channel.name);
        channel.entries.shrink_to_fit();
        for entry in &mut channel.entries {
            entry.skips.shrink_to_fit();
            for name in [&mut entry.name].into_iter().chain(&mut entry.replaces).chain(&mut entry.skips) {
                *name = self.text(name);
            }
            if let Some(range) = &mut entry.skip_range {
                let shared = self.ranges.entry(range.to_string()).or_insert_with_key(|text| {
                    self.bytes += SHARED_BYTES + Range::BYTES_PER_BYTE * text.len();
                    range.clone()
                });
                *range = shared.clone();
            }
        }
        channel
    }

    /// Interns a property together with the API or requirement that was parsed from it, which is the same for equal
    /// properties.
    pub fn property(&mut self, property: RawProperty, meaning: Meaning) -> (Arc<RawProperty>, Meaning) {
        if let Some((property, meaning)) = self.properties.get_key_value(&property) {
            return (property.clone(), meaning.clone());
        }
        self.bytes += 2 * SHARED_BYTES + property.value.len();
        let meaning = match meaning {
            Meaning::Provides(api) => {
                let [group, version, kind] = [&api.group, &api.version, &api.kind].map(|text| self.text(text));
                Meaning::Provides(Arc::new(Api { group, version, kind }))
            }
            Meaning::Requires(_) => {
                self.bytes += Dependency::most_bytes(property.value.len());
                meaning
            }
            Meaning::Other => meaning,
        };
        let property = Arc::new(RawProperty { type_: self.text(&property.type_), value: (*property.value).into() });
        self.properties.insert(property.clone(), meaning.clone());
        (property, meaning)
    }
}
