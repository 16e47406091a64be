//! Collects a registry server's responses. Large messages go to a temporary file, and are indexed only if their digest
//! shows that the catalog has changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bundle_schema::catalog::{Builder, CatalogReading, SpillFile, Stored};
use prost::Message;
use serde_json::{Value, json};

use super::messages::{Bundle, Deprecation, GetBundleInChannelRequest, Package};
use super::objects;
use crate::digest;
use crate::error::Failure;

const MAX_ENTRIES: usize = 1_000_000;
const MAX_BYTES: u64 = 4 << 30;

#[derive(Default)]
pub(super) struct Inventory {
    packages: BTreeMap<String, Listed>,
    spill: SpillFile,
    /// The hash of each message. They are kept sorted, so that the catalog's digest does not depend on the order of
    /// arrival.
    hashes: BTreeSet<String>,
    entries: usize,
    bytes: u64,
}

#[derive(Default)]
struct Listed {
    described: Package,
    /// For each channel, its entries as JSON text, keyed by bundle name.
    channels: BTreeMap<String, BTreeMap<String, String>>,
    bundles: BTreeMap<String, Stored>,
    /// The ClusterServiceVersions of the heads.
    csvs: BTreeMap<String, Stored>,
}

impl Inventory {
    pub fn list(&mut self, mut bundle: Bundle) -> Result<(), Failure> {
        // Servers build these lists from Go maps, whose order changes from call to call. Sort them to get a stable
        // digest.
        bundle.object.sort();
        bundle.provided_apis.sort();
        bundle.required_apis.sort();
        bundle.dependencies.sort();
        bundle.properties.sort();
        bundle.skips.sort();
        let encoded = bundle.encode_to_vec();
        self.count(&encoded)?;
        let listed = self.packages.entry(bundle.package_name.clone()).or_default();
        let entry = objects::entry(&bundle).to_string();
        listed.channels.entry(bundle.channel_name).or_default().insert(bundle.csv_name.clone(), entry);
        if let Entry::Vacant(first) = listed.bundles.entry(bundle.csv_name) {
            first.insert(self.spill.put(&encoded)?);
        }
        Ok(())
    }

    pub fn package_names(&self) -> Vec<String> {
        self.packages.keys().cloned().collect()
    }

    pub fn describe(&mut self, (name, package): (String, Option<Package>)) -> Result<(), Failure> {
        let Some(mut package) = package else { return Ok(()) };
        package.channels.sort_by(|a, b| a.name.cmp(&b.name));
        package.name.clone_from(&name);
        self.count(&package.encode_to_vec())?;
        self.packages.entry(name).or_default().described = package;
        Ok(())
    }

    /// One request for each channel head. A bundle that is the head of several channels is requested only once.
    pub fn heads(&self) -> Vec<GetBundleInChannelRequest> {
        let mut requests = Vec::new();
        for (name, listed) in &self.packages {
            let mut asked = BTreeSet::new();
            for channel in listed.channels.keys() {
                let described = listed.described.channels.iter().find(|each| each.name == *channel);
                if described.is_none_or(|head| head.csv_name.is_empty() || asked.insert(&head.csv_name)) {
                    requests.push(GetBundleInChannelRequest { pkg_name: name.clone(), channel_name: channel.clone() });
                }
            }
        }
        requests
    }

    pub fn add_head(&mut self, (package, head): (String, Option<Bundle>)) -> Result<(), Failure> {
        let Some(head) = head.filter(|head| !head.csv_json.is_empty()) else { return Ok(()) };
        self.count(head.csv_json.as_bytes())?;
        let stored = self.spill.put(head.csv_json.as_bytes())?;
        self.packages.entry(package).or_default().csvs.insert(head.csv_name, stored);
        Ok(())
    }

    fn count(&mut self, message: &[u8]) -> Result<(), Failure> {
        self.hashes.insert(digest::of(message));
        self.entries += 1;
        self.bytes += message.len() as u64;
        if self.entries > MAX_ENTRIES || self.bytes > MAX_BYTES {
            let cause = format!("it has over {MAX_ENTRIES} entries or {} GiB", MAX_BYTES >> 30);
            return Err(Failure::lasting(cause, "split it into several catalogs"));
        }
        Ok(())
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", digest::key(self.hashes.iter().map(String::as_str)))
    }

    pub fn build(&self, place: &str) -> io::Result<CatalogReading> {
        let mut builder = Builder::new();
        for (name, listed) in &self.packages {
            self.add_package(name, listed, &mut |object| builder.add(object, place))?;
        }
        Ok(builder.finish())
    }

    fn add_package(&self, name: &str, listed: &Listed, add: &mut impl FnMut(Value)) -> io::Result<()> {
        let described = &listed.described;
        let mut deprecations = Vec::new();
        let mut deprecate = |reference: Value, deprecation: &Option<Deprecation>| {
            let message = deprecation.as_ref().map(|each| &each.message).filter(|message| !message.is_empty());
            deprecations.extend(message.map(|message| json!({"reference": reference, "message": message})));
        };
        deprecate(json!({"schema": "olm.package"}), &described.deprecation);
        for channel in described.channels.iter().filter(|channel| listed.channels.contains_key(&channel.name)) {
            deprecate(json!({"schema": "olm.channel", "name": channel.name}), &channel.deprecation);
        }

        // With one channel, no default has to be stated.
        let only = listed.channels.keys().next().filter(|_| listed.channels.len() == 1);
        let stated = Some(&described.default_channel_name).filter(|stated| !stated.is_empty());
        let default = stated.or(only).cloned().unwrap_or_default();
        let default_head = described.channels.iter().find(|channel| channel.name == default);
        let mut package = json!({"schema": "olm.package", "name": name, "defaultChannel": default});
        for (bundle_name, stored) in &listed.bundles {
            let bundle = Bundle::decode(&self.spill.read(*stored)?[..])?;
            let head = listed.csvs.get(bundle_name).map(|stored| self.spill.read(*stored)).transpose()?;
            let csv = serde_json::from_slice(head.as_deref().unwrap_or(bundle.csv_json.as_bytes())).unwrap_or_default();
            if default_head.is_some_and(|channel| channel.csv_name == *bundle_name) {
                objects::present(&mut package, &csv);
            }
            deprecate(json!({"schema": "olm.bundle", "name": bundle_name}), &bundle.deprecation);
            add(objects::bundle(&bundle, &csv));
        }
        add(package);
        for (channel, entries) in &listed.channels {
            let entries =
                entries.values().map(|entry| serde_json::from_str(entry)).collect::<Result<Vec<Value>, _>>()?;
            add(json!({"schema": "olm.channel", "package": name, "name": channel, "entries": entries}));
        }
        if !deprecations.is_empty() {
            add(json!({"schema": "olm.deprecations", "package": name, "entries": deprecations}));
        }
        Ok(())
    }
}
