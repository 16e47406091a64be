//! Gathers the objects of a file-based catalog, in any order, into an index.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::decode::{self, Content, Decoded};
use super::fields::FINDING_BYTES;
use super::intern::Interner;
use super::listing::{DecodedBundle, Identity, Meaning};
use super::report::{Place, Report, sentence};
use super::rules::{Draft, DraftBundle};
use super::{Catalog, CatalogReading, Listing, Package, SpillFile, Stored, Text, details, parallel};
use crate::budget::MOST_BYTES;
use crate::yaml::Allowance;
use crate::{Finding, OutOfMemory, Reservation};

/// What an object takes in the index, besides its texts and lists. A published bundle takes about 2 KiB in all.
const OBJECT_BYTES: usize = 512;

#[derive(Default)]
pub struct Builder {
    drafts: BTreeMap<Text, Draft>,
    interner: Interner,
    spill: SpillFile,
    /// Holds the unparsed display metadata of every bundle. That of channel heads is parsed once all objects have been
    /// read, and any other when it is asked for.
    scratch: SpillFile,
    report: Report,
    /// The memory that the index takes, besides what is interned.
    bytes: usize,
    reservation: Reservation,
    /// Why the index could grow no further.
    overflow: Option<Finding>,
}

/// A channel head whose display metadata is still in the `scratch` file.
#[derive(Clone)]
struct Head {
    package: usize,
    bundle: usize,
    place: Place,
    details: Stored,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// For an index that counts against a shared budget, for as long as its catalog is held.
    pub fn within(reservation: Reservation) -> Self {
        Self { reservation, ..Self::default() }
    }

    /// Adds one object. Findings about it have `place` as their file. An unknown schema is ignored.
    pub fn add(&mut self, object: Value, place: &str) {
        self.take(decode::object(&object, None, Place::of(place), &Allowance::default()));
    }

    /// Counts memory that is held until the catalog has been read. Returns false if the catalog is too large.
    pub(super) fn hold(&mut self, bytes: usize, place: &Place) -> bool {
        self.bytes += bytes;
        let bytes = self.bytes + self.interner.bytes;
        if !self.is_full() && self.reservation.resize(bytes).is_err() {
            self.overflow = Some(place.locate(if bytes > MOST_BYTES {
                let message = format!("the catalog's index takes over {} MiB of memory", MOST_BYTES >> 20);
                Finding::error("catalog-too-large", "", message).fix("split it into several catalogs")
            } else {
                Finding::error("out-of-memory", "", OutOfMemory.to_string()).fix(OutOfMemory::FIX)
            }));
        }
        !self.is_full()
    }

    /// Whether the catalog is too large, so that there is no use in adding more.
    pub fn is_full(&self) -> bool {
        self.overflow.is_some()
    }

    pub(super) fn report(&mut self, finding: Finding) {
        self.report.add(finding);
    }

    /// Marks a package as broken, so that none of its bundles can be installed. The first reason is kept.
    pub(super) fn fault(&mut self, package: &str, why: Text) {
        self.bytes += why.len();
        self.drafts.entry(self.interner.text(package)).or_default().fault.get_or_insert(why);
    }

    pub(super) fn take(&mut self, Decoded { place, package, content, fault, findings }: Decoded) {
        if !self.hold(OBJECT_BYTES + content.as_ref().map_or(0, unshared_bytes), &place) {
            return;
        }
        findings.into_iter().for_each(|finding| self.report.add(place.locate(finding)));
        if let Some(fault) = fault.filter(|_| !package.is_empty()) {
            self.fault(&package, fault);
        }
        let Some(content) = content else { return };
        let name = self.interner.text(&package);
        let mut draft = self.drafts.remove(&name).unwrap_or_default();
        if let Err(error) = self.enter(&mut draft, content, place.clone()) {
            let finding = place.not_stored(&error);
            draft.fault.get_or_insert(sentence(&finding));
            self.report.add(finding);
        }
        self.drafts.insert(name, draft);
    }

    fn enter(&mut self, draft: &mut Draft, content: Content, place: Place) -> std::io::Result<()> {
        match content {
            Content::Package { default_channel, about } => {
                let about = about.map(|about| self.spill.put(about.as_bytes())).transpose()?;
                let default_channel = self.interner.text(&default_channel);
                draft.declarations.push((place, Package { default_channel, about, ..Package::default() }));
            }
            Content::Channel(channel) => draft.channels.push((place, self.interner.channel(channel))),
            Content::Bundle(bundle) => draft.bundles.push((place, self.bundle(*bundle)?)),
            Content::Deprecations(entries) => draft.deprecations.push((place, entries)),
        }
        Ok(())
    }

