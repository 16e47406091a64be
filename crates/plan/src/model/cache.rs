//! Everything that marline has seen of a cluster.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use marline_pki::Store;
use serde_json::{Value, json};

use super::lru::{Lru, Outline, Place};
use super::{Answers, Index, Key, Kind, Object, Read};
use crate::status::PhaseStatus;
use crate::{names, secret};

#[derive(Clone, Default)]
pub struct Cache {
    lru: Lru,
    places: HashMap<Arc<Key>, Place>,
    indexes: HashMap<(Kind, Index), BTreeMap<Arc<Key>, Place>>,
    /// The namespaces whose pods are known. Pods are watched only while a plan asks for them.
    pod_namespaces: BTreeSet<String>,
    /// The last whole content of each certificate Secret. It only shortens a recovery: nothing depends on it.
    remembered: HashMap<Key, Remembered>,
    /// What validation found in the version held of each CSV, once a plan has asked.
    faults: HashMap<Place, OnceLock<Option<PhaseStatus>>>,
    proxy_variables: Vec<Value>,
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

    /// Gets back within the budget, which looking at objects can overdraw.
    pub fn pack(&mut self) {
        self.lru.pack();
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.places.get(key).map(|place| self.lru.open(*place))
    }

    pub fn revision(&self, key: &Key) -> Option<u128> {
        self.outline(key).map(|outline| outline.revision)
    }

    pub(super) fn outline(&self, key: &Key) -> Option<&Outline> {
        self.places.get(key).map(|place| self.lru.outline(*place))
    }

    /// In the order of their keys.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let mut places = Vec::from_iter(&self.places);
        places.sort_unstable();
        places.into_iter().map(|(_, place)| self.lru.open(*place))
    }

    /// The keys of a kind, in one namespace or, if that is empty, in all.
    pub fn keys(&self, kind: Kind, namespace: &str) -> Vec<&Key> {
        match namespace {
            "" => self.places.keys().map(Arc::as_ref).filter(|key| key.kind == kind).collect(),
            _ => self.outlines(kind, Index::In(namespace.into())).map(|outline| &*outline.key).collect(),
        }
    }

    pub fn by_index(&self, kind: Kind, index: Index) -> Vec<&Object> {
        self.places(kind, index).map(|place| self.lru.open(place)).collect()
    }

    /// As [`Self::by_index`], for more objects than should be parsed at one time.
    pub fn scan(&self, kind: Kind, index: Index) -> impl Iterator<Item = Cow<'_, Object>> {
        self.places(kind, index).map(|place| self.lru.peek(place))
    }

    pub(super) fn outlines(&self, kind: Kind, index: Index) -> impl Iterator<Item = &Outline> {
        self.places(kind, index).map(|place| self.lru.outline(place))
    }

    fn places(&self, kind: Kind, index: Index) -> impl Iterator<Item = Place> {
        self.indexes.get(&(kind, index)).into_iter().flat_map(BTreeMap::values).copied()
    }

    /// Returns what has changed for planners.
    pub fn insert(&mut self, object: Object) -> Vec<Read> {
        let mut touched = self.take(&object.key);
        let (key, indexes) = (Arc::new(object.key.clone()), Index::of(&object));
        if key.kind == Kind::SECRET
            && let Some(store) = secret::read(&object).filter(|store| store.serving.is_some())
        {
            self.remembered.insert(object.key.clone(), Remembered { store, is_current: true });
        }
        let place = self.lru.put(key.clone(), object);
        if key.kind == Kind::CSV {
            self.faults.insert(place, OnceLock::new());
        }
        touched.push(Read::Object(Key::clone(&key)));
        for index in indexes {
            self.indexes.entry((key.kind, index.clone())).or_default().insert(key.clone(), place);
            touched.push(Read::Index(key.kind, index));
        }
        self.places.insert(key, place);
        self.pack();
        touched
    }

    pub fn remove(&mut self, key: &Key) -> Vec<Read> {
        let touched = self.take(key);
        if matches!(key.kind, Kind::CSV | Kind::SECRET | Kind::SERVICE) {
            // Without its Deployment or its Service, nothing is left that a lost Secret's key could help.
            let Self { places, remembered, .. } = self;
            remembered.retain(|secret, _| {
                let service = names::service_of_secret(&secret.name).unwrap_or_default();
                secret.namespace != key.namespace
                    || places.contains_key(secret)
                    || places.contains_key(&Kind::SERVICE.key(&secret.namespace, service))
            });
        }
        touched
    }

    fn take(&mut self, key: &Key) -> Vec<Read> {
        let Some(place) = self.places.remove(key) else { return Vec::new() };
        self.faults.remove(&place);
        if let Some(remembered) = self.remembered.get_mut(key) {
            remembered.is_current = false;
        }
        let mut touched = vec![Read::Object(key.clone())];
        for index in Index::of(&self.lru.take(place)) {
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
    pub(super) fn fault(&self, csv: &Object, validate: impl FnOnce() -> Option<PhaseStatus>) -> Option<PhaseStatus> {
        let place = self.places.get(&csv.key).filter(|place| std::ptr::eq(self.lru.open(**place), csv));
        match place.and_then(|place| self.faults.get(place)) {
            Some(fault) => fault.get_or_init(validate).clone(),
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

    /// Proxy variables, by name and value, for the pods of every operator whose Subscription sets none of its own.
    pub fn pass_to_operators(&mut self, variables: &[(String, String)]) {
        self.proxy_variables = variables.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
    }

    pub(super) fn proxy_variables(&self) -> &[Value] {
        &self.proxy_variables
    }

    pub(super) fn remembered(&self, secret: &Key) -> Option<&Store> {
        self.remembered.get(secret).map(|remembered| &remembered.store)
    }
}
