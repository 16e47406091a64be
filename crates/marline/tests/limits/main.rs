//! Input far past each stated limit is refused, by a process that has little memory and processor time.
//!
//! The limits of images are in `e2e/tests/registry/limits.rs`.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod aliased;
mod capped;
mod files;
mod memory;
mod resolution;

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

/// What a test writes at a path.
enum Content {
    Text(String),
    /// The text, and then a hole of a terabyte, which no reader could get through.
    Endless(&'static str),
}

fn folder<Name: AsRef<Path>>(files: impl IntoIterator<Item = (Name, Content)>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content {
            Content::Text(text) => fs::write(path, text).unwrap(),
            Content::Endless(start) => {
                fs::write(&path, start).unwrap();
                File::options().write(true).open(path).unwrap().set_len(1 << 40).unwrap();
            }
        }
    }
    folder
}

fn marline(folder: &TempDir, memory_mib: usize, arguments: &str) -> std::process::Output {
    let mut command = capped::command(env!("CARGO_BIN_EXE_marline"), memory_mib);
    command.args(arguments.split(' ')).current_dir(folder).output().unwrap()
}

#[test]
fn the_cap_stops_a_process_that_needs_more() {
    let many_maps = format!("{{\"a\": [{}1]}}", "{\"a\":1},".repeat(55_000));
    let folder = folder([("a.json", Content::Text(many_maps))]);
    let capped = marline(&folder, capped::MEMORY_MIB / 4, "validate a.json");
    assert!(capped.status.code().is_none() && capped::text(&capped).contains("memory allocation"), "{capped:?}");
    capped::assert_refused(&marline(&folder, 1024, "validate a.json"), "missing-csv");
}
