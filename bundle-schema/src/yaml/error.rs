//! The errors of reading and parsing a YAML or JSON file.

use super::limits::{MAX_BYTES, MAX_DEPTH, MAX_PARSED_BYTES, MAX_VALUES_PER_OBJECT};

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error("is too large: the size limit is {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("has too many values: the limit is {} MiB of memory once parsed", MAX_PARSED_BYTES >> 20)]
    TooManyValues,
    #[error("has an object of over {MAX_VALUES_PER_OBJECT} values")]
    ObjectTooLarge,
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
            Self::Io(_) | Self::NotAFile | Self::TooLarge | Self::TooManyValues | Self::ObjectTooLarge => None,
            Self::Encoding { line } | Self::TooDeep { line } | Self::AliasBomb { line } | Self::Syntax { line, .. } => {
                Some(*line)
            }
        }
    }
}
