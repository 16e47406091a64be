//! Finds the lines of fields by parsing a document again, so that reading pays nothing for them.

use std::collections::HashMap;
use std::fmt::Write;

use serde_saphyr::granit_parser::Event;

use super::{Position, load};

/// The line of each field, such as `spec.icon[0].mediatype`, in the document at `start`.
///
/// A field that is not written there gets the line of its nearest parent. Case is ignored, as it is in decoding.
pub(crate) fn lines_of(text: &str, start: Position, fields: &[String]) -> Vec<usize> {
    let fields: Vec<_> = fields.iter().map(|field| field.to_ascii_lowercase()).collect();
    let mut found: HashMap<&str, Option<usize>> =
        fields.iter().flat_map(|field| with_parents(field)).map(|path| (path, None)).collect();
    for_each_path(text.get(start.offset..).unwrap_or_default(), |path, line| {
        if let Some(entry) = found.get_mut(path) {
            *entry = Some(line);
        }
    });
    let line_of = |field| with_parents(field).find_map(|path| found[path]).unwrap_or(1) + start.line - 1;
    fields.iter().map(|field| line_of(field.as_str())).collect()
}

/// `a.b[0]`, `a.b`, `a`, and the empty path of the root.
fn with_parents(field: &str) -> impl Iterator<Item = &str> {
    [field].into_iter().chain(field.rmatch_indices(['.', '[']).map(|(end, _)| &field[..end])).chain([""])
}

struct Collection {
    is_map: bool,
    path_length: usize,
    /// In a map, keys and values count alike.
    children: usize,
}

fn for_each_path(text: &str, mut visit: impl FnMut(&str, usize)) {
    let mut path = String::new();
    let mut open: Vec<Collection> = Vec::new();
    for (event, span) in load::parser(text).map_while(Result::ok) {
        if event.is_node() {
            let is_map_value = open.last().is_some_and(|parent| parent.is_map && parent.children % 2 == 1);
            if !is_map_value {
                if let Some(parent) = open.last() {
                    name_child(&mut path, parent, &event);
                }
                visit(&path, span.start.line());
            }
            if let Some(parent) = open.last_mut() {
                parent.children += 1;
            }
        }
        match event {
            Event::MappingStart { .. } => open.push(Collection { is_map: true, path_length: path.len(), children: 0 }),
            Event::SequenceStart { .. } => {
                open.push(Collection { is_map: false, path_length: path.len(), children: 0 })
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => _ = open.pop(),
            Event::DocumentEnd { .. } => return,
            _ => {}
        }
    }
}

fn name_child(path: &mut String, parent: &Collection, child: &Event) {
    path.truncate(parent.path_length);
    if parent.is_map {
        if !path.is_empty() {
            path.push('.');
        }
        path.push_str(&child.scalar().map_or("", |(key, _)| key).to_ascii_lowercase());
    } else {
        _ = write!(path, "[{}]", parent.children);
    }
}
