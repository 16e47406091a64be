//! The temporary folder that holds all of a cluster's files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::{Process, e2e_binary};

const SHARED_MEMORY: &str = "/dev/shm";
/// Containers often have only 64 MiB of shared memory, which etcd's first file alone would fill.
const ROOM_NEEDED: u64 = 1 << 30;

/// Removed when dropped, or when this process is killed.
pub(crate) struct Workdir {
    path: PathBuf,
    _sweeper: Process,
}

impl Workdir {
    pub fn create() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("marline-").tempdir_in(fastest_parent());
        let folder = folder.context("cannot create the cluster's folder")?;
        // The folder will hold the administrator's token.
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        fs::create_dir(folder.path().join("logs"))?;
        let sweeper = Process::spawn(Command::new(e2e_binary()?).arg("sweep").arg(folder.path()))?;
        Ok(Self { path: folder.keep(), _sweeper: sweeper })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs().join(format!("{name}.log"))
    }

    /// The Unix socket on which API servers reach the Service network.
    pub fn tunnel_socket(&self) -> PathBuf {
        self.path.join("tunnel.sock")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn fastest_parent() -> PathBuf {
    match rustix::fs::statvfs(SHARED_MEMORY) {
        Ok(memory) if memory.f_bavail * memory.f_frsize >= ROOM_NEEDED => SHARED_MEMORY.into(),
        _ => env::temp_dir(),
    }
}
