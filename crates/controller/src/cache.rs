//! Keeps the [`Cache`] from going back in time. Watches, reads and the results of writes all feed it, in any order.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use marline_model::{Cache, Key, Kind, Object, Read};

/// Longer than any request takes, so that no late answer brings a deleted object back.
const MEMORY: Duration = Duration::from_secs(60);

/// Bytes of parsed objects: the parts of as many operators as are installed at a time.
const OPEN_OBJECTS: usize = 4 << 20;

pub struct VersionedCache {
    pub objects: Cache,
    /// The resourceVersion at which each object was deleted.
    tombstones: HashMap<Key, (u128, Instant)>,
    /// Held when a list of their kind began, and not seen since.
    unconfirmed: HashSet<Key>,
}

impl Default for VersionedCache {
    fn default() -> Self {
        Self { objects: Cache::within(OPEN_OBJECTS), tombstones: HashMap::new(), unconfirmed: HashSet::new() }
    }
}

impl VersionedCache {
    pub fn is_news(&self, key: &Key, revision: u128) -> bool {
        self.objects.revision(key).is_none_or(|held| held < revision)
            && self.tombstones.get(key).is_none_or(|(went, _)| *went <= revision)
    }

    pub fn upsert(&mut self, object: Object) -> Vec<Read> {
        if !self.is_news(&object.key, object.revision()) {
            return Vec::new();
        }
        // The write that takes the last finalizer off returns an object that is gone.
        let has_own_grace = matches!(object.key.kind, Kind::POD | Kind::NAMESPACE);
        if object.is_deleting() && object.finalizers().len() == 0 && !has_own_grace {
            return self.remove(&object.key, object.revision() + 1);
        }
        self.objects.insert(object)
    }

    pub fn upsert_directly(&mut self, object: Object) -> Vec<Read> {
        self.unconfirmed.remove(&object.key);
        self.upsert(object)
    }

    /// An object with a later resourceVersion stays: it was created again, or only left a watch's label selector.
    pub fn remove(&mut self, key: &Key, revision: u128) -> Vec<Read> {
        if self.objects.revision(key).is_some_and(|held| held > revision) {
            return Vec::new();
        }
        self.tombstones.insert(key.clone(), (revision, Instant::now()));
        self.objects.remove(key)
    }

    /// An empty `namespace` stands for all.
    pub fn begin_list(&mut self, kind: Kind, namespace: &str) {
        self.unconfirmed.extend(self.objects.keys(kind, namespace).into_iter().cloned());
    }

    /// Whether the cache has a listed object at this resourceVersion, so that it need not be parsed.
    pub fn confirm(&mut self, key: &Key, revision: u128) -> bool {
        let is_held = self.objects.revision(key) == Some(revision);
        if is_held {
            self.unconfirmed.remove(key);
        }
        is_held
    }

    /// A list replaces what is cached, except for what marline has written or read since it began.
    pub fn upsert_listed(&mut self, object: Object) -> Vec<Read> {
        // After etcd is restored from a backup, a list has lower resourceVersions than the cache.
        let mut touched = if self.unconfirmed.remove(&object.key) && !self.is_news(&object.key, object.revision()) {
            self.objects.remove(&object.key)
        } else {
            Vec::new()
        };
        touched.extend(self.upsert(object));
        touched
    }

    pub fn end_list(&mut self, kind: Kind, namespace: &str) -> Vec<Read> {
        let gone =
            self.unconfirmed.extract_if(|key| key.kind == kind && (namespace.is_empty() || key.namespace == namespace));
        let touched = gone.flat_map(|key| self.objects.remove(&key)).collect();
        self.unconfirmed.shrink_to_fit();
        touched
    }

    pub fn forget_pods(&mut self, namespace: &str) {
        self.end_list(Kind::POD, namespace);
        self.objects.forget_pods(namespace);
    }

    pub fn forget_the_past(&mut self) {
        self.tombstones.retain(|_, (_, at)| at.elapsed() < MEMORY);
        self.tombstones.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, revision: u32) -> Object {
        Object::at(Kind::ROLE.key("ns", name), json!({ "metadata": { "resourceVersion": revision.to_string() } }))
    }

    fn held(cache: &VersionedCache) -> Vec<(&str, u128)> {
        cache.objects.objects().map(|object| (object.name(), object.revision())).collect()
    }

    #[test]
    fn late_news_changes_nothing() {
        let mut cache = VersionedCache::default();
        cache.upsert(object("a", 5));
        assert!(cache.upsert(object("a", 4)).is_empty() && cache.remove(&object("a", 0).key, 3).is_empty());
        cache.remove(&object("b", 0).key, 7);
        cache.upsert_directly(object("b", 6));
        assert_eq!(held(&cache), [("a", 5)]);
    }

    #[test]
    fn a_list_wins_over_all_but_what_was_written_since_it_began() {
        let mut cache = VersionedCache::default();
        cache.upsert(object("deleted", 5));
        cache.upsert(object("restored", 9));
        cache.upsert(object("same", 7));
        cache.upsert(object("written", 8));
        cache.begin_list(Kind::ROLE, "");
        cache.upsert_directly(object("written", 10));
        assert!(cache.confirm(&object("same", 0).key, 7) && !cache.confirm(&object("restored", 0).key, 2));
        cache.upsert_listed(object("restored", 2));
        cache.upsert_listed(object("written", 8));
        cache.end_list(Kind::ROLE, "");
        assert_eq!(held(&cache), [("restored", 2), ("same", 7), ("written", 10)]);
    }
}
