//! Finds the bundles of an InstallPlan, and what their catalogs and Subscriptions add to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use bundle_schema::Bundle;
use marline_model::names;
use marline_model::typed::CatalogSource;
use marline_plan::install::Listed;

use super::execution::{Execution, Obstacle};
use crate::catalog_inputs::{BundleId, CatalogInputs, Fetched, LoadState};
use crate::parsed_plan::Item;

pub struct ListedBundle<'a> {
    pub item: &'a Item,
    pub bundle: Arc<Bundle>,
    pub listed: Listed,
}

/// Adds all the bundles to `wanted` at once, and returns them when they are all there.
pub fn find<'a>(
    execution: &'a Execution,
    inputs: &CatalogInputs,
    wanted: &mut Vec<BundleId>,
) -> Result<Vec<ListedBundle<'a>>, Obstacle> {
    let loaded_catalogs = inputs.catalogs.watched_from(execution.namespace(), execution.view);
    let mut coming_crds = BTreeSet::new();
    let find = |item: &'a Item| {
        let Item { csv, package, catalog, .. } = item;
        let loaded = loaded_catalogs.iter().find(|loaded| loaded.source.key == *catalog).ok_or_else(|| match inputs
            .catalogs
            .is_listed
        {
            true => {
                Obstacle::Lookup(format!("{catalog} is gone; create it again, or name another in the Subscription"))
            }
            false => Obstacle::Loading,
        })?;
        let content = loaded.content.as_ref().ok_or_else(|| match loaded.state {
            LoadState::Loading => Obstacle::Loading,
            _ => Obstacle::Lookup(loaded.absence()),
        })?;
        let listing = content.package(package).and_then(|listed| listed.bundle(csv));
        let listing = listing.ok_or_else(|| Obstacle::Lookup(format!("{catalog} no longer lists {csv}")))?;
        let id = BundleId {
            catalog: catalog.clone(),
            revision: loaded.revision.clone(),
            package: package.clone(),
            csv: csv.clone(),
        };
        wanted.push(id.clone());
        let bundle = match inputs.bundles.get(&id).ok_or(Obstacle::Loading)? {
            Fetched::Valid(bundle) => bundle.clone(),
            Fetched::Unavailable(why) => return Err(Obstacle::Lookup(why.clone())),
            Fetched::Invalid(why) => return Err(Obstacle::Refused(why.clone())),
        };
        let listed = Listed {
            package: package.clone(),
            properties: listing.properties_json(),
            replaces: Some(item.replaces.clone()).filter(|name| !name.is_empty()),
            pull_secrets: pull_secrets(execution, item, &loaded.source),
            config: execution.subscription_of(item).map(|own| own.config().clone()).unwrap_or_default(),
            coming_crds: coming_crds.clone(),
            leaving: execution
                .plan
                .items
                .iter()
                .filter_map(|item| Some(execution.replaced(item)?.key.clone()))
                .collect(),
        };
        coming_crds.extend(bundle.crds().map(|crd| crd.name().to_owned()));
        Ok(ListedBundle { item, bundle, listed })
    };
    // Collected first, so that a bundle which is not there yet does not keep the next from being asked for.
    execution.plan.items.iter().map(find).collect::<Vec<_>>().into_iter().collect()
}

/// A catalog's Secrets serve the operator's pods only in the catalog's own namespace: none is ever copied. A new
/// dependency gets those that the InstallPlan's Subscriptions name.
fn pull_secrets(execution: &Execution, item: &Item, source: &CatalogSource) -> Vec<String> {
    let at_home = source.secrets().filter(|_| source.namespace() == execution.namespace());
    let owners = execution.subscriptions.iter().copied().filter(|other| execution.plan.involves(other));
    let own = execution.subscription_of(item).filter(|_| item.subscription.is_none());
    let annotated = own
        .map_or_else(|| owners.collect(), |own| vec![own])
        .into_iter()
        .filter_map(|owner| owner.annotation(names::PULL_SECRETS));
    let all = at_home.chain(annotated.flat_map(|list| list.split(','))).map(str::trim).filter(|name| !name.is_empty());
    all.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
}
