//! The real catalogs in `MARLINE_CORPUS`.

use std::path::PathBuf;

use bundle_schema::catalog;

use crate::fixture::{content, spilled};

#[test]
#[ignore = "needs MARLINE_CORPUS"]
fn every_real_catalog_loads() {
    let corpus = std::env::var_os("MARLINE_CORPUS").expect("MARLINE_CORPUS is not set");
    let root = PathBuf::from(corpus).join("catalogs");
    let (quick, thorough) = (catalog::read(&root), catalog::check(&root));
    assert!(!thorough.findings.iter().any(|finding| finding.is_error()), "{:#?}", thorough.findings);
    assert_eq!(quick.findings, thorough.findings);
    assert!(content(&quick.catalog) == content(&thorough.catalog), "setting metadata aside changed the result");

    let folders = ["community", "legacy"].map(|kind| root.join(kind).read_dir().unwrap());
    let folders: Vec<_> = folders.into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(quick.catalog.packages().len(), folders.len());
    assert!(folders.iter().all(|folder| catalog::is_catalog(folder)));
    for package in quick.catalog.packages() {
        assert_eq!(package.fault, None);
        for channel in &package.channels {
            let head = package.bundle(&channel.head().unwrap().name).unwrap();
            assert!(spilled(&quick.catalog, head.metadata)["installModes"].is_array(), "{}", head.name);
        }
        for bundle in package.bundles.iter().filter(|bundle| bundle.image.is_none()) {
            let csv = quick.catalog.inline_bundle(bundle).unwrap().bundle.unwrap().csv;
            assert_eq!(csv.metadata.name.as_deref(), Some(&*bundle.name));
        }
    }
}
