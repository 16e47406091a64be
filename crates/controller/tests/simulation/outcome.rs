//! The state in which a cluster must come to rest.

use std::collections::{BTreeMap, BTreeSet};

use marline_model::json::Json;
use marline_model::{Key, Kind, Object, names};
use marline_pki::store::{HASH_ANNOTATION, RELOADED};
use serde_json::{Value, json};

use crate::cluster::{Cluster, USERS_LABEL};
use crate::releases::{NAMESPACE, Sample};
use crate::simulation::Simulation;
use crate::{Checked, ensure};

pub enum Outcome {
    /// The cluster cannot be told from one that never had another release: nothing is missing, and nothing is left.
    Succeeded { csv: String, objects: BTreeMap<Key, Value> },
    /// The new CSV says that it failed, and all that the old one declares is served.
    Stalled { serving: String, failed: String },
    /// The operator is gone, and its users' objects stay readable.
    Uninstalled,
    /// The very same objects are there as before, pods included. Only marline's namespace gains some.
    Adopted { csv: String, uids: BTreeSet<String> },
}

impl Outcome {
    pub fn like(release: &Sample, cluster: &Cluster) -> Self {
        Self::Succeeded { csv: release.name().into(), objects: outlines(cluster) }
    }

    pub fn adopted_in_place(csv: &str, cluster: &Cluster) -> Self {
        Self::Adopted { csv: csv.into(), uids: uids(cluster) }
    }

    /// What the serving release declares is promised from here on.
    pub fn check(&self, Simulation { cluster, promises, .. }: &mut Simulation) -> Checked {
        match self {
            Self::Succeeded { csv, objects } => {
                check_alone_and_succeeded(csv, cluster)?;
                let found = outlines(cluster);
                // A rollback leaves a CRD as it is once it has begun to store a new version.
                let is_ahead = |key: &Key| {
                    let mut stored =
                        cluster.get(key).into_iter().flat_map(|crd| crd["status"]["storedVersions"].texts());
                    stored.any(|version| objects[key]["spec"]["versions"].find("name", version).is_null())
                };
                // Users' roles for that version are the CRD's, and stay with it.
                let is_of_such_a_crd = |key: &Key| {
                    let crd = Kind::CRD.named(found[key]["owners"][0].text());
                    key.kind == Kind::CLUSTER_ROLE && is_ahead(&crd)
                };
                let added = found.keys().filter(|key| !objects.contains_key(key) && !is_of_such_a_crd(key));
                for key in objects.keys().filter(|key| !is_ahead(key)).chain(added) {
                    let [found, wanted] = [&found, objects].map(|all| all.get(key).unwrap_or(&Value::Null));
                    ensure!(
                        found == wanted,
                        "{key} is not as after a fresh install: {}",
                        json_patch::diff(wanted, found)
                    );
                }
                promises.require_all_of(csv);
            }
            Self::Stalled { serving, failed } => {
                let status = cluster.get(&Kind::CSV.key(NAMESPACE, failed)).map(|csv| &csv["status"]);
                ensure!(
                    status.is_some_and(|status| status["phase"] == "Failed"),
                    "{failed} has not failed: {status:?}"
                );
                promises.require_all_of(serving);
            }
            Self::Uninstalled => check_uninstalled(cluster)?,
            Self::Adopted { csv, uids: before } => {
                check_alone_and_succeeded(csv, cluster)?;
                let changed = before ^ &uids(cluster);
                ensure!(changed.is_empty(), "objects came or went: {changed:#?}");
                ensure!(cluster.all(Kind::RECORD).count() == 1, "{csv} should have one release record");
            }
        }
        promises.check(cluster)
    }
}

fn check_alone_and_succeeded(name: &str, cluster: &Cluster) -> Checked {
    let phases: Vec<_> = cluster.all(Kind::CSV).map(|csv| (csv.name(), csv["status"]["phase"].text())).collect();
    ensure!(phases == [(name, "Succeeded")], "{name} should have succeeded alone, but there are {phases:?}");
    Ok(())
}

