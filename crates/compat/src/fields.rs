//! Finds a field's schema.

use serde_json::Value;

/// The schema of one field of a map, or null.
pub fn field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}
