//! Adds up what anchors and aliases would copy, before anything is copied.

use std::collections::HashMap;

use serde_saphyr::granit_parser::Event;

use super::events::parser;
use super::{Allowance, Error};

/// What a copied value counts for, besides its text.
const VALUE_BYTES: usize = 64;
/// Without this, many small texts could each take the whole allowance. go-yaml refuses far sooner.
const MAX_EXPANSION: usize = 1000;

struct Collection {
    anchor: Option<usize>,
    is_map: bool,
    awaits_value: bool,
    bytes: usize,
}

/// Takes what `text` copies out of `allowance`. Any other flaw is left for the loader to find.
pub(super) fn charge(text: &str, allowance: &Allowance) -> Result<(), Error> {
    let limit = text.len().saturating_mul(MAX_EXPANSION).min(allowance.copies.get());
    let (mut sizes, mut open, mut copied) = (HashMap::new(), Vec::<Collection>::new(), 0);
    for (event, span) in parser(text).map_while(Result::ok) {
        let (anchor, bytes) = match &event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                let is_map = matches!(event, Event::MappingStart { .. });
                open.push(Collection { anchor: event.anchor_id(), is_map, awaits_value: false, bytes: VALUE_BYTES });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop().map_or((None, 0), |ended| (ended.anchor, ended.bytes))
            }
            Event::Scalar { value, .. } => (event.anchor_id(), VALUE_BYTES + value.len()),
            Event::Alias { anchor_id, .. } => {
                let bytes = sizes.get(anchor_id).copied().unwrap_or_default();
                copied += bytes;
                (None, bytes)
            }
            _ => continue,
        };
        if let Some(anchor) = anchor {
            sizes.insert(anchor, bytes);
            copied += bytes;
        }
        if copied > limit {
            return Err(Error::AliasBomb { line: span.start.line() });
        }
        if let Some(parent) = open.last_mut() {
            // A key counts by its text alone.
            parent.awaits_value = parent.is_map && !parent.awaits_value;
            parent.bytes += if parent.awaits_value { bytes.saturating_sub(VALUE_BYTES) } else { bytes };
        }
    }
    allowance.copies.update(|left| left - copied);
    Ok(())
}
