//! What must hold at every moment. It is worked out from the CSVs and the cluster, with no help from the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use marline_plan::json::Json;
use marline_plan::model::{Kind, Object};
use marline_plan::{names, secret};
use serde_json::Value;

use crate::cluster::Cluster;
use crate::kubernetes::{certificate_secret, is_ready};
use crate::{Checked, ensure};

/// Something that users' requests rely on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    /// A conversion goes by the name of its CRD.
    Webhook {
        type_: String,
        name: String,
        path: String,
    },
    Version {
        crd: String,
        version: String,
    },
}

impl Feature {
    fn webhook(type_: &str, name: &str, path: &Value) -> Self {
        Self::Webhook { type_: type_.into(), name: name.into(), path: path.text().into() }
    }

    fn version(crd: &str, version: &Value) -> Self {
        Self::Version { crd: crd.into(), version: version.text().into() }
    }
}

struct Declaration {
    /// Each with its entry in the CSV.
    features: BTreeMap<Feature, Value>,
    install: Value,
}

#[derive(Clone, Default)]
pub struct Promises {
    releases: BTreeMap<String, Rc<Declaration>>,
    /// What every release that may be running declares. `None` until a first install has finished.
    required: Option<BTreeSet<Feature>>,
}

impl Promises {
    /// A release may start, so only what it declares too stays promised.
    pub fn admit(&mut self, csv: &Value) {
        let spec = &csv["spec"];
        let mut features = BTreeMap::new();
        for webhook in spec["webhookdefinitions"].items() {
            let name = webhook["conversionCRDs"][0].as_str().unwrap_or(webhook["generateName"].text());
            features.insert(Feature::webhook(webhook["type"].text(), name, &webhook["webhookPath"]), webhook.clone());
        }
        for crd in spec["customresourcedefinitions"]["owned"].items() {
            features.insert(Feature::version(crd["name"].text(), &crd["version"]), crd.clone());
        }
        self.required.iter_mut().for_each(|required| required.retain(|feature| features.contains_key(feature)));
        let declaration = Declaration { features, install: spec["install"]["spec"].clone() };
        self.releases.insert(csv["metadata"]["name"].text().into(), declaration.into());
    }

    pub fn require_all_of(&mut self, release: &str) {
        self.required = Some(self.releases[release].features.keys().cloned().collect());
    }

    /// Nothing has to stay registered, but what is registered has to work.
    pub fn require_nothing(&mut self) {
        self.required = Some(BTreeSet::new());
    }

    pub fn check(&self, cluster: &Cluster) -> Checked {
        let Some(required) = &self.required else { return Ok(()) };
        let mut live = BTreeSet::new();
        for (webhook, config) in registrations(cluster) {
            self.check_answered(&webhook, config, cluster).map_err(|why| format!("{webhook:?} is live, but {why}"))?;
            ensure!(live.insert(webhook.clone()), "{webhook:?} is registered twice");
        }
        for crd in cluster.all(Kind::CRD) {
            let versions = &crd["spec"]["versions"];
            for stored in crd["status"]["storedVersions"].texts() {
                ensure!(!versions.find("name", stored).is_null(), "{} has lost its stored version {stored}", crd.key);
            }
            let served = versions.items().iter().filter(|version| version["served"] == true);
            live.extend(served.map(|version| Feature::version(crd.name(), &version["name"])));
        }
        let gone = required - &live;
        ensure!(gone.is_empty(), "requests rely on what is gone: {gone:?}");
        let mut running = cluster.all(Kind::POD).filter(|pod| pod["status"]["phase"] == "Running");
        running.try_for_each(|pod| self.check_access(pod, cluster))
    }

    fn check_answered(&self, webhook: &Feature, config: &Value, cluster: &Cluster) -> Checked {
        let reference = &config["service"];
        let key = Kind::SERVICE.key(reference["namespace"].text(), reference["name"].text());
        let spec = &cluster.get(&key).ok_or_else(|| format!("{key} does not exist"))?["spec"];
        let port = spec["ports"].items().iter().find(|port| port["port"] == reference["port"]);
        let port = port.ok_or_else(|| format!("{key} has no port {}", reference["port"]))?;
        let is_selected = |pod: &&Object| !spec["selector"].is_zero() && pod.labels().includes(&spec["selector"]);
        let pods: Vec<_> = cluster.all(Kind::POD).filter(is_selected).filter(|pod| pod.holds("Ready")).collect();
        ensure!(pods.iter().any(|pod| is_ready(pod)), "{key} selects no ready pod");

        let bundle = String::from_utf8(secret::decode(&config["caBundle"])).unwrap();
        // A terminating pod still answers on the connections that it has.
        for pod in pods {
            let declared = self.release_of(pod).features.get(webhook);
            let is_served = declared.is_some_and(|declared| declared["targetPort"] == port["targetPort"]);
            ensure!(is_served || pod.is_deleting(), "{key} selects {}, which does not serve it", pod.key);
            let authorities = cluster.authorities_served_by(pod, &certificate_secret(pod));
            let is_trusted = !authorities.is_empty() && authorities.iter().all(|pem| bundle.contains(pem));
            ensure!(is_trusted, "its caBundle lacks the CA of a certificate that {} may serve", pod.key);
        }
        Ok(())
    }

    fn check_access(&self, pod: &Object, cluster: &Cluster) -> Checked {
        let account = Kind::SERVICE_ACCOUNT.key(pod.namespace(), pod["spec"]["serviceAccountName"].text());
        ensure!(cluster.get(&account).is_some(), "{} runs without {account}", pod.key);
        let scopes = [
            ("permissions", Kind::ROLE_BINDING, Kind::ROLE),
            ("clusterPermissions", Kind::CLUSTER_ROLE_BINDING, Kind::CLUSTER_ROLE),
        ];
        for (list, binding_kind, role_kind) in scopes {
            let granted: Vec<&Value> = cluster
                .all(binding_kind)
                .filter(|binding| binding["subjects"][0]["name"] == account.name)
                .filter_map(|binding| {
                    cluster.get(&role_kind.key(binding.namespace(), binding["roleRef"]["name"].text()))
                })
                .flat_map(|role| role["rules"].items())
                .collect();
            for rule in self.release_of(pod).install[list].find("serviceAccountName", &account.name)["rules"].items() {
                ensure!(granted.contains(&rule), "{} runs without the right to {rule}", pod.key);
            }
        }
        Ok(())
    }

    fn release_of(&self, pod: &Object) -> &Declaration {
        &self.releases[pod["spec"]["containers"][0]["env"].find("name", names::CONDITION_VARIABLE)["value"].text()]
    }
}

/// Every webhook that the API server calls, with its `clientConfig`.
fn registrations(cluster: &Cluster) -> Vec<(Feature, &Value)> {
    let mut found = Vec::new();
    for (kind, type_) in
        [(Kind::MUTATING, "MutatingAdmissionWebhook"), (Kind::VALIDATING, "ValidatingAdmissionWebhook")]
    {
        let webhooks = cluster.all(kind).flat_map(|configuration| configuration["webhooks"].items());
        found.extend(webhooks.map(|webhook| (type_, webhook["name"].text(), &webhook["clientConfig"])));
    }
    for crd in cluster.all(Kind::CRD).filter(|crd| crd["spec"]["conversion"]["strategy"] == "Webhook") {
        found.push(("ConversionWebhook", crd.name(), &crd["spec"]["conversion"]["webhook"]["clientConfig"]));
    }
    let found = found.into_iter();
    found.map(|(type_, name, config)| (Feature::webhook(type_, name, &config["service"]["path"]), config)).collect()
}