    fn bundle(&mut self, bundle: DecodedBundle) -> std::io::Result<DraftBundle> {
        let details = self.scratch.put(bundle.details.as_bytes())?;
        let mut listing = Listing {
            name: self.interner.text(&bundle.identity.name),
            version: bundle.identity.version,
            // The string is copied on this thread. Keeping the parsing thread's allocation would fragment the memory
            // that is freed after parsing.
            image: bundle.image.as_deref().map(Text::from),
            provides: Vec::new(),
            requires: bundle.obstacle.into_iter().map(Arc::new).collect(),
            properties: Vec::with_capacity(bundle.properties.len()),
            objects: (!bundle.objects.is_empty()).then(|| self.spill.put(bundle.objects.as_bytes())).transpose()?,
            metadata: None,
            details,
            deprecation: None,
        };
        let mut seen = HashSet::new();
        for (property, meaning) in bundle.properties {
            let (property, meaning) = self.interner.property(property, meaning);
            if seen.insert(Arc::as_ptr(&property)) {
                listing.properties.push(property);
                match meaning {
                    Meaning::Provides(api) => listing.provides.push(api),
                    Meaning::Requires(dependency) => listing.requires.push(dependency),
                    Meaning::Other => {}
                }
            }
        }
        listing.provides.shrink_to_fit();
        Ok(DraftBundle { listing, release: bundle.identity.release, details })
    }

    /// Runs the checks that span several objects, parses the metadata of the channel heads, and returns the index.
    pub fn finish(self) -> CatalogReading {
        let Self { drafts, interner, mut spill, scratch, mut report, reservation, overflow, .. } = self;
        if let Some(finding) = overflow {
            return CatalogReading { catalog: Catalog::default(), findings: vec![finding] };
        }
        drop(interner);
        let (mut packages, mut heads) = (Vec::with_capacity(drafts.len()), Vec::new());
        for (index, (name, draft)) in drafts.into_iter().enumerate() {
            let (package, bundles) = draft.check(name, &mut report);
            let tops = package.channels.iter().flat_map(|channel| channel.heads());
            let tops: HashSet<_> = tops.map(|entry| &entry.name).collect();
            let bundles = bundles.into_iter().enumerate().filter(|(at, _)| tops.contains(&package.bundles[*at].name));
            heads.extend(bundles.map(|(bundle, (place, details))| Head { package: index, bundle, place, details }));
            packages.push(package);
        }
        let complete = |head: &Head, allowance: &Allowance| {
            let pending = scratch.read(head.details);
            (head.clone(), pending.map(|pending| details::complete(&String::from_utf8_lossy(&pending), allowance)))
        };
        let store = |(head, completed): (Head, std::io::Result<(String, Option<String>)>)| {
            let listing = &mut packages[head.package].bundles[head.bundle];
            match completed.and_then(|(json, problem)| Ok((spill.put(json.as_bytes())?, problem))) {
                Ok((stored, problem)) => {
                    listing.metadata = Some(stored);
                    if let Some(problem) = problem {
                        let message = format!("in olm.bundle {:?}, olm.csv.metadata {problem}", listing.name);
                        let finding = Finding::error("invalid-property", "properties", message).fix("correct it");
                        report.add(head.place.locate(finding));
                    }
                }
                Err(error) => report.add(head.place.not_stored(&error)),
            }
        };
        parallel::in_order(heads.into_iter(), |head| head.details.length(), complete, store);
        CatalogReading { catalog: Catalog::new(packages, spill, scratch, reservation), findings: report.finish() }
    }
}

/// The memory that an object's lists, and the texts that are not interned, take in the index.
fn unshared_bytes(content: &Content) -> usize {
    match content {
        Content::Package { .. } => 0,
        Content::Channel(channel) => {
            channel.entries.iter().map(|entry| size_of_val(entry) + size_of_val(&entry.skips[..])).sum()
        }
        Content::Bundle(bundle) => {
            let Identity { version, release, .. } = &bundle.identity;
            let texts = [&*version.pre, &*version.build, &**release, bundle.image.as_deref().unwrap_or_default()];
            let obstacle = bundle.obstacle.as_ref().map_or(0, |_| FINDING_BYTES);
            texts.map(str::len).iter().sum::<usize>() + obstacle + 3 * size_of::<usize>() * bundle.properties.len()
        }
        Content::Deprecations(entries) => {
            entries.iter().map(|entry| OBJECT_BYTES + entry.name.len() + entry.message.len()).sum()
        }
    }
}
