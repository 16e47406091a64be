//! The namespace `ns`, with an OperatorGroup for itself, and the global catalog `olm/main`.

use std::collections::BTreeMap;
use std::sync::Arc;

use bundle_schema::catalog::Builder;
use k8s_openapi::jiff::Timestamp;
use marline_model::json::Json;
use marline_model::{Action, Answers, Cache, Key, Kind, Object, Plan, Question, View, names};
use serde_json::{Value, json};

use crate::{CatalogInputs, LoadState, LoadedCatalog, PriorResults, Task};

pub struct Scene {
    pub cache: Cache,
    pub inputs: CatalogInputs,
    /// What the server answers when it is asked.
    pub server_version: &'static str,
}

/// A bundle named `<package>.v<major>`.
#[derive(Clone)]
pub struct Release {
    name: &'static str,
    entry: Value,
    properties: Vec<Value>,
    metadata: Value,
}

pub fn release(name: &'static str) -> Release {
    let mut release = Release { name, entry: json!({ "name": name }), properties: Vec::new(), metadata: json!({}) };
    let identity = json!({ "packageName": release.package(), "version": release.version() });
    release.properties.push(json!({ "type": "olm.package", "value": identity }));
    release
}

impl Release {
    fn package(&self) -> &'static str {
        self.name.split_once(".v").unwrap().0
    }

    fn version(&self) -> String {
        format!("{}.0.0", self.name.split_once(".v").unwrap().1)
    }

    /// Sets `replaces`, `skips` or `skipRange`.
    pub fn edge(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.entry[field] = value.into();
        self
    }

    pub fn property(mut self, type_: &str, value: Value) -> Self {
        self.properties.push(json!({ "type": type_, "value": value }));
        self
    }

    pub fn provides(self, kind: &str) -> Self {
        self.property("olm.gvk", json!({ "group": "example.com", "version": "v1", "kind": kind }))
    }

    pub fn requires(self, kind: &str) -> Self {
        self.property("olm.gvk.required", json!({ "group": "example.com", "version": "v1", "kind": kind }))
    }

    pub fn metadata(self, metadata: Value) -> Self {
        Self { metadata, ..self }
    }
}

impl Scene {
    pub fn new(releases: &[Release]) -> Self {
        let mut scene = Self { cache: Cache::default(), inputs: CatalogInputs::default(), server_version: "v1.34.1" };
        (scene.inputs.catalogs.global_namespace, scene.inputs.catalogs.is_listed) = ("olm".into(), true);
        let scene = scene.with(Kind::NAMESPACE.named("ns"), json!({}));
        scene.group("ns", json!({ "spec": { "targetNamespaces": ["ns"] } })).catalog("olm", releases)
    }

    pub fn with(mut self, key: Key, body: Value) -> Self {
        self.cache.insert(Object::at(key, body));
        self
    }

    pub fn group(self, namespace: &str, body: Value) -> Self {
        self.with(Kind::OPERATOR_GROUP.key(namespace, "group"), body)
    }

    /// The catalog `main` of a namespace. Each package has the one channel `stable`.
    pub fn catalog(mut self, namespace: &str, releases: &[Release]) -> Self {
        let (mut builder, mut channels) = (Builder::new(), BTreeMap::<_, Vec<_>>::new());
        for release in releases {
            let (package, name) = (release.package(), release.name);
            channels.entry(package).or_default().push(&release.entry);
            let Release { properties, .. } = release.clone().property("olm.csv.metadata", release.metadata.clone());
            let mut bundle = json!({ "schema": "olm.bundle", "package": package, "name": name, "image": "a.test/b:1" });
            bundle["properties"] = properties.into();
            builder.add(bundle, "");
        }
        for (name, entries) in channels {
            builder.add(json!({ "schema": "olm.package", "name": name, "defaultChannel": "stable" }), "");
            builder.add(json!({ "schema": "olm.channel", "package": name, "name": "stable", "entries": entries }), "");
        }
        let body = json!({ "metadata": { "generation": 4 }, "spec": { "sourceType": "grpc", "address": "a.test:1" } });
        let source = Object::at(Kind::CATALOG_SOURCE.key(namespace, "main"), body);
        let content = Some(Arc::new(builder.finish().catalog));
        let loaded =
            LoadedCatalog { content, state: LoadState::Ready, ..LoadedCatalog::loading(source.clone().into()) };
        self.inputs.catalogs.loaded_catalogs.insert(source.key.clone(), Arc::new(loaded));
        self.cache.insert(source);
        self
    }

