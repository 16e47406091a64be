//! What one node of a schema demands of its value.
//!
//! A JSON Schema validator would not do. The API server has its own formats, patterns and arithmetic, and where those
//! cannot be reproduced the answer must be "unknown", not "invalid".

use std::collections::HashSet;
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use marline_model::json::{self, Json};
use serde_json::Value;

use crate::budget::{BYTES_PER_STEP, Budget};
use crate::fields::{RULES, field_schema};
use crate::patterns::Patterns;
use crate::rules::Rules;

/// The formats of strings that the API server checks, spelled without dashes. It ignores any other.
const FORMATS: &str = "bsonobjectid byte cidr creditcard date datetime duration email hexcolor hostname ipv4 ipv6 isbn \
                       isbn10 isbn13 k8slongname k8sshortname mac rgbcolor ssn uri uuid uuid3 uuid4 uuid5";
/// Above this, a double does not hold every integer.
const EXACT: f64 = (1u64 << 53) as f64;

#[derive(PartialEq)]
pub enum Constraint<'a> {
    Type(&'a str),
    IntOrString,
    Enum(&'a [Value]),
    Bound {
        limit: f64,
        is_upper: bool,
        is_exclusive: bool,
    },
    MultipleOf(&'a Value),
    /// A keyword such as `maxItems`, and its number.
    Size(&'a str, i64),
    Pattern(&'a str),
    Format(&'a str),
    Required(&'a str),
    Set,
    UniqueKeys(&'a Value),
    /// `allOf`, `anyOf`, `oneOf` or `not`, and its schemas.
    Junction(&'a str, &'a [Value]),
    Rule(&'a str),
}

impl<'a> Constraint<'a> {
    pub fn all(schema: &'a Value) -> Vec<Self> {
        let mut all = Vec::new();
        for (keyword, value) in schema.entries() {
            let bound = |is_upper, exclusive: &str| {
                value.as_f64().map(|limit| Self::Bound { limit, is_upper, is_exclusive: schema[exclusive] == true })
            };
            match keyword {
                "type" => all.push(Self::Type(value.text())),
                "x-kubernetes-int-or-string" if value == true => all.push(Self::IntOrString),
                "enum" if !value.items().is_empty() => all.push(Self::Enum(value.items())),
                "maximum" => all.extend(bound(true, "exclusiveMaximum")),
                "minimum" => all.extend(bound(false, "exclusiveMinimum")),
                "multipleOf" => all.push(Self::MultipleOf(value)),
                "maxLength" | "minLength" | "maxItems" | "minItems" | "maxProperties" | "minProperties" => {
                    all.extend(value.as_i64().map(|limit| Self::Size(keyword, limit)))
                }
                "pattern" => all.push(Self::Pattern(value.text())),
                "format" => all.push(Self::Format(value.text())),
                "required" => all.extend(value.texts().map(Self::Required)),
                "x-kubernetes-list-type" if value == "set" => all.push(Self::Set),
                "x-kubernetes-list-map-keys" if !value.is_zero() => all.push(Self::UniqueKeys(value)),
                "allOf" | "anyOf" | "oneOf" if !value.items().is_empty() => {
                    all.push(Self::Junction(keyword, value.items()))
                }
                "not" => all.push(Self::Junction(keyword, std::slice::from_ref(value))),
                // A rule on `oldSelf` is about a change, and says nothing of an object as it is.
                RULES => {
                    let rules = value.items().iter().map(|rule| rule["rule"].text());
                    all.extend(rules.filter(|rule| !rule.contains("oldSelf")).map(Self::Rule))
                }
                _ => {}
            }
        }
        all
    }
}

/// As the schema has it. Users' values are in no message, since they may be secrets.
impl fmt::Display for Constraint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Type(name) => write!(f, "type {name}"),
            Self::IntOrString => write!(f, "type integer or string"),
            Self::Enum(_) => write!(f, "its enum"),
            Self::Bound { limit, is_upper, is_exclusive } => {
                let exclusive = if *is_exclusive { "exclusive " } else { "" };
                write!(f, "the {exclusive}{} {limit}", if *is_upper { "maximum" } else { "minimum" })
            }
            Self::MultipleOf(factor) => write!(f, "multipleOf {factor}"),
            Self::Size(keyword, limit) => write!(f, "{keyword} {limit}"),
            Self::Pattern(pattern) => write!(f, "the pattern {pattern:.200}"),
            Self::Format(format) => write!(f, "format {format}"),
            Self::Required(_) => write!(f, "required"),
            Self::Set => write!(f, "list type set"),
            Self::UniqueKeys(keys) => write!(f, "the list's keys {keys}"),
            Self::Junction(keyword, _) => write!(f, "its {keyword}"),
            Self::Rule(rule) => write!(f, "the rule {rule:.200}"),
        }
    }
}

pub struct Evaluator {
    pub budget: Arc<Budget>,
    patterns: Arc<Patterns>,
    rules: Rules,
}

impl Default for Evaluator {
    fn default() -> Self {
        let (budget, patterns) = Default::default();
        Self { rules: Rules::new(&budget, &patterns), budget, patterns }
    }
}

impl Evaluator {
    /// Whether the API server would let `value` pass, or `None` if that cannot be told.
    pub fn holds(&self, constraint: &Constraint, value: &Value, schema: &Value) -> Option<bool> {
        use Constraint::*;
        self.budget.spend(1 + value.text().len() / BYTES_PER_STEP)?;
        let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
        match (constraint, value) {
            (Type(_), Value::Null) => Some(schema["nullable"] == true),
            (_, Value::Null) => Some(true),
            (Type("integer"), _) => Some(is_integer),
            (Type("number"), _) => Some(value.is_number()),
            (Type("string"), _) => Some(value.is_string()),
            (Type("boolean"), _) => Some(value.is_boolean()),
            (Type("array"), _) => Some(value.is_array()),
            (Type("object"), _) => Some(value.is_object()),
            (IntOrString, _) => Some(is_integer || value.is_string()),
            (Enum(allowed), _) => {
                self.budget.spend(allowed.len())?;
                // Go converts a number to the type of each entry before it compares them.
                let is_exact = value.is_string() || value.is_i64() && allowed.iter().all(Value::is_i64);
                Some(allowed.contains(value)).filter(|found| *found || is_exact)
            }
            (Bound { limit, is_upper, is_exclusive }, Value::Number(number)) => {
                let number = number.as_f64()?;
                let excess = if *is_upper { number - limit } else { limit - number };
                // For an integer, Go cuts the fraction off the limit.
                let is_close = is_integer && limit.fract() != 0.0 && excess.abs() < 1.0;
                (!is_close && number.abs() < EXACT).then_some(excess < 0.0 || excess == 0.0 && !is_exclusive)
            }
            (MultipleOf(factor), Value::Number(number)) => Some(number.as_i64()?.checked_rem(factor.as_i64()?)? == 0),
            (Size(keyword, limit), _) => {
                let size = match (&keyword[3..], value) {
                    ("Length", Value::String(text)) => text.chars().count(),
                    ("Items", Value::Array(items)) => items.len(),
                    ("Properties", Value::Object(fields)) => fields.len(),
                    _ => return Some(true),
                } as i64;
                Some(if keyword.starts_with("max") { size <= *limit } else { size >= *limit })
            }
            (Pattern(pattern), Value::String(text)) => self.patterns.is_match(pattern, text, &self.budget),
            (Format(format), Value::String(_)) => has_format(value, format),
            // Only some versions of Kubernetes check the range.
            (Format("int32"), Value::Number(number)) => i32::try_from(number.as_i64()?).ok().map(|_| true),
            (Required(name), Value::Object(fields)) => Some(fields.contains_key(*name)),
            (Set, Value::Array(items)) => Some(items.iter().collect::<HashSet<_>>().len() == items.len()),
            (UniqueKeys(keys), Value::Array(items)) => {
                let identities = items.iter().map(|item| keys.texts().map(|key| &item[key]).collect::<Vec<_>>());
                Some(identities.collect::<HashSet<_>>().len() == items.len())
            }
            (Junction(keyword, schemas), _) => {
                let verdicts: Vec<_> = schemas.iter().map(|schema| self.satisfies(value, schema)).collect();
                let count = |verdict| verdicts.iter().filter(|found| **found == verdict).count();
                let passes = |passed: usize| match *keyword {
                    "allOf" => passed == schemas.len(),
                    "anyOf" => passed > 0,
                    "oneOf" => passed == 1,
                    _ => passed == 0,
                };
                let least = count(Some(true));
                (least..=least + count(None)).all(|passed| passes(passed) == passes(least)).then(|| passes(least))
            }
            (Rule(rule), _) => self.rules.holds(rule, value, schema),
            _ => Some(true),
        }
    }

    /// Whether a value and all within it pass one schema of a junction.
    fn satisfies(&self, value: &Value, schema: &Value) -> Option<bool> {
        self.budget.spend(1)?;
        if schema.is_null() || value.is_null() {
            return schema.is_null().then_some(true);
        }
        let own = Constraint::all(schema).into_iter().map(|constraint| self.holds(&constraint, value, schema));
        let items = value.items().iter().map(|item| self.satisfies(item, &schema["items"]));
        let fields = value.entries().map(|(name, field)| self.satisfies(field, field_schema(schema, name)));
        let verdicts: HashSet<_> = own.chain(items).chain(fields).collect();
        if verdicts.contains(&Some(false)) { Some(false) } else { (!verdicts.contains(&None)).then_some(true) }
    }
}

/// Go's parsers take more than the standards do. So text passes if it is in its usual form, and fails only if it lacks
/// a character that every form has.
fn has_format(value: &Value, format: &str) -> Option<bool> {
    let text = value.text();
    let (is_usual, needs_one_of) = match format.replace('-', "").as_str() {
        "datetime" => (value.time().is_some_and(|time| json::time(time) == *value), "tT"),
        "ipv4" => (text.parse::<Ipv4Addr>().is_ok(), "."),
        "ipv6" => (text.parse::<Ipv6Addr>().is_ok(), ":"),
        "date" => (false, "-"),
        "cidr" => (false, "/"),
        "email" => (false, "@"),
        "uri" => (false, ":/*"),
        other => return FORMATS.split(' ').all(|known| known != other).then_some(true),
    };
    (is_usual || !text.contains(|character| needs_one_of.contains(character))).then_some(is_usual)
}
