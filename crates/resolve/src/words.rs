//! Helpers for formatting messages.

use std::fmt::Display;

const LONGEST_LIST: usize = 8;
const LONGEST_QUOTE: usize = 300;

/// `a, b and c`, cut short if it is long.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(LONGEST_LIST).map(|item| item.to_string()).collect();
    let hidden = items.count();
    shown.extend((hidden > 0).then(|| format!("{hidden} more")));
    match shown.split_last() {
        None => "none".to_owned(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} and {last}", others.join(", ")),
    }
}

/// Prepares text from a catalog for quoting: truncated to suit a status condition, and without its final full stop.
pub fn brief(text: &str) -> String {
    let text = text.trim().trim_end_matches('.');
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// ` Did you mean x?`, if one of `known` is close to `typed`.
pub fn did_you_mean<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    if typed.is_empty() || typed.len() > LONGEST_QUOTE {
        return String::new();
    }
    let typed = typed.to_lowercase();
    let tolerance = (typed.len() / 4).clamp(1, 3);
    let distance = |name: &str| {
        let edits = (name.len().abs_diff(typed.len()) <= tolerance).then(|| strsim::osa_distance(&typed, name));
        let extends = |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.starts_with('-'));
        let suffixed = extends(name, &typed) || extends(&typed, name);
        edits.filter(|edits| *edits <= tolerance).or(suffixed.then_some(tolerance + name.len()))
    };
    let nearest = known.filter_map(|name| Some((distance(name)?, name))).min();
    nearest.map(|(_, name)| format!(" Did you mean {name}?")).unwrap_or_default()
}
