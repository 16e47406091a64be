//! The vocabulary of the tests on catalogs and Subscriptions.

use anyhow::ensure;
use e2e::{Cluster, Installed, Objects, PATIENCE, SampleBundle, SampleCatalog, eventually, kind};
use serde_json::{Value, json};

use crate::support::*;

/// An operator with no webhooks, whose pods are ready at once.
pub fn plain(name: &str, version: &str) -> SampleBundle {
    without_webhooks(for_any_targets(name).version(version))
}

/// Installs a bundle into a namespace that it alone is the target of.
pub async fn install_alone<'a>(cluster: &'a Cluster, bundle: SampleBundle, namespace: &str) -> Installed<'a> {
    let operator = cluster.operator(bundle, namespace);
    operator
        .run_install(&["--target-namespace", namespace, "--wait", "--timeout=60s"])
        .await
        .unwrap()
        .succeeded()
        .unwrap();
    operator
}

/// Adds a field of the type string to the `spec` of the bundle's CRD.
pub fn with_field(bundle: SampleBundle, field: &str) -> SampleBundle {
    bundle.edit_crd(|crd| schema_of(crd)["spec"]["properties"][field] = json!({ "type": "string" }))
}

/// The top-level properties of the first version of a CRD.
pub fn schema_of(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
}

/// Creates a Template with more in its `spec`, once the API server keeps all of that.
pub async fn create_template(
    cluster: &Cluster,
    bundle: &SampleBundle,
    (namespace, name): (&str, &str),
    more: Value,
) -> Objects {
    let (templates, mut template) =
        (cluster.namespaced(bundle.templates("v1"), namespace), bundle.template("v1", name, 1));
    json_patch::merge(&mut template["spec"], &more);
    let is_kept = |kept: Value| more.as_object().unwrap().iter().all(|(field, value)| kept["spec"][field] == *value);
    eventually("the schema", PATIENCE, async || templates.dry_run().create(&template).await.is_ok_and(is_kept)).await;
    templates.create(&template).await.unwrap();
    templates
}

/// Adds a Secret `login` and a ConfigMap `settings`, each with the keys `password` and `level`.
pub fn with_placeholders(bundle: SampleBundle, password: &str, level: &str) -> SampleBundle {
    let values = json!({ "password": password, "level": level });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "login" }, "stringData": values });
    let settings =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" }, "data": values });
    bundle.add_manifest(secret).add_manifest(settings)
}

/// Adds inline bundles, each replacing the one before.
pub fn with_chain(catalog: SampleCatalog, name: &str, versions: &[&str]) -> SampleCatalog {
    let before = [None].into_iter().chain(versions.iter().map(Some));
    versions.iter().zip(before).fold(catalog, |catalog, (version, before)| {
        let catalog = catalog.inline(&plain(name, version));
        before.into_iter().fold(catalog, |catalog, before| catalog.replaces(before))
    })
}

pub async fn create_source(cluster: &Cluster, namespace: &str, name: &str, spec: Value) {
    cluster.create_namespace(namespace).await.unwrap();
    let metadata = json!({ "name": name, "namespace": namespace });
    let source = json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": metadata, "spec": spec,
    });
    cluster.apply(&source).await.unwrap();
}

/// Makes `text` the content of the global catalog `main`.
pub async fn publish(cluster: &Cluster, text: &str) {
    publish_in(cluster, "olm", text).await;
}

/// The same for the catalog `main` of any namespace.
pub async fn publish_in(cluster: &Cluster, namespace: &str, text: &str) {
    create_source(cluster, namespace, "main", json!({ "sourceType": "configmap", "configMap": "main" })).await;
    let mut config_map = core_object("ConfigMap", namespace, "main");
    config_map["data"] = json!({ "catalog.json": text });
    cluster.apply(&config_map).await.unwrap();
}

