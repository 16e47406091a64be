//! The floor, a baseline for marline's install time: how long a plain client needs to write the same objects.
//!
//! The audit log names the objects that marline wrote, and they are read back from its cluster. On a new cluster with
//! the same prerequisites and no controller, the client creates each of them once in its final form, CSVs included,
//! patches once each prerequisite that marline changed, and writes once each status that marline wrote. It writes no
//! Events, makes no certificates and reads nothing, and its requests are made up beforehand. It is the administrator,
//! whom the API server neither queues nor audits.
//!
//! One operator's writes follow one another, owners first, and several operators are written at a time. The clock
//! stops when the last write is answered: the client does not wait for rollouts, as marline must.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::CONTENT_TYPE;
use kube::Client;
use serde_json::{Value, json};

use super::fleet;
use super::progress::{Progress, Status};
use super::results::Floor;
use super::stage::Stage;
use crate::{Cluster, Kind, Request, kind};

/// Identifies an object: the cluster-wide URL path of its kind, its namespace (empty if cluster-scoped), and its name.
type Key = (String, String, String);
type Inventory = BTreeMap<Key, Value>;

/// The objects that marline wrote to a cluster, in their final state.
pub struct WrittenObjects {
    kinds: BTreeMap<String, Kind>,
    /// Every object of those kinds.
    objects: Inventory,
    /// The objects to write: the CSVs first, then the others in the order of marline's first write to each.
    written: Vec<Key>,
    statuses: Vec<Key>,
}

struct Write {
    method: Method,
    url: String,
    body: String,
    /// The UID that the object had in marline's cluster, if a later write refers to it.
    old_uid: Option<String>,
}

impl WrittenObjects {
    pub async fn read(cluster: &Cluster, requests: &[Request]) -> Result<Self> {
        // Always read these kinds, even if marline did not write them, because other objects refer to their UIDs.
        let mut kinds: BTreeMap<_, _> =
            [kind::CSV, kind::CRD, kind::OPERATOR_GROUP].map(|kind| (kind.url_path(None), kind)).into();
        let mut writes = Vec::new();
        let changes = requests.iter().filter(|request| request.is_write() && request.code < 300);
        for request in changes.filter(|request| request.resource != "events") {
            let kind = kind_of(request).with_context(|| format!("cannot tell the kind of {request:?}"))?;
            let namespace = if request.resource == "namespaces" { "" } else { &request.namespace };
            writes.push(((kind.url_path(None), namespace.to_owned(), request.name.clone()), &request.subresource));
            kinds.insert(kind.url_path(None), kind);
        }
        let objects = inventory(cluster, &kinds).await?;
        let csvs = objects.keys().filter(|key| key.0 == kind::CSV.url_path(None));
        let written = distinct(csvs.chain(writes.iter().map(|(key, _)| key)), &objects);
        let statuses = distinct(writes.iter().filter(|(_, part)| *part == "status").map(|(key, _)| key), &objects);
        Ok(Self { kinds, objects, written, statuses })
    }

    /// Writes the same objects to a new cluster and times that. Fails unless they end up equal to marline's.
    pub async fn write_again(&self, mut stage: Stage, deployments: usize, concurrency: usize) -> Result<Floor> {
        stage.controller.kill();
        let (cluster, client) = (&stage.cluster, stage.cluster.client());
        let chains = self.chains(&inventory(cluster, &self.kinds).await?)?;
        let writes = chains.iter().map(Vec::len).sum();

        let started = Instant::now();
        let work = stream::iter(chains).map(|chain| send(client, chain)).buffer_unordered(concurrency).try_collect();
        let (seconds, others_cpu) = stage.time(work).await?;
        Progress::watch(cluster, kind::DEPLOYMENT, None, Status::is_rolled_out).await?.reaches(deployments).await?;
        let seconds_until_rolled_out = started.elapsed().as_secs_f64();

        let live = inventory(cluster, &self.kinds).await?;
        let uids = self.new_uids(&live);
        for key in &self.written {
            let (ours, marlines) = (live.get(key).with_context(|| format!("{key:?} is missing"))?, &self.objects[key]);
            let whole = |object: &Value| {
                json!([content(object), self.statuses.contains(key).then_some(&object["status"])]).to_string()
            };
            let (ours, marlines) = (whole(ours), renew(whole(marlines), &uids, key));
            ensure!(parse(&ours)? == parse(&marlines)?, "the floor wrote\n{ours}\nand marline\n{marlines}");
        }
        Ok(Floor { seconds, seconds_until_rolled_out, concurrency, objects: self.written.len(), writes, others_cpu })
    }

