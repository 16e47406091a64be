//! One input as several files: a line `#file NAME` starts the next.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use bundle_schema::Finding;
use tempfile::TempDir;

pub const UNNAMED: &str = "input.yaml";

pub fn split(input: &[u8]) -> BTreeMap<&str, Vec<u8>> {
    let is_part = |part: &str| !matches!(part, "" | "." | "..");
    let (mut files, mut name) = (BTreeMap::<_, Vec<u8>>::new(), UNNAMED);
    for line in input.split_inclusive(|byte| *byte == b'\n') {
        match line.strip_prefix(b"#file ").and_then(|name| str::from_utf8(name.trim_ascii()).ok()) {
            Some(next) if next.split('/').all(is_part) => name = next,
            _ => files.entry(name).or_default().extend(line),
        }
    }
    files
}

/// `None` where the file system refuses a name.
pub fn write(files: &BTreeMap<&str, Vec<u8>>) -> Option<TempDir> {
    let folder = TempDir::new().expect("a temporary folder");
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent()?).and_then(|()| fs::write(&path, content)).ok()?;
    }
    Some(folder)
}

/// The content of every file below `root`, by its relative path.
pub fn below(root: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let path = folder.join(entry.file_name());
            match fs::read(entry.path()) {
                Ok(content) => _ = files.insert(path, content),
                Err(_) => folders.push(path),
            }
        }
    }
    files
}

/// Each finding names a file, a line that exists, and a fix.
pub fn assert_helpful(findings: &[Finding], input: &[u8]) {
    let lines = input.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count() + 1;
    for finding in findings {
        assert!(finding.file.is_some() && !finding.message.is_empty() && !finding.fix.is_empty(), "{finding:?}");
        // The YAML parser may report the end of the input as one line past the last.
        assert!(finding.line.is_none_or(|line| (1..=lines + 1).contains(&line)), "{finding:?}");
    }
}
