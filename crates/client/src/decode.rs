//! From the API server's JSON to the trimmed objects that caches hold.
//!
//! The bulky parts that trimming would drop are skipped rather than parsed: a CRD's schemas run to megabytes, and
//! `managedFields` are half of most other objects.

use std::fmt;

use marline_model::trim::CRD_VERSION_FIELDS;
use marline_model::{Kind, Object, names};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use self::Shape::{Only, Whole, With};

/// What is kept of a map, or of each map in a list.
#[derive(Clone, Copy)]
enum Shape {
    Whole,
    Only(&'static [(&'static str, Shape)]),
    /// Fields that are not named are kept whole.
    With(&'static [(&'static str, Shape)]),
}

const MANAGED_FIELDS: Shape = With(&[("fieldsV1", Only(&[("f:spec", Only(&[("f:replicas", Only(&[]))]))]))]);
const METADATA: (&str, Shape) = ("metadata", With(&[("managedFields", MANAGED_FIELDS)]));
const CRD_VERSIONS: Shape =
    Only(&[(CRD_VERSION_FIELDS[0], Whole), (CRD_VERSION_FIELDS[1], Whole), (CRD_VERSION_FIELDS[2], Whole)]);

pub fn cached(kind: Kind, text: &str) -> Object {
    let shape = match kind {
        Kind::CRD => With(&[METADATA, ("spec", With(&[("versions", CRD_VERSIONS)]))]),
        _ => With(&[METADATA]),
    };
    read(kind, text, shape).trimmed()
}

pub fn whole(kind: Kind, text: &str) -> Object {
    read(kind, text, With(&[METADATA]))
}

/// An object that cannot be parsed, such as one nested too deeply, keeps its metadata and says why. One bad object must
/// not end a watch.
fn read(kind: Kind, text: &str, shape: Shape) -> Object {
    let parse = |shape: Shape| shape.deserialize(&mut serde_json::Deserializer::from_str(text));
    let value = parse(shape).unwrap_or_else(|error| {
        let outline = parse(Only(&[METADATA, ("status", Whole)])).or_else(|_| parse(Only(&[METADATA])));
        let mut outline = outline.unwrap_or_default();
        let why =
            if error.to_string().starts_with("recursion") { "it is nested too deeply" } else { "it is not valid JSON" };
        outline["metadata"]["annotations"][names::UNREADABLE] = why.into();
        outline
    });
    Object::new(kind, value)
}

impl<'de> DeserializeSeed<'de> for Shape {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self {
            Whole => Value::deserialize(deserializer),
            _ => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Shape {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map, a list or null")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let (named, others) = match self {
            Whole => (&[][..], Some(Whole)),
            Only(named) => (named, None),
            With(named) => (named, Some(Whole)),
        };
        let mut kept = Map::new();
        while let Some(field) = fields.next_key::<String>()? {
            match named.iter().find(|(name, _)| *name == field).map(|(_, shape)| *shape).or(others) {
                Some(shape) => drop(kept.insert(field, fields.next_value_seed(shape)?)),
                None => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(Value::Object(kept))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crd_is_held_without_its_schema() {
        let crd = json!({
            "metadata": { "name": "a.example.com" },
            "spec": { "versions": [{ "name": "v1", "served": true, "storage": false, "schema": {} }] },
        });
        let versions = json!([{ "name": "v1", "served": true, "storage": false }]);
        assert_eq!(cached(Kind::CRD, &crd.to_string())["spec"]["versions"], versions);
    }

    #[test]
    fn what_is_kept_of_managed_fields_tells_who_scales() {
        for (field, is_scaled) in [("f:replicas", true), ("f:paused", false)] {
            let entry = json!({ "manager": "hpa", "fieldsV1": { "f:spec": { field: {} } } });
            let object = cached(Kind::DEPLOYMENT, &json!({ "metadata": { "managedFields": [entry] } }).to_string());
            assert_eq!(
                (object.managers.scaled_by_other, object.managers.other_manager.as_deref()),
                (is_scaled, Some("hpa"))
            );
        }
    }

    #[test]
    fn an_object_nested_too_deeply_keeps_its_name_and_status() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        for managed_fields in ["[]".into(), format!(r#"[{{"fieldsV1":{{"f:spec":{{"f:a":{deep}}}}}}}]"#)] {
            let metadata = format!(r#"{{"name":"a","managedFields":{managed_fields}}}"#);
            let text = format!(r#"{{"metadata":{metadata},"spec":{deep},"status":{{"phase":"Failed"}}}}"#);
            let object = cached(Kind::CSV, &text);
            assert_eq!((object.name(), &object["status"]["phase"]), ("a", &json!("Failed")));
            assert_eq!(object.annotation(names::UNREADABLE), Some("it is nested too deeply"));
        }
    }
}