    pub fn edit_catalog(mut self, namespace: &str, edit: impl FnOnce(&mut LoadedCatalog)) -> Self {
        let key = Kind::CATALOG_SOURCE.key(namespace, "main");
        edit(Arc::make_mut(self.inputs.catalogs.loaded_catalogs.get_mut(&key).unwrap()));
        self
    }

    /// A CSV that has Succeeded, and watches `targets`.
    pub fn running(self, namespace: &str, release: &Release, targets: &str) -> Self {
        let properties = json!({ "properties": release.properties }).to_string();
        let apis = release.properties.iter().filter(|property| property["type"] == "olm.gvk");
        let crd = |api: &Value| json!({ "name": "things.example.com", "version": "v1", "kind": api["value"]["kind"] });
        let owned: Vec<_> = apis.map(crd).collect();
        let body = json!({
            "metadata": { "annotations": { names::PROPERTIES: properties, names::TARGET_NAMESPACES: targets } },
            "spec": { "version": release.version(), "customresourcedefinitions": { "owned": owned } },
            "status": { "phase": "Succeeded" },
        });
        self.with(Kind::CSV.key(namespace, release.name), body)
    }

    /// A Subscription named as its package. `more` adds to its `metadata`, `spec` and `status`.
    pub fn subscribed(self, namespace: &str, package: &str, more: Value) -> Self {
        let mut body = json!({ "spec": { "name": package, "source": "main", "sourceNamespace": "olm" } });
        more.entries().for_each(|(part, fields)| body[part].extend(fields));
        self.with(Kind::SUBSCRIPTION.key(namespace, package), body)
    }

    pub fn plan(&self, task: &Task) -> Plan {
        let (mut answers, mut prior_results) = (Answers::new(), PriorResults::default());
        loop {
            let view = View::new(&self.cache, &answers);
            let work = crate::plan(task, &view, &self.inputs, &prior_results, Timestamp::UNIX_EPOCH);
            if let Some(request) = work.resolve_request {
                prior_results.solved = Some(request.solve());
            } else if view.finish().1.contains(&Question::ServerVersion) {
                answers.insert(Question::ServerVersion, self.server_version.into());
            } else {
                return work.plan;
            }
        }
    }

    pub fn plan_subscriptions(&self) -> Plan {
        self.plan(&Task::Subscriptions(Kind::NAMESPACE.named("ns")))
    }

    /// `installs [a.v1]`, and a line `Type=Status Reason: message` for each condition of each Subscription.
    pub fn summary(&self) -> String {
        let plan = self.plan_subscriptions();
        let csvs = plan.writes.iter().flat_map(|write| match &write.action {
            Action::Create(body) => body["spec"]["clusterServiceVersionNames"].texts().collect(),
            _ => Vec::new(),
        });
        let mut summary = format!("installs [{}]", csvs.collect::<Vec<_>>().join(" "));
        for status in statuses(&plan) {
            summary += &format!("\ninstalled={}", status["installedCSV"].text());
            for condition in status["conditions"].items() {
                let [type_, holds, reason, message] =
                    ["type", "status", "reason", "message"].map(|field| condition[field].text());
                summary += &format!("\n{type_}={holds} {reason}: {message}");
            }
        }
        summary
    }
}

pub fn statuses(plan: &Plan) -> Vec<Value> {
    let statuses = plan.status_writes.iter().filter_map(|write| match &write.action {
        Action::Status(status) => Some(status.clone()),
        _ => None,
    });
    statuses.collect()
}

/// Asserts that each summary holds the expected parts, which are separated by ` ... `.
#[track_caller]
pub fn shows(cases: &[(Scene, &str)]) {
    let summaries = cases.iter().map(|(scene, expected)| (scene.summary(), expected)).enumerate();
    let wrong = summaries.filter(|(_, (found, expected))| !expected.split(" ... ").all(|part| found.contains(part)));
    let wrong: Vec<_> = wrong.map(|(at, (found, expected))| format!("case {at}: {expected}\n{found}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
