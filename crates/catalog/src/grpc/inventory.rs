//! Collects a registry server's responses. Large messages go to a temporary file, and are indexed only if their digest
//! shows that the catalog has changed.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use bundle_schema::Reservation;
use bundle_schema::catalog::{Builder, CatalogReading, SpillFile, Stored};
use bundle_schema::yaml::{self, Allowance};
use prost::Message;
use serde_json::{Value, json};

use super::messages::{Bundle, Deprecation, GetBundleInChannelRequest, Package};
use super::objects;
use crate::digest;
use crate::error::{Failure, excerpt};

/// The most memory that the names and upgrade edges may take until the catalog is indexed.
const MAX_HELD_BYTES: usize = 128 << 20;
/// What an entry takes besides its texts, and what a package, channel or bundle takes with the first entry.
const ENTRY_BYTES: usize = 384;
const LIST_BYTES: usize = 1024;
const MAX_BYTES: u64 = 4 << 30;

#[derive(Default)]
pub(super) struct Inventory {
    packages: BTreeMap<String, Listed>,
    spill: SpillFile,
    /// The hash of each message. They are kept sorted, so that the catalog's digest does not depend on the order of
    /// arrival.
    hashes: BTreeSet<String>,
    held_bytes: usize,
    memory: Reservation,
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
    pub fn within(memory: Reservation) -> Self {
        Self { memory, ..Self::default() }
    }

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
        let entry = objects::entry(&bundle).to_string();
        let known = self.packages.get(&bundle.package_name);
        let lists = known.map_or(3, |listed| usize::from(!listed.channels.contains_key(&bundle.channel_name)));
        let names = bundle.package_name.len() + bundle.channel_name.len() + 2 * bundle.csv_name.len();
        self.count(&encoded, lists * LIST_BYTES + names + entry.len())?;
        let listed = self.packages.entry(bundle.package_name.clone()).or_default();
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
        self.count(&package.encode_to_vec(), package.encoded_len() + ENTRY_BYTES * package.channels.len())?;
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
        self.count(head.csv_json.as_bytes(), head.csv_name.len())?;
        let stored = self.spill.put(head.csv_json.as_bytes())?;
        self.packages.entry(package).or_default().csvs.insert(head.csv_name, stored);
        Ok(())
    }

    /// `held_bytes` is how much of the message stays in memory.
    fn count(&mut self, message: &[u8], held_bytes: usize) -> Result<(), Failure> {
        self.hashes.insert(digest::of(message));
        self.held_bytes += ENTRY_BYTES + held_bytes;
        self.bytes += message.len() as u64;
        if self.held_bytes > MAX_HELD_BYTES || self.bytes > MAX_BYTES {
            let cause = format!("it has over {} GiB, or {} MiB of entries", MAX_BYTES >> 30, MAX_HELD_BYTES >> 20);
            return Err(Failure::lasting(cause, "split it into several catalogs"));
        }
        Ok(self.memory.resize(self.held_bytes)?)
    }

    pub fn digest(&self) -> String {
        format!("sha256:{}", digest::key(self.hashes.iter().map(String::as_str)))
    }

    pub fn build(&self, place: &str, memory: Reservation) -> Result<CatalogReading, Failure> {
        let mut builder = Builder::within(memory);
        for (name, listed) in &self.packages {
            self.add_package(name, listed, &mut |object| builder.add(object, place))?;
        }
        Ok(builder.finish())
    }

    fn add_package(&self, name: &str, listed: &Listed, add: &mut impl FnMut(Value)) -> Result<(), Failure> {
        let too_large = |error: yaml::Error| {
            Failure::lasting(format!("the package {:?} {error}", excerpt(name)), "make it smaller, or leave it out")
        };
        let allowance = Allowance::default();
        let described = &listed.described;
        let mut deprecations = Vec::new();
        let mut deprecate = |reference: Value, deprecation: &Option<Deprecation>| {
            let message = deprecation.as_ref().map(|each| &each.message).filter(|message| !message.is_empty());
            let entry = message.map(|message| json!({"reference": reference, "message": message}));
            deprecations.extend(entry.filter(|entry| allowance.take_copy(entry).is_ok()));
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
            let bundle = Bundle::decode(&self.spill.read(*stored)?[..]).map_err(std::io::Error::from)?;
            let parsed = Allowance::default();
            let head = listed.csvs.get(bundle_name).map(|stored| self.spill.read(*stored)).transpose()?;
            let csv = parsed.json(head.as_deref().unwrap_or(bundle.csv_json.as_bytes())).unwrap_or_default();
            if default_head.is_some_and(|channel| channel.csv_name == *bundle_name) {
                objects::present(&mut package, &csv);
            }
            deprecate(json!({"schema": "olm.bundle", "name": bundle_name}), &bundle.deprecation);
            let object = objects::bundle(&bundle, &csv, &parsed);
            parsed.check().map_err(too_large)?;
            drop((bundle, head, csv));
            add(object);
        }
        add(package);
        for (channel, entries) in &listed.channels {
            let mut object = json!({"schema": "olm.channel", "package": name, "name": channel});
            object["entries"] = entries.values().map_while(|entry| allowance.json::<Value>(entry).ok()).collect();
            add(object);
        }
        allowance.check().map_err(too_large)?;
        if !deprecations.is_empty() {
            add(json!({"schema": "olm.deprecations", "package": name, "entries": deprecations}));
        }
        Ok(())
    }
}
