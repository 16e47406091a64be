//! Parses a text into documents, as JSON if it is JSON and otherwise as YAML.

use std::borrow::Cow;

use memchr::memmem;

use super::lines::{Lines, Recorder};
use super::{Allowance, Document, Error, json, load};

/// Parses YAML documents or a stream of JSON objects. Empty documents are left out.
pub fn parse(text: &str) -> Result<Vec<Document>, Error> {
    parse_within(text, &Allowance::default())
}

/// As [`parse`], for one of several texts that share an allowance.
pub(crate) fn parse_within(text: &str, allowance: &Allowance) -> Result<Vec<Document>, Error> {
    Ok(documents(text, allowance, None)?.into_iter().map(|(document, _)| document).collect())
}

/// As [`parse_within`], with the lines of each document's fields.
pub(crate) fn parse_with_lines(text: &str, allowance: &Allowance) -> Result<Vec<(Document, Lines)>, Error> {
    documents(text, allowance, Some(Recorder::default()))
}

fn documents(text: &str, allowance: &Allowance, recorder: Option<Recorder>) -> Result<Vec<(Document, Lines)>, Error> {
    allowance.take(text.len())?;
    let text = &*without_version_directives(text);
    let as_json = || allowance.refunding(|| json::documents(text, allowance));
    let as_yaml = || allowance.refunding(|| load::documents(text, allowance, recorder));
    let mut documents = match text.trim_start().starts_with('{').then(as_json) {
        Some(Ok(documents)) => documents.into_iter().map(|document| (document, Lines::default())).collect(),
        // A brace also opens a YAML map in flow style.
        Some(Err(json_error)) => as_yaml().map_err(|error| match error {
            Error::Syntax { .. } => json_error,
            past_a_limit => past_a_limit,
        })?,
        None => as_yaml()?,
    };
    documents.retain(|(document, _)| !document.value.is_null());
    Ok(documents)
}

/// Turns each `%YAML` directive into a comment of the same length. YAML 1.2 wants `...` between a document and the next
/// one's directives, but go-yaml does not, and a catalog's file is cut at `---` before it is parsed.
fn without_version_directives(text: &str) -> Cow<'_, str> {
    let mut result = Cow::Borrowed(text);
    for at in memmem::find_iter(text.as_bytes(), "%YAML ").filter(|at| *at == 0 || text[..*at].ends_with('\n')) {
        let mut below = text[at..].lines().skip(1).map(str::trim);
        if below.find(|line| !line.is_empty() && !line.starts_with('#')).is_none_or(|line| line.starts_with("---")) {
            result.to_mut().replace_range(at..=at, "#");
        }
    }
    result
}
