//! What a Subscription's status says of its catalogs: their health, and what they deprecate.

use k8s_openapi::jiff::Timestamp;
use marline_model::ConditionType::{
    BundleDeprecated, CatalogSourcesUnhealthy, ChannelDeprecated, Deprecated, PackageDeprecated,
};
use marline_model::typed::Subscription;
use marline_model::{Problem, Reason, json, text};
use serde_json::{Value, json};

use super::condition::Stated;
use crate::catalog_inputs::{LoadState, LoadedCatalog};
use crate::parsed_plan;
use crate::resolved::Resolved;
use crate::subscriber::Subscriber;

/// Argo CD shows a Subscription as Degraded while this holds. So it does not for a catalog that is down and whose last
/// content is still in use.
pub fn health(resolved: &Resolved, subscriber: &Subscriber) -> Stated {
    let subscription = subscriber.subscription;
    let unhealthy = |reason, object: String, cause: &str, fix| {
        Stated::of(CatalogSourcesUnhealthy, &Problem::new(reason, object, cause, fix))
    };
    if subscriber.loaded.is_none() {
        let has_none = resolved.loaded_catalogs.is_empty();
        let reason = if has_none { Reason::NoCatalogSourcesFound } else { Reason::UnhealthyCatalogSourceFound };
        let cause = "is not among the catalogs that this namespace sees";
        let fix = "create it, or correct spec.source and spec.sourceNamespace";
        return unhealthy(reason, subscription.catalog().to_string(), cause, fix);
    }
    let failing: Vec<_> = resolved.loaded_catalogs.iter().filter(|loaded| !loaded.is_healthy()).collect();
    if failing.is_empty() {
        let message = "all catalogs can be read";
        return Stated::not_holding(CatalogSourcesUnhealthy, Reason::AllCatalogSourcesHealthy, message);
    }
    // After a restart, the stored condition is kept until the catalog has been tried again.
    let holds = failing.iter().any(|loaded| match loaded.state {
        LoadState::Loading => subscription.holds(CatalogSourcesUnhealthy),
        _ => loaded.content.is_none(),
    });
    let all = text::listing(failing.iter().map(|loaded| loaded.source.key.to_string()));
    let cause = if holds { "cannot be read" } else { "cannot be read, and the last good content stays in use" };
    Stated { holds, ..unhealthy(Reason::UnhealthyCatalogSourceFound, all, cause, "its status says why") }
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
