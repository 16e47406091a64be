//! Checks the objects of one package against each other.

use std::collections::{HashMap, HashSet};

use super::decode::Deprecation;
use super::report::{Place, Report, sentence};
use super::{Channel, GraphError, Listing, Package, Stored, Text};
use crate::Finding;

/// All objects of one package, before they have been checked against each other.
#[derive(Default)]
pub(super) struct Draft {
    pub declarations: Vec<(Place, Package)>,
    pub channels: Vec<(Place, Channel)>,
    pub bundles: Vec<(Place, DraftBundle)>,
    pub deprecations: Vec<(Place, Vec<Deprecation>)>,
    pub fault: Option<Text>,
}

pub(super) struct DraftBundle {
    pub listing: Listing,
    pub release: String,
    pub details: Stored,
}

struct Checker<'a> {
    package: &'a str,
    fault: Option<Text>,
    report: &'a mut Report,
}

impl Checker<'_> {
    fn error(&mut self, place: &Place, finding: Finding) -> Text {
        let finding = finding.about(&format!("the package {:?}", self.package));
        let sentence = sentence(&finding);
        self.report.add(place.locate(finding));
        sentence
    }

    fn fault(&mut self, place: &Place, finding: Finding) {
        let sentence = self.error(place, finding);
        self.fault.get_or_insert(sentence);
    }

    /// Sorts by name and drops duplicates, keeping the first. A duplicate makes the package unusable.
    fn unique<T>(&mut self, code: &'static str, items: &mut Vec<(Place, T)>, what: &str, name: fn(&T) -> &str) {
        items.sort_by(|a, b| name(&a.1).cmp(name(&b.1)));
        items.dedup_by(|(place, later), (first_place, first)| {
            let is_repeat = name(later) == name(first);
            if is_repeat {
                let named = if name(first).is_empty() { String::new() } else { format!(" {:?}", name(first)) };
                let message = format!("the {what}{named} is already in {}", first_place.shown());
                self.fault(place, Finding::error(code, "name", message).fix("keep one of them"));
            }
            is_repeat
        });
    }
}

impl Draft {
    /// Checks the package. Returns it, and for each of its bundles the position in its file and the stored display
    /// metadata.
    pub fn check(mut self, name: Text, report: &mut Report) -> (Package, Vec<(Place, Stored)>) {
        let mut checker = Checker { package: &name, fault: self.fault.take(), report };
        checker.unique("duplicate-package", &mut self.declarations, "olm.package object", |_| "");
        checker.unique("duplicate-channel", &mut self.channels, "channel", |channel| &channel.name);
        checker.unique("duplicate-bundle", &mut self.bundles, "bundle", |bundle| &bundle.listing.name);
        self.check_declaration(&mut checker);
        self.check_channels(&mut checker);
        self.check_bundles(&mut checker);
        let deprecation = self.deprecate(&mut checker);
        let declared = self.declarations.pop().map(|(_, declared)| declared).unwrap_or_default();
        let mut channels: Vec<_> = self.channels.into_iter().map(|(_, channel)| channel).collect();
        channels.shrink_to_fit();
        let (bundles, sources) =
            self.bundles.into_iter().map(|(place, bundle)| (bundle.listing, (place, bundle.details))).unzip();
        (Package { fault: checker.fault, name: name.clone(), channels, bundles, deprecation, ..declared }, sources)
    }

    fn check_declaration(&self, checker: &mut Checker) {
        let Some((place, Package { default_channel, .. })) = self.declarations.first() else {
            let places = self.channels.iter().map(|each| &each.0).chain(self.bundles.iter().map(|each| &each.0));
            if let Some(place) = places.chain(self.deprecations.iter().map(|each| &each.0)).next() {
                let finding = Finding::error("unknown-package", "package", "there is no olm.package object");
                checker.fault(place, finding.fix("add one, or correct the package's name"));
            }
            return;
        };
        let names: Vec<_> = self.channels.iter().map(|(_, channel)| &*channel.name).collect();
        if names.is_empty() {
            checker.fault(place, Finding::error("no-channels", "", "there is no channel").fix("add one"));
        } else if !default_channel.is_empty() && !names.contains(&&**default_channel) {
            let message = format!("the default channel {default_channel:?} does not exist");
            let finding = Finding::error("default-channel", "defaultChannel", message);
            checker.error(place, finding.fix(format!("use one of {}", names.join(", "))));
        }
    }