    /// The writes of each operator, for a cluster that holds `existing`.
    fn chains(&self, existing: &Inventory) -> Result<Vec<Vec<Write>>> {
        let uids = self.new_uids(existing);
        let mut chains = BTreeMap::<_, Vec<Write>>::new();
        let url = |(kind, namespace, _): &Key| self.kinds[kind].url_path(Some(&**namespace).filter(|n| !n.is_empty()));
        for key in &self.written {
            let (object, url) = (&self.objects[key], url(key));
            let body = renew(content(object).to_string(), &uids, key);
            let write = match existing.get(key) {
                None => Write { method: Method::POST, url, body, old_uid: Some(uid(object).to_owned()) },
                Some(old) if content(old) == parse(&body)? => continue,
                Some(_) => Write { method: Method::PATCH, url: format!("{url}/{}", key.2), body, old_uid: None },
            };
            chains.entry(operator_of(key)).or_default().push(write);
        }
        for key in &self.statuses {
            let body = renew(json!({ "status": self.objects[key]["status"] }).to_string(), &uids, key);
            let url = format!("{}/{}/status", url(key), key.2);
            chains.entry(operator_of(key)).or_default().push(Write { method: Method::PATCH, url, body, old_uid: None });
        }
        for chain in chains.values_mut() {
            let bodies: String = chain.iter().map(|write| write.body.as_str()).collect();
            chain.iter_mut().for_each(|write| drop(write.old_uid.take_if(|uid| !bodies.contains(uid.as_str()))));
        }
        Ok(chains.into_values().collect())
    }

    /// By operator: the UID of each of its objects in marline's cluster, and in this one.
    fn new_uids<'a>(&'a self, live: &'a Inventory) -> Uids<'a> {
        let mut uids = Uids::new();
        for (key, old) in &self.objects {
            uids.entry(operator_of(key)).or_default().extend(live.get(key).map(|new| (uid(old), uid(new))));
        }
        uids
    }
}

type Uids<'a> = HashMap<&'a str, Vec<(&'a str, &'a str)>>;

fn renew(text: String, uids: &Uids, key: &Key) -> String {
    uids.get(operator_of(key)).into_iter().flatten().fold(text, |text, (old, new)| text.replace(old, new))
}

async fn send(client: &Client, chain: Vec<Write>) -> Result<()> {
    let mut uids: Vec<(String, String)> = Vec::new();
    for Write { method, url, body, old_uid } in chain {
        let body = uids.iter().fold(body, |body, (old, new)| body.replace(old, new));
        let format = if method == Method::POST { "application/json" } else { "application/merge-patch+json" };
        let request = http::Request::builder().method(method).uri(&url).header(CONTENT_TYPE, format);
        let answer = client.request_text(request.body(body.into_bytes())?).await;
        let answer = answer.with_context(|| format!("cannot write to {url}"))?;
        if let Some(old) = old_uid {
            uids.push((old, uid(&parse(&answer)?).to_owned()));
        }
    }
    Ok(())
}

/// An object without its status, and without what the control plane fills in.
fn content(object: &Value) -> Value {
    let mut object = object.clone();
    let is_aggregated = object.get("aggregationRule").is_some();
    let mut remove = |parent: &str, fields: &[&str]| {
        if let Some(parent) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
            parent.retain(|field, _| !fields.contains(&field.as_str()));
        }
    };
    remove("", if is_aggregated { &["rules"] } else { &["status"] });
    remove("/metadata", &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"]);
    remove("/metadata/annotations", &["deployment.kubernetes.io/revision"]);
    remove("/spec", &["clusterIP", "clusterIPs"]);
    object
}

async fn inventory(cluster: &Cluster, kinds: &BTreeMap<String, Kind>) -> Result<Inventory> {
    let mut objects = Inventory::new();
    for (path, kind) in kinds {
        for object in cluster.all(kind.clone()).list().await? {
            let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]).to_owned());
            objects.insert((path.clone(), namespace, name), object);
        }
    }
    Ok(objects)
}

/// The first mention of each key, if its object still exists.
fn distinct<'a>(keys: impl Iterator<Item = &'a Key>, objects: &Inventory) -> Vec<Key> {
    let mut seen = std::collections::HashSet::new();
    keys.filter(|key| objects.contains_key(*key) && seen.insert(*key)).cloned().collect()
}

fn kind_of(request: &Request) -> Option<Kind> {
    let api_version = match request.uri.split('/').collect::<Vec<_>>()[..] {
        ["", "api", version, ..] => version.to_owned(),
        ["", "apis", group, version, ..] => format!("{group}/{version}"),
        _ => return None,
    };
    Some(Kind::new(&api_version, &request.resource))
}

fn operator_of((_, namespace, name): &Key) -> &str {
    fleet::operator_in(namespace).or_else(|| fleet::operator_in(name)).unwrap_or_default()
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn parse(text: &str) -> Result<Value> {
    Ok(serde_json::from_str(text)?)
}
