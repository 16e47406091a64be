//! One package of one catalog, as a PackageManifest. It is made on demand, since most of it is in the catalog's
//! temporary file.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use bundle_schema::catalog::{Catalog, Channel, Entry, Listing, Package, Stored, Text};
use bundle_schema::yaml::Allowance;
use marline_model::json::{self, Json};
use marline_model::secret;
use marline_model::typed::CatalogSource;
use serde_json::{Value, json};

use crate::identity::{API_VERSION, KIND};

/// On a PackageManifest: why nothing of the package may be installed.
pub const FAULT_ANNOTATION: &str = "marline/fault";
/// On a PackageManifest that would have taken over [`MAX_MANIFEST_BYTES`].
const INCOMPLETE_ANNOTATION: &str = "marline/incomplete";
/// Of memory: some 20,000 entries.
const MAX_MANIFEST_BYTES: usize = 32 << 20;

/// Its methods read a file, so keep them off the runtime's thread.
#[derive(Clone)]
pub struct Offer {
    source: Arc<CatalogSource>,
    catalog: Arc<Catalog>,
    index: usize,
    /// A global catalog's packages appear in whichever namespace asks.
    namespace: Arc<str>,
}

impl Offer {
    /// The packages of these CatalogSources as seen from `namespace`, or with an empty one each in its catalog's.
    ///
    /// They are sorted by name. Among those of one name, the namespace's own catalogs come first, then the highest
    /// priority, then the catalog's name.
    pub fn all(mut sources: Vec<(CatalogSource, Arc<Catalog>)>, namespace: &str, name: Option<&str>) -> Vec<Self> {
        sources.sort_by_cached_key(|(source, _)| {
            let priority = Reverse(source.priority());
            (source.namespace() != namespace, priority, source.name().to_owned(), source.namespace().to_owned())
        });
        let mut offers = Vec::new();
        for (source, catalog) in sources {
            let namespace: Arc<str> = if namespace.is_empty() { source.namespace() } else { namespace }.into();
            let source = Arc::new(source);
            for (index, package) in catalog.packages().iter().enumerate() {
                if name.is_none_or(|name| *package.name == *name) {
                    offers.push(Self {
                        source: source.clone(),
                        catalog: catalog.clone(),
                        index,
                        namespace: namespace.clone(),
                    });
                }
            }
        }
        offers.sort_by(|a, b| a.name().cmp(b.name()));
        offers
    }

    pub fn name(&self) -> &str {
        &self.package().name
    }

    pub(super) fn catalog_title(&self) -> &str {
        self.source.display_name()
    }

    fn package(&self) -> &Package {
        &self.catalog.packages()[self.index]
    }

