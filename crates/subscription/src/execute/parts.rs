//! Finds the bundles of a plan, and what their catalogs and Subscriptions add to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use bundle_schema::Bundle;
use marline_plan::install::Listed;
use marline_plan::json::Json;
use marline_plan::model::Object;
use marline_plan::names;

use super::{Obstacle, Run};
use crate::install_plan::Item;
use crate::{BundleId, CatalogInputs, Fetched, Health};

pub struct Part<'p> {
    pub item: &'p Item,
    pub bundle: Arc<Bundle>,
    pub listed: Listed,
}

impl Run<'_, '_> {
    /// Asks for all the bundles at once, and returns them when they are all there.
    pub(super) fn parts<'p>(
        &'p self,
        catalog_inputs: &CatalogInputs,
        wanted: &mut Vec<BundleId>,
    ) -> Result<Vec<Part<'p>>, Obstacle> {
        let loaded_catalogs = catalog_inputs.catalogs.watched_from(self.namespace(), self.view);
        let mut coming_crds = BTreeSet::new();
        let part = |item: &'p Item| {
            let Item { csv, package, catalog, .. } = item;
            let loaded =
                loaded_catalogs.iter().find(|loaded| loaded.source.key == *catalog).ok_or_else(
                    || match catalog_inputs.catalogs.is_listed {
                        true => Obstacle::Lookup(format!(
                            "{catalog} is gone; create it again, or name another in the Subscription"
                        )),
                        false => Obstacle::Loading,
                    },
                )?;
            let content = loaded.content.as_ref().ok_or_else(|| match loaded.health {
                Health::Loading => Obstacle::Loading,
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
            let bundle = match catalog_inputs.bundles.get(&id).ok_or(Obstacle::Loading)? {
                Fetched::Valid(bundle) => bundle.clone(),
                Fetched::Unavailable(why) => return Err(Obstacle::Lookup(why.clone())),
                Fetched::Invalid(why) => return Err(Obstacle::Refused(why.clone())),
            };
            let listed = Listed {
                package: package.clone(),
                properties: listing.properties_json(),
                replaces: Some(item.replaces.clone()).filter(|name| !name.is_empty()),
                pull_secrets: self.pull_secrets(item, &loaded.source),
                config: self.subscription_of(item).map(|own| own["spec"]["config"].clone()).unwrap_or_default(),
                coming_crds: coming_crds.clone(),
                leaving: self.plan.items.iter().filter_map(|item| Some(self.replaced(item)?.key.clone())).collect(),
            };
            coming_crds.extend(bundle.crds().map(|crd| crd.name().to_owned()));
            Ok(Part { item, bundle, listed })
        };
        self.plan.items.iter().map(part).collect::<Vec<_>>().into_iter().collect()
    }

    /// A catalog's Secrets serve the operator's pods only in the catalog's own namespace: none is ever copied.
    fn pull_secrets(&self, item: &Item, source: &Object) -> Vec<String> {
        let at_home = source["spec"]["secrets"].texts().filter(|_| source.namespace() == self.namespace());
        let owners = self.subscriptions.iter().copied().filter(|other| self.plan.involves(other));
        let own = self.subscription_of(item).filter(|_| item.subscription.is_none());
        let annotated = own
            .map_or_else(|| owners.collect(), |own| vec![own])
            .into_iter()
            .filter_map(|owner| owner.annotation(names::PULL_SECRETS));
        let all =
            at_home.chain(annotated.flat_map(|list| list.split(','))).map(str::trim).filter(|name| !name.is_empty());
        all.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
