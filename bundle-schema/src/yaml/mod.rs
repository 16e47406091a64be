//! YAML and JSON as Kubernetes' own tools read them, which is the dialect of go-yaml v2.

mod emit;
mod json;
mod lines;
mod load;
mod scalar;

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

pub use emit::to_yaml;
pub(crate) use lines::lines_of;

/// The largest file that is read, in bytes. Aliases may add as much again.
pub const MAX_BYTES: usize = 32 << 20;
/// The deepest nesting of lists and maps that is read.
pub const MAX_DEPTH: usize = 200;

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
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(Error::Encoding { line });
    }
    Ok(text.into_owned())
}

/// Parses YAML documents or a stream of JSON objects. Empty documents are left out.
pub fn parse(text: &str) -> Result<Vec<Document>, Error> {
    let mut documents = if text.trim_start().starts_with('{') {
        // A brace also opens a YAML map in flow style.
        json::documents(text).or_else(|json_error| load::documents(text).map_err(|_| json_error))?
    } else {
        load::documents(text)?
    };
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}
