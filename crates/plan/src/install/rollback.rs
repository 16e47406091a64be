//! What an upgrade overwrote, kept until it has succeeded.
//!
//! Each object is kept, compressed, in a Secret of its own. The new CSV lists them with their digests, so that
//! writing those Secrets is no way to write a CRD or a role.

use std::io::{Read, Write as _};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::inventory;
use crate::json::Json;
use crate::model::{Action, Key, Kind, Object, Question, View, Write};
use crate::{names, secret};

const DATA_KEY: &str = "object.json.gz";
/// Well above what etcd stores in one object.
const MAX_BYTES: u64 = 8 << 20;

pub(super) fn record_key(csv: &Key, object: &Key) -> Key {
    let hash = names::hash(format!("{}/{}", csv.name, inventory::entry(object)).as_bytes()).to_lowercase();
    Kind::SECRET.key(&csv.namespace, &format!("marline-rollback-{:.16}", &hash[1..]))
}

/// The body of the Secret that keeps `before`.
pub(super) fn record(before: &Object) -> Value {
    let mut kept = before.value.clone();
    kept.remove("status");
    kept["metadata"].keep(&["name", "namespace", "labels", "annotations"]);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(kept.to_string().as_bytes()).and_then(|()| encoder.finish());
    json!({ "data": { DATA_KEY: secret::encode(&compressed.expect("writing to memory does not fail")) } })
}

/// An item of the CSV's list. `intent` is what the upgrade wrote, and so tells whether it is still there to undo.
pub(super) fn entry(object: &Key, intent: &str, record: &Value) -> Value {
    json!({ "object": inventory::entry(object), "intent": intent, "digest": names::digest(&record["data"]) })
}

fn entries(csv: &Object) -> Vec<(Key, Value)> {
    let listed: Value =
        csv.annotation(names::ROLLBACK).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let parse = |entry: &Value| Some((inventory::parse(entry["object"].text(), csv.namespace())?, entry.clone()));
    listed.items().iter().filter_map(parse).collect()
}

/// The Secrets that a CSV's upgrade made.
pub fn records(csv: &Object) -> Vec<Key> {
    entries(csv).iter().map(|(object, _)| record_key(&csv.key, object)).collect()
}

/// The controller grants nothing, so the other kinds are restored by `marline rollback`, with the caller's rights.
pub fn is_restored_by_controller(kind: Kind) -> bool {
    matches!(kind, Kind::CRD | Kind::CONFIG_MAP | Kind::SECRET | Kind::SERVICE)
}

/// The writes that undo what `csv`'s installer changed in objects of the kinds that `includes` accepts.
pub fn restores(csv: &Object, view: &View, includes: impl Fn(Kind) -> bool) -> Vec<Write> {
    let restore = |(key, entry): (Key, Value)| {
        let live = Object::new(key.kind, view.ask(Question::Whole(key.clone())).as_object()?.clone().into());
        if live.annotation(names::INTENT) != entry["intent"].as_str() {
            return None;
        }
        let record = view.ask(Question::Whole(record_key(&csv.key, &key)));
        let before = unpack(record).filter(|_| entry["digest"] == names::digest(&record["data"]))?;
        Some(Write::to(&live, Action::Replace(restored(before, &live))))
    };
    entries(csv).into_iter().filter(|(key, _)| includes(key.kind)).filter_map(restore).collect()
}

fn unpack(record: &Value) -> Option<Value> {
    let mut text = Vec::new();
    GzDecoder::new(&secret::decode(&record["data"][DATA_KEY])[..]).take(MAX_BYTES).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok().filter(|object: &Value| object["metadata"].is_object())
}

fn restored(mut before: Value, live: &Object) -> Value {
    let mut metadata = live["metadata"].clone();
    metadata["labels"] = before["metadata"]["labels"].take();
    metadata["labels"].extend(live.labels());
    metadata["annotations"] = before["metadata"]["annotations"].take();
    if live.key.kind == Kind::CRD {
        // The certificate may have rotated since, and a stored version is never removed.
        if before["spec"]["conversion"]["strategy"] == "Webhook" && live["spec"]["conversion"]["strategy"] == "Webhook"
        {
            before["spec"]["conversion"] = live["spec"]["conversion"].clone();
            metadata["annotations"][names::CONVERSION] = json!(live.annotation(names::CONVERSION));
        }
        for stored in live["status"]["storedVersions"].texts() {
            if before["spec"]["versions"].find("name", stored).is_null() {
                let mut version = live["spec"]["versions"].find("name", stored).clone();
                version["storage"] = false.into();
                before["spec"]["versions"].list().push(version);
            }
        }
    }
    crate::json::drop_nulls(&mut metadata);
    before["metadata"] = metadata;
    before
}
