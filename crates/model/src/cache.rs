//! Everything that marline has seen of a cluster.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use marline_pki::Store;

use crate::lru::{Lru, Outline, SlotId};
use crate::{Answers, Index, Key, Kind, Object, Problem, Read, names, secret};

#[derive(Clone, Default)]
pub struct Cache {
    lru: Lru,
    slots: HashMap<Arc<Key>, SlotId>,
    indexes: HashMap<(Kind, Index), BTreeMap<Arc<Key>, SlotId>>,
    /// The namespaces whose pods are known. Pods are watched only while a plan asks for them.
    pod_namespaces: BTreeSet<String>,
    /// The last whole content of each certificate Secret. It only shortens a recovery: nothing depends on it.
    remembered: HashMap<Key, Remembered>,
    /// What validation found in the version held of each CSV, once a plan has asked.
    validations: HashMap<SlotId, OnceLock<Vec<Problem>>>,
    /// Answers that hold until they are asked for afresh, such as the server's version.
    pub answers: Answers,
}

#[derive(Clone)]
struct Remembered {
    store: Store,
    is_current: bool,
}

impl Cache {
    /// A cache that keeps about `budget` bytes of objects parsed, and the rest as text.
    pub fn within(budget: usize) -> Self {
        Self { lru: Lru::within(budget), ..Self::default() }
    }

    /// Turns parsed objects back into text until the budget is met. Reading objects can exceed it.
    pub fn pack(&mut self) {
        self.lru.pack();
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.slots.get(key).map(|slot| self.lru.open(*slot))
    }

    pub fn revision(&self, key: &Key) -> Option<u128> {
        self.outline(key).map(|outline| outline.revision)
    }

    pub(super) fn outline(&self, key: &Key) -> Option<&Outline> {
        self.slots.get(key).map(|slot| self.lru.outline(*slot))
    }

    /// In the order of their keys.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let mut slots = Vec::from_iter(&self.slots);
        slots.sort_unstable();
        slots.into_iter().map(|(_, slot)| self.lru.open(*slot))
    }

    /// The keys of a kind, in one namespace or, if that is empty, in all.
    pub fn keys(&self, kind: Kind, namespace: &str) -> Vec<&Key> {
        match namespace {
            "" => self.slots.keys().map(Arc::as_ref).filter(|key| key.kind == kind).collect(),
            _ => self.outlines(kind, Index::In(namespace.into())).map(|outline| &*outline.key).collect(),
        }
    }

    pub fn by_index(&self, kind: Kind, index: Index) -> Vec<&Object> {
        self.slots(kind, index).map(|slot| self.lru.open(slot)).collect()
    }

    /// As [`Self::by_index`], for more objects than should be parsed at one time.
    pub fn scan(&self, kind: Kind, index: Index) -> impl Iterator<Item = Cow<'_, Object>> {
        self.slots(kind, index).map(|slot| self.lru.peek(slot))
    }

    pub(super) fn outlines(&self, kind: Kind, index: Index) -> impl Iterator<Item = &Outline> {
        self.slots(kind, index).map(|slot| self.lru.outline(slot))
    }

    fn slots(&self, kind: Kind, index: Index) -> impl Iterator<Item = SlotId> {
        self.indexes.get(&(kind, index)).into_iter().flat_map(BTreeMap::values).copied()
    }

    /// Returns the reads whose result has changed, so that the plans which made them can be made again.
    pub fn insert(&mut self, object: Object) -> Vec<Read> {
        let mut touched = self.take(&object.key);
        let (key, indexes) = (Arc::new(object.key.clone()), Index::of(&object));
        if key.kind == Kind::SECRET
            && let Some(store) = secret::read(&object).filter(|store| store.serving.is_some())
        {
            self.remembered.insert(object.key.clone(), Remembered { store, is_current: true });
        }
        let slot = self.lru.put(key.clone(), object);
        if key.kind == Kind::CSV {
            self.validations.insert(slot, OnceLock::new());
        }
        touched.push(Read::Object(Key::clone(&key)));
        for index in indexes {
            self.indexes.entry((key.kind, index.clone())).or_default().insert(key.clone(), slot);
            touched.push(Read::Index(key.kind, index));
        }
        self.slots.insert(key, slot);
        self.pack();
        touched
    }

    pub fn remove(&mut self, key: &Key) -> Vec<Read> {
        let touched = self.take(key);
        if matches!(key.kind, Kind::CSV | Kind::SECRET | Kind::SERVICE) {
            // A deleted Secret's private key is remembered only while its Service exists, and pods may still serve it.
            let Self { slots, remembered, .. } = self;
            remembered.retain(|secret, _| {
                let service = names::service_of_secret(&secret.name).unwrap_or_default();
                secret.namespace != key.namespace
                    || slots.contains_key(secret)
                    || slots.contains_key(&Kind::SERVICE.key(&secret.namespace, service))
            });
        }
        touched
    }

    fn take(&mut self, key: &Key) -> Vec<Read> {
        let Some(slot) = self.slots.remove(key) else { return Vec::new() };
        self.validations.remove(&slot);
        if let Some(remembered) = self.remembered.get_mut(key) {
            remembered.is_current = false;
        }
        let mut touched = vec![Read::Object(key.clone())];
        for index in Index::of(&self.lru.take(slot)) {
            let entry = (key.kind, index);
            if self.indexes.get_mut(&entry).is_some_and(|keys| keys.remove(key).is_some() && keys.is_empty()) {
                self.indexes.remove(&entry);
            }
            touched.push(Read::Index(entry.0, entry.1));
        }
        touched
    }

    /// As [`secret::read`] of a Secret that is held, without checking its signatures again.
    pub fn store(&self, secret: &Key) -> Option<Store> {
        match self.remembered.get(secret).filter(|remembered| remembered.is_current) {
            Some(remembered) => Some(remembered.store.clone()),
            None => secret::read(self.get(secret)?),
        }
    }

    /// The result of `validate`, which is called once for each version of a CSV that is held.
    pub(super) fn validated(&self, csv: &Object, validate: impl FnOnce() -> Vec<Problem>) -> Vec<Problem> {
        let slot = self.slots.get(&csv.key).filter(|slot| std::ptr::eq(self.lru.open(**slot), csv));
        match slot.and_then(|slot| self.validations.get(slot)) {
            Some(found) => found.get_or_init(validate).clone(),
            None => validate(),
        }
    }

    pub fn knows_pods(&self, namespace: &str) -> bool {
        self.pod_namespaces.contains(namespace)
    }

    pub fn learn_pods(&mut self, namespace: &str) -> Read {
        self.pod_namespaces.insert(namespace.into());
        Read::pods(namespace)
    }

    pub fn forget_pods(&mut self, namespace: &str) {
        self.pod_namespaces.remove(namespace);
        for (key, _) in self.indexes.get(&(Kind::POD, Index::In(namespace.into()))).cloned().unwrap_or_default() {
            self.take(&key);
        }
    }

    pub(super) fn remembered(&self, secret: &Key) -> Option<&Store> {
        self.remembered.get(secret).map(|remembered| &remembered.store)
    }
}
