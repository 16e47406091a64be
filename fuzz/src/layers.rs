//! Unpacking an image's layers. An input is either one raw layer, or a recipe for several, since random bytes seldom
//! form tar entries that link to each other.
//!
//! After the line `recipe`, each line is a tar type flag, a path, and the content or the link target. An empty line
//! starts the next layer.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use tempfile::TempDir;

use crate::files;
use crate::tree::Tree;

const WANTED: [&str; 2] = ["manifests", "a/b"];
const MAX_BYTES: u64 = 1 << 20;
const BLOCK: usize = 512;

pub fn check(input: &[u8]) -> bool {
    let Some(recipe) = input.strip_prefix(b"recipe\n") else { return unpack(&[with_checksums(input)]).is_some() };
    let lines: Vec<_> = recipe.split(|byte| *byte == b'\n').collect();
    let layers: Vec<_> = lines.split(|line| line.is_empty()).take(4).map(archive).collect();
    let plain = unpack(&layers);
    assert_eq!(unpack(&layers.iter().map(|layer| gzip(layer)).collect::<Vec<_>>()), plain);
    plain.is_some()
}

fn unpack(layers: &[Vec<u8>]) -> Option<BTreeMap<PathBuf, Vec<u8>>> {
    let outer = TempDir::new().expect("a temporary folder");
    // Unpack a few levels down, so that a file that escapes through `..` still lands inside `outer` and is detected.
    let home = outer.path().join("1/2/3");
    fs::create_dir_all(&home).expect("a folder");
    let mut tree = Tree::new(WANTED.map(PathBuf::from).into(), MAX_BYTES, home.join("contents"), Default::default())
        .expect("a folder");
    let applied = layers.iter().try_for_each(|layer| tree.apply(&layer[..]));
    let outcome = applied.and_then(|()| tree.finish(&home.join("root")));

    let written = files::below(outer.path());
    for path in written.keys() {
        let is_wanted = WANTED.iter().any(|wanted| path.starts_with(format!("1/2/3/root/{wanted}")));
        assert!(is_wanted || (outcome.is_err() && path.starts_with("1/2/3/contents")), "{path:?} was written");
        assert!(!path.ancestors().any(|part| outer.path().join(part).is_symlink()), "{path:?} is behind a link");
    }
    match outcome {
        Ok(has_files) => {
            assert_eq!(has_files, !written.is_empty());
            assert!(written.values().map(Vec::len).sum::<usize>() as u64 <= MAX_BYTES);
            Some(written)
        }
        Err(failure) => {
            assert!(!failure.is_transient(), "the image is at fault, and would be pulled for ever: {failure:?}");
            None
        }
    }
}

fn archive(lines: &[&[u8]]) -> Vec<u8> {
    let mut tar = Vec::new();
    let mut append = |flag: u8, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[0] = b'x';
        header.set_entry_type(EntryType::new(flag));
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.extend(header.as_bytes().iter().chain(content));
        tar.resize(tar.len().next_multiple_of(BLOCK), 0);
    };
    for line in lines {
        let mut words = line.splitn(3, |byte| *byte == b' ');
        let [flag, path, rest] = [(); 3].map(|()| words.next().unwrap_or_default());
        let flag = flag.first().copied().unwrap_or(b'0');
        // Write paths as GNU long-name entries, which can hold any bytes.
        append(b'L', path);
        if matches!(flag, b'1' | b'2') {
            append(b'K', rest);
        }
        append(flag, if matches!(flag, b'1' | b'2' | b'5') { &[] } else { rest });
    }
    tar
}

/// Corrects the tar headers' checksums. Otherwise nearly every mutation of a header would be rejected at the checksum.
fn with_checksums(input: &[u8]) -> Vec<u8> {
    let mut layer = input.to_vec();
    for block in layer.chunks_exact_mut(BLOCK).filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    layer
}

fn gzip(layer: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(layer).and_then(|()| encoder.finish()).expect("memory")
}