    pub fn manifest(&self) -> io::Result<Value> {
        let (package, default) = (self.package(), self.default_csv()?);
        let allowance = Allowance::of(MAX_MANIFEST_BYTES);
        let channels = package.channels.iter().take_while(|_| allowance.check().is_ok());
        let channels = channels.map(|channel| self.channel(channel, &allowance)).collect::<io::Result<_>>()?;
        let mut status = json!({
            "catalogSource": self.source.name(), "catalogSourceNamespace": self.source.namespace(),
            "catalogSourceDisplayName": self.catalog_title(),
            "catalogSourcePublisher": self.source.publisher(),
            "provider": provider(&default), "packageName": package.name, "defaultChannel": package.default_channel,
            "deprecation": deprecation(&package.deprecation),
        });
        status["channels"] = channels;
        let mut metadata = self.metadata_with(&default);
        if allowance.check().is_err() {
            metadata["annotations"][INCOMPLETE_ANNOTATION] =
                "it is too large, so some channels or entries are left out".into();
        }
        let mut manifest = json!({ "apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {} });
        manifest["status"] = status;
        json::drop_nulls(&mut manifest);
        Ok(manifest)
    }

    /// All that a selector or a table needs, for one read in place of one per channel.
    pub(super) fn metadata(&self) -> io::Result<Value> {
        Ok(self.metadata_with(&self.default_csv()?))
    }

    /// Its media type and content.
    pub(super) fn icon(&self) -> io::Result<Option<(String, Vec<u8>)>> {
        let icon = self.read(self.package().about)?.remove("icon");
        let (media_type, content) = (icon["mediatype"].text(), secret::decode(&icon["base64data"]));
        let is_plain = |subtype: &str| subtype.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let is_image = media_type.strip_prefix("image/").is_some_and(is_plain);
        Ok((is_image && !content.is_empty()).then(|| (media_type.to_owned(), content)))
    }

    fn metadata_with(&self, csv: &Value) -> Value {
        let given = self.source.labels().entries().chain(csv["labels"].entries());
        let mut labels: Value = given.filter_map(|(key, value)| Some((key, value.as_str()?))).collect();
        for (prefix, default) in [("operatorframework.io/os.", "linux"), ("operatorframework.io/arch.", "amd64")] {
            if !labels.entries().any(|(key, _)| key.starts_with(prefix)) {
                labels[format!("{prefix}{default}")] = "supported".into();
            }
        }
        // These come last, so that a bundle cannot claim to be from another catalog.
        labels.extend(&json!({
            "catalog": self.source.name(), "catalog-namespace": self.source.namespace(),
            "provider": csv["provider"]["name"].text(), "provider-url": csv["provider"]["url"].text(),
        }));
        let mut metadata = json!({
            "name": self.name(), "namespace": self.namespace, "labels": labels,
            "creationTimestamp": self.source["metadata"]["creationTimestamp"],
            "annotations": self.package().fault.as_ref().map(|fault| json!({ FAULT_ANNOTATION: fault })),
        });
        json::drop_nulls(&mut metadata);
        metadata
    }

    fn channel(&self, channel: &Channel, allowance: &Allowance) -> io::Result<Value> {
        let listing = |entry: &Entry| self.package().bundle(&entry.name);
        let mut entries: Vec<_> = channel.entries.iter().map(|entry| (entry, listing(entry))).collect();
        entries.sort_by_key(|(entry, listing)| (Reverse(listing.map(|listing| &listing.version)), &entry.name));
        let entries = entries.into_iter().map(|(entry, listing)| {
            json!({
                "name": entry.name, "version": listing.map(|listing| listing.version.to_string()),
                "deprecation": listing.map(|listing| deprecation(&listing.deprecation)),
                "replaces": entry.replaces, "skips": (!entry.skips.is_empty()).then_some(&entry.skips),
                "skipRange": entry.skip_range.as_ref().map(ToString::to_string),
            })
        });
        let head = self.head(channel);
        let mut shown = json!({
            "name": channel.name, "deprecation": deprecation(&channel.deprecation),
            "currentCSV": head.map_or("", |head| &head.name),
            "currentCSVDesc": head.map_or(Ok(json!({})), |head| self.describe(head))?,
        });
        _ = allowance.take_copy(&shown);
        shown["entries"] = entries.take_while(|entry| allowance.take_copy(entry).is_ok()).collect();
        Ok(shown)
    }

    fn describe(&self, head: &Listing) -> io::Result<Value> {
        let mut csv = self.read(head.metadata)?;
        let images = csv["relatedImages"].items().iter();
        let images: BTreeSet<_> = images.filter_map(|image| image.get("image").unwrap_or(image).as_str()).collect();
        let provided =
            head.provides.iter().map(|api| json!({ "group": api.group, "version": api.version, "kind": api.kind }));
        let mut description = json!({
            "version": head.version.to_string(), "provider": provider(&csv), "nativeApis": csv["nativeAPIs"],
            "customresourcedefinitions": outline(&csv["crdDescriptions"]),
            "apiservicedefinitions": outline(&csv["apiServiceDefinitions"]),
            "relatedImages": images, "providedAPIs": provided.collect::<Vec<_>>(),
        });
        let as_they_are = [
            "annotations",
            "description",
            "displayName",
            "installModes",
            "keywords",
            "links",
            "maintainers",
            "maturity",
            "minKubeVersion",
        ];
        as_they_are.into_iter().for_each(|field| description[field] = csv.remove(field));
        if description["description"].is_zero() {
            description["description"] = self.read(self.package().about)?.remove("description");
        }
        Ok(description)
    }

    fn head(&self, channel: &Channel) -> Option<&Listing> {
        self.package().bundle(&channel.head().ok()?.name)
    }

    fn default_csv(&self) -> io::Result<Value> {
        let channel = self.package().channel(&self.package().default_channel);
        self.read(channel.and_then(|channel| self.head(channel)?.metadata))
    }

    /// Null for what is absent, too large or no JSON: one odd package must not fail a whole list.
    fn read(&self, stored: Option<Stored>) -> io::Result<Value> {
        stored.map_or(Ok(Value::Null), |stored| self.catalog.json(stored))
    }
}

fn provider(csv: &Value) -> Value {
    json!({ "name": csv["provider"]["name"].as_str(), "url": csv["provider"]["url"].as_str() })
}

fn deprecation(message: &Option<Text>) -> Value {
    json!(message.as_ref().map(|message| json!({ "message": message })))
}

/// Owned and required APIs, without the descriptors that make up most of their size.
fn outline(definitions: &Value) -> Value {
    let side = |side: &'static str| {
        let mut apis = definitions[side].items().to_vec();
        apis.iter_mut().for_each(|api| api.keep(&["name", "group", "version", "kind", "displayName", "description"]));
        (!apis.is_empty()).then_some((side, apis))
    };
    ["owned", "required"].into_iter().filter_map(side).collect()
}

#[cfg(test)]
mod tests {
    use bundle_schema::catalog::{Builder, from_config_map};
    use marline_model::{Kind, Object};

