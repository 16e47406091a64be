//! Reads a catalog from files, or from the data of a ConfigMap.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::document::{self, Depth, Outcome};
use super::legacy::{Legacy, Role};
use super::report::Place;
use super::split::{Documents, Flaw};
use super::walk::Walk;
use super::{Builder, CatalogReading, parallel};
use crate::bundle::renamed;
use crate::yaml::Allowance;
use crate::{Finding, Reservation};

/// Reads a folder or a file. A flaw in one package or file does not stop the others being read.
pub fn read(path: &Path) -> CatalogReading {
    read_under_name(path, path, Reservation::default())
}

/// Like [`read`], but slower: it also parses the `olm.csv.metadata` of bundles that are not channel heads.
pub fn check(path: &Path) -> CatalogReading {
    check_under_name(path, path, Reservation::default())
}

/// Like [`read`], but paths in findings start with `name` instead of `folder`.
pub fn read_under_name(folder: &Path, name: &Path, memory: Reservation) -> CatalogReading {
    read_path(folder, name, Depth::Quick, memory)
}

/// Like [`check`], but paths in findings start with `name` instead of `folder`.
pub fn check_under_name(folder: &Path, name: &Path, memory: Reservation) -> CatalogReading {
    read_path(folder, name, Depth::Thorough, memory)
}

/// Reads a catalog ConfigMap. The keys `packages`, `clusterServiceVersions` and `customResourceDefinitions` are OLM's
/// legacy lists, and any other key is a file of a file-based catalog. Findings give `name/key` as their file.
pub fn from_config_map(name: &str, data: &BTreeMap<String, String>, memory: Reservation) -> CatalogReading {
    let pieces = data.iter().flat_map(|(key, text)| {
        pieces(text.as_bytes(), Place::of(format!("{name}/{key}")), Role::of_config_map_key(key))
    });
    gather(Path::new(name), pieces, Legacy::in_config_map(), Depth::Thorough, memory)
}

/// The text of one document, or the finding that says why it could not be read.
type Piece = Result<(Vec<u8>, Place, Option<Role>), Box<Finding>>;

fn read_path(path: &Path, name: &Path, depth: Depth, memory: Reservation) -> CatalogReading {
    let shown = |file: &Path| renamed(file, path, name);
    let pieces = Walk::new(path).flat_map(|file| {
        let file = file.map_err(|flaw| Box::new(Finding { file: flaw.file.as_deref().map(shown), ..*flaw }));
        let opened = file.and_then(|file| match File::open(&file) {
            Ok(input) => Ok(pieces(input, Place::of(shown(&file)), None)),
            Err(error) => Err(document::flaw(&Place::of(shown(&file)), error.into()).into()),
        });
        let (pieces, flaw) = opened.map_or_else(|flaw| (None, Some(Err(flaw))), |pieces| (Some(pieces), None));
        pieces.into_iter().flatten().chain(flaw)
    });
    gather(name, pieces, Legacy::default(), depth, memory)
}

fn pieces(input: impl Read, file: Place, listed: Option<Role>) -> impl Iterator<Item = Piece> {
    Documents::new(input).map(move |(line, document)| match document {
        Ok(bytes) => Ok((bytes, file.at(line), listed)),
        Err(Flaw::Unreadable(error)) => Err(document::flaw(&file.at(line), error).into()),
        Err(Flaw::Sqlite) => {
            let finding = Finding::error("sqlite-index", "", "this is a SQLite index, which marline does not read");
            let fix = "convert it to a file-based catalog with `opm migrate INDEX FOLDER`, from a release of opm that \
                still reads SQLite";
            Err(file.locate(finding.fix(fix)).into())
        }
    })
}

fn gather(
    root: &Path,
    pieces: impl Iterator<Item = Piece>,
    mut legacy: Legacy,
    depth: Depth,
    memory: Reservation,
) -> CatalogReading {
    let mut builder = Builder::within(memory);
    // The most recent file in which a file-based catalog object was found. Any later problem in that file is a problem
    // of the catalog.
    let mut catalog_file: Option<Arc<Path>> = None;
    let work = |piece: &Piece, allowance: &Allowance| match piece {
        Ok((bytes, place, listed)) => document::outcomes(bytes, place, *listed, depth, allowance),
        Err(finding) => vec![Outcome::Flaw(Finding::clone(finding))],
    };
    let mut add = |outcome, legacy: &mut Legacy, builder: &mut Builder| match outcome {
        Outcome::Object(decoded) => {
            catalog_file = Some(decoded.place.file.clone());
            builder.take(decoded);
        }
        Outcome::Flaw(finding) | Outcome::Foreign(finding) if finding.file.as_deref() == catalog_file.as_deref() => {
            builder.report(finding);
        }
        Outcome::Legacy(part) => legacy.add(part),
        // How these are reported depends on whether their file is inside a tree of legacy package manifests. That is
        // known only after all files have been read, so `legacy` holds them until then.
        Outcome::Flaw(finding) => legacy.add_flaw(finding),
        Outcome::Foreign(finding) => {
            let file = finding.file.as_deref().unwrap_or(root).into();
            legacy.add_flaw(Place { file, line: finding.line }.stray());
        }
    };
    let size = |piece: &Piece| piece.as_ref().map_or(0, |(bytes, ..)| bytes.len());
    let (whole, has_room) = (Place::of(root), Cell::new(true));
    let take = |outcomes: Vec<Outcome>| {
        outcomes.into_iter().for_each(|outcome| add(outcome, &mut legacy, &mut builder));
        has_room.set(builder.hold(std::mem::take(&mut legacy.uncounted_bytes), &whole));
    };
    parallel::in_order(pieces.take_while(|_| has_room.get()), size, work, take);
    legacy.finish(&mut builder);
    let mut reading = builder.finish();
    if reading.catalog.packages().is_empty() && reading.findings.is_empty() {
        let finding = Finding::warning("empty-catalog", "", "there are no packages");
        reading.findings.push(finding.fix("add some, or check what .indexignore leaves out").in_file(root));
    }
    reading
}
