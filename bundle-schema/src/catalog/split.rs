//! Cuts a stream into JSON objects and YAML documents without parsing them.

use std::io::Read;

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use memchr::{memchr_iter, memchr3, memmem};

use crate::yaml::{Error, MARK_AT_A_JOINT, MAX_BYTES};

const BLOCK_BYTES: usize = 256 << 10;
const MARK: &[u8] = "\u{feff}".as_bytes();
const SQLITE_HEADER: &[u8] = b"SQLite format 3\0";

pub(super) enum Flaw {
    Sqlite,
    Unreadable(Error),
}

/// Yields each document with the line that it starts on. The iteration ends after the first error.
pub(super) struct Documents<R> {
    input: DecodeReaderBytes<R, Vec<u8>>,
    buffer: Vec<u8>,
    /// How many bytes at the start of the buffer have been consumed.
    used: usize,
    line: usize,
    is_drained: bool,
    follows_json: bool,
}

impl<R: Read> Documents<R> {
    pub fn new(input: R) -> Self {
        let input = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        Self { input, buffer: Vec::new(), used: 0, line: 1, is_drained: false, follows_json: false }
    }

    fn cut(&mut self) -> Result<Option<Vec<u8>>, Flaw> {
        loop {
            let rest = &self.buffer[self.used..];
            if rest.starts_with(SQLITE_HEADER) {
                return Err(Flaw::Sqlite);
            }
            // Skip a byte-order mark in mid-stream. It appears when files are concatenated and the earlier one has no
            // final line break.
            if rest.starts_with(MARK) {
                self.used += MARK.len();
                continue;
            }
            let blank = rest.len() - rest.trim_ascii_start().len();
            let is_json = opens_json(&rest[blank..]);
            // The indentation of a YAML document's first line is significant, so skip only whole blank lines.
            let skipped = if is_json { blank } else { memchr::memrchr(b'\n', &rest[..blank]).map_or(0, |end| end + 1) };
            self.line += memchr_iter(b'\n', &rest[..skipped]).count();
            self.used += skipped;
            let rest = &rest[skipped..];
            let end = if is_json { end_of_json(rest) } else { end_of_yaml(rest, self.follows_json) };
            if end.unwrap_or(rest.len()) > MAX_BYTES {
                return Err(Flaw::Unreadable(Error::TooLarge));
            }
            if let Some(end) = end.or(self.is_drained.then_some(rest.len())) {
                self.used += end;
                self.follows_json |= is_json;
                return Ok((end > 0).then(|| rest[..end].to_vec()));
            }
            self.refill().map_err(|error| Flaw::Unreadable(error.into()))?;
        }
    }

    fn refill(&mut self) -> std::io::Result<()> {
        self.buffer.drain(..self.used);
        self.used = 0;
        // A document is scanned again from its start after each refill. Doubling the buffer keeps the total work linear
        // in its size.
        let held = self.buffer.len();
        let wanted = held.min(MAX_BYTES - held).max(BLOCK_BYTES);
        self.is_drained = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        self.drop_marks_at_joints();
        Ok(())
    }

    fn drop_marks_at_joints(&mut self) {
        let joints: Vec<_> = memmem::find_iter(&self.buffer, MARK_AT_A_JOINT).collect();
        let Some(first) = joints.first() else { return };
        let mut length = first + 1;
        for (index, joint) in joints.iter().enumerate() {
            let kept = joint + MARK_AT_A_JOINT.len()..joints.get(index + 1).map_or(self.buffer.len(), |next| next + 1);
            self.buffer.copy_within(kept.clone(), length);
            length += kept.len();
        }
        self.buffer.truncate(length);
    }
}

impl<R: Read> Iterator for Documents<R> {
    type Item = (usize, Result<Vec<u8>, Flaw>);

    fn next(&mut self) -> Option<Self::Item> {
        let (document, line) = (self.cut().transpose()?, self.line);
        match &document {
            Ok(bytes) => self.line += memchr_iter(b'\n', bytes).count(),
            Err(_) => (self.buffer, self.used, self.is_drained) = (Vec::new(), 0, true),
        }
        Some((line, document))
    }
}

/// Whether a JSON object starts here. A YAML map in flow style also starts with a brace, so this looks for a quoted key
/// too, which YAML seldom has.
fn opens_json(bytes: &[u8]) -> bool {
    bytes.strip_prefix(b"{").is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b'}')))
}

fn end_of_json(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0_usize);
    loop {
        at += memchr3(b'"', b'{', b'}', &bytes[at..])? + 1;
        match bytes[at - 1] {
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            _ => loop {
                at += memchr3(b'"', b'\\', b'\n', bytes.get(at..)?)? + 1;
                match bytes[at - 1] {
                    b'"' => break,
                    b'\\' => at += 1,
                    // A JSON string cannot contain a line break, so this object is malformed. End it here, so that the
                    // next one can still be read.
                    _ => return Some(at),
                }
            },
        }
    }
}

/// Finds the end of a YAML document, at the next `---`. In a stream that has had JSON objects (`among_json`), it also
/// ends at a line that opens the next object.
fn end_of_yaml(bytes: &[u8], among_json: bool) -> Option<usize> {
    let is_marker =
        |at: &usize| bytes[*at..].starts_with(b"\n---") && bytes.get(at + 4).is_some_and(u8::is_ascii_whitespace);
    let end = if among_json {
        memchr_iter(b'\n', bytes).find(|at| is_marker(at) || opens_json(&bytes[at + 1..]))
    } else {
        memmem::find_iter(bytes, b"\n---").find(is_marker)
    };
    end.map(|end| end + 1)
}
