//! Programs that only some tests need. Those tests are marked `#[ignore]`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{find, search_path};

pub fn tool(name: &str) -> Result<PathBuf> {
    find(name, &search_path()).with_context(|| format!("{name} is not on PATH; .ci/run installs it"))
}
