//! Fits a JSON value to a type's schema as Go's decoder would, and reports every field that does not fit.
//!
//! Keys match whatever their case, `null` means absent, and a value of the wrong type is reported and dropped so that
//! the rest can still be checked. Unknown fields are reported and kept.

use std::fmt::Write;
use std::sync::LazyLock;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use crate::Finding;
use crate::api::ClusterServiceVersion;
use crate::schema::{INT_OR_STRING, PRESERVE_UNKNOWN, structural};

/// The code of a finding about a value that was dropped.
pub const WRONG_TYPE: &str = "wrong-type";

static DEPLOYMENT_SPEC: LazyLock<Value> = LazyLock::new(structural::<DeploymentSpec>);
static OBJECT_META: LazyLock<Value> = LazyLock::new(structural::<ObjectMeta>);
static CSV: LazyLock<Value> = LazyLock::new(|| {
    let mut schema = structural::<ClusterServiceVersion>();
    let strategy = &mut schema["properties"]["spec"]["properties"]["install"]["properties"]["spec"];
    strategy["properties"]["deployments"]["items"]["properties"]["spec"] = DEPLOYMENT_SPEC.clone();
    schema["properties"]["apiVersion"] = json!({});
    schema["properties"]["kind"] = json!({});
    schema
});

/// Fits an apps/v1 DeploymentSpec that lies at `field`.
pub fn deployment_spec(value: &mut Value, field: &str) -> Vec<Finding> {
    conform(value, &DEPLOYMENT_SPEC, field)
}

/// Fits the `metadata` of any object.
pub fn object_meta(value: &mut Value) -> Vec<Finding> {
    conform(value, &OBJECT_META, "metadata")
}

pub(crate) fn csv(value: &mut Value) -> Vec<Finding> {
    conform(value, &CSV, "")
}

fn conform(value: &mut Value, schema: &Value, field: &str) -> Vec<Finding> {
    let mut walk = Walk { field: field.to_owned(), findings: Vec::new() };
    walk.element(value, schema);
    walk.findings
}

struct Walk {
    field: String,
    findings: Vec<Finding>,
}

impl Walk {
    fn at<T>(&mut self, step: std::fmt::Arguments, visit: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.field.len();
        _ = self.field.write_fmt(step);
        let result = visit(self);
        self.field.truncate(length);
        result
    }

    fn field(&self) -> &str {
        self.field.trim_start_matches('.')
    }

    /// An element of a list or map cannot be dropped, so it becomes its type's zero.
    fn element(&mut self, value: &mut Value, schema: &Value) {
        if !self.fits(value, schema) {
            *value = match schema["type"].as_str() {
                Some("object") => json!({}),
                Some("array") => json!([]),
                Some("string") => json!(""),
                Some("boolean") => json!(false),
                _ => json!(0),
            };
        }
    }

    fn fits(&mut self, value: &mut Value, schema: &Value) -> bool {
        if value.is_null() {
            return false;
        }
        if let Some(expected) = mismatch(value, schema) {
            let can_quote = schema["type"] == "string" && (value.is_boolean() || value.is_number());
            let fix = if can_quote { "put it in quotes".to_owned() } else { format!("write {expected}") };
            let message = format!("{} is not {expected}", describe(value));
            self.findings.push(Finding::error(WRONG_TYPE, self.field(), message).fix(fix));
            return false;
        }
        match value {
            Value::Array(items) if schema["items"].is_object() => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.at(format_args!("[{index}]"), |walk| walk.element(item, &schema["items"]));
                }
            }
            Value::Object(map) if schema["additionalProperties"].is_object() => {
                for (key, entry) in map {
                    self.at(format_args!(".{key}"), |walk| walk.element(entry, &schema["additionalProperties"]));
                }
            }
            Value::Object(map) if schema[PRESERVE_UNKNOWN] != true => {
                if let Some(known) = schema["properties"].as_object() {
                    self.fold_case(map, known);
                    self.require_choices(map, known);
                    map.retain(|key, value| self.at(format_args!(".{key}"), |walk| walk.keeps(value, known.get(key))));
                }
            }
            _ => {}
        }
        true
    }

    fn keeps(&mut self, value: &mut Value, schema: Option<&Value>) -> bool {
        let Some(schema) = schema else {
            let finding = Finding::warning("unknown-field", self.field(), "marline does not know this field");
            self.findings.push(finding.fix("check its spelling and indentation, or remove it"));
            return true;
        };
        self.fits(value, schema)
    }

    fn fold_case(&mut self, map: &mut Map<String, Value>, known: &Map<String, Value>) {
        let strangers: Vec<_> = map.keys().filter(|key| !known.contains_key(*key)).cloned().collect();
        for key in strangers {
            if let Some(proper) = known.keys().find(|proper| proper.eq_ignore_ascii_case(&key))
                && !map.contains_key(proper)
                && let Some(value) = map.remove(&key)
            {
                map.insert(proper.clone(), value);
                let field = self.at(format_args!(".{key}"), |walk| walk.field().to_owned());
                let message = format!("this is read as {proper}, but kubectl would not do so");
                self.findings.push(Finding::warning("field-case", field, message).fix(format!("write {proper}")));
            }
        }
    }

    /// An enum has no zero value to stand in for an absent field.
    fn require_choices(&mut self, map: &Map<String, Value>, known: &Map<String, Value>) {
        for (key, schema) in known {
            if schema["enum"].is_array() && map.get(key).is_none_or(Value::is_null) {
                let field = self.at(format_args!(".{key}"), |walk| walk.field().to_owned());
                let finding = Finding::error(WRONG_TYPE, field, format!("{key} is missing"));
                self.findings.push(finding.fix(format!("write one of {}", schema["enum"])));
            }
        }
    }
}

/// What the schema expects, if the value is something else.
fn mismatch(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array() {
        return (!choices.contains(value)).then(|| format!("one of {}", schema["enum"]));
    }
    let (fits, expected) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "text"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("integer") if schema["format"] == "int32" => {
            (value.as_i64().is_some_and(|number| i32::try_from(number).is_ok()), "a 32-bit integer")
        }
        Some("integer") => (value.is_i64(), "an integer"),
        _ if schema[INT_OR_STRING] == true => (value.is_number() || value.is_string(), "a number or text"),
        _ => return None,
    };
    (!fits).then(|| expected.to_owned())
}

fn describe(value: &Value) -> String {
    match value {
        Value::Object(_) => "a map".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::String(text) => format!("the text {:?}", text.chars().take(60).collect::<String>()),
        Value::Bool(_) => format!("the boolean {value}"),
        _ => format!("the number {value}"),
    }
}
