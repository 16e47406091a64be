//! Durations, and the other parsers of one line: quantities, image references, mirrors and selectors.

use serde_json::{Value, json};

use crate::image::{Image, Mirror};
use crate::selector::Selector;
use crate::{duration, quantity};

pub fn check(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    [duration, quantity, image, mirror, selector].iter().filter(|accepts| accepts(text)).count() > 0
}

fn duration(text: &str) -> bool {
    let Ok(parsed) = duration::parse(text) else { return false };
    assert!(!parsed.is_negative());
    // Check the round trip through seconds. It may fail only for a huge sum of several units, which is too large to
    // write in seconds alone.
    if let Ok(again) = duration::parse(&format!("{}.{:09}s", parsed.as_secs(), parsed.subsec_nanos())) {
        assert_eq!(again, parsed);
    } else {
        assert!(parsed.as_hours() > 10_000 * 365 * 24, "{parsed:?}");
    }
    true
}

fn quantity(text: &str) -> bool {
    let (a, b) = text.split_once(' ').unwrap_or((text, text));
    let (a, b) = (Value::from(a), Value::from(b));
    let are_equal = quantity::are_equal(&a, &b);
    assert!(!are_equal || (quantity::are_equal(&a, &a) && quantity::are_equal(&b, &b)));
    are_equal
}

/// An image reference becomes part of a URL, so it must not contain anything that could change the URL's host or path.
fn image(text: &str) -> bool {
    let Ok(image) = Image::parse(text) else { return false };
    let whole = image.to_string();
    assert!(whole.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@[]".contains(&byte)), "{whole}");
    assert!(!whole.contains("/../") && !whole.contains("//"), "{whole}");
    assert_eq!(Image::parse(&whole).ok(), Some(image));
    true
}

fn mirror(text: &str) -> bool {
    let (mirror, image) = text.split_once(' ').unwrap_or((text, "quay.io/team/op:1"));
    let (Ok(mirror), Ok(image)) = (mirror.parse::<Mirror>(), Image::parse(image)) else { return false };
    let places = image.places(&[mirror]).unwrap_or_default();
    assert!(places.iter().all(|place| crate::image::is_valid_host(&place.host) && place.version == image.version));
    true
}

fn selector(text: &str) -> bool {
    let metadata = json!({ "name": "etcd", "namespace": "olm", "labels": { "catalog": "main", "tier": "3" } });
    let matches = |labels: &str, fields: &str| Some(Selector::parse(labels, fields).ok()?.matches(&metadata));
    let (as_labels, as_fields) = (matches(text, ""), matches("", text));
    if as_labels.is_some() && !text.trim().is_empty() {
        assert_eq!(matches(&format!("{text},catalog"), ""), as_labels);
        assert_eq!(matches(&format!("!catalog,{text}"), ""), Some(false));
    }
    as_labels.or(as_fields).is_some()
}
