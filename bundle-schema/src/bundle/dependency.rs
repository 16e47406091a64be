//! What a bundle needs from other bundles.

use std::{fmt, thread};

use serde_json::Value;

use crate::Range;
use crate::api::GroupVersionKind;
use crate::yaml::Allowance;

const MAX_CONSTRAINT_BYTES: usize = 128 << 10;
const CEL_STACK_BYTES: usize = 512 << 20;

/// A requirement of a bundle, which another bundle in the same namespace must meet.
#[derive(Clone, Debug, PartialEq)]
pub enum Dependency {
    Package { name: String, range: Range },
    Gvk(GroupVersionKind),
    Label(String),
    Constraint { failure_message: String, constraint: Constraint },
}

/// The expression of an `olm.constraint`.
#[derive(Clone, Debug, PartialEq)]
pub enum Constraint {
    Package {
        name: String,
        range: Range,
    },
    Gvk(GroupVersionKind),
    /// A CEL rule over the bundle's `properties`.
    Cel(String),
    All(Vec<Constraint>),
    Any(Vec<Constraint>),
    /// Holds if none of the nested constraints does.
    Not(Vec<Constraint>),
}

impl Dependency {
    /// The most memory that the dependency in `text_bytes` of JSON takes once parsed.
    pub(crate) fn most_bytes(text_bytes: usize) -> usize {
        Range::BYTES_PER_BYTE * text_bytes
    }

    /// Parses an entry of `dependencies.yaml`, or a property that states a requirement. `None` for any other type.
    pub fn parse(type_: &str, value: &Value) -> Option<Result<Self, String>> {
        Self::parse_within(type_, value, &Allowance::default())
    }

    pub(crate) fn parse_within(type_: &str, value: &Value, allowance: &Allowance) -> Option<Result<Self, String>> {
        let text_bytes = value.to_string().len();
        if type_ == "olm.constraint" && text_bytes > MAX_CONSTRAINT_BYTES {
            return Some(Err(format!("the constraint is over {MAX_CONSTRAINT_BYTES} bytes")));
        }
        if let Err(error) = allowance.take(Self::most_bytes(text_bytes)) {
            return Some(Err(format!("the dependency {error}")));
        }
        let package = |range_key| package(value, range_key).map(|(name, range)| Self::Package { name, range });
        Some(match type_ {
            "olm.package" => package("version"),
            "olm.package.required" => package("versionRange"),
            "olm.gvk" | "olm.gvk.required" => gvk(value).map(Self::Gvk),
            "olm.label" | "olm.label.required" => text(value, "label").map(Self::Label),
            "olm.constraint" => Constraint::parse(value).map(|constraint| {
                let failure_message = value["failureMessage"].as_str().unwrap_or_default().to_owned();
                Self::Constraint { failure_message, constraint }
            }),
            _ => return None,
        })
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Package { name, range } => write!(out, "package {name} {range}"),
            Self::Gvk(api) => write!(out, "API {}.{}/{}", api.kind, api.group, api.version),
            Self::Label(label) => write!(out, "an operator with the label {label}"),
            Self::Constraint { failure_message, .. } => {
                write!(out, "an operator that meets the constraint {failure_message:?}")
            }
        }
    }
}

impl Constraint {
    fn parse(value: &Value) -> Result<Self, String> {
        let entries = value.as_object().into_iter().flatten();
        let tests: Vec<_> = entries.filter(|(key, test)| *key != "failureMessage" && !test.is_null()).collect();
        let members = |test: &Value| match test["constraints"].as_array() {
            Some(members) => members.iter().map(Self::parse).collect(),
            None => Err("the list of constraints is missing".to_owned()),
        };
        match tests[..] {
            [(key, test)] if key == "package" => {
                package(test, "versionRange").map(|(name, range)| Self::Package { name, range })
            }
            [(key, test)] if key == "gvk" => gvk(test).map(Self::Gvk),
            [(key, test)] if key == "cel" => text(test, "rule").and_then(compiled).map(Self::Cel),
            [(key, test)] if key == "all" => members(test).map(Self::All),
            [(key, test)] if key == "any" => members(test).map(Self::Any),
            [(key, test)] if key == "not" => members(test).map(Self::Not),
            _ => Err("a constraint needs exactly one of package, gvk, cel, all, any and not".to_owned()),
        }
    }
}

fn compiled(rule: String) -> Result<String, String> {
    let first_error =
        || cel::parser::Parser::new().parse(&rule).err()?.errors.into_iter().next().map(|error| error.msg);
    // The parser is recursive and the rule is untrusted, so it gets a stack that the longest rule cannot overflow.
    let outcome = thread::scope(|scope| {
        thread::Builder::new().stack_size(CEL_STACK_BYTES).spawn_scoped(scope, first_error).ok()?.join().ok()
    });
    match outcome {
        Some(None) => Ok(rule),
        Some(Some(problem)) => Err(format!("the CEL rule does not compile: {problem}")),
        None => Err("the CEL rule could not be compiled".to_owned()),
    }
}

fn package(value: &Value, range_key: &str) -> Result<(String, Range), String> {
    let (name, range) = (text(value, "packageName")?, text(value, range_key)?);
    Ok((name, range.parse().map_err(|error| format!("{range:?} is not a version range: {error}"))?))
}

fn gvk(value: &Value) -> Result<GroupVersionKind, String> {
    let (group, version, kind) = (text(value, "group")?, text(value, "version")?, text(value, "kind")?);
    Ok(GroupVersionKind { group, version, kind, ..Default::default() })
}

fn text(value: &Value, key: &str) -> Result<String, String> {
    match crate::catalog::fields::get(value, key) {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::String(_) | Value::Null => Err(format!("{key} is missing")),
        _ => Err(format!("{key} is not text")),
    }
}
