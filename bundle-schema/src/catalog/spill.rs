//! An append-only, unnamed temporary file for the large parts of a catalog, such as descriptions, icons and inline
//! manifests. The resolver does not need them, so they are kept out of memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::yaml::Allowance;

#[derive(Debug, Default)]
pub struct SpillFile {
    file: Option<File>,
    length: u64,
}

/// The location of some bytes in a [`SpillFile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stored {
    offset: u64,
    length: usize,
}

impl Stored {
    pub(super) fn length(self) -> usize {
        self.length
    }
}

impl SpillFile {
    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Stored> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytes, self.length)?;
        let stored = Stored { offset: self.length, length: bytes.len() };
        self.length += bytes.len() as u64;
        Ok(stored)
    }

    /// Empty if the allowance has no room for the bytes.
    pub(super) fn read_within(&self, stored: Stored, allowance: &Allowance) -> io::Result<Vec<u8>> {
        allowance.take(stored.length).map_or(Ok(Vec::new()), |()| self.read(stored))
    }

    pub fn read(&self, stored: Stored) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; stored.length];
        self.file.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, stored.offset)?;
        Ok(bytes)
    }
}
