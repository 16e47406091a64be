//! The labels and references that tie an object to its CSV.

use marline_model::json::Json;
use marline_model::{Key, Kind, Object, names};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Owner {
    pub csv: Key,
    /// The CSV's own, and during an upgrade those of the CSVs that it replaces. Empty before the CSV exists.
    pub references: Vec<Value>,
    /// The Operators that the CSV is a component of.
    pub operators: Vec<String>,
}

impl Owner {
    pub fn of(csv: &Object) -> Self {
        let references = if csv.uid().is_empty() { Vec::new() } else { vec![Self::reference(csv)] };
        Self { csv: csv.key.clone(), references, operators: csv.operators().map(String::from).collect() }
    }

    pub fn reference(owner: &Object) -> Value {
        json!({
            "apiVersion": owner.key.kind.api_version, "kind": owner.key.kind.on_the_wire(),
            "name": owner.name(), "uid": owner.uid(), "controller": false, "blockOwnerDeletion": false,
        })
    }

    pub fn labels_naming(owner: &Key) -> Value {
        json!({
            names::MANAGED: "true",
            names::OWNER: owner.name, names::OWNER_NAMESPACE: owner.namespace, names::OWNER_KIND: owner.kind.name,
        })
    }

    pub fn operator_labels(&self) -> Value {
        let labels = self.operators.iter().map(|operator| (format!("{}{operator}", names::OPERATOR_PREFIX), json!("")));
        Value::Object(labels.collect())
    }

    /// An object with the owner labels and, in the CSV's namespace, the references.
    pub fn own(&self, key: Key, body: Value) -> Object {
        let mut object = self.refer(key, body);
        object.value["metadata"]["labels"].extend(&Self::labels_naming(&self.csv));
        object
    }

    /// An object in the CSV's namespace with the references alone, as OLM leaves Services and Secrets.
    pub fn refer(&self, key: Key, body: Value) -> Object {
        let mut object = Object::at(key, body);
        let metadata = &mut object.value["metadata"];
        metadata["labels"][names::MANAGED] = "true".into();
        if !Kind::ADMISSION.contains(&object.key.kind) {
            metadata["labels"].extend(&self.operator_labels());
        }
        if object.key.namespace == self.csv.namespace && !self.references.is_empty() {
            metadata["ownerReferences"] = self.references.clone().into();
        }
        object
    }
}
