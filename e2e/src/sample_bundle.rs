//! Variants of the sample operator's bundle.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Kind;

const CSV: &str = include_str!("../sample-operator/bundle/manifests/sample-operator.clusterserviceversion.yaml");
const CRD: &str = include_str!("../sample-operator/bundle/manifests/templates.crd.yaml");
const ANNOTATIONS: &str = include_str!("../sample-operator/bundle/metadata/annotations.yaml");

/// With any tag, the node runs this image as the sample operator.
pub(crate) const SAMPLE_IMAGE: &str = "example.com/operators/sample";
/// A pod with this image stays in `ImagePullBackOff`.
pub const MISSING_IMAGE: &str = "example.com/operators/sample:missing";

/// The sample bundle under a name of its own, so that several can share a cluster.
#[derive(Clone, Debug)]
pub struct SampleBundle {
    name: String,
    csv: Value,
    crd: Value,
    annotations: Value,
    extra_manifests: Vec<Value>,
}

impl SampleBundle {
    /// Version 1.0.0 of the package `<name>-operator`, with the API group `<name>.example.com`.
    ///
    /// The name `sample` gives the bundle in `sample-operator/bundle` as it is.
    pub fn new(name: &str) -> Self {
        let renamed = |yaml: &str| {
            let yaml = yaml.replace("sample.example.com", &format!("{name}.example.com"));
            let yaml = yaml.replace("sample-operator", &format!("{name}-operator"));
            serde_saphyr::from_str(&yaml).expect("the sample bundle is valid YAML")
        };
        Self {
            name: name.to_owned(),
            csv: renamed(CSV),
            crd: renamed(CRD),
            annotations: renamed(ANNOTATIONS),
            extra_manifests: Vec::new(),
        }
    }

    /// Sets the version, and with it the CSV's name and the image's tag.
    pub fn version(mut self, version: &str) -> Self {
        self.csv["metadata"]["name"] = self.csv_name_of(version).into();
        self.csv["spec"]["version"] = version.into();
        self.image(&format!("{SAMPLE_IMAGE}:{version}"))
    }

    /// Makes this the upgrade from an earlier version of the same package.
    pub fn replaces(mut self, version: &str) -> Self {
        self.csv["spec"]["replaces"] = self.csv_name_of(version).into();
        self
    }

    pub fn image(self, image: &str) -> Self {
        self.edit_container(|container| container["image"] = image.into())
    }

    /// Adds the APIService `v1.reports.<group>`, which serves [`SampleBundle::reports`].
    pub fn with_aggregated_api(self) -> Self {
        const PORT: u16 = 6443;
        let definition = json!({
            "name": "reports",
            "group": format!("reports.{}", self.group()),
            "version": "v1",
            "kind": "Report",
            "deploymentName": self.package(),
            "containerPort": PORT,
        });
        self.edit_csv(|csv| csv["spec"]["apiservicedefinitions"] = json!({"owned": [definition]}))
            .argument(&format!("--api-port={PORT}"))
    }

    /// The operator reads its certificate only at startup, and closes each connection after one reply.
    pub fn reading_once(self) -> Self {
        self.argument("--read-once")
    }

    pub fn argument(self, argument: &str) -> Self {
        self.edit_container(|container| {
            container["args"].as_array_mut().expect("the sample container has arguments").push(argument.into());
        })
    }

    pub fn replicas(self, count: u8) -> Self {
        self.edit_deployment(|deployment| deployment["spec"]["replicas"] = count.into())
    }

    /// Gives the pods other labels, and the Deployment a selector for them.
    pub fn with_labels(self, labels: &Value) -> Self {
        self.edit_deployment(|deployment| {
            deployment["spec"]["selector"]["matchLabels"] = labels.clone();
            deployment["spec"]["template"]["metadata"]["labels"] = labels.clone();
        })
    }

    /// Renames the Deployment. Its pods keep their labels.
    pub fn with_deployment_named(self, name: &str) -> Self {
        self.edit_deployment(|deployment| deployment["name"] = name.into()).edit_csv(|csv| {
            let webhooks = csv["spec"]["webhookdefinitions"].as_array_mut().into_iter().flatten();
            webhooks.for_each(|webhook| webhook["deploymentName"] = name.into());
        })
    }

    pub(crate) fn has_aggregated_api(&self) -> bool {
        self.csv["spec"]["apiservicedefinitions"].is_object()
    }

