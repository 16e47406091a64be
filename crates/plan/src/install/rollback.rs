//! What an upgrade overwrote, kept until it has succeeded.
//!
//! Each object is kept, compressed, in a Secret of its own, which the new release's record lists with its digest.

use std::io::{Read, Write as _};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use marline_compat::{Change, Conversion, Finding, Reason};
use serde_json::{Value, json};

use super::{crd, values};
use crate::json::{self, Json};
use crate::model::{Action, Key, Kind, Object, Question, View, Write};
use crate::record::{self, Backup, Record};
use crate::{Lineage, drift, group, names, secret};

const DATA_KEY: &str = "object.json.gz";
/// Well above what etcd stores in one object.
const MAX_BYTES: u64 = 8 << 20;

/// The Secret that holds a backup.
pub fn secret_key(csv: &Key, backup: &Backup) -> Key {
    let (namespace, hashed) = match backup.beside_record {
        true => (names::SYSTEM_NAMESPACE, format!("{}/{}/{}", csv.namespace, csv.name, backup.object)),
        false => (&*csv.namespace, format!("{}/{}", csv.name, backup.object)),
    };
    let hash = names::hash(hashed.as_bytes()).to_lowercase();
    Kind::SECRET.key(namespace, &format!("{}{:.16}", names::BACKUP_PREFIX, &hash[1..]))
}

/// The `data` of the Secret that keeps `before`.
pub(super) fn pack(before: &Object) -> Value {
    let mut kept = before.value.clone();
    kept.remove("status");
    kept["metadata"].keep(&["name", "namespace", "labels", "annotations"]);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let compressed = encoder.write_all(kept.to_string().as_bytes()).and_then(|()| encoder.finish());
    json!({ DATA_KEY: secret::encode(&compressed.expect("writing to memory does not fail")) })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restorer {
    /// It grants nothing, and has no rights to a bundle's rarer kinds.
    Controller,
    /// `marline rollback`, with the caller's rights.
    Caller,
}

#[derive(Default)]
pub struct Restores {
    pub writes: Vec<Write>,
    /// Why a CRD stays as the upgrade left it.
    pub findings: Vec<Finding>,
}

/// What undoes the changes of `csv`'s installer.
pub fn restores(csv: &Object, view: &View, restorer: Restorer) -> Restores {
    let is_in_reach = |kind: Kind| {
        restorer == Restorer::Caller
            || kind.is_watched()
                && !matches!(kind, Kind::ROLE_BINDING | Kind::CLUSTER_ROLE_BINDING | Kind::SERVICE_ACCOUNT)
    };
    let account = group::scoped_user(csv.namespace(), view).filter(|_| restorer == Restorer::Controller);
    let mut restores = Restores::default();
    for backup in Record::of(csv, view).backups {
        let key = record::parse(&backup.object, csv.namespace()).filter(|key| is_in_reach(key.kind));
        let Some((live, before)) = key.and_then(|key| undoable(csv, &key, &backup, view)) else { continue };
        let only_narrows = before["aggregationRule"] == live["aggregationRule"]
            && before["rules"].items().iter().all(|rule| live["rules"].items().contains(rule));
        if restorer == Restorer::Controller && !only_narrows {
            continue;
        }
        match objection(&before, &live, account.as_deref(), view) {
            Some(finding) => restores.findings.push(finding),
            None if drift::needs_new_binding(&before, &live) => {
                restores.writes.push(Write::remake(&live, before.value))
            }
            None => restores.writes.push(Write::to(&live, Action::Replace(before.value))),
        }
    }
    restores
}

/// The live object and what it would be restored to, if it is still as the upgrade left it.
fn undoable(csv: &Object, key: &Key, backup: &Backup, view: &View) -> Option<(Object, Object)> {
    let live = view.whole(key)?;
    // The list may be a CSV's word, so the object itself must say whose it is.
    let is_ours = if key.kind == Kind::CRD {
        crd::is_installed_with(&live, &csv.key)
    } else {
        Lineage::of(csv, view).owns(&live)
    };
    if !is_ours || live.annotation(names::INTENT) != Some(&backup.intent) {
        return None;
    }
    let secret = view.ask(Question::Whole(secret_key(&csv.key, backup)));
    let mut before = unpack(secret).filter(|_| backup.digest == names::digest(&secret["data"]))?;
    values::keep_in_rollback(&mut before, view.ask(Question::Whole(key.clone())));
    let before = Object::at(key.clone(), restored(before, &live));
    Some((live, before))
}

/// Going back is a change like any other: objects may use a version or a field that only the newer CRD has.
fn objection(before: &Object, live: &Object, account: Option<&str>, view: &View) -> Option<Finding> {
    let spec = (live.key.kind == Kind::CRD).then_some(&before["spec"])?;
    let conversion = if spec["conversion"]["strategy"] == "Webhook" { Conversion::Webhook } else { Conversion::None };
    let change = Change { live, spec: Some(spec), conversion, release: Default::default(), others: Vec::new() };
    let harm = crd::judge(&change, before, account, view).into_iter().next()?;
    let cause = format!("stays as the upgrade left it, since once restored it {}", harm.cause);
    Some(Finding {
        reason: Reason::NotApplied,
        cause,
        fix: "check that the older release works with it".into(),
        ..harm
    })
}

fn unpack(secret: &Value) -> Option<Value> {
    let mut text = Vec::new();
    GzDecoder::new(&secret::decode(&secret["data"][DATA_KEY])[..]).take(MAX_BYTES).read_to_end(&mut text).ok()?;
    serde_json::from_slice(&text).ok().filter(|object: &Value| object["metadata"].is_object())
}

fn restored(mut before: Value, live: &Object) -> Value {
    let mut metadata = live["metadata"].clone();
    metadata.keep(&["name", "namespace", "ownerReferences", "finalizers"]);
    metadata["labels"] = before["metadata"]["labels"].take();
    metadata["labels"].extend(live.labels());
    metadata["annotations"] = before["metadata"]["annotations"].take();
    // The certificate may have rotated since.
    if before["spec"]["conversion"]["strategy"] == "Webhook" && live["spec"]["conversion"]["strategy"] == "Webhook" {
        before["spec"]["conversion"] = live["spec"]["conversion"].clone();
        metadata["annotations"][names::CONVERSION] = json!(live.annotation(names::CONVERSION));
    }
    json::drop_nulls(&mut metadata);
    before["metadata"] = metadata;
    before
}
