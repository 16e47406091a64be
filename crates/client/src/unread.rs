//! An object from a list or a watch that is not parsed yet. So no content can fail the list that it came in, and what
//! the cache holds already costs little.

use std::borrow::Cow;

use kube::Resource;
use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use marline_model::{Key, Kind, Object};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::decode;

pub struct Unread {
    pub key: Key,
    pub revision: u128,
    text: Box<RawValue>,
}

impl Unread {
    pub fn cached(&self) -> Object {
        decode::cached(self.key.kind, self.text.get())
    }

    pub fn whole(&self) -> Object {
        decode::whole(self.key.kind, self.text.get())
    }
}

/// The form that kube's watcher takes.
#[derive(Clone)]
pub struct Raw<const METADATA: bool> {
    meta: ObjectMeta,
    text: Box<RawValue>,
}

impl<const METADATA: bool> Raw<METADATA> {
    pub fn unread(self, kind: Kind) -> Unread {
        let ObjectMeta { name, namespace, resource_version, .. } = self.meta;
        let key = Key { kind, namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
        Unread { key, revision: resource_version.and_then(|text| text.parse().ok()).unwrap_or(0), text: self.text }
    }
}

impl<'de, const METADATA: bool> Deserialize<'de> for Raw<METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Outer {
            metadata: Inner,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Inner {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let text = Box::<RawValue>::deserialize(deserializer)?;
        let Outer { metadata } = serde_json::from_str(text.get()).map_err(serde::de::Error::custom)?;
        let Inner { name, namespace, resource_version } = metadata;
        Ok(Self { meta: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, text })
    }
}

/// Without the text, which may be a Secret's.
impl<const METADATA: bool> std::fmt::Debug for Raw<METADATA> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an object at version {:?}", self.meta.resource_version)
    }
}

impl<const METADATA: bool> Resource for Raw<METADATA> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