    pub fn edit_csv(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.csv);
        self
    }

    /// Edits the CSV's entry for the Deployment, which has a `name` and a `spec`.
    pub fn edit_deployment(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.edit_csv(|csv| edit(&mut csv["spec"]["install"]["spec"]["deployments"][0]))
    }

    pub fn edit_container(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.edit_deployment(|deployment| edit(&mut deployment["spec"]["template"]["spec"]["containers"][0]))
    }

    pub fn edit_crd(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.crd);
        self
    }

    pub fn add_manifest(mut self, manifest: Value) -> Self {
        self.extra_manifests.push(manifest);
        self
    }

    /// The name of the package, and also of its Deployment and its ServiceAccount.
    pub fn package(&self) -> String {
        format!("{}-operator", self.name)
    }

    pub fn group(&self) -> String {
        format!("{}.example.com", self.name)
    }

    pub fn csv_name(&self) -> &str {
        self.csv["metadata"]["name"].as_str().expect("the CSV has a name")
    }

    pub fn crd_name(&self) -> String {
        format!("templates.{}", self.group())
    }

    pub fn csv(&self) -> &Value {
        &self.csv
    }

    pub fn crd(&self) -> &Value {
        &self.crd
    }

    /// The CSV, the CRD and the added manifests.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &Value> {
        [&self.csv, &self.crd].into_iter().chain(&self.extra_manifests)
    }

    /// The Templates of this bundle in `v1`, which is stored, or in `v1alpha1`.
    pub fn templates(&self, version: &str) -> Kind {
        Kind::new(&format!("{}/{version}", self.group()), "templates")
    }

    /// The kind that [`SampleBundle::with_aggregated_api`] adds. Its one object is named `summary`.
    pub fn reports(&self) -> Kind {
        Kind::new(&format!("reports.{}/v1", self.group()), "reports")
    }

    /// A Template in the shape of `version`.
    pub fn template(&self, version: &str, name: &str, replicas: u64) -> Value {
        const IMAGE: &str = "example.com/web:1";
        let spec = match version {
            "v1alpha1" => json!({"image": IMAGE, "replicas": replicas}),
            _ => json!({"container": {"image": IMAGE}, "scale": {"replicas": replicas}}),
        };
        let api_version = format!("{}/{version}", self.group());
        json!({"apiVersion": api_version, "kind": "Template", "metadata": {"name": name}, "spec": spec})
    }

    /// Writes the bundle to a temporary folder.
    pub fn write(&self) -> Result<BundleDir> {
        let folder = tempfile::Builder::new().prefix("marline-bundle-").tempdir()?;
        let write = |subfolder: &str, name: &str, content: &Value| {
            let subfolder = folder.path().join(subfolder);
            fs::create_dir_all(&subfolder)?;
            anyhow::Ok(fs::write(subfolder.join(name), serde_saphyr::to_string(content)?)?)
        };
        write("metadata", "annotations.yaml", &self.annotations)?;
        write("manifests", &format!("{}.clusterserviceversion.yaml", self.package()), &self.csv)?;
        write("manifests", "templates.crd.yaml", &self.crd)?;
        for (index, manifest) in self.extra_manifests.iter().enumerate() {
            write("manifests", &format!("extra-{index}.yaml"), manifest)?;
        }
        let path = folder.path().to_str().context("the temporary folder's path is not UTF-8")?.to_owned();
        Ok(BundleDir { path, _folder: folder })
    }

    fn csv_name_of(&self, version: &str) -> String {
        format!("{}.v{version}", self.package())
    }
}

/// A bundle on disk, which is removed when this is dropped.
pub struct BundleDir {
    path: String,
    _folder: TempDir,
}

impl BundleDir {
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// The path, as an argument for [`crate::Cluster::marline`].
    pub fn as_str(&self) -> &str {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_is_written_under_its_own_names() {
        let extra = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
        let bundle = SampleBundle::new("widgets").version("1.1.0").replaces("1.0.0").add_manifest(extra.clone());

        let folder = bundle.write().unwrap();

        let read = |file: &str| -> Value {
            serde_saphyr::from_str(&fs::read_to_string(folder.path().join(file)).unwrap()).unwrap()
        };
        let csv = read("manifests/widgets-operator.clusterserviceversion.yaml");
        assert_eq!(&csv, bundle.csv());
        assert_eq!(csv["metadata"]["name"], "widgets-operator.v1.1.0");
        assert_eq!(csv["spec"]["replaces"], "widgets-operator.v1.0.0");
        assert_eq!(read("manifests/templates.crd.yaml")["metadata"]["name"], "templates.widgets.example.com");
        assert_eq!(read("manifests/extra-0.yaml"), extra);
    }
}