    fn check_channels(&self, checker: &mut Checker) {
        let bundles: HashSet<_> = self.bundles.iter().map(|(_, bundle)| &bundle.listing.name).collect();
        for (place, channel) in &self.channels {
            let name = &channel.name;
            for (index, entry) in channel.entries.iter().enumerate() {
                if !entry.name.is_empty() && !bundles.contains(&entry.name) {
                    let message = format!("the channel {name:?} lists {:?}, which has no valid bundle", entry.name);
                    let finding = Finding::error("missing-bundle", format!("entries[{index}].name"), message);
                    checker.fault(place, finding.fix("add the bundle, or remove the entry"));
                }
            }
            if let Some(finding) = graph_flaw(channel) {
                checker.error(place, finding);
            }
        }
    }

    fn check_bundles(&self, checker: &mut Checker) {
        let entries = self.channels.iter().flat_map(|(_, channel)| &channel.entries);
        let listed: HashSet<_> = entries.map(|entry| &entry.name).collect();
        let mut versions = HashMap::new();
        for (place, DraftBundle { listing: Listing { name, version, .. }, release, .. }) in &self.bundles {
            if !listed.contains(name) {
                let finding = Finding::error("unlisted-bundle", "name", format!("{name:?} is in no channel"));
                checker.error(place, finding.fix("add it to a channel's entries, or remove it"));
            }
            if let Some(other) = versions.insert((version, release), name) {
                let message = format!("{other:?} and {name:?} both have the version {version}");
                let finding = Finding::error("duplicate-version", "properties", message);
                checker.error(place, finding.fix("give each a version or release of its own"));
            }
        }
    }

    /// Copies the `olm.deprecations` messages to the channels and bundles that they name. Returns the message for the
    /// package itself, if there is one.
    fn deprecate(&mut self, checker: &mut Checker) -> Option<Text> {
        for (place, _) in self.deprecations.iter().skip(1) {
            let message = format!("there is already an olm.deprecations object in {}", self.deprecations[0].0.shown());
            checker.error(place, Finding::error("invalid-deprecation", "package", message).fix("join their entries"));
        }
        let mut of_package = None;
        let mut targets = HashMap::from([(("olm.package", ""), &mut of_package)]);
        for (_, Channel { name, deprecation, .. }) in &mut self.channels {
            targets.insert(("olm.channel", name), deprecation);
        }
        for (_, DraftBundle { listing: Listing { name, deprecation, .. }, .. }) in &mut self.bundles {
            targets.insert(("olm.bundle", name), deprecation);
        }
        for (place, entries) in &self.deprecations {
            for Deprecation { index, schema, name, message } in entries {
                if let Some(target) = targets.get_mut(&(schema, name)) {
                    target.get_or_insert_with(|| message.clone());
                } else {
                    let message = format!("the deprecated {schema} {name:?} does not exist");
                    let finding = Finding::error("invalid-deprecation", format!("entries[{index}].reference"), message);
                    checker.error(place, finding.fix("correct the name, or remove the entry"));
                }
            }
        }
        of_package
    }
}

fn graph_flaw(channel: &Channel) -> Option<Finding> {
    let broken = |code, problem: &str, fix: &str| {
        Some(Finding::error(code, "entries", format!("the channel {:?} is broken: {problem}", channel.name)).fix(fix))
    };
    if channel.entries.is_empty() {
        return broken("empty-channel", "it has no entries", "add one, or remove the channel");
    }
    let head = match channel.order().and_then(|_| channel.head()) {
        Ok(head) => head,
        Err(cycle @ GraphError::Cycle(_)) => {
            return broken("channel-cycle", &cycle.to_string(), "let each entry replace an older one");
        }
        Err(error) => {
            return broken("channel-head", &error.to_string(), "let each entry but the newest be replaced or skipped");
        }
    };
    let skipped: HashSet<_> = channel.entries.iter().flat_map(|entry| &entry.skips).collect();
    let mut unreached: HashMap<_, _> = channel.entries.iter().map(|entry| (&entry.name, entry)).collect();
    let mut next = Some(&head.name);
    while let Some(entry) = next.filter(|name| !skipped.contains(name)).and_then(|name| unreached.remove(name)) {
        next = entry.replaces.as_ref();
    }
    let mut stranded: Vec<_> = unreached.keys().filter(|name| !skipped.contains(*name)).map(|name| &***name).collect();
    if stranded.is_empty() {
        return None;
    }
    stranded.sort_unstable();
    let problem = format!("no upgrade leads from {} to its head", stranded.join(", "));
    broken("stranded-entry", &problem, "let an entry that the head reaches replace or skip it")
}
