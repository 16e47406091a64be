//! The lines of a document's fields, such as `spec.icon[0].mediatype`. Case is ignored, as it is in decoding.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::mem;
use std::sync::OnceLock;

use serde_saphyr::granit_parser::Event;

use super::Position;
use super::events::parser;

/// The line of each field in the document at `start`, which is parsed again.
pub(crate) fn lines_of(text: &str, start: Position, fields: &[String]) -> Vec<usize> {
    let lines = Lines::default();
    fields.iter().map(|field| lines.of(text, start, field)).collect()
}

#[derive(Debug, Default)]
pub(crate) struct Lines {
    /// Empty unless they were noted while the document was read.
    noted: Vec<(PathHash, usize)>,
    index: OnceLock<HashMap<PathHash, usize>>,
}

impl Lines {
    /// A field that is not written in the document at `start` gets the line of its nearest parent.
    pub fn of(&self, text: &str, start: Position, field: &str) -> usize {
        let index = self.index.get_or_init(|| {
            if !self.noted.is_empty() {
                return self.noted.iter().copied().collect();
            }
            let mut recorder = Recorder::default();
            let events = parser(text.get(start.offset..).unwrap_or_default()).map_while(Result::ok);
            for (event, span) in events.take_while(|(event, _)| !matches!(event, Event::DocumentEnd { .. })) {
                recorder.see(&event, span.start.line() + start.line - 1);
            }
            recorder.noted.into_iter().collect()
        });
        with_parents(field).find_map(|path| index.get(&PathHash::default().and(path)).copied()).unwrap_or(start.line)
    }
}

/// `a.b[0]`, `a.b`, `a`, and the empty path of the root.
fn with_parents(field: &str) -> impl Iterator<Item = &str> {
    [field].into_iter().chain(field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end])).chain([""])
}

/// FNV-1a, which a child's path can go on from. A collision costs no more than a wrong line number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct PathHash(u64);

impl Default for PathHash {
    fn default() -> Self {
        Self(0xcbf2_9ce4_8422_2325)
    }
}

impl PathHash {
    fn field(self, key: &str) -> Self {
        self.and(if self == Self::default() { "" } else { "." }).and(key)
    }

    fn item(mut self, index: usize) -> Self {
        _ = write!(self, "[{index}]");
        self
    }

    fn and(self, text: &str) -> Self {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte.to_ascii_lowercase())).wrapping_mul(0x100_0000_01b3);
        Self(text.bytes().fold(self.0, step))
    }
}

impl Write for PathHash {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        *self = self.and(text);
        Ok(())
    }
}

/// Follows a parser's events.
#[derive(Default)]
pub(super) struct Recorder {
    open: Vec<Collection>,
    path: PathHash,
    noted: Vec<(PathHash, usize)>,
}

struct Collection {
    is_map: bool,
    path: PathHash,
    /// In a map, keys and values count alike.
    children: usize,
}

impl Recorder {
    pub fn see(&mut self, event: &Event, line: usize) {
        if event.is_node() {
            let parent = self.open.last_mut();
            if !parent.as_ref().is_some_and(|parent| parent.is_map && parent.children % 2 == 1) {
                self.path = parent.as_ref().map_or_else(PathHash::default, |parent| parent.path_of(event));
                self.noted.push((self.path, line));
            }
            if let Some(parent) = parent {
                parent.children += 1;
            }
        }
        match event {
            Event::MappingStart { .. } => self.open.push(Collection { is_map: true, path: self.path, children: 0 }),
            Event::SequenceStart { .. } => self.open.push(Collection { is_map: false, path: self.path, children: 0 }),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => _ = self.open.pop(),
            _ => {}
        }
    }

    /// The lines of the document that has just ended.
    pub fn take(&mut self) -> Lines {
        self.noted.shrink_to_fit();
        Lines { noted: mem::take(&mut self.noted), index: OnceLock::new() }
    }
}

impl Collection {
    fn path_of(&self, child: &Event) -> PathHash {
        if self.is_map {
            self.path.field(child.scalar().map_or("", |(key, _)| key))
        } else {
            self.path.item(self.children)
        }
    }
}
