//! What a Subscription's status says of its catalogs: their health, and what they deprecate.

use k8s_openapi::jiff::Timestamp;
use marline_model::ConditionType::{
    BundleDeprecated, CatalogSourcesUnhealthy, ChannelDeprecated, Deprecated, PackageDeprecated,
};
use marline_model::typed::Subscription;
use marline_model::{Problem, Reason, json, text};
use serde_json::{Value, json};

use super::condition::Stated;
use crate::catalog_inputs::LoadedCatalog;
use crate::parsed_plan;
use crate::resolved::Resolved;
use crate::subscriber::Subscriber;

pub fn health(resolved: &Resolved) -> Stated {
    let failing = resolved.loaded_catalogs.iter().filter(|loaded| !loaded.is_healthy());
    let failing: Vec<_> = failing.map(|loaded| loaded.source.key.to_string()).collect();
    let problem = if resolved.loaded_catalogs.is_empty() {
        let cause = format!("there is no CatalogSource here or in namespace {}", resolved.catalogs.global_namespace);
        Problem::new(Reason::NoCatalogSourcesFound, "", cause, "create one")
    } else if failing.is_empty() {
        return Stated::not_holding(
            CatalogSourcesUnhealthy,
            Reason::AllCatalogSourcesHealthy,
            "all catalogs can be read",
        );
    } else {
        Problem::new(
            Reason::UnhealthyCatalogSourceFound,
            text::listing(failing),
            "cannot be read",
            "its status says why",
        )
    };
    Stated::of(CatalogSourcesUnhealthy, &problem)
}

pub fn deprecations(subscriber: &Subscriber) -> Vec<Stated> {
    let (Some(package), Some(csv)) = (subscriber.listed(), subscriber.installed()) else { return Vec::new() };
    let channel = package.channel(subscriber.subscription.channel().unwrap_or(&package.default_channel));
    let notices = [
        (PackageDeprecated, "olm.package", Some((&package.name, &package.deprecation))),
        (ChannelDeprecated, "olm.channel", channel.map(|channel| (&channel.name, &channel.deprecation))),
        (BundleDeprecated, "olm.bundle", package.bundle(csv.name()).map(|bundle| (&bundle.name, &bundle.deprecation))),
    ];
    let conditions = notices.into_iter().filter_map(|(type_, schema, notice)| {
        let (name, text) = notice?;
        Some(Stated::holding(type_, "", format!("{schema}/{name}: {}", text.as_ref()?)))
    });
    let mut conditions: Vec<_> = conditions.collect();
    let all: Vec<_> = conditions.iter().map(|condition| condition.message.clone()).collect();
    conditions.extend((!all.is_empty()).then(|| Stated::holding(Deprecated, "", all.join("; "))));
    conditions
}

/// An entry of `status.catalogHealth`, which keeps its time while the catalog keeps its health.
pub fn entry(loaded: &LoadedCatalog, subscription: &Subscription, now: Timestamp) -> Value {
    let same = subscription
        .catalog_health()
        .find(|old| old.source_uid() == loaded.source.uid() && old.is_healthy() == loaded.is_healthy());
    json!({
        "catalogSourceRef": parsed_plan::reference(&loaded.source),
        "healthy": loaded.is_healthy(),
        "lastUpdated": json::time(same.and_then(|old| old.last_updated()).unwrap_or(now)),
    })
}
