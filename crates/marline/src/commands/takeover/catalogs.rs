//! Whether the controller could read each catalog. OLM's package server is no guide: its pods pull with the nodes'
//! credentials, and read formats that marline does not.

use anyhow::Result;
use bundle_schema::catalog::Catalog;
use futures::{StreamExt, stream};
use kube::core::params::ListParams;
use marline_client::Api;
use marline_controller::catalog_store;
use marline_model::typed::{CatalogSource, Subscription, Typed};
use marline_model::{Cache, Index, Kind};

use super::Verdict;
use crate::sources::RegistryArgs;

const AT_ONCE: usize = 4;

pub async fn verdicts(api: &Api, registries: &RegistryArgs, cache: &Cache) -> Result<Vec<Verdict>> {
    let (sources, registries) =
        (api.list(Kind::CATALOG_SOURCE, "", ListParams::default()).await?, registries.registries()?);
    let subscriptions = cache.by_index(Kind::SUBSCRIPTION, Index::All);
    let judge = async |source: &CatalogSource| {
        let its_own = subscriptions.iter().map(|found| Subscription::of(found)).filter(|it| it.catalog() == source.key);
        let (text, is_lost) = match catalog_store::load_once(api, &registries, source).await {
            Ok(catalog) => readable(&catalog, its_own),
            // The controller dials from inside the cluster, as OLM does.
            Err(why) if !source.address().is_empty() => (format!("cannot be checked from here: {why}"), false),
            Err(why) => (format!("cannot be read: {why}"), true),
        };
        let is_worse = is_lost && source.state() != CatalogSource::FAILING;
        Verdict { namespace: source.namespace().into(), name: source.name().into(), text, is_worse }
    };
    Ok(stream::iter(sources.iter().map(CatalogSource::of)).map(judge).buffered(AT_ONCE).collect().await)
}

/// Also says whether a package that is subscribed to cannot be used.
fn readable<'a>(catalog: &Catalog, mut subscriptions: impl Iterator<Item = &'a Subscription>) -> (String, bool) {
    let fault = subscriptions.find_map(|found| Some((found, catalog.package(found.package())?.fault.as_ref()?)));
    match fault {
        Some((found, fault)) => (format!("can be read, but not the package of {}: {fault}", found.key), true),
        None => (format!("can be read (packages: {})", catalog.packages().len()), false),
    }
}
