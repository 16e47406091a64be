//! A planner's window on the [`Cache`]. It notes what was looked at, so that the plan is made again when, and only
//! when, one of those things changes.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use marline_compat::SchemaChange;
use marline_pki::Store;
use serde_json::Value;

use super::lru::Outline;
use super::{Cache, Index, Key, Kind, Object};
use crate::status::PhaseStatus;

/// Something that a plan looked at: one object, or all of a kind under one index key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    Object(Key),
    Index(Kind, Index),
}

impl Read {
    pub fn pods(namespace: &str) -> Self {
        Self::Index(Kind::POD, Index::In(namespace.into()))
    }
}

/// Something that no cache holds. A plan that leaves a question open is thrown away, and made again with the answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// The server's `gitVersion`.
    ServerVersion,
    /// marline's own user name.
    Identity,
    /// Whether discovery lists this `apiVersion` and kind.
    Serves(String, String),
    /// Whether an object exists.
    Exists(Key),
    /// An object with nothing trimmed, or null.
    Whole(Key),
    /// The objects of a kind in a namespace.
    List(Kind, String),
    /// Read this object into the cache, without waiting for its watch.
    Confirm(Key),
    /// Read the pods of this namespace into the cache, without waiting for their watch.
    ConfirmPods(String),
    /// What a new schema does to a CRD's objects, as a [`marline_compat::Impact`].
    Impact(Box<Inspection>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inspection {
    pub schema: SchemaChange,
    pub crd: Key,
    /// The whole new CRD as JSON text. marline runs a schema's rules only once the API server has passed their cost.
    pub replacement: String,
    /// The user that the change is made as, in place of marline. The answer names only what that user may list.
    pub account: Option<String>,
}

impl Question {
    /// Whether the answer may be kept from one plan to the next.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::ServerVersion | Self::Identity | Self::Serves(..))
    }
}

pub type Answers = BTreeMap<Question, Value>;

pub struct View<'a> {
    cache: &'a Cache,
    fresh: &'a Answers,
    reads: RefCell<BTreeSet<Read>>,
    questions: RefCell<BTreeSet<Question>>,
}

impl<'a> View<'a> {
    /// `fresh` holds the answers that were given since the last write.
    pub fn new(cache: &'a Cache, fresh: &'a Answers) -> Self {
        Self { cache, fresh, reads: RefCell::default(), questions: RefCell::default() }
    }

    pub fn get(&self, key: &Key) -> Option<&'a Object> {
        self.reads.borrow_mut().insert(Read::Object(key.clone()));
        self.cache.get(key)
    }

    pub fn by_index(&self, kind: Kind, index: Index) -> Vec<&'a Object> {
        self.note(kind, &index);
        self.cache.by_index(kind, index)
    }

    /// The few that are `wanted` of what may be thousands. The others are not kept in memory.
    pub fn matching(&self, kind: Kind, index: Index, wanted: impl Fn(&Object) -> bool) -> Vec<&'a Object> {
        self.note(kind, &index);
        let found = self.cache.scan(kind, index).filter(|object| wanted(object));
        found.filter_map(|object| self.cache.get(&object.key)).collect()
    }

    pub(crate) fn outline(&self, key: &Key) -> Option<&'a Outline> {
        self.reads.borrow_mut().insert(Read::Object(key.clone()));
        self.cache.outline(key)
    }

    /// In the order of their keys, and with nothing parsed.
    pub(crate) fn outlines(&self, kind: Kind, index: Index) -> impl Iterator<Item = &'a Outline> + use<'a> {
        self.note(kind, &index);
        self.cache.outlines(kind, index)
    }

    fn note(&self, kind: Kind, index: &Index) {
        self.reads.borrow_mut().insert(Read::Index(kind, index.clone()));
    }

    pub fn all(&self, kind: Kind) -> Vec<&'a Object> {
        self.by_index(kind, Index::All)
    }

    pub fn within(&self, kind: Kind, namespace: &str) -> Vec<&'a Object> {
        self.by_index(kind, Index::In(namespace.into()))
    }

    /// The objects whose owner labels name `owner`.
    pub fn labelled(&self, kind: Kind, owner: &Key) -> Vec<&'a Object> {
        let mut objects = self.by_index(kind, Index::OwnedFrom(owner.namespace.clone()));
        objects.retain(|object| object.is_labelled_for(owner));
        objects
    }

    /// Whether a namespace exists and is not terminating.
    pub fn is_open(&self, namespace: &str) -> bool {
        self.outline(&Kind::NAMESPACE.named(namespace)).is_some_and(|live| !live.is_deleting)
    }

    /// See [`Cache::pass_to_operators`].
    pub fn proxy_variables(&self) -> &'a [Value] {
        self.cache.proxy_variables()
    }

    /// `None` until the watch that this call starts has listed them.
    pub fn pods(&self, namespace: &str) -> Option<Vec<&'a Object>> {
        let pods = self.within(Kind::POD, namespace);
        self.cache.knows_pods(namespace).then_some(pods)
    }

    /// Whether this plan asked for pods that are not known yet.
    pub fn awaits_pods(&self, namespace: &str) -> bool {
        self.reads.borrow().contains(&Read::pods(namespace)) && !self.cache.knows_pods(namespace)
    }

    pub fn remembered(&self, secret: &Key) -> Option<&'a Store> {
        self.cache.remembered(secret)
    }

    /// See [`Cache::store`].
    pub(crate) fn store(&self, secret: &Object) -> Option<Store> {
        self.cache.store(&secret.key)
    }

    pub(crate) fn fault(&self, csv: &Object, validate: impl FnOnce() -> Option<PhaseStatus>) -> Option<PhaseStatus> {
        self.cache.fault(csv, validate)
    }

    /// An answer that is already there.
    pub fn known(&self, question: &Question) -> Option<&'a Value> {
        self.fresh.get(question).or_else(|| self.cache.answers.get(question))
    }

    /// Null while the question is open.
    pub fn ask(&self, question: Question) -> &'a Value {
        self.known(&question).unwrap_or_else(|| self.ask_afresh(question))
    }

    pub fn ask_afresh(&self, question: Question) -> &'a Value {
        self.fresh.get(&question).unwrap_or_else(|| {
            self.questions.borrow_mut().insert(question);
            &Value::Null
        })
    }

    /// An object with nothing trimmed, read past the cache.
    pub fn whole(&self, key: &Key) -> Option<Object> {
        let live = self.ask(Question::Whole(key.clone()));
        live.is_object().then(|| Object::new(key.kind, live.clone()))
    }

    pub fn confirm(&self, key: &Key) {
        self.ask_afresh(Question::Confirm(key.clone()));
    }

    /// What was looked at, and the open questions.
    pub fn finish(self) -> (BTreeSet<Read>, BTreeSet<Question>) {
        (self.reads.into_inner(), self.questions.into_inner())
    }
}
