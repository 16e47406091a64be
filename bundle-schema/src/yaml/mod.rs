//! YAML and JSON as Kubernetes' own tools read them, which is the dialect of go-yaml v2.

mod aliases;
mod emit;
mod json;
mod lines;
mod load;
mod scalar;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use memchr::memmem;
use serde_json::Value;

pub use emit::to_yaml;
use lines::Recorder;
pub(crate) use lines::{Lines, lines_of};

/// The largest file that is read, in bytes. Aliases may add as much again.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting of lists and maps that is read.
pub const MAX_DEPTH: usize = 200;

/// Where files were joined, their byte-order marks are left at the start of a line.
pub(crate) const MARK_AT_A_JOINT: &str = "\n\u{feff}";

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is too large: the size limit is {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("is not valid UTF-8 text")]
    Encoding { line: usize },
    #[error("is nested too deeply: the nesting limit is {MAX_DEPTH} levels")]
    TooDeep { line: usize },
    #[error("has aliases that expand to too much data (an alias bomb)")]
    AliasBomb { line: usize },
    #[error("is not valid {format}: {problem}")]
    Syntax { format: &'static str, problem: String, line: usize },
}

impl Error {
    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        match self {
            Self::Io(_) | Self::NotAFile | Self::TooLarge => None,
            Self::Encoding { line } | Self::TooDeep { line } | Self::AliasBomb { line } | Self::Syntax { line, .. } => {
                Some(*line)
            }
        }
    }
}

/// One document of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub value: Value,
    pub start: Position,
}

/// A place in a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// In bytes.
    pub offset: usize,
    /// Counted from 1.
    pub line: usize,
}

/// Reads a file of at most [`MAX_BYTES`] as text: UTF-8, or UTF-16 behind a byte-order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    // Looked at before opening, because opening a FIFO waits for a writer.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(Error::NotAFile);
    }
    if metadata.len() > MAX_BYTES as u64 {
        return Err(Error::TooLarge);
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    if File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = String::from_utf8(bytes).or_else(|error| decode(error.as_bytes()))?;
    if memmem::find(text.as_bytes(), "\u{feff}".as_bytes()).is_none() {
        return Ok(text);
    }
    Ok(text.trim_start_matches('\u{feff}').replace(MARK_AT_A_JOINT, "\n"))
}

fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(Error::Encoding { line });
    }
    Ok(text.into_owned())
}

/// Parses YAML documents or a stream of JSON objects. Empty documents are left out.
pub fn parse(text: &str) -> Result<Vec<Document>, Error> {
    let mut allowance = MAX_BYTES;
    Ok(documents(text, &mut allowance, None)?.into_iter().map(|(document, _)| document).collect())
}

/// As [`parse`], with the lines of each document's fields. What aliases copy is taken out of `allowance`.
pub(crate) fn parse_with_lines(text: &str, allowance: &mut usize) -> Result<Vec<(Document, Lines)>, Error> {
    documents(text, allowance, Some(Recorder::default()))
}

fn documents(text: &str, allowance: &mut usize, recorder: Option<Recorder>) -> Result<Vec<(Document, Lines)>, Error> {
    let mut documents = match text.trim_start().starts_with('{').then(|| json::documents(text)) {
        Some(Ok(documents)) => documents.into_iter().map(|document| (document, Lines::default())).collect(),
        // A brace also opens a YAML map in flow style.
        Some(Err(json_error)) => load::documents(text, allowance, recorder).map_err(|error| match error {
            Error::Syntax { .. } => json_error,
            past_a_limit => past_a_limit,
        })?,
        None => load::documents(text, allowance, recorder)?,
    };
    documents.retain(|(document, _)| !document.value.is_null());
    Ok(documents)
}
