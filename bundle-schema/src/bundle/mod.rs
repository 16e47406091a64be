//! An operator's bundle, read from a folder or a file.

mod dependency;
mod manifest;
mod metadata;
mod read;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use dependency::{Constraint, Dependency};
pub use manifest::{Manifest, Origin, Source};
pub use metadata::{Annotations, Property};
pub(crate) use read::{has_manifest_extension, is_hidden, renamed, unreadable};

use crate::api::ClusterServiceVersion;
use crate::{Finding, kinds};

/// One version of an operator, with everything that is installed along with it.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The folder or file that was read.
    pub path: PathBuf,
    pub layout: Layout,
    /// The ClusterServiceVersion. Any `status` in its file is dropped.
    pub csv: ClusterServiceVersion,
    pub csv_origin: Origin,
    /// Every object but the ClusterServiceVersion, in the order of their files' names.
    pub manifests: Vec<Manifest>,
    pub annotations: Option<Annotations>,
    /// From `dependencies.yaml`, and from the properties that state a requirement.
    pub dependencies: Vec<Dependency>,
    /// From `properties.yaml` and the ClusterServiceVersion's `olm.properties` annotation.
    pub properties: Vec<Property>,
    /// The files that hold the manifests.
    pub sources: Vec<Arc<Source>>,
}

/// How a bundle's files are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `manifests/` and `metadata/`.
    RegistryV1,
    /// One folder of manifests.
    Flat,
    /// One file that holds a ClusterServiceVersion, and perhaps more.
    File,
}

/// The result of reading a path: whatever could be parsed, and every problem that was found.
#[derive(Debug)]
pub struct Reading {
    /// The bundle or, where no ClusterServiceVersion could be read, the other objects.
    pub bundle: Result<Bundle, Vec<Manifest>>,
    pub findings: Vec<Finding>,
}

impl Reading {
    /// Reads a registry+v1 folder, a flat folder or a file. A flaw in one file does not stop the others being read.
    pub fn of(path: &Path) -> Self {
        read::read(path, path)
    }

    /// Like [`Reading::of`], but paths in findings and origins start with `name` instead of `folder`. This lets an
    /// unpacked image be reported under its image reference.
    pub fn under_name(folder: &Path, name: &Path) -> Self {
        read::read(folder, name)
    }

    /// Reads manifests from text in memory. The source's path is never opened, and only labels findings.
    pub fn of_source(source: Source) -> Self {
        read::read_source(source)
    }
}

impl Bundle {
    /// Reads a bundle, and fails with the errors if there are any. Use [`Reading::of`] to get the warnings too.
    pub fn read(path: &Path) -> Result<Self, Vec<Finding>> {
        let Reading { bundle, mut findings } = Reading::of(path);
        findings.retain(Finding::is_error);
        bundle.ok().filter(|_| findings.is_empty()).ok_or(findings)
    }

    /// The package's name, which only `annotations.yaml` gives.
    pub fn package(&self) -> Option<&str> {
        self.annotations.as_ref()?.get(Annotations::PACKAGE).filter(|name| !name.is_empty())
    }

    /// The bundled CustomResourceDefinitions.
    pub fn crds(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|manifest| manifest.kind() == kinds::CRD)
    }
}
