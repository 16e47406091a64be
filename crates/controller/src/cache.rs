//! Keeps the [`World`] from going back in time. Watches, reads and the results of writes all feed it, in any order.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use marline_plan::json::Json;
use marline_plan::model::{Interest, Key, Kind, Object, World};

/// Longer than any request takes, so that no late answer brings a deleted object back.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Cache {
    pub world: World,
    /// The revision at which an object went.
    tombstones: HashMap<Key, (u128, Instant)>,
    /// When marline last wrote or read an object itself.
    seen_directly: HashMap<Key, Instant>,
}

impl Cache {
    pub fn upsert(&mut self, object: Object) -> Vec<Interest> {
        let is_old = self.world.get(&object.key).is_some_and(|held| held.revision() >= object.revision())
            || self.tombstones.get(&object.key).is_some_and(|(went, _)| *went > object.revision());
        if is_old {
            return Vec::new();
        }
        // The write that takes the last finalizer off returns an object that is gone.
        let has_own_grace = matches!(object.key.kind, Kind::POD | Kind::NAMESPACE);
        if object.is_deleting() && object["metadata"]["finalizers"].is_zero() && !has_own_grace {
            return self.remove(&object.key, object.revision() + 1);
        }
        self.world.insert(object)
    }

    pub fn upsert_directly(&mut self, object: Object) -> Vec<Interest> {
        self.seen_directly.insert(object.key.clone(), Instant::now());
        self.upsert(object)
    }

    /// A later version stays: it has been made again since, or only left a watch's filter and was read back.
    pub fn remove(&mut self, key: &Key, revision: u128) -> Vec<Interest> {
        if self.world.get(key).is_some_and(|held| held.revision() > revision) {
            return Vec::new();
        }
        self.tombstones.insert(key.clone(), (revision, Instant::now()));
        self.world.remove(key)
    }

    /// Makes a list the truth for the keys that it `covers`, except for what marline has seen since it began.
    pub fn replace(&mut self, covers: impl Fn(&Key) -> bool, listed: Vec<Object>, began: Instant) -> Vec<Interest> {
        let is_fresher = |key: &Key| self.seen_directly.get(key).is_some_and(|at| *at >= began);
        let keys: BTreeSet<&Key> = listed.iter().map(|object| &object.key).collect();
        let gone = self
            .world
            .objects()
            .map(|held| &held.key)
            .filter(|key| covers(key) && !keys.contains(key) && !is_fresher(key));
        let mut gone: Vec<Key> = gone.cloned().collect();
        // After etcd is restored from a backup, the truth has lower revisions.
        let went_back = |object: &&Object| {
            !is_fresher(&object.key)
                && self.world.get(&object.key).is_some_and(|held| held.revision() > object.revision())
        };
        gone.extend(listed.iter().filter(went_back).map(|object| object.key.clone()));

        let mut touched: Vec<_> = gone.iter().flat_map(|key| self.world.remove(key)).collect();
        touched.extend(listed.into_iter().flat_map(|object| self.upsert(object)));
        touched
    }

    pub fn forget_the_past(&mut self) {
        self.tombstones.retain(|_, (_, at)| at.elapsed() < MEMORY);
        self.seen_directly.retain(|_, at| at.elapsed() < MEMORY);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(name: &str, revision: u32) -> Object {
        Object::at(Kind::ROLE.key("ns", name), json!({ "metadata": { "resourceVersion": revision.to_string() } }))
    }

    fn held(cache: &Cache) -> Vec<(&str, u128)> {
        cache.world.objects().map(|object| (object.name(), object.revision())).collect()
    }

    #[test]
    fn late_news_changes_nothing() {
        let mut cache = Cache::default();
        cache.upsert(object("a", 5));
        assert!(cache.upsert(object("a", 4)).is_empty() && cache.remove(&object("a", 0).key, 3).is_empty());
        cache.remove(&object("b", 0).key, 7);
        cache.upsert_directly(object("b", 6));
        assert_eq!(held(&cache), [("a", 5)]);
    }

    #[test]
    fn a_list_wins_over_all_but_what_was_written_since_it_began() {
        let mut cache = Cache::default();
        cache.upsert(object("deleted", 5));
        cache.upsert(object("restored", 9));
        let began = Instant::now();
        cache.upsert_directly(object("written", 10));
        cache.replace(|_| true, vec![object("restored", 2)], began);
        assert_eq!(held(&cache), [("restored", 2), ("written", 10)]);
    }
}