    use super::*;

    #[test]
    fn a_manifest_that_would_be_too_large_is_cut_and_says_so() {
        for (channels, is_whole) in [(3, true), (100, false)] {
            let mut builder = Builder::new();
            let properties = json!([
                { "type": "olm.package", "value": { "packageName": "a", "version": "1.0.0" } },
                { "type": "olm.csv.metadata", "value": { "description": "x".repeat(1 << 20) } },
            ]);
            let bundle = json!({ "schema": "olm.bundle", "package": "a", "name": "a.v1", "image": "example.com/a", "properties": properties });
            builder.add(bundle, "");
            builder.add(json!({ "schema": "olm.package", "name": "a", "defaultChannel": "c0" }), "");
            for name in (0..channels).map(|index| format!("c{index}")) {
                builder.add(
                    json!({ "schema": "olm.channel", "package": "a", "name": name, "entries": [{ "name": "a.v1" }] }),
                    "",
                );
            }
            let source = Object::at(Kind::CATALOG_SOURCE.key("ns", "main"), json!({})).into();

            let manifest =
                Offer::all(vec![(source, Arc::new(builder.finish().catalog))], "ns", None)[0].manifest().unwrap();

            assert_eq!(manifest["status"]["channels"].items().len(), channels.min(32));
            assert_eq!(manifest["metadata"]["annotations"][INCOMPLETE_ANNOTATION].is_null(), is_whole);
        }
    }

    #[test]
    fn related_images_include_those_of_the_deployments() {
        let image = |name: &str| json!({ "name": name, "image": format!("example.com/{name}") });
        let pod = json!({ "containers": [image("main"), image("operand")], "initContainers": [image("init")] });
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion",
            "metadata": { "name": "a.v1" },
            "spec": {
                "version": "1.0.0", "relatedImages": [image("operand"), image("other")],
                "install": { "spec": { "deployments": [{ "spec": { "template": { "spec": pod } } }] } },
            },
        });
        let package = json!({ "packageName": "a", "channels": [{ "name": "stable", "currentCSV": "a.v1" }] });
        let lists = [("packages", package), ("clusterServiceVersions", csv)];
        let data = lists.into_iter().map(|(key, item)| (key.to_owned(), json!([item]).to_string())).collect();
        let source = Object::at(Kind::CATALOG_SOURCE.key("ns", "main"), json!({})).into();
        let offers = Offer::all(
            vec![(source, Arc::new(from_config_map("main", &data, Default::default()).catalog))],
            "ns",
            None,
        );
        let images = &offers[0].manifest().unwrap()["status"]["channels"][0]["currentCSVDesc"]["relatedImages"];
        assert_eq!(*images, json!(["init", "main", "operand", "other"].map(|name| format!("example.com/{name}"))));
    }
}
