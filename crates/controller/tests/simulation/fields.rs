//! Server-side apply, simplified: a field has one owner, the last to write it, and every list is atomic.

use std::collections::BTreeMap;

use marline_model::json::Json;
use marline_model::names;
use serde_json::Value;

const ATOMIC_MAPS: [&str; 4] = ["namespaceSelector", "objectSelector", "roleRef", "selector"];
const WRITABLE_METADATA: [&str; 4] = ["annotations", "finalizers", "labels", "ownerReferences"];

#[derive(Clone, Copy, PartialEq, Hash)]
enum Owner {
    Applied(&'static str),
    Updated(&'static str),
}

type Path = Vec<String>;

#[derive(Clone, Default, Hash)]
pub struct Owners(BTreeMap<Path, Owner>);

impl Owners {
    /// Sets the fields of `body`, and removes those that `manager` applied before and now leaves out.
    pub fn apply(&mut self, manager: &'static str, object: &mut Value, body: &Value) {
        let fields = leaves(body);
        self.0.retain(|path, owner| {
            let is_dropped = *owner == Owner::Applied(manager) && !fields.contains_key(path);
            if is_dropped {
                remove(object, path);
            }
            !is_dropped
        });
        for (path, value) in fields {
            *path.iter().fold(&mut *object, |parent, field| &mut parent[field]) = value.clone();
            self.0.insert(path, Owner::Applied(manager));
        }
    }

    /// Any other write owns the fields that it changed.
    pub fn update(&mut self, manager: &'static str, before: &Value, after: &Value) {
        self.0.retain(|path, _| !at(after, path).is_null());
        let changed = leaves(after).into_iter().filter(|(path, value)| at(before, path) != *value);
        self.0.extend(changed.map(|(path, _)| (path, Owner::Updated(manager))));
    }

    pub fn is_unmerged(&self) -> bool {
        self.0.values().any(|owner| matches!(owner, Owner::Updated(names::MANAGER | names::INSTALL_MANAGER | "olm")))
    }

    /// Passes what OLM, the controller or `manager` owns to the apply of `manager`.
    pub fn merge(&mut self, manager: &'static str) {
        for owner in self.0.values_mut() {
            let (Owner::Applied(name) | Owner::Updated(name)) = *owner;
            if [names::MANAGER, "olm", manager].contains(&name) {
                *owner = Owner::Applied(manager);
            }
        }
    }
}

fn at<'a>(object: &'a Value, path: &[String]) -> &'a Value {
    path.iter().fold(object, |parent, field| &parent[field])
}

/// A map goes with its last field.
fn remove(object: &mut Value, path: &[String]) {
    let [field, rest @ ..] = path else { return };
    let Some(child) = object.get_mut(field) else { return };
    remove(child, rest);
    if rest.is_empty() || child.entries().next().is_none() {
        object.remove(field);
    }
}

fn leaves(object: &Value) -> BTreeMap<Path, &Value> {
    let mut found = BTreeMap::new();
    let mut open: Vec<(Path, &Value)> = vec![(Vec::new(), object)];
    while let Some((path, map)) = open.pop() {
        for (field, value) in map.entries() {
            let is_the_servers = match path.as_slice() {
                [] => ["apiVersion", "kind", "status"].contains(&field),
                [parent] => parent == "metadata" && !WRITABLE_METADATA.contains(&field),
                _ => false,
            };
            if is_the_servers || value.is_null() {
                continue;
            }
            let path = [path.as_slice(), &[field.to_owned()]].concat();
            if value.is_object() && !ATOMIC_MAPS.contains(&field) {
                open.push((path, value));
            } else {
                found.insert(path, value);
            }
        }
    }
    found
}
