//! A small valid catalog, and helpers to inspect the result of reading one.

use std::fs;

use bundle_schema::catalog::{self, Catalog, CatalogReading, Stored};
use serde_json::{Value, json};
use tempfile::TempDir;

const AWKWARD_TEXT: &str = "Größe {\"}\\\n\n---\nend\n";

/// The package, its channel, and the bundles of 1.0.0 and 2.0.0.
pub fn objects(package: &str) -> Vec<Value> {
    let (old, new) = (format!("{package}.v1.0.0"), format!("{package}.v2.0.0"));
    let bundle = |version: &str| {
        json!({
            "schema": "olm.bundle",
            "package": package,
            "name": format!("{package}.v{version}"),
            "image": format!("example.com/{package}:{version}"),
            "properties": [
                { "type": "olm.package", "value": { "packageName": package, "version": version } },
                { "type": "olm.gvk", "value": { "group": "example.com", "version": "v1", "kind": "Widget" } },
                {
                    "type": "olm.csv.metadata",
                    "value": { "displayName": format!("Widgets {version}"), "description": AWKWARD_TEXT },
                },
                { "type": "olm.package.required", "value": { "packageName": "base", "versionRange": ">=1.0.0" } },
            ],
            "relatedImages": [{ "name": "manager", "image": "example.com/manager:1" }],
        })
    };
    let entries = json!([{ "name": old }, { "name": new, "replaces": old, "skipRange": "<2.0.0" }]);
    vec![
        json!({ "schema": "olm.package", "name": package, "defaultChannel": "stable", "description": "Makes things" }),
        json!({ "schema": "olm.channel", "package": package, "name": "stable", "entries": entries }),
        bundle("1.0.0"),
        bundle("2.0.0"),
    ]
}

pub fn json_lines(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("{object}\n")).collect()
}

pub fn yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", bundle_schema::yaml::to_yaml(object))).collect()
}

pub fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a new folder");
        fs::write(path, content).expect("a new file");
    }
    folder
}

pub fn read(files: &[(&str, impl AsRef<[u8]>)]) -> CatalogReading {
    catalog::read(folder(files).path())
}

pub fn codes(reading: &CatalogReading) -> Vec<&str> {
    reading.findings.iter().map(|finding| finding.code).collect()
}

/// The names of the packages without a fault.
pub fn usable(reading: &CatalogReading) -> Vec<&str> {
    reading.catalog.packages().iter().filter(|package| package.fault.is_none()).map(|package| &*package.name).collect()
}

pub fn spilled(catalog: &Catalog, stored: Option<Stored>) -> Value {
    let read =
        |stored| serde_json::from_slice(&catalog.spill_file().read(stored).expect("a spill file")).expect("JSON");
    stored.map(read).unwrap_or_default()
}

/// Everything that a catalog holds, as text.
pub fn content(catalog: &Catalog) -> String {
    let mut text = String::new();
    for package in catalog.packages() {
        let about = spilled(catalog, package.about);
        text += &format!(
            "{} {} {:?} {:?} {about}\n",
            package.name, package.default_channel, package.fault, package.channels
        );
        for bundle in &package.bundles {
            let (properties, metadata) = (bundle.properties_json(), spilled(catalog, bundle.metadata));
            text += &format!("{} {:?} {:?} {properties} {metadata}\n", bundle.name, bundle.image, bundle.requires);
        }
    }
    text
}
