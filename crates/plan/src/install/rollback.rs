//! What an upgrade overwrote, kept until it has succeeded.
//!
//! Each object is kept, compressed, in a Secret of its own, which the new release's record lists with its digest.

use std::io::{Read, Write as _};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use marline_compat::{Change, Conversion, Severity};
use marline_model::json::{self, Json};
use marline_model::typed::{Crd, CrdSpec, Csv, Role, Typed};
use marline_model::{Action, Key, Kind, Object, Phase, Problem, Question, Reason, View, Write, drift, names, secret};
use serde_json::{Value, json};

use super::{crd, values};
use crate::record::{self, Backup};
use crate::{Lineage, group};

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
    pub findings: Vec<Problem>,
}

/// What `marline rollback` does.
pub struct Rollback {
    pub from: Key,
    pub to: Key,
    /// To be made in order, and none after one that fails. The last deletes the newer CSV.
    pub writes: Vec<Write>,
    /// To be made afterwards, once the newer CSV no longer claims them. The controller restores them too, unless the
    /// OperatorGroup's ServiceAccount may not, so a conflict only means that it was first.
    pub crd_writes: Vec<Write>,
    pub findings: Vec<Problem>,
}

/// `None` if the lineage has no unfinished upgrade.
pub fn plan(lineage: &Lineage, view: &View) -> Option<Rollback> {
    let newest = lineage.members.last().filter(|newest| !newest.is_in(Phase::Succeeded))?;
    let older = lineage.before(newest).pop()?;
    let Restores { writes, findings } = restores(newest, view, Restorer::Caller);
    let (crd_writes, mut writes): (Vec<_>, Vec<_>) = writes.into_iter().partition(|write| write.key.kind == Kind::CRD);
    // The delete carries the resourceVersion that was read: were the upgrade to succeed first, this would be an
    // uninstall.
    writes.push(Write::to(newest, Action::Delete));
    Some(Rollback { from: newest.key.clone(), to: older.key.clone(), writes, crd_writes, findings })
}

/// What undoes the changes of `csv`'s installer.
pub fn restores(csv: &Csv, view: &View, restorer: Restorer) -> Restores {
    let is_in_reach = |kind: Kind| {
        restorer == Restorer::Caller
            || kind.is_watched()
                && !matches!(kind, Kind::ROLE_BINDING | Kind::CLUSTER_ROLE_BINDING | Kind::SERVICE_ACCOUNT)
    };
    let account = group::scoped_user(csv.namespace(), view).filter(|_| restorer == Restorer::Controller);
    let mut restores = Restores::default();
    for backup in record::of(csv, view).backups {
        let key = record::parse(&backup.object, csv.namespace()).filter(|key| is_in_reach(key.kind));
        let Some((live, before)) = key.and_then(|key| undoable(csv, &key, &backup, view)) else { continue };
        let (old, new) = (Role::of(&before), Role::of(&live));
        let only_narrows = old.aggregation_rule() == new.aggregation_rule()
            && old.rules().iter().all(|rule| new.rules().contains(rule));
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
fn undoable(csv: &Csv, key: &Key, backup: &Backup, view: &View) -> Option<(Object, Object)> {
    let live = view.whole(key)?;
    // The list may be a CSV's word, so the object itself must say whose it is.
    let is_ours = if key.kind == Kind::CRD {
        Crd::of(&live).is_installed_with(&csv.key)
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
fn objection(before: &Object, live: &Object, account: Option<&str>, view: &View) -> Option<Problem> {
    let spec = (live.key.kind == Kind::CRD).then(|| Crd::of(before).spec())?;
    let conversion = if spec.has_conversion_webhook() { Conversion::Webhook } else { Conversion::None };
    let change = Change {
        live: Crd::of(live),
        spec: Some(spec),
        conversion,
        release: Default::default(),
        others: Vec::new(),
        csv: "",
        is_forced: false,
    };
    let harm =
        crd::judge(&change, before, account, view).into_iter().find(|it| Severity::of(it) != Severity::Warning)?;
    let cause = format!("stays as the upgrade left it, since once restored it {}", harm.cause);
    Some(Problem {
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
    if CrdSpec::of(&before["spec"]).has_conversion_webhook() && Crd::of(live).spec().has_conversion_webhook() {
        before["spec"]["conversion"] = Crd::of(live).conversion().clone();
        metadata["annotations"][names::CONVERSION] = json!(live.annotation(names::CONVERSION));
    }
    json::drop_nulls(&mut metadata);
    before["metadata"] = metadata;
    before
}
