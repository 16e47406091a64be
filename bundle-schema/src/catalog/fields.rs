//! Reads fields case-insensitively, as Go's JSON decoder does, and records a finding for each value of the wrong type.

use std::cell::RefCell;

use serde_json::Value;

use crate::Finding;
use crate::conform::WRONG_TYPE;
use crate::yaml::Allowance;

/// The most that a finding takes, with its texts.
pub(super) const FINDING_BYTES: usize = 4 << 10;

/// Looks up a key, preferring an exact match to one that differs in case. Returns `Null` if there is no such key.
pub(crate) fn get<'a>(value: &'a Value, key: &str) -> &'a Value {
    let in_any_case = || Some(value.as_object()?.iter().find(|(found, _)| found.eq_ignore_ascii_case(key))?.1);
    value.get(key).or_else(in_any_case).unwrap_or(&Value::Null)
}

/// The findings about one object. They are incomplete if the allowance has run out.
pub(super) struct Log<'a> {
    findings: RefCell<Vec<Finding>>,
    pub allowance: &'a Allowance,
}

impl<'a> Log<'a> {
    pub fn new(allowance: &'a Allowance) -> Self {
        Self { findings: RefCell::default(), allowance }
    }

    pub fn root(&'a self, value: &'a Value) -> Node<'a> {
        Node { value, field: String::new(), log: self }
    }

    pub fn count(&self) -> usize {
        self.findings.borrow().len()
    }

    /// The first finding with one of these codes, ignoring the first `skipped` findings of the log.
    pub fn first(&self, skipped: usize, codes: &[&str]) -> Option<Finding> {
        self.findings.borrow().iter().skip(skipped).find(|finding| codes.contains(&finding.code)).cloned()
    }

    pub fn take_findings(&self) -> Vec<Finding> {
        self.findings.take()
    }
}

/// A value, and the path to it.
pub(super) struct Node<'a> {
    pub value: &'a Value,
    field: String,
    pub log: &'a Log<'a>,
}

impl<'a> Node<'a> {
    pub fn get(&self, key: &str) -> Self {
        if !self.value.is_object() {
            self.expect("a map");
        }
        let field = if self.field.is_empty() { key.to_owned() } else { [&self.field, key].join(".") };
        Self { value: get(self.value, key), field, log: self.log }
    }

    /// The value as a string. It is empty if the value is absent, or has another type, which is also reported.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_else(|| {
            self.expect("text");
            ""
        })
    }

    pub fn required_text(&self) -> &'a str {
        if self.value.is_null() || self.value == "" {
            self.error("missing-field", format!("{} is missing or empty", self.field), "give it a value");
        }
        self.text()
    }

    pub fn items(&self) -> Vec<Self> {
        if !self.value.is_array() {
            self.expect("a list");
        }
        let item = |(index, value)| Self { value, field: format!("{}[{index}]", self.field), log: self.log };
        self.value.as_array().into_iter().flatten().enumerate().map(item).collect()
    }

    /// Reports that the value is not of the type `wanted`, unless it is absent or the last finding is already about it.
    pub fn expect(&self, wanted: &str) {
        let is_known = || self.log.findings.borrow().last().is_some_and(|last| last.field == self.field);
        if !self.value.is_null() && !is_known() {
            let needs_quotes = wanted == "text" && (self.value.is_number() || self.value.is_boolean());
            let fix = if needs_quotes { "put it in quotes".to_owned() } else { format!("write {wanted} there") };
            self.error(WRONG_TYPE, format!("{} is not {wanted}", self.field), fix);
        }
    }

    pub fn error(&self, code: &'static str, message: impl Into<String>, fix: impl Into<String>) {
        if self.log.allowance.take(FINDING_BYTES).is_ok() {
            self.log.findings.borrow_mut().push(Finding::error(code, &self.field, message).fix(fix));
        }
    }
}
