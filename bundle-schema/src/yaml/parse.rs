//! Parses a text into documents, as JSON if it is JSON and otherwise as YAML.

use super::lines::{Lines, Recorder};
use super::{Document, Error, MAX_BYTES, json, load};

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
