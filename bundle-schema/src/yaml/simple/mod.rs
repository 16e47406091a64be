//! A short cut for YAML as programs write it: maps and lists in block style, without anchors or tags.
//!
//! Nearly all of a bundle's bytes are such, and the full parser takes several times as long over them. `None` always
//! means "not sure", and the full parser then reads the text, so no error is decided here. Carriage returns are among
//! the things left to it, which is how the fuzzer compares the two.

mod scalars;
#[cfg(test)]
mod tests;

use memchr::{memchr, memchr_iter};
use serde_json::{Map, Value};

use super::lines::{Lines, PathHash, Recorder};
use super::{Document, MAX_DEPTH, Position, scalar};

/// YAML wants a key within 1,024 characters.
const MAX_KEY_BYTES: usize = 1000;

pub(super) fn documents(text: &str, keeps_lines: bool) -> Option<Vec<(Document, Lines)>> {
    if !is_printable(text) {
        return None;
    }
    let recorder = keeps_lines.then(Recorder::default);
    let mut reader = Reader { text, rest: text, line: 1, column: None, tabs: 0, recorder };
    let mut documents = Vec::new();
    reader.find_token();
    while !reader.rest.is_empty() {
        let start = Position { offset: reader.offset() - reader.column.unwrap_or(0), line: reader.line };
        if reader.column.is_none() {
            reader.rest = reader.rest.strip_prefix("---")?;
            reader.end_line()?;
        }
        if reader.column.is_some() {
            reader.note(PathHash::default(), reader.line);
            let value = reader.node(None, PathHash::default(), 0).filter(|_| reader.column.is_none())?;
            let lines = reader.recorder.as_mut().map(Recorder::take).unwrap_or_default();
            documents.push((Document { value, start }, lines));
        }
    }
    (reader.tabs == memchr_iter(b'\t', text.as_bytes()).count()).then_some(documents)
}

fn is_printable(text: &str) -> bool {
    // Without a branch, so that the compiler tests many bytes at once.
    let is_odd = |byte: &u8| (*byte < b' ') & (*byte != b'\n') & (*byte != b'\t') | (*byte == 0x7f);
    let is_sound = |at: usize| {
        !text[at..]
            .starts_with(|c| matches!(c, ..'\u{a0}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'))
    };
    !text.as_bytes().iter().fold(false, |any, byte| any | is_odd(byte))
        && memchr::memchr3_iter(0xc2, 0xe2, 0xef, text.as_bytes()).all(is_sound)
}

struct Reader<'text> {
    text: &'text str,
    rest: &'text str,
    line: usize,
    /// Where the next key, dash or scalar stands. `None` at the end of a document.
    column: Option<usize>,
    /// Those in block scalars. Anywhere else their rules are subtle.
    tabs: usize,
    recorder: Option<Recorder>,
}

impl<'text> Reader<'text> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn note(&mut self, path: PathHash, line: usize) {
        if let Some(recorder) = &mut self.recorder {
            recorder.note(path, line);
        }
    }

    fn rest_of_line(&self) -> &'text str {
        &self.rest[..memchr(b'\n', self.rest.as_bytes()).unwrap_or(self.rest.len())]
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    fn skip_spaces(&mut self) -> usize {
        let count = spaces(self.rest);
        self.skip(count);
        count
    }

    fn skip_line(&mut self) {
        self.skip((self.rest_of_line().len() + 1).min(self.rest.len()));
        self.line += 1;
    }

    /// From the start of a line, past blank lines and comments.
    fn find_token(&mut self) {
        let mut column = self.skip_spaces();
        while self.rest.starts_with(['\n', '#']) {
            self.skip_line();
            column = self.skip_spaces();
        }
        let is_marker = column == 0 && (self.rest.starts_with("---") || self.rest.starts_with("..."));
        self.column = (!is_marker && !self.rest.is_empty()).then_some(column);
    }

    /// Goes on to the next line's token, unless this line has more than a comment left.
    fn end_line(&mut self) -> Option<()> {
        let is_comment = self.skip_spaces() > 0 && self.rest.starts_with('#');
        (is_comment || self.rest.is_empty() || self.rest.starts_with('\n')).then(|| {
            self.skip_line();
            self.find_token();
        })
    }

    /// `parent` is the column of the key or dash that the node belongs to.
    fn node(&mut self, parent: Option<usize>, path: PathHash, depth: usize) -> Option<Value> {
        if depth >= MAX_DEPTH / 2 {
            None
        } else if self.rest.starts_with("- ") {
            self.list(path, depth + 1)
        } else if let Some(key) = self.key() {
            self.map(key, path, depth + 1)
        } else {
            self.scalar(parent?)
        }
    }

    fn list(&mut self, path: PathHash, depth: usize) -> Option<Value> {
        let (column, mut items) = (self.column?, Vec::new());
        while self.column == Some(column) && self.rest.starts_with("- ") {
            self.skip(1);
            self.column = Some(column + 1 + self.skip_spaces());
            let path = path.item(items.len());
            // The full parser places a block scalar at its first line of text.
            self.note(path, self.line + usize::from(self.rest.starts_with(['|', '>'])));
            items.push(self.node(Some(column), path, depth)?);
        }
        (self.column <= Some(column)).then_some(Value::Array(items))
    }

    fn map(&mut self, first: (&'text str, String), path: PathHash, depth: usize) -> Option<Value> {
        let (column, mut map, (mut written, mut key)) = (self.column?, Map::new(), first);
        loop {
            let path = path.field(written);
            self.note(path, self.line);
            let value = if self.end_line().is_none() {
                self.scalar(column)?
            } else if self.column > Some(column) || (self.column == Some(column) && self.rest.starts_with("- ")) {
                self.node(Some(column), path, depth)?
            } else {
                Value::Null
            };
            map.insert(key, value);
            if self.column != Some(column) {
                return (self.column < Some(column)).then_some(Value::Object(map));
            }
            (written, key) = self.key()?;
        }
    }

    /// Takes a key of one word and its colon, if that is what comes. Returns it as written and as meant.
    fn key(&mut self) -> Option<(&'text str, String)> {
        let word = &self.rest[..self.rest.bytes().position(|byte| matches!(byte, b' ' | b'\n'))?];
        let written = word.strip_suffix(':').filter(|key| key.len() < MAX_KEY_BYTES)?;
        let key = match written.as_bytes() {
            [quote @ (b'"' | b'\''), inside @ .., last] if last == quote => {
                let text = &written[1..=inside.len()];
                (!text.contains(['"', '\'', '\\'])).then(|| (text, text.to_owned()))?
            }
            _ if !scalars::starts_plain(written) => return None,
            _ => match scalar::resolve(written)? {
                Value::String(key) => (written, key),
                Value::Null => return None,
                other => (written, other.to_string()),
            },
        };
        self.skip(word.len());
        Some(key)
    }
}

fn spaces(text: &str) -> usize {
    // Indentation is half of a CRD's bytes.
    let whole = text.as_bytes().as_chunks::<8>().0.iter().take_while(|eight| **eight == [b' '; 8]).count() * 8;
    whole + text.as_bytes()[whole..].iter().take_while(|byte| **byte == b' ').count()
}
