//! Finds PackageManifests: through the cluster's API, or else made from the catalogs themselves.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::join_all;
use http::Method;
use kube::core::params::ListParams;
use marline_client::{Error, paths};
use marline_controller::catalog_store;
use marline_model::json::Json;
use marline_model::typed::{CatalogSource, PackageManifest};
use marline_model::{Kind, Object, names, text};
use marline_packages::{API_VERSION, Offer, PLURAL};
use serde_json::{Value, json};

use crate::cluster::{self, Cluster, Connection, namespace_name};
use crate::sources::RegistryArgs;
use crate::{diagnostics, output};

/// An APIService that nobody serves answers 503, which the client would retry for minutes.
const PROBE_TIME: Duration = Duration::from_secs(2);
/// So does a request for a name that a catalog may yet turn out to hold.
const LOOKUP_TIME: Duration = Duration::from_secs(10);

/// The API could not say yet whether a package exists.
#[derive(Debug)]
pub struct StillLoading;

impl fmt::Display for StillLoading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PLURAL} has no answer yet, as while a catalog is being read; try again in a moment")
    }
}

impl std::error::Error for StillLoading {}

/// Where `search` and `show` look.
#[derive(clap::Args)]
pub struct Scope {
    /// Look at the catalogs that this namespace can use [default: the context's]
    #[arg(short, long, value_parser = namespace_name)]
    namespace: Option<String>,
    /// Read this catalog, and no cluster
    #[arg(long, value_name = "PATH|IMAGE", conflicts_with_all = ["namespace", "catalog_namespace"])]
    catalog: Option<PathBuf>,
    /// Where the global catalogs are, for a cluster that does not serve packagemanifests
    #[arg(long, value_name = "NAMESPACE", default_value = names::CATALOG_NAMESPACE, value_parser = namespace_name)]
    catalog_namespace: String,
    #[command(flatten)]
    registries: RegistryArgs,
}

/// The packages that can be seen from one place.
enum Packages<'a> {
    Served { cluster: &'a Cluster, namespace: &'a str },
    Loaded(Vec<Offer>),
}

impl Scope {
    /// The PackageManifests with this name, most preferred first, or all of them by name.
    pub async fn find(&self, connection: &Connection, name: Option<&str>) -> Result<Vec<Value>> {
        if let Some(place) = &self.catalog {
            let reading = self.registries.catalog(place)?;
            let losses: Vec<_> = reading.losses().cloned().collect();
            _ = diagnostics::write_findings(&mut anstream::stderr().lock(), &losses);
            let shown = output::shown(place);
            ensure!(reading.is_whole(), "{shown} cannot be read whole, so packages may be missing");
            ensure!(!reading.catalog.packages().is_empty(), "{shown} holds no package; marline validate says why");
            let source = Object::at(Kind::CATALOG_SOURCE.key("", &shown), json!({}));
            return Packages::Loaded(Offer::all(vec![(source.into(), reading.catalog.into())], "", None))
                .find(name)
                .await;
        }
        let cluster = connection.open().await?;
        let namespace = self.namespace.as_ref().unwrap_or(&cluster.namespace);
        Packages::of(&cluster, &self.registries, namespace, &self.catalog_namespace).await?.find(name).await
    }
}

/// The PackageManifests of `package` that `namespace` can see, most preferred first. There is at least one.
pub async fn offers(
    cluster: &Cluster,
    registries: &RegistryArgs,
    namespace: &str,
    global: &str,
    package: &str,
) -> Result<Vec<Value>> {
    Packages::of(cluster, registries, namespace, global).await?.find(Some(package)).await
}

