//! Holds objects in little memory. A parsed object takes about ten times the room of its text, so within a budget those
//! used last stay *open*, and the others are *packed* as text until they are next looked at.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use serde::Deserialize;
use serde_json::Value;
use slab::Slab;

use crate::{Key, Kind, Managers, Object, json};

pub type SlotId = usize;

#[derive(Default)]
pub struct Lru {
    slots: Slab<Slot>,
    /// In bytes. With none, every object stays open.
    budget: Option<usize>,
    open: Mutex<Queue>,
}

/// What can be told of an object without opening it.
#[derive(Clone)]
pub struct Outline {
    pub key: Arc<Key>,
    pub revision: u128,
    pub is_deleting: bool,
    /// Equal for copied CSVs that differ only in where and when they were made.
    pub copy_digest: u64,
}

struct Slot {
    outline: Outline,
    packed: Option<Box<(Box<[u8]>, Managers)>>,
    open: OnceLock<Box<Open>>,
}

struct Open {
    object: Object,
    ticket: u64,
    was_used: AtomicBool,
}

/// The open objects, each with its weight, in the order in which they are considered for packing.
#[derive(Default)]
struct Queue {
    by_ticket: BTreeMap<u64, (SlotId, usize)>,
    last_ticket: u64,
    weight: usize,
}

impl Lru {
    pub fn within(budget: usize) -> Self {
        Self { budget: Some(budget), ..Self::default() }
    }

    pub fn put(&mut self, key: Arc<Key>, object: Object) -> SlotId {
        let (revision, is_deleting, copy_digest) = (object.revision(), object.is_deleting(), copy_digest(&object));
        let open = self.opened(self.slots.vacant_key(), object).into();
        self.slots.insert(Slot { outline: Outline { key, revision, is_deleting, copy_digest }, packed: None, open })
    }

    pub fn take(&mut self, id: SlotId) -> Object {
        let mut slot = self.slots.remove(id);
        let Some(open) = slot.open.take() else { return slot.unpack() };
        self.queue().leave(open.ticket);
        open.object
    }

    pub fn outline(&self, id: SlotId) -> &Outline {
        &self.slots[id].outline
    }

    pub fn open(&self, id: SlotId) -> &Object {
        let slot = &self.slots[id];
        let open = slot.open.get_or_init(|| self.opened(id, slot.unpack()));
        open.was_used.store(true, Ordering::Relaxed);
        &open.object
    }

    /// The object, left as packed as it was.
    pub fn peek(&self, id: SlotId) -> Cow<'_, Object> {
        let slot = &self.slots[id];
        slot.open.get().map_or_else(|| Cow::Owned(slot.unpack()), |open| Cow::Borrowed(&open.object))
    }

    /// Gets back within the budget. An object that was used since its last turn goes to the back of the queue instead.
    pub fn pack(&mut self) {
        let queue = self.open.get_mut().unwrap_or_else(PoisonError::into_inner);
        while self.budget.is_some_and(|budget| queue.weight > budget)
            && let Some((&ticket, &(id, weight))) = queue.by_ticket.first_key_value()
        {
            queue.leave(ticket);
            let slot = &mut self.slots[id];
            let Some(mut open) = slot.open.take() else { continue };
            if std::mem::take(open.was_used.get_mut()) {
                open.ticket = queue.join(id, weight);
                slot.open = open.into();
            } else if slot.packed.is_none() {
                // A copy of the exact size: a buffer that is shrunk in place leaves gaps that nothing fits.
                slot.packed = Some(Box::new((json::bytes(&open.object.value)[..].into(), open.object.managers)));
            }
        }
    }

    fn opened(&self, id: SlotId, object: Object) -> Box<Open> {
        let ticket = self.budget.map_or(0, |_| self.queue().join(id, json::weight(&object.value)));
        Box::new(Open { object, ticket, was_used: AtomicBool::new(false) })
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each object keeps its `SlotId`, so the indexes of the original hold for the clone.
impl Clone for Lru {
    fn clone(&self) -> Self {
        let mut lru = Self { budget: self.budget, ..Self::default() };
        let copy = |(id, slot): (SlotId, &Slot)| {
            let open = slot.open.get().map(|open| lru.opened(id, open.object.clone()));
            let open = open.map_or_else(OnceLock::new, OnceLock::from);
            (id, Slot { outline: slot.outline.clone(), packed: slot.packed.clone(), open })
        };
        lru.slots = self.slots.iter().map(copy).collect();
        lru
    }
}

impl Slot {
    fn unpack(&self) -> Object {
        let (text, managers) = self.packed.as_deref().expect("an object that is not open is packed");
        let mut reader = serde_json::Deserializer::from_slice(text);
        reader.disable_recursion_limit();
        let value = Value::deserialize(&mut reader).expect("the text was written from a value");
        Object { key: Key::clone(&self.outline.key), value, managers: managers.clone() }
    }
}

impl Queue {
    fn join(&mut self, id: SlotId, weight: usize) -> u64 {
        self.last_ticket += 1;
        self.weight += weight;
        self.by_ticket.insert(self.last_ticket, (id, weight));
        self.last_ticket
    }

    fn leave(&mut self, ticket: u64) {
        self.weight -= self.by_ticket.remove(&ticket).map_or(0, |(_, weight)| weight);
    }
}

fn copy_digest(object: &Object) -> u64 {
    if object.key.kind != Kind::COPIED_CSV {
        return 0;
    }
    let mut hasher = DefaultHasher::new();
    let Managers { has_status, status_edited_by_other, .. } = object.managers;
    (object.labels(), &object["metadata"]["annotations"], object.generation()).hash(&mut hasher);
    (object.is_deleting(), has_status, status_edited_by_other).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(number: usize) -> Object {
        let body = json!({ "rules": [number, 0.1 + number as f64 / 3.0, u64::MAX, "\u{2028}\0\"", null, {}] });
        let mut object = Object::at(Kind::ROLE.key("ns", &number.to_string()), body);
        object.managers.other_manager = Some(format!("rival {number}"));
        object
    }

    fn filled(budget: usize) -> Lru {
        let mut lru = Lru::within(budget);
        for object in (0..100).map(object) {
            lru.put(Arc::new(object.key.clone()), object);
        }
        lru
    }

    fn open_slots(lru: &Lru) -> Vec<SlotId> {
        lru.slots.iter().filter(|(_, slot)| slot.open.get().is_some()).map(|(id, _)| id).collect()
    }

    #[test]
    fn a_packed_object_reads_back_as_it_was() {
        let mut lru = filled(0);
        lru.pack();
        assert_eq!(open_slots(&lru), [0; 0]);
        let copy = lru.clone();
        for id in 0..100 {
            assert!(*lru.peek(id) == object(id) && *copy.open(id) == object(id));
            assert!(lru.take(id) == object(id));
        }
    }

    #[test]
    fn what_was_used_last_stays_open() {
        let mut lru = filled(json::weight(&object(99)) * 3);
        lru.open(10);
        lru.peek(11);
        lru.pack();
        assert_eq!(open_slots(&lru), [10, 98, 99]);
        (0..100).for_each(|id| drop(lru.take(id)));
        assert_eq!(lru.queue().weight, 0);
    }
}
