//! Applies layers, and keeps of them only the folders that are wanted.
//!
//! Paths and links are held in memory until the last layer is applied, and file contents in numbered files. No symlink
//! is ever created on disk, so a malicious layer cannot redirect a write or a later read outside the folder.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Read, Write};
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use bundle_schema::Reservation;
use tar::{Archive, Entry, EntryType};

use crate::error::{Failure, excerpt};
use crate::layer::{LimitedReader, decompress};

const MAX_EXPANDED_BYTES: u64 = 16 << 30;
const MAX_FILES: usize = 100_000;
const MAX_PATH_BYTES: usize = 1024;
/// The longest file name that common file systems accept.
const MAX_NAME_BYTES: usize = 255;
/// A limit on each entry's headers, because the `tar` crate reads long names and PAX records into memory whole.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// What a file takes in memory, besides its path and its target.
const NODE_BYTES: usize = 192;
const MAX_LINK_HOPS: usize = 40;
const REBUILD: &str = "build the image again with plain files";

pub(crate) struct Tree {
    wanted: Vec<PathBuf>,
    max_bytes: u64,
    contents: PathBuf,
    /// Every file and link, with the number of the layer that wrote it. Folders are implied by the paths.
    nodes: BTreeMap<PathBuf, (usize, Node)>,
    layer: usize,
    /// Paths that a whiteout of the current layer has cleared, and that still hold files of this layer. A repeated
    /// whiteout is skipped, or a layer with many of them would take quadratic time.
    cleared: HashSet<PathBuf>,
    files: usize,
    kept_bytes: u64,
    expanded_bytes: u64,
    node_bytes: usize,
    memory: Reservation,
}

#[derive(Clone)]
enum Node {
    File(usize),
    Link(PathBuf),
    /// A hard link to a file that was not extracted, such as one outside the wanted folders.
    Outside(PathBuf),
}

impl Tree {
    /// `wanted` are relative to the image's root, and `contents` is a folder that does not exist yet.
    pub fn new(wanted: Vec<PathBuf>, max_bytes: u64, contents: PathBuf, memory: Reservation) -> io::Result<Self> {
        fs::create_dir(&contents)?;
        let (nodes, cleared, layer, files, kept_bytes, expanded_bytes, node_bytes) = Default::default();
        Ok(Self {
            wanted,
            max_bytes,
            contents,
            nodes,
            layer,
            cleared,
            files,
            kept_bytes,
            expanded_bytes,
            node_bytes,
            memory,
        })
    }

    pub fn apply(&mut self, layer: impl BufRead) -> Result<(), Failure> {
        self.layer += 1;
        self.cleared.clear();
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut archive = Archive::new(LimitedReader { source: decompress(layer)?, allowance: &allowance });
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let headers = MAX_HEADER_BYTES - allowance.replace(u64::MAX);
            self.expanded_bytes = self.expanded_bytes.saturating_add(entry.size()).saturating_add(headers);
            if self.expanded_bytes > MAX_EXPANDED_BYTES {
                return Err(too_large(&format!("its layers expand to over {} GiB", MAX_EXPANDED_BYTES >> 30)));
            }
            self.add(&mut entry)?;
            io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(())
    }

    fn add(&mut self, entry: &mut Entry<impl Read>) -> Result<(), Failure> {
        let kind = entry.header().entry_type();
        let written = entry.path().map_err(damaged)?.into_owned();
        let escaping = |path: &Path| Failure::lasting(format!("the path {} in a layer escapes", shown(path)), REBUILD);
        let path = inside(&written).ok_or_else(|| escaping(&written))?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        if let Some(hidden) = name.to_str().and_then(|name| name.strip_prefix(".wh.")) {
            self.white_out(if hidden == ".wh..opq" { folder.to_owned() } else { folder.join(hidden) });
            return Ok(());
        }
        let is_wanted = self.is_wanted(&path);
        let is_above = || self.wanted.iter().any(|wanted| wanted.starts_with(&path));
        if kind == EntryType::XGlobalHeader || !(is_wanted || is_above()) {
            return Ok(());
        }
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(too_large(&format!("the path {} is over {MAX_PATH_BYTES} bytes long", shown(&path))));
        }
        if path.iter().any(|name| name.len() > MAX_NAME_BYTES || name.as_encoded_bytes().contains(&0)) {
            let cause = format!("the path {} has a name with a NUL or over {MAX_NAME_BYTES} bytes", shown(&path));
            return Err(Failure::lasting(cause, "rename it, and build the image again"));
        }
        if let Some(parent) = folder.ancestors().find(|parent| self.nodes.contains_key(*parent)) {
            let cause = format!("{} lies below {}, which is a link or a file", shown(&path), shown(parent));
            return Err(Failure::lasting(cause, REBUILD));
        }
        // Old tar formats mark a folder only by a trailing slash.
        if kind.is_dir() || written.as_os_str().as_encoded_bytes().ends_with(b"/") {
            self.nodes.remove(&path);
            return Ok(());
        }
        self.files += 1;
        if self.files > MAX_FILES {
            return Err(too_large(&format!("it has over {MAX_FILES} files to read")));
        }
        let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
        if target.as_os_str().len() > MAX_PATH_BYTES {
            return Err(too_large(&format!("the link {} is over {MAX_PATH_BYTES} bytes long", shown(&path))));
        }
        self.node_bytes += NODE_BYTES + path.as_os_str().len() + target.as_os_str().len();
        self.memory.resize(self.node_bytes)?;
        let node = match kind {
            EntryType::Symlink => Some(Node::Link(target)),
            EntryType::Link => {
                let target = inside(&target).ok_or_else(|| escaping(&target))?;
                Some(self.nodes.get(&target).map_or(Node::Outside(target), |(_, node)| node.clone()))
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse if is_wanted => Some(self.keep(entry)?),
            _ => None,
        };
        self.remove(&path, usize::MAX);
        self.nodes.extend(node.map(|node| (path, (self.layer, node))));
        Ok(())
    }

