//! What an administrator can set.

use std::path::PathBuf;
use std::time::Duration;

use crate::Mirror;

/// How registries are reached. Proxies come from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Each `HOST` or `HOST:PORT` that is reached by plain HTTP.
    pub insecure_hosts: Vec<String>,
    /// PEM files of authorities that are trusted beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// The mirrors that match an image are tried in order, instead of its own registry.
    pub mirrors: Vec<Mirror>,
    /// Where unpacked images are cached. Without a folder, nothing is cached.
    pub cache_folder: Option<PathBuf>,
    /// In bytes; 1 GiB by default.
    pub cache_limit: Option<u64>,
    /// How long a server may stay silent; 30 s by default.
    pub timeout: Option<Duration>,
}
