//! Brings the catalog store's CatalogSources into the cache.

use std::sync::Arc;

use marline_model::{Index, Kind, Object, Read};
use marline_subscription::{Catalogs, LoadedCatalog};

use crate::cache::VersionedCache;

/// Returns the reads whose result has changed. A change to a catalog's content counts as one to its CatalogSource.
pub fn update(cache: &mut VersionedCache, old: &Catalogs, new: &Catalogs) -> Vec<Read> {
    let mut touched = differences(old, new);
    for key in old.loaded_catalogs.keys().filter(|key| !new.loaded_catalogs.contains_key(key)) {
        touched.extend(cache.objects.remove(key));
    }
    touched.extend(changed(old, new).flat_map(|loaded| cache.upsert(Object::clone(&loaded.source))));
    touched
}

fn changed<'a>(old: &Catalogs, new: &'a Catalogs) -> impl Iterator<Item = &'a Arc<LoadedCatalog>> {
    new.loaded_catalogs
        .values()
        .filter(|loaded| old.loaded_catalogs.get(&loaded.source.key).is_none_or(|held| !Arc::ptr_eq(held, loaded)))
}

fn differences(old: &Catalogs, new: &Catalogs) -> Vec<Read> {
    let within = |namespace: &str| Read::Index(Kind::CATALOG_SOURCE, Index::In(namespace.into()));
    let keys = changed(old, new).map(|loaded| &loaded.source.key);
    let mut touched: Vec<_> = keys.flat_map(|key| [Read::Object(key.clone()), within(&key.namespace)]).collect();
    touched.extend((old.is_listed != new.is_listed).then(|| within(&new.global_namespace)));
    touched
}
