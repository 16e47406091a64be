//! The forms of name that the API server accepts.

use bundle_schema::Finding;
use marline_model::names::{is_dns_label, is_subdomain};

/// One form of name, and how to describe it in a fix.
pub struct Form {
    pub accepts: fn(&str) -> bool,
    pub description: &'static str,
}

pub const SUBDOMAIN: Form = Form {
    accepts: is_subdomain,
    description: "at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end of each part",
};
pub const DNS_LABEL: Form = Form {
    accepts: is_dns_label,
    description: "at most 63 lower-case letters, digits and '-', with a letter or digit at each end",
};
pub const DNS_1035_LABEL: Form = Form {
    accepts: |name| (DNS_LABEL.accepts)(name) && name.starts_with(|first: char| first.is_ascii_lowercase()),
    description: "at most 63 lower-case letters, digits and '-', starting with a letter and not ending in '-'",
};
pub const WEBHOOK_NAME: Form = Form {
    accepts: |name| (SUBDOMAIN.accepts)(name) && name.split('.').count() >= 3,
    description: "a lower-case domain name of at least three parts, such as validate.example.com",
};
pub const DOTTED_NAME: Form = Form {
    accepts: |name| (SUBDOMAIN.accepts)(name) && name.contains('.'),
    description: "a lower-case domain name with a dot in it",
};
pub const PORT_NAME: Form = Form {
    accepts: |name| {
        name.len() <= 15
            && is_dns_label(name)
            && !name.contains("--")
            && name.contains(|c: char| c.is_ascii_lowercase())
    },
    description: "a number without quotes, or a name of at most 15 lower-case letters, digits and single inner '-'",
};
pub const PATH_SEGMENT: Form = Form {
    accepts: |name| !matches!(name, "" | "." | "..") && !name.contains(['/', '%']),
    description: "a name without '/' or '%'",
};
pub const LABEL_VALUE: Form = Form {
    accepts: |value| value.is_empty() || is_label_word(value),
    description: "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
};
pub const LABEL_KEY: Form = Form {
    accepts: |key| match key.split_once('/') {
        Some((prefix, name)) => (SUBDOMAIN.accepts)(prefix) && is_label_word(name),
        None => is_label_word(key),
    },
    description: "an optional domain and '/', then at most 63 letters, digits, '-', '_' and '.'",
};

impl Form {
    /// An error, unless `name` has this form. `what` completes "is not a valid ...".
    pub fn check(&self, code: &'static str, field: impl Into<String>, name: &str, what: &str) -> Option<Finding> {
        (!(self.accepts)(name)).then(|| {
            let message = match name {
                "" => format!("the {what} is missing"),
                _ => format!("{name:?} is not a valid {what}"),
            };
            Finding::error(code, field, message).fix(format!("use {}", self.description))
        })
    }
}

/// An error, unless `value` is one of `allowed`.
pub fn one_of(code: &'static str, field: String, value: &str, allowed: &[&str]) -> Option<Finding> {
    (!allowed.contains(&value)).then(|| {
        let message =
            if value.is_empty() { "a value is missing".to_owned() } else { format!("{value:?} is not allowed") };
        Finding::error(code, field, message).fix(format!("use one of {}", allowed.join(", ")))
    })
}

fn is_label_word(word: &str) -> bool {
    word.len() <= 63
        && has_alphanumeric_ends(word)
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn has_alphanumeric_ends(text: &str) -> bool {
    let alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric)
}