impl<'a> Packages<'a> {
    async fn of(cluster: &'a Cluster, registries: &RegistryArgs, namespace: &'a str, global: &str) -> Result<Self> {
        if is_served(cluster).await? {
            return Ok(Self::Served { cluster, namespace });
        }
        let mut sources = Vec::new();
        for place in BTreeSet::from([namespace, global]) {
            let listed = cluster.api.list(Kind::CATALOG_SOURCE, place, ListParams::default()).await;
            sources.extend(listed.map_err(cluster::explain)?.into_iter().map(CatalogSource::from));
        }
        ensure!(
            !sources.is_empty(),
            "namespace {namespace} can see no CatalogSource; create one there, or in {global}"
        );
        let registries = registries.registries()?;
        let contents =
            join_all(sources.iter().map(|source| catalog_store::load_once(&cluster.api, &registries, source))).await;
        let mut loaded = Vec::new();
        for (source, content) in sources.into_iter().zip(contents) {
            match content {
                Ok(catalog) => loaded.push((source, catalog)),
                Err(why) => output::tell(&format!("warning: {} is left out: {why}", source.key)),
            }
        }
        ensure!(!loaded.is_empty(), "the cluster does not serve {PLURAL}, and no catalog can be read from here");
        Ok(Self::Loaded(Offer::all(loaded, namespace, None)))
    }

    async fn find(&self, name: Option<&str>) -> Result<Vec<Value>> {
        let found = self.list(name).await?;
        let Some(name) = name.filter(|_| found.is_empty()) else { return Ok(found) };
        let all = self.list(None).await?;
        match &near(name, all.iter().map(|manifest| PackageManifest::of(manifest).name()).collect())[..] {
            [] => bail!("no catalog has a package named {name}; marline search lists the packages"),
            near => bail!("no catalog has a package named {name}; near names are {}", text::listing(near)),
        }
    }

    async fn list(&self, name: Option<&str>) -> Result<Vec<Value>> {
        let is_wanted = |found: &str| name.is_none_or(|name| name == found);
        match self {
            Self::Loaded(offers) => {
                let manifests = offers.iter().filter(|offer| is_wanted(offer.name())).map(Offer::manifest);
                manifests.collect::<Result<_, _>>().context("cannot read a catalog's temporary file")
            }
            Self::Served { cluster, namespace } => {
                let mut found = served(cluster, namespace, name).await?;
                found.retain(|manifest| is_wanted(PackageManifest::of(manifest).name()));
                // OLM's server has no order. marline's own is kept, since the sort is stable.
                let order = |manifest: &PackageManifest| {
                    (manifest.name().to_owned(), manifest.source_namespace() != *namespace)
                };
                found.sort_by_cached_key(|manifest| order(PackageManifest::of(manifest)));
                Ok(found)
            }
        }
    }
}

async fn is_served(cluster: &Cluster) -> Result<bool, Error> {
    // This one takes whatever time it needs to log in and connect.
    let groups = cluster.api.call(Method::GET, "/apis", None).await?;
    if groups["groups"].items().iter().all(|group| group["versions"].find("groupVersion", API_VERSION).is_null()) {
        return Ok(false);
    }
    let path = format!("/apis/{API_VERSION}");
    Ok(matches!(tokio::time::timeout(PROBE_TIME, cluster.api.call(Method::GET, &path, None)).await, Ok(Ok(_))))
}

async fn served(cluster: &Cluster, namespace: &str, name: Option<&str>) -> Result<Vec<Value>> {
    let path = format!("/apis/{API_VERSION}/namespaces/{}/{PLURAL}", paths::escape(namespace));
    // These characters would be read as the selector's own.
    let fields = name.filter(|name| !name.contains([',', '=', '!', '\\'])).map(|name| format!("metadata.name={name}"));
    let params = ListParams { field_selector: fields, ..ListParams::default() };
    let request = cluster.api.page(&path, &params);
    let page = match params.field_selector {
        Some(_) => tokio::time::timeout(LOOKUP_TIME, request).await.map_err(|_| StillLoading)??,
        None => request.await?,
    };
    page.items.iter().map(|item| Ok(serde_json::from_str(item.get())?)).collect()
}

/// Names that hold `name`, then those that look like it.
pub fn near<'a>(name: &str, mut sorted_names: Vec<&'a str>) -> Vec<&'a str> {
    const SHOWN: usize = 3;
    let name = name.to_lowercase();
    sorted_names.dedup();
    let (mut near, others): (Vec<_>, Vec<_>) = sorted_names.into_iter().partition(|other| other.contains(&name));
    near.sort_by_key(|other| other.len());
    let alike = similar::get_close_matches(name.as_str(), &others, SHOWN, 0.7);
    near.extend(alike.into_iter().filter_map(|alike| others.iter().find(|other| **other == alike)));
    near.truncate(SHOWN);
    near
}
