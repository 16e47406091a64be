//! The list, on a CSV, of the bundle's objects and accounts that `marline install` made for it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::json::Json;
use crate::model::{Key, Kind, Object};
use crate::names;

/// `None` for a CSV that came by another way. The list is a CSV's word: it says where to look, and never whose an
/// object is.
pub fn of(csv: &Object) -> Option<BTreeSet<Key>> {
    let listed: Value = serde_json::from_str(csv.annotation(names::INVENTORY)?).ok()?;
    Some(listed.texts().filter_map(|entry| parse(entry, csv.namespace())).collect())
}

pub(super) fn annotation<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Value {
    Value::from_iter(keys.into_iter().map(entry).collect::<BTreeSet<_>>()).to_string().into()
}

pub(super) fn entry(key: &Key) -> String {
    format!("{}/{}", key.kind.name, key.name)
}

pub(super) fn parse(entry: &str, namespace: &str) -> Option<Key> {
    let (kind, name) = entry.split_once('/')?;
    Some(Kind::bundled(kind)?.key(namespace, name))
}

/// Whether the controller's caches hold objects of a bundled kind.
pub fn is_watched(kind: Kind) -> bool {
    matches!(kind, Kind::CONFIG_MAP | Kind::CRD | Kind::SECRET | Kind::SERVICE | Kind::SERVICE_ACCOUNT)
        || Kind::RBAC.contains(&kind)
}