fn check_uninstalled(cluster: &Cluster) -> Checked {
    let stays = |object: &&Object| {
        matches!(
            object.key.kind,
            Kind::CATALOG_SOURCE | Kind::CRD | Kind::NAMESPACE | Kind::OPERATOR | Kind::OPERATOR_GROUP
        ) || object.label(USERS_LABEL).is_some()
            || object.labelled_owner().is_some_and(|owner| owner.kind == Kind::OPERATOR_GROUP)
            || object.owner_references().iter().any(|owner| owner["kind"] == Kind::CRD.name)
    };
    let left: Vec<_> = cluster.objects().filter(|object| !stays(object)).collect();
    ensure!(left.is_empty(), "the uninstall left {left:?}");
    // Objects that are stored in several versions need the conversion, so it stays.
    for crd in cluster.all(Kind::CRD).filter(|crd| crd["status"]["storedVersions"].items().len() == 1) {
        ensure!(crd["spec"]["conversion"]["strategy"] != "Webhook", "the uninstall left the conversion of {}", crd.key);
        let unconverted = |version: &&Value| version["served"] == true && version["storage"] != true;
        let served = crd["spec"]["versions"].items().iter().find(unconverted).map(|version| &version["name"]);
        ensure!(served.is_none(), "without conversion the storage version alone can be served, not {served:?}");
    }
    Ok(())
}

fn uids(cluster: &Cluster) -> BTreeSet<String> {
    let objects = cluster.objects().filter(|object| object.key.namespace != names::SYSTEM_NAMESPACE);
    objects.map(|object| format!("{} ({})", object.key, object.uid())).collect()
}

/// Each object, without what depends on how it came about. Pods show in their Deployment's status.
fn outlines(cluster: &Cluster) -> BTreeMap<Key, Value> {
    let is_a_deployments = |object: &Object| {
        object.key.kind == Kind::REPLICA_SET && object.controller().is_some() && object.labelled_owner().is_none()
    };
    let objects = cluster
        .objects()
        .filter(|object| !matches!(object.key.kind, Kind::POD | Kind::INSTALL_PLAN) && !is_a_deployments(object));
    objects
        .map(|object| match object.label(names::WEBHOOK_NAME) {
            // A configuration keeps its first name when its Deployment gets another.
            Some(webhook) => (object.key.kind.named(webhook), outline(object)),
            None => (object.key.clone(), outline(object)),
        })
        .collect()
}

fn outline(object: &Object) -> Value {
    let owners: Vec<_> = object.owner_references().iter().map(|owner| &owner["name"]).collect();
    let mut outline = json!({ "labels": object.labels(), "owners": owners });
    if matches!(object.key.kind, Kind::CSV | Kind::COPIED_CSV) {
        return outline;
    }
    let annotations = object["metadata"]["annotations"].entries().map(|(key, _)| key);
    outline["annotations"] = annotations
        .filter(|key| !key.contains("/installed-alongside-") && ![names::RECONNECTED, RELOADED].contains(key))
        .collect();
    let content = object.entries().filter(|(field, _)| !["metadata", "status"].contains(field));
    content.for_each(|(field, value)| outline[field] = value.clone());
    match object.key.kind {
        Kind::DEPLOYMENT => {
            outline["spec"]["template"]["metadata"]["annotations"].remove(HASH_ANNOTATION);
            outline["pods"] =
                json!(["replicas", "updatedReplicas", "readyReplicas"].map(|count| &object["status"][count]));
        }
        Kind::SECRET => outline["data"] = object["data"].entries().map(|(key, _)| key).collect(),
        Kind::RECORD => {
            let content = marline_model::secret::decode(&object["data"]["release.json"]);
            outline["data"] = serde_json::from_slice(&content).unwrap();
            outline["data"].keep(&["package", "version", "adopted", "grants", "objects", "access", "config"]);
        }
        Kind::CRD => count_authorities(&mut outline["spec"]["conversion"]["webhook"]),
        Kind::MUTATING | Kind::VALIDATING => outline["webhooks"].list().iter_mut().for_each(count_authorities),
        _ => {}
    }
    outline
}

fn count_authorities(webhook: &mut Value) {
    let bundle = &mut webhook["clientConfig"]["caBundle"];
    *bundle = marline_pki::Authority::parse_bundle(&marline_model::secret::decode(bundle)).len().into();
}
