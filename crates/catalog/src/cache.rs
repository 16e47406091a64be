//! Unpacked images on disk, shared safely between processes.
//!
//! An entry is a folder `KEY.DIGEST` that holds `files/` and a file `size` with their total size. The files are those
//! of an image, or one layer as it was pulled. A draft is an entry that is still being written. Whoever uses an entry
//! or a draft holds a shared `flock` on its folder, and removing it requires the exclusive lock. A lock on the cache's
//! own folder makes each method atomic. Every method blocks.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::TempDir;

/// The assumed block size of the file system. File sizes are rounded up to it to estimate disk usage.
const BLOCK_BYTES: u64 = 4096;
/// What the key of a layer starts with.
pub(crate) const LAYER_KEY: &str = "layer-";

#[derive(Clone)]
pub(crate) struct Cache {
    /// `None` disables caching.
    folder: Option<PathBuf>,
    limit: u64,
}

/// The unpacked files of an image. They are not removed from disk while this value lives.
pub(crate) struct Unpacked {
    pub digest: String,
    folder: PathBuf,
    /// Owns the temporary folder, and so removes it on drop, until [`Cache::keep`] turns it into an entry.
    draft: Option<TempDir>,
    lock: File,
}

impl Unpacked {
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    pub fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }
}

impl Cache {
    pub fn open(folder: Option<&Path>, limit: u64) -> io::Result<Self> {
        // Eviction removes folders that are not valid entries, so use a subfolder that nothing else writes to.
        let cache = Self { folder: folder.map(|folder| folder.join("marline-images")), limit };
        if let Some(folder) = &cache.folder {
            drop(lock(folder)?);
            tempfile::tempfile_in(folder)?;
        }
        Ok(cache)
    }

    pub fn draft(&self, digest: &str) -> io::Result<Unpacked> {
        let _all = self.folder.as_deref().map(lock).transpose()?;
        let parent = self.folder.clone().unwrap_or_else(std::env::temp_dir);
        let private = Permissions::from_mode(0o700);
        let draft = tempfile::Builder::new().prefix("marline-draft-").permissions(private).tempdir_in(parent)?;
        let (folder, lock) = (draft.path().to_owned(), File::open(draft.path())?);
        lock.lock_shared()?;
        Ok(Unpacked { digest: digest.to_owned(), folder, draft: Some(draft), lock })
    }

    /// The entry for `key` with that digest or, if no digest is given, the one that was used most recently.
    pub fn find(&self, key: &str, digest: Option<&str>) -> Option<Unpacked> {
        let cache = self.folder.as_deref()?;
        let _all = lock(cache).ok()?;
        let folder = match digest {
            Some(digest) => cache.join(name(key, digest)),
            None => entries(cache).ok()?.into_iter().find(|entry| digest_of(entry, key).is_some())?,
        };
        let lock = File::open(&folder).ok()?;
        // A power failure or a cleaner of temporary files may have left the entry incomplete, so check its size.
        if recorded_size(&folder).is_none_or(|recorded| sizes(&folder.join("files")).ok() != Some(recorded)) {
            remove_if_idle(&folder);
            return None;
        }
        lock.lock_shared().ok()?;
        lock.set_modified(SystemTime::now()).ok()?;
        Some(Unpacked { digest: digest_of(&folder, key)?, folder, draft: None, lock })
    }

    /// Turns a draft into the entry for `key`. Then evicts the key's older entries, abandoned drafts, and the least
    /// recently used entries until the cache is within its limit. Layers go before images: they only save a download,
    /// while an image stands in for a registry that is down.
    pub fn keep(&self, key: &str, mut unpacked: Unpacked) -> io::Result<()> {
        let Some(cache) = self.folder.as_deref().filter(|_| unpacked.draft.is_some()) else { return Ok(()) };
        let (occupied, length) = sizes(&unpacked.files())?;
        fs::write(unpacked.folder.join("size"), format!("{occupied} {length}"))?;
        let _all = lock(cache)?;
        let target = cache.join(name(key, &unpacked.digest));
        // The rename fails if another process has already cached the same image, which is harmless.
        if occupied <= self.limit && fs::rename(&unpacked.folder, &target).is_ok() {
            unpacked.draft.take().map(TempDir::keep);
            unpacked.lock.set_modified(SystemTime::now())?;
        }
        let mut total = 0;
        let mut entries = entries(cache)?;
        entries.sort_by_key(|entry| is_layer(entry));
        for entry in entries {
            let is_superseded = digest_of(&entry, key).is_some() && entry != target;
            let size = recorded_size(&entry).map(|(occupied, _)| occupied);
            let is_draft = entry.extension().is_none();
            let is_surplus = is_draft || is_superseded || size.is_none_or(|size| total + size > self.limit);
            let is_removed = is_surplus && remove_if_idle(&entry);
            if !is_removed && !is_draft {
                total += size.unwrap_or(0);
            }
        }
        Ok(())
    }

    /// Removes up to `count` entries that are not in use, the least recently used first. Returns how many it removed.
    pub fn evict(&self, count: usize) -> usize {
        let Some(cache) = self.folder.as_deref() else { return 0 };
        let Ok(_all) = lock(cache) else { return 0 };
        entries(cache).unwrap_or_default().iter().rev().filter(|entry| remove_if_idle(entry)).take(count).count()
    }

    /// Whether evicting makes room for temporary files too, as it does in marline's pod.
    pub fn is_beside_temporary_files(&self) -> bool {
        let volume = |folder: &Path| Some(fs::metadata(folder).ok()?.dev());
        self.folder.as_deref().and_then(volume).is_some_and(|own| Some(own) == volume(&std::env::temp_dir()))
    }
}

fn is_layer(entry: &Path) -> bool {
    entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(LAYER_KEY.as_bytes()))
}

fn lock(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    Ok(lock)
}

fn name(key: &str, digest: &str) -> String {
    format!("{key}.{}", digest.replace(':', "-"))
}

fn digest_of(entry: &Path, key: &str) -> Option<String> {
    Some(entry.file_name()?.to_str()?.strip_prefix(key)?.strip_prefix('.')?.replace('-', ":"))
}

/// The most recently used first.
fn entries(cache: &Path) -> io::Result<Vec<PathBuf>> {
    let used = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
    let mut entries: Vec<_> = fs::read_dir(cache)?.flatten().filter_map(used).collect();
    entries.sort();
    Ok(entries.into_iter().rev().map(|(_, path)| path).collect())
}

fn remove_if_idle(entry: &Path) -> bool {
    File::open(entry).is_ok_and(|lock| lock.try_lock().is_ok() && fs::remove_dir_all(entry).is_ok())
}

fn recorded_size(entry: &Path) -> Option<(u64, u64)> {
    let text = fs::read_to_string(entry.join("size")).ok()?;
    let (occupied, length) = text.split_once(' ')?;
    occupied.parse().ok().zip(length.parse().ok())
}

/// The estimated disk usage of a folder, and the sum of its files' lengths.
fn sizes(folder: &Path) -> io::Result<(u64, u64)> {
    fs::read_dir(folder)?.try_fold((BLOCK_BYTES, 0), |total, entry| {
        let entry = entry?;
        let (occupied, length) = match entry.metadata()? {
            metadata if metadata.is_dir() => sizes(&entry.path())?,
            metadata => (metadata.len().next_multiple_of(BLOCK_BYTES), metadata.len()),
        };
        Ok((total.0 + occupied, total.1 + length))
    })
}
