//! What a Subscription's status says of its catalogs: their health, and what they deprecate.

use k8s_openapi::jiff::Timestamp;
use marline_model::text;
use marline_plan::json::{self, Json};
use serde_json::{Value, json};

use super::{Condition, holding};
use crate::namespace::Pass;
use crate::subscriber::Subscriber;
use crate::{LoadedCatalog, install_plan};

const DEPRECATIONS: [&str; 4] = ["PackageDeprecated", "ChannelDeprecated", "BundleDeprecated", "Deprecated"];

impl Pass<'_, '_> {
    pub(super) fn catalog_condition(&self) -> Condition {
        let type_ = "CatalogSourcesUnhealthy";
        let failing: Vec<_> = self
            .loaded_catalogs
            .iter()
            .filter(|loaded| !loaded.is_healthy())
            .map(|loaded| loaded.source.key.to_string())
            .collect();
        if self.loaded_catalogs.is_empty() {
            let global = &self.catalogs.global_namespace;
            holding(
                type_,
                "NoCatalogSourcesFound",
                format!("there is no CatalogSource here or in namespace {global}; create one"),
            )
        } else if failing.is_empty() {
            Condition { holds: false, ..holding(type_, "AllCatalogSourcesHealthy", "all catalogs can be read") }
        } else {
            holding(
                type_,
                "UnhealthyCatalogSourceFound",
                format!("{} cannot be read; its status says why", text::listing(failing)),
            )
        }
    }
}

pub(super) fn deprecations(subscriber: &Subscriber) -> Vec<Condition> {
    let (Some(package), Some(csv)) = (subscriber.listed(), subscriber.installed()) else { return Vec::new() };
    let named = subscriber.subscription["spec"]["channel"].as_str().filter(|name| !name.is_empty());
    let channel = package.channel(named.unwrap_or(&package.default_channel));
    let notices = [
        ("olm.package", Some((&package.name, &package.deprecation))),
        ("olm.channel", channel.map(|channel| (&channel.name, &channel.deprecation))),
        ("olm.bundle", package.bundle(csv.name()).map(|bundle| (&bundle.name, &bundle.deprecation))),
    ];
    let conditions = DEPRECATIONS.iter().zip(notices).filter_map(|(type_, (schema, notice))| {
        let (name, text) = notice?;
        Some(holding(type_, "", format!("{schema}/{name}: {}", text.as_ref()?)))
    });
    let mut conditions: Vec<_> = conditions.collect();
    let all: Vec<_> = conditions.iter().map(|condition| condition.message.clone()).collect();
    conditions.extend((!all.is_empty()).then(|| holding(DEPRECATIONS[3], "", all.join("; "))));
    conditions
}

pub(super) fn catalog_health(loaded: &LoadedCatalog, old: &Value, now: Timestamp) -> Value {
    let is_same = |entry: &&Value| {
        entry["catalogSourceRef"]["uid"] == loaded.source.uid() && entry["healthy"] == loaded.is_healthy()
    };
    let since = old["catalogHealth"].items().iter().find(is_same).and_then(|entry| entry["lastUpdated"].time());
    json!({
        "catalogSourceRef": install_plan::reference(&loaded.source), "healthy": loaded.is_healthy(),
        "lastUpdated": json::time(since.unwrap_or(now)),
    })
}
