//! The parts of a catalog entry that an install needs: its inline manifests and its properties.

use serde_json::Value;

use super::report::Place;
use super::{Catalog, Listing, RawProperty};
use crate::{Reading, Source};

impl Catalog {
    /// Reads a bundle from the listing's `olm.bundle.object` properties. Returns `None` if it has no usable ones.
    pub fn inline_bundle(&self, listing: &Listing) -> Option<Reading> {
        Some(match self.spill_file().read(listing.objects?) {
            Ok(bytes) => {
                let text = String::from_utf8_lossy(&bytes).into_owned();
                Reading::of_source(Source { path: listing.name.as_ref().into(), text })
            }
            Err(error) => {
                Reading { bundle: Err(Vec::new()), findings: vec![Place::of(&*listing.name).not_stored(&error)] }
            }
        })
    }
}

impl Listing {
    /// The value of the annotation `operatorframework.io/properties`.
    pub fn properties_json(&self) -> String {
        let json = |RawProperty { type_, value }: &RawProperty| {
            format!(r#"{{"type":{},"value":{value}}}"#, Value::from(&**type_))
        };
        let properties: Vec<_> = self.properties.iter().map(|property| json(property)).collect();
        format!(r#"{{"properties":[{}]}}"#, properties.join(","))
    }
}
