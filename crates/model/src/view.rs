//! How a planner reads the [`Cache`]. It notes what was looked at, so that the plan is made again when, and only
//! when, one of those things changes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use marline_pki::Store;
use serde_json::Value;

use crate::lru::Outline;
use crate::typed::{Pod, Typed};
use crate::{Answers, Cache, Index, Key, Kind, Object, Problem, Question, Read};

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

    pub fn find<T: Typed>(&self, key: &Key) -> Option<&'a T> {
        self.get(key).map(T::of)
    }

    /// The objects in a namespace or, if that is empty, in the cluster.
    pub fn list<T: Typed>(&self, namespace: &str) -> Vec<&'a T> {
        self.select(if namespace.is_empty() { Index::All } else { Index::In(namespace.into()) })
    }

    pub fn select<T: Typed>(&self, index: Index) -> Vec<&'a T> {
        T::KINDS.iter().flat_map(|kind| self.by_index(*kind, index.clone())).map(T::of).collect()
    }

    pub fn by_index(&self, kind: Kind, index: Index) -> Vec<&'a Object> {
        self.note(kind, &index);
        self.cache.by_index(kind, index)
    }

    /// The few that are `wanted` of what may be thousands. The others are not kept in memory.
    pub fn matching<T: Typed>(&self, index: Index, wanted: impl Fn(&T) -> bool) -> Vec<&'a T> {
        T::KINDS.iter().for_each(|kind| self.note(*kind, &index));
        let all = T::KINDS.iter().flat_map(|kind| self.cache.scan(*kind, index.clone()));
        all.filter(|object| wanted(T::of(object))).filter_map(|object| self.cache.get(&object.key)).map(T::of).collect()
    }

    pub fn outline(&self, key: &Key) -> Option<&'a Outline> {
        self.reads.borrow_mut().insert(Read::Object(key.clone()));
        self.cache.outline(key)
    }

    /// In the order of their keys, and with nothing parsed.
    pub fn outlines(&self, kind: Kind, index: Index) -> impl Iterator<Item = &'a Outline> + use<'a> {
        self.note(kind, &index);
        self.cache.outlines(kind, index)
    }

    fn note(&self, kind: Kind, index: &Index) {
        self.reads.borrow_mut().insert(Read::Index(kind, index.clone()));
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

    /// `None` until the watch that this call starts has listed them.
    pub fn pods(&self, namespace: &str) -> Option<Vec<&'a Pod>> {
        let pods = self.list(namespace);
        self.cache.knows_pods(namespace).then_some(pods)
    }

    /// Whether this plan asked for pods that are not known yet.
    pub fn awaits_pods(&self, namespace: &str) -> bool {
        self.reads.borrow().contains(&Read::pods(namespace)) && !self.cache.knows_pods(namespace)
    }

    /// The last whole content of a certificate Secret, which may since have been deleted or damaged.
    pub fn remembered(&self, secret: &Key) -> Option<&'a Store> {
        self.cache.remembered(secret)
    }

    /// See [`Cache::store`].
    pub fn store(&self, secret: &Object) -> Option<Store> {
        self.cache.store(&secret.key)
    }

    /// What `validate` finds in a CSV. It is called once for each resourceVersion.
    pub fn validated(&self, csv: &Object, validate: impl FnOnce() -> Vec<Problem>) -> Vec<Problem> {
        self.cache.validated(csv, validate)
    }

    /// An answer that is already there.
    pub fn known(&self, question: &Question) -> Option<&'a Value> {
        self.fresh.get(question).or_else(|| self.cache.answers.get(question))
    }

    /// Null while the question is open.
    pub fn ask(&self, question: Question) -> &'a Value {
        self.known(&question).unwrap_or_else(|| self.ask_afresh(question))
    }

    /// As [`Self::ask`], but an answer that was kept from an earlier reconcile will not do.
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

    /// For a step that rests on a pod's absence: a watch that lags may not have reported the pod yet.
    pub fn confirm_pods(&self, namespace: &str) {
        self.ask_afresh(Question::ConfirmPods(namespace.into()));
    }

    /// Has an object read into the cache before this plan counts, in case its watch lags.
    pub fn confirm(&self, key: &Key) {
        self.ask_afresh(Question::Confirm(key.clone()));
    }

    /// What was looked at, and the open questions.
    pub fn finish(self) -> (BTreeSet<Read>, BTreeSet<Question>) {
        (self.reads.into_inner(), self.questions.into_inner())
    }
}
