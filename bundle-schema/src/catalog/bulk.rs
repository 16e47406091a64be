//! Cuts a bundle's `olm.csv.metadata` out of its document without parsing it. That property makes up most of a
//! catalog's size, and only channel heads need it.

use std::ops::Range;

use memchr::{memchr2_iter, memmem};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::listing::CSV_METADATA;
use crate::yaml::{self, Allowance, Document};

const STAND_IN: &str = "marline: set aside";

/// Returns the parsed document, with an empty map in place of its `olm.csv.metadata`, and the text that was cut out.
/// Returns `None` if the text cannot be cut out safely; the caller then parses the whole document.
pub(super) fn parse_around<'a>(text: &'a str, allowance: &Allowance) -> Option<(Document, &'a str)> {
    let span = if text.starts_with('{') { in_json(text) } else { in_yaml(text) }?;
    let rest = format!("{} \"{STAND_IN}\"\n{}", &text[..span.start], &text[span.end..]);
    let [mut document] = <[Document; 1]>::try_from(yaml::parse_within(&rest, allowance).ok()?).ok()?;
    // The span was found by a text search, so it could lie inside a string. Check that the placeholder really parsed as
    // the value of that property.
    let properties = document.value.get_mut("properties")?.as_array_mut()?;
    let property = properties.iter_mut().find(|property| property["type"] == CSV_METADATA)?;
    *property.get_mut("value").filter(|value| value.as_str() == Some(STAND_IN))? = json!({});
    (document.value.get("schema").and_then(Value::as_str) == Some("olm.bundle")).then(|| (document, &text[span]))
}

fn in_json(text: &str) -> Option<Range<usize>> {
    #[derive(serde::Deserialize)]
    struct Outline<'a> {
        #[serde(borrow)]
        properties: Vec<Property<'a>>,
    }
    #[derive(serde::Deserialize)]
    struct Property<'a> {
        r#type: &'a str,
        value: &'a RawValue,
    }
    let outline: Outline = serde_json::from_str(text).ok()?;
    let value = outline.properties.iter().find(|property| property.r#type == CSV_METADATA)?.value.get();
    let start = value.as_ptr().addr() - text.as_ptr().addr();
    value.starts_with('{').then(|| start..start + value.len())
}

/// Finds the block as opm writes it: the lines that are indented further than the key `value`.
fn in_yaml(text: &str) -> Option<Range<usize>> {
    const OPENING: &str = "- type: olm.csv.metadata";
    let dash = memmem::find(text.as_bytes(), OPENING.as_bytes())?;
    let key_column = dash - text[..dash].rfind('\n')? + 1;
    let start = text.len() - text[dash + OPENING.len()..].trim_ascii_start().strip_prefix("value:")?.len();
    let block = &text.as_bytes()[start..];
    if !matches!(block.first(), Some(b'\n' | b'\r')) {
        return None;
    }
    let leaves_block = |line: &usize| {
        let mut margin = block[*line..].iter().take(key_column + 1);
        margin.find(|byte| **byte != b' ').is_some_and(|byte| !matches!(byte, b'\n' | b'\r'))
    };
    let end = start + memchr2_iter(b'\n', b'\r', block).map(|end| end + 1).find(leaves_block).unwrap_or(block.len());
    // Give up if the rest of the document may define a YAML anchor: the block could refer to it or redefine it, and
    // then the two parts cannot be parsed separately.
    (!text[..start].contains('&') && !text[end..].contains('&')).then_some(start..end)
}
