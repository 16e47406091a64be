//! A catalog's files, through each of the readers.

use std::collections::BTreeMap;

use bundle_schema::catalog::{self, Catalog, Stored};
use serde_json::Value;

use crate::{bundles, files};

pub fn check(input: &[u8]) -> bool {
    let files = files::split(input);
    let Some(folder) = files::write(&files) else { return false };
    let texts = files.iter().map(|(name, bytes)| Some((name.to_string(), String::from_utf8(bytes.clone()).ok()?)));
    let texts: BTreeMap<_, _> = texts.collect::<Option<_>>().unwrap_or_default();

    let is_config_map = texts.contains_key("packages");
    let thorough = if is_config_map {
        catalog::from_config_map("data", &texts, Default::default())
    } else {
        catalog::check(folder.path())
    };
    files::assert_helpful(&thorough.findings, input);
    let expected = content(&thorough.catalog);
    if is_config_map {
        return thorough.findings.is_empty();
    }

    let quick = catalog::read(folder.path());
    files::assert_helpful(&quick.findings, input);
    let found = content(&quick.catalog);
    if !thorough.findings.is_empty() {
        return false;
    }
    assert_eq!((found, quick.findings), (expected.clone(), Vec::new()), "the quick reader differs");

    // The catalog reader splits a file into documents without parsing it. Check that parsing the whole file gives the
    // same catalog.
    let whole = texts.get(files::UNNAMED).filter(|text| files.len() == 1 && !text.contains('\u{feff}'));
    if let Some(documents) = whole.and_then(|text| bundles::values(text)) {
        let lines = documents.iter().map(|document| format!("{document}\n")).collect();
        let parsed =
            catalog::from_config_map("data", &BTreeMap::from([(files::UNNAMED.into(), lines)]), Default::default());
        assert_eq!(content(&parsed.catalog), expected, "the parser cuts it otherwise");
    }
    true
}

/// All that a catalog holds, as lines. What it keeps as JSON text must parse.
fn content(catalog: &Catalog) -> Vec<String> {
    let json = |text: &str| bundles::values(text).unwrap_or_else(|| panic!("{text} does not parse"));
    let spilled = |stored: Option<Stored>| -> Option<Vec<Value>> {
        Some(json(str::from_utf8(&catalog.spill_file().read(stored?).expect("a spill file")).expect("UTF-8")))
    };
    let mut lines = Vec::new();
    for package in catalog.packages() {
        assert!(catalog.package(&package.name).is_some(), "{} cannot be found", package.name);
        let about = (&package.name, &package.default_channel, &package.deprecation, spilled(package.about));
        lines.push(format!("{about:?} {:?}", package.channels));
        let entries = package.channels.iter().flat_map(|channel| channel.order().unwrap_or_default());
        for entry in entries.filter(|_| package.fault.is_none()) {
            assert!(package.bundle(&entry.name).is_some(), "a sound package lacks {:?}", entry.name);
        }
        for bundle in &package.bundles {
            let texts = (json(&bundle.properties_json()), spilled(bundle.metadata), spilled(bundle.objects));
            lines
                .push(format!("{} {} {:?} {:?} {texts:?}", bundle.name, bundle.version, bundle.image, bundle.requires));
            assert_eq!(catalog.inline_bundle(bundle).is_some(), bundle.objects.is_some());
        }
    }
    lines
}