/// Waits until a CatalogSource's status, as `STATE Reason: message`, holds all of `texts`.
pub async fn source_shows(cluster: &Cluster, namespace: &str, name: &str, texts: &[&str]) {
    let look = async || {
        let status = &cluster.namespaced(kind::CATALOG_SOURCE, namespace).get(name).await?["status"];
        let state = &status["connectionState"]["lastObservedState"];
        let shown = format!("{} {}: {}", text(state), text(&status["reason"]), text(&status["message"]));
        ensure!(texts.iter().all(|text| shown.contains(text)), "it shows {shown}");
        Ok(())
    };
    eventually(&format!("CatalogSource {name} to show {texts:?}"), PATIENCE, look).await;
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A namespace with a group that targets it alone.
pub async fn create_tenant(cluster: &Cluster, namespace: &str) {
    create_group(cluster, namespace, "own", json!({ "targetNamespaces": [namespace] })).await;
}

pub struct Subscription<'a> {
    cluster: &'a Cluster,
    namespace: String,
    /// Of the Subscription and of its package.
    pub name: String,
}

impl<'a> Subscription<'a> {
    /// To the package `<name>-operator` of the global catalog `main`, unless `more` says otherwise.
    pub async fn create(cluster: &'a Cluster, namespace: &str, name: &str, more: Value) -> Self {
        let subscription = Self::named(cluster, namespace, &format!("{name}-operator"));
        let mut object = json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "Subscription",
            "metadata": { "name": subscription.name },
            "spec": { "name": subscription.name, "channel": "stable", "source": "main", "sourceNamespace": "olm" },
        });
        json_patch::merge(&mut object, &more);
        subscription.objects(kind::SUBSCRIPTION).create(&object).await.unwrap();
        subscription
    }

    /// The same from the catalog `main` of its own namespace.
    pub async fn local(cluster: &'a Cluster, namespace: &str, name: &str, mut more: Value) -> Self {
        more["spec"]["sourceNamespace"] = namespace.into();
        Self::create(cluster, namespace, name, more).await
    }

    /// The same in the namespace `name`, which gets a catalog of its own, and a group for itself if it has none.
    pub async fn on_its_own(cluster: &'a Cluster, name: &str, catalog: &SampleCatalog, more: Value) -> Self {
        if cluster.namespaced(kind::OPERATOR_GROUP, name).list().await.unwrap().is_empty() {
            create_tenant(cluster, name).await;
        }
        publish_in(cluster, name, &catalog.to_json()).await;
        Self::local(cluster, name, name, more).await
    }

    pub fn named(cluster: &'a Cluster, namespace: &str, name: &str) -> Self {
        Self { cluster, namespace: namespace.into(), name: name.into() }
    }

    pub fn objects(&self, kind: e2e::Kind) -> Objects {
        self.cluster.namespaced(kind, &self.namespace)
    }

    pub async fn get(&self) -> Value {
        self.objects(kind::SUBSCRIPTION).get(&self.name).await.unwrap()
    }

    pub async fn patch(&self, patch: Value) {
        self.objects(kind::SUBSCRIPTION).patch(&self.name, &patch).await.unwrap();
    }

    pub async fn plan(&self) -> Value {
        self.objects(kind::INSTALL_PLAN).get(text(&self.get().await["status"]["installPlanRef"]["name"])).await.unwrap()
    }

    /// Waits until its state, and a line `Type=Status Reason: message` for each condition, hold all of `texts`.
    pub async fn shows(&self, texts: &[&str]) -> String {
        let look = async || {
            let status = &self.objects(kind::SUBSCRIPTION).get(&self.name).await?["status"];
            let [state, installed, current] = ["state", "installedCSV", "currentCSV"].map(|field| text(&status[field]));
            let mut shown = format!("{state} installed={installed} current={current}");
            for condition in status["conditions"].as_array().into_iter().flatten() {
                let [type_, holds, reason, message] =
                    ["type", "status", "reason", "message"].map(|field| text(&condition[field]));
                shown += &format!("\n{type_}={holds} {reason}: {message}");
            }
            ensure!(texts.iter().all(|text| shown.contains(text)), "it shows {shown}");
            Ok(shown)
        };
        eventually(&format!("Subscription {} to show {texts:?}", self.name), PATIENCE, look).await
    }

    /// Waits until this version serves, and the one before it has gone.
    pub async fn runs(&self, version: &str) -> String {
        let shown = self.shows(&[&format!(".v{version} current="), "Ready=True"]).await;
        let csv = self.objects(kind::CSV).get(text(&self.get().await["status"]["installedCSV"])).await.unwrap();
        assert_eq!(csv["status"]["phase"], "Succeeded");
        if let Some(replaced) = csv["spec"]["replaces"].as_str() {
            gone(&self.objects(kind::CSV), replaced).await;
        }
        shown
    }
}
