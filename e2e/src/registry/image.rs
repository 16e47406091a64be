//! Builds images to push, both valid and deliberately malformed ones.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};

use crate::{BundleDir, SampleBundle};

pub(super) const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub(super) const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";

/// A tar archive. Paths are written as they are given, even ones that escape.
#[derive(Clone, Default)]
pub struct Layer(Vec<u8>);

impl Layer {
    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, "", content.as_ref().len() as u64, content.as_ref())
    }

    /// Adds a header that claims a file of `size` bytes, without any content.
    pub fn claim(self, path: &str, size: u64) -> Self {
        self.entry(EntryType::Regular, path, "", size, &[])
    }

    pub fn folder(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, "", 0, &[])
    }

    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, target, 0, &[])
    }

    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, target, 0, &[])
    }

    fn entry(mut self, kind: EntryType, path: &str, target: &str, size: u64, content: &[u8]) -> Self {
        let mut header = Header::new_gnu();
        if path.len() > 100 {
            self = self.entry(EntryType::GNULongName, "././@LongLink", "", path.len() as u64, path.as_bytes());
        } else {
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        }
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(0o755);
        header.set_cksum();
        self.0.extend_from_slice(header.as_bytes());
        self.0.extend_from_slice(content);
        self.0.extend_from_slice(&[0; 512][..content.len().next_multiple_of(512) - content.len()]);
        self
    }

    pub fn plain(mut self) -> Vec<u8> {
        self.0.extend([0; 1024]);
        self.0
    }

    pub fn gzip(self) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.plain()).and_then(|()| encoder.finish()).expect("memory can be written to")
    }

    /// A frame for each 4 KiB, and a skippable frame after each.
    pub fn zstd(self) -> Vec<u8> {
        const SKIPPABLE: [u8; 10] = [0x50, 0x2a, 0x4d, 0x18, 2, 0, 0, 0, b'h', b'i'];
        let frame = |part: &[u8]| compress_to_vec(part, CompressionLevel::Fastest).into_iter().chain(SKIPPABLE);
        self.plain().chunks(4096).flat_map(frame).collect()
    }
}

/// What can become a bundle image.
pub trait BundleFiles {
    fn layer(&self) -> Result<Layer>;
}

impl BundleFiles for Path {
    fn layer(&self) -> Result<Layer> {
        let mut layer = Layer::default();
        for folder in ["manifests", "metadata"].into_iter().filter(|folder| self.join(folder).is_dir()) {
            let mut files = fs::read_dir(self.join(folder))?.collect::<Result<Vec<_>, _>>()?;
            files.sort_by_key(fs::DirEntry::file_name);
            layer = layer.folder(folder);
            for file in files.iter().filter(|file| file.path().is_file()) {
                layer = layer.file(&format!("{folder}/{}", file.file_name().display()), fs::read(file.path())?);
            }
        }
        Ok(layer)
    }
}

impl BundleFiles for PathBuf {
    fn layer(&self) -> Result<Layer> {
        self.as_path().layer()
    }
}

impl BundleFiles for BundleDir {
    fn layer(&self) -> Result<Layer> {
        self.path().layer()
    }
}

impl BundleFiles for SampleBundle {
    fn layer(&self) -> Result<Layer> {
        self.write()?.layer()
    }
}

#[derive(Clone)]
pub struct SampleImage {
    layers: Vec<Vec<u8>>,
    labels: BTreeMap<String, String>,
    entrypoint: Vec<String>,
}

impl SampleImage {
    /// The lowest layer comes first.
    pub fn new(layers: impl IntoIterator<Item = Vec<u8>>) -> Self {
        Self { layers: layers.into_iter().collect(), labels: BTreeMap::new(), entrypoint: Vec::new() }
    }

    /// An image that runs `command` as a user other than root, from one layer that is not compressed.
    pub(crate) fn running(layer: Layer, command: &[&str]) -> Self {
        Self { entrypoint: command.iter().map(ToString::to_string).collect(), ..Self::new([layer.plain()]) }
    }

    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }

    pub fn catalog_in(self, folder: &str) -> Self {
        self.label("operators.operatorframework.io.index.configs.v1", folder)
    }

    /// The manifest and its blobs.
    pub(super) fn parts(&self) -> (Value, Vec<Vec<u8>>) {
        let mut config = json!({"architecture": "amd64", "os": "linux", "config": {"Labels": self.labels}});
        if !self.entrypoint.is_empty() {
            config["config"] = json!({"Entrypoint": self.entrypoint, "User": "65532:65532"});
            config["rootfs"] = json!({"type": "layers", "diff_ids": [descriptor("", &self.layers[0])["digest"]]});
        }
        let config = config.to_string();
        let layer = |layer: &Vec<u8>| {
            let compression = match layer[..] {
                [0x1f, 0x8b, ..] => "+gzip",
                [0x28, 0xb5, ..] => "+zstd",
                _ => "",
            };
            descriptor(&format!("application/vnd.oci.image.layer.v1.tar{compression}"), layer)
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": descriptor("application/vnd.oci.image.config.v1+json", config.as_bytes()),
            "layers": self.layers.iter().map(layer).collect::<Value>(),
        });
        (manifest, self.layers.iter().cloned().chain([config.into_bytes()]).collect())
    }
}

pub(super) fn descriptor(media_type: &str, content: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": format!("sha256:{:x}", Sha256::digest(content)), "size": content.len()})
}