    fn is_wanted(&self, path: &Path) -> bool {
        self.wanted.iter().any(|wanted| path.starts_with(wanted))
    }

    fn keep(&mut self, entry: &mut Entry<impl Read>) -> Result<Node, Failure> {
        self.charge(entry.size())?;
        let mut file = BufWriter::with_capacity(64 << 10, File::create(self.content(self.files))?);
        // Not `io::copy`, whose error would not tell a damaged layer from a full disk.
        let (mut buffer, mut left) = ([0; 16 << 10], entry.size());
        while left > 0 {
            let count = left.min(buffer.len() as u64) as usize;
            entry.read_exact(&mut buffer[..count]).map_err(damaged)?;
            file.write_all(&buffer[..count])?;
            left -= count as u64;
        }
        file.flush()?;
        Ok(Node::File(self.files))
    }

    fn charge(&mut self, bytes: u64) -> Result<(), Failure> {
        self.kept_bytes = self.kept_bytes.saturating_add(bytes);
        if self.kept_bytes > self.max_bytes {
            return Err(too_large(&format!("its files to read take over {} MiB", self.max_bytes >> 20)));
        }
        Ok(())
    }

    fn content(&self, number: usize) -> PathBuf {
        self.contents.join(number.to_string())
    }

    fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a (usize, Node))> {
        let onwards = self.nodes.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        onwards.take_while(move |(each, _)| each.starts_with(path))
    }

    /// Applies a whiteout. By the OCI specification it hides only files of lower layers, whatever its position in its
    /// own layer.
    fn white_out(&mut self, path: PathBuf) {
        if !self.cleared.contains(&path) {
            self.remove(&path, self.layer);
            if self.below(&path).next().is_some() && self.cleared.len() < MAX_FILES {
                self.cleared.insert(path);
            }
        }
    }

    /// Removes what the layers before `layer` put at or below `path`.
    fn remove(&mut self, path: &Path, layer: usize) {
        let gone: Vec<_> = self.below(path).filter(|(_, node)| node.0 < layer).map(|(path, _)| path.clone()).collect();
        for path in gone {
            self.nodes.remove(&path);
        }
    }

    /// Writes the wanted folders below `root`, turning each link to a file into a regular file. Returns whether any
    /// file was written.
    pub fn finish(mut self, root: &Path) -> Result<bool, Failure> {
        let mut files = Vec::new();
        for path in self.nodes.keys() {
            files.extend(self.resolve(path)?.map(|number| (root.join(path), self.content(number))));
        }
        // Count the size again, once for each path of a file: a file with many links is read and parsed that many
        // times.
        self.kept_bytes = 0;
        for (path, content) in &files {
            self.charge(fs::metadata(content)?.len())?;
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::hard_link(content, path).or_else(|_| fs::copy(content, path).map(drop))?;
        }
        fs::remove_dir_all(&self.contents)?;
        Ok(!files.is_empty())
    }

    /// Follows links to the number of a content file. Returns `None` for a link to a folder, whose files are written
    /// under their own paths anyway.
    fn resolve(&self, start: &Path) -> Result<Option<usize>, Failure> {
        let refused = |why: &str| Failure::lasting(format!("the link {} {why}", shown(start)), REBUILD);
        let outside = |to: &Path| refused(&format!("leads to {}, outside the folder that is read", shown(to)));
        let mut path = start.to_owned();
        for _ in 0..MAX_LINK_HOPS {
            let Some((found, (_, node))) = path.ancestors().find_map(|part| self.nodes.get_key_value(part)) else {
                return self.below(&path).next().map(|_| None).ok_or_else(|| refused("leads nowhere"));
            };
            match node {
                Node::File(number) if *found == path => return Ok(Some(*number)),
                Node::File(_) => return Err(refused("leads nowhere")),
                Node::Outside(target) => return Err(outside(target)),
                Node::Link(target) => {
                    let from = found.parent().unwrap_or(found);
                    let next = folded(&from.join(target).join(path.strip_prefix(found).unwrap_or(&path)));
                    path = next.filter(|next| self.is_wanted(next)).ok_or_else(|| outside(target))?;
                }
            }
        }
        Err(refused("leads in a circle"))
    }
}

/// Makes a path relative to the image's root. Returns `None` if it contains `..`.
pub(crate) fn inside(path: &Path) -> Option<PathBuf> {
    folded(path).filter(|_| !path.components().any(|part| part == Component::ParentDir))
}

/// Normalises a path by resolving `.` and `..` and dropping the leading slash. Returns `None` if it climbs above the
/// root.
fn folded(path: &Path) -> Option<PathBuf> {
    let mut folded = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => folded.push(name),
            Component::ParentDir => folded.pop().then_some(())?,
            _ => {}
        }
    }
    Some(folded)
}

fn shown(path: &Path) -> String {
    excerpt(&path.to_string_lossy())
}

fn damaged(error: io::Error) -> Failure {
    let cause = format!("a layer is not a sound tar archive ({})", excerpt(&error.to_string()));
    Failure::lasting(cause, "build and push the image again")
}

pub(crate) fn too_large(cause: &str) -> Failure {
    Failure::lasting(cause, "check that it is the right image, and make it smaller")
}
