//! Finds the three programs of a control plane, and installs them if need be.

mod release;
mod tools;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub(crate) use self::tools::run;
pub use self::tools::tool;
use self::tools::{find, search_path};

const DEFAULT_KUBERNETES: &str = "1.34";
const CONDA_INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

#[derive(Debug)]
pub(crate) struct Programs {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
}

impl Programs {
    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the cache, and fills the cache as a last resort.
    ///
    /// If `E2E_KUBERNETES` names a version, only the cache is used, since the version of programs found elsewhere is
    /// not known.
    pub fn find_or_install() -> Result<Self> {
        let chosen = env::var("E2E_KUBERNETES").ok().filter(|minor| !minor.is_empty());
        let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let path = search_path();
        if chosen.is_none()
            && let Some(programs) = Self::find_in(assets.as_slice()).or_else(|| Self::find_in(&path))
        {
            return Ok(programs);
        }
        let minor = chosen.as_deref().unwrap_or(DEFAULT_KUBERNETES);
        let is_minor = minor.strip_prefix("1.").is_some_and(|number| number.parse::<u8>().is_ok());
        ensure!(is_minor, "E2E_KUBERNETES is {minor:?}, but must be a minor version such as 1.30");
        Self::cached(&cache_folder()?, minor, |prefix| {
            eprintln!("Installing etcd and Kubernetes {minor}, once. This takes a minute or so.");
            match CONDA_INSTALLERS.iter().find_map(|name| find(name, &path)) {
                Some(installer) => install_from_conda_forge(&installer, minor, prefix),
                None => release::Releases::official(minor)?.download(&prefix.join("bin")),
            }
        })
        .context(
            "cannot install etcd, kube-apiserver and kube-controller-manager: name their folder in KUBEBUILDER_ASSETS",
        )
    }

    fn find_in(folders: &[PathBuf]) -> Option<Self> {
        Some(Self {
            etcd: find("etcd", folders)?,
            api_server: find("kube-apiserver", folders)?,
            controller_manager: find("kube-controller-manager", folders)?,
        })
    }

    /// The programs in `cache`. If there are none, `install` must put them in `bin` under the path it is given.
    fn cached(cache: &Path, minor: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<Self> {
        fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = File::create(cache.join("install.lock"))?;
        lock.lock()?;

        let installed = cache.join(format!("kubernetes-{minor}"));
        let bin = [installed.join("bin")];
        if let Some(programs) = Self::find_in(&bin) {
            return Ok(programs);
        }

        // Only the final rename makes an install visible, so an interrupted one is never used.
        let staging = cache.join("staging");
        for leftover in [&staging, &installed].into_iter().filter(|folder| folder.exists()) {
            fs::remove_dir_all(leftover).with_context(|| format!("cannot remove {}", leftover.display()))?;
        }
        install(&staging)?;
        fs::rename(&staging, &installed)?;
        Self::find_in(&bin).context("the install lacks one of the programs")
    }
}

fn cache_folder() -> Result<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let base = configured.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("marline"))
}

fn install_from_conda_forge(installer: &Path, minor: &str, prefix: &Path) -> Result<()> {
    run(Command::new(installer)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args([&format!("kubernetes-server={minor}"), "etcd"]))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use anyhow::bail;

    use super::*;

    fn install_files(prefix: &Path, content: &str) -> Result<()> {
        fs::create_dir_all(prefix.join("bin"))?;
        for name in ["etcd", "kube-apiserver", "kube-controller-manager"] {
            fs::write(prefix.join("bin").join(name), content)?;
        }
        Ok(())
    }

    #[test]
    fn an_interrupted_install_is_done_again() {
        let cache = tempfile::tempdir().unwrap();
        Programs::cached(cache.path(), DEFAULT_KUBERNETES, |prefix| {
            install_files(prefix, "half")?;
            bail!("interrupted")
        })
        .unwrap_err();

        let programs =
            Programs::cached(cache.path(), DEFAULT_KUBERNETES, |prefix| install_files(prefix, "whole")).unwrap();

        assert_eq!(fs::read_to_string(programs.etcd).unwrap(), "whole");
    }

    #[test]
    fn concurrent_first_runs_install_once() {
        let cache = tempfile::tempdir().unwrap();
        let installs = AtomicUsize::new(0);
        let install = |prefix: &Path| {
            installs.fetch_add(1, Ordering::Relaxed);
            install_files(prefix, "whole")
        };

        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| Programs::cached(cache.path(), DEFAULT_KUBERNETES, install).unwrap());
            }
        });

        assert_eq!(installs.into_inner(), 1);
    }
}
