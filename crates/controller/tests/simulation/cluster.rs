//! An API server in memory, with a clock that moves only when told to.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_client::Answer;
use marline_client::watch::Source;
use marline_model::json::{self, Json};
use marline_model::typed::CrdSpec;
use marline_model::{Action, DryRun, Key, Kind, Object, Question, Served, Version, names};
use marline_pki::store::CERTIFICATE;
use serde_json::{Value, json};

use crate::deployments::makes_the_same_pods;
use crate::fields::Owners;
use crate::kubernetes::{certificate_secret, listens};
use crate::mounts::Mounts;
use crate::releases::NAMESPACE;

/// The time that a kubelet or an API server may take to see a change: all that marline allows it.
pub const SETTLE: SignedDuration = SignedDuration::from_secs(30);
pub const ORPHAN_FINALIZER: &str = "orphan";

/// Marks what is a user's, and none of marline's business.
pub const USERS_LABEL: &str = "example.com/of-a-user";
const TEMPLATE: Kind =
    Kind { name: "Template", api_version: "sample.example.com/v1", plural: "templates", namespaced: true };

#[derive(Clone)]
struct Stored {
    object: Rc<Object>,
    owners: Rc<Owners>,
    life: Life,
}

/// By the steady clock.
#[derive(Clone, Copy)]
pub struct Life {
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub ready: Option<Timestamp>,
    /// When its annotations last changed, which has a kubelet refresh a pod's volumes.
    pub annotated: Timestamp,
}

/// Clones share their objects, so that keeping the cluster after each write costs little.
#[derive(Clone)]
pub struct Cluster {
    /// The wall clock.
    pub now: Timestamp,
    set_back: SignedDuration,
    objects: BTreeMap<Key, Stored>,
    pub revision: u128,
    pub creations: u64,
    pub mounts: Mounts,
    /// What a watch has yet to report.
    pub changed: BTreeSet<Key>,
}

pub fn users_objects() -> [Key; 2] {
    [TEMPLATE, Kind::CONFIG_MAP].map(|kind| kind.key(NAMESPACE, "web"))
}

impl Cluster {
    pub fn new() -> Self {
        let mut cluster = Self {
            now: "2027-01-01T00:00:00Z".parse().unwrap(),
            objects: BTreeMap::new(),
            revision: 0,
            creations: 0,
            mounts: Mounts::default(),
            set_back: SignedDuration::ZERO,
            changed: BTreeSet::new(),
        };
        for namespace in ["default", names::SYSTEM_NAMESPACE] {
            cluster.put(Object::at(Kind::NAMESPACE.named(namespace), json!({})));
        }
        for key in users_objects() {
            // The second label lets marline's watches see it.
            let labels = json!({ USERS_LABEL: "true", names::MANAGED: "true" });
            cluster.put(Object::at(key, json!({ "metadata": { "labels": labels } })));
        }
        cluster
    }

    /// A clock that never goes back. Pods, watches and the spread of a change go by it.
    pub fn steady(&self) -> Timestamp {
        self.now + self.set_back
    }

    pub fn set_clock_back(&mut self, by: SignedDuration) {
        self.now -= by;
        self.set_back += by;
    }

    /// What the wall clock shows when the steady one shows `steady`.
    pub fn on_the_wall(&self, steady: Timestamp) -> Timestamp {
        steady - self.set_back
    }

    pub fn life(&self, object: &Object) -> Life {
        self.objects[&object.key].life
    }

    pub fn share(&self, key: &Key) -> Option<Rc<Object>> {
        self.objects.get(key).map(|stored| stored.object.clone())
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key).map(|stored| &*stored.object)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(|stored| &*stored.object)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from_first = self.objects.range(kind.named("")..);
        from_first.take_while(move |(key, _)| key.kind.name == kind.name).map(|(_, stored)| &*stored.object)
    }

    /// As the controller's watch would list them.
    pub fn list_watched(&self, kind: Kind) -> Vec<Object> {
        self.all(kind).filter(|live| is_watched(live)).cloned().map(Object::trimmed).collect()
    }

    pub fn answer(&self, question: &Question) -> Answer {
        Answer::Value(match question {
            Question::ServerVersion => "v1.34.0".into(),
            Question::Identity => names::account_user(names::SYSTEM_NAMESPACE, names::MANAGER).into(),
            Question::Serves(..) | Question::HasNoObjects(_) | Question::Lacks(_) => false.into(),
            Question::Exists(key) => self.get(key).is_some().into(),
            Question::Whole(key) => self.get(key).map(with_managers).unwrap_or_default(),
            Question::List(kind, namespace) => {
                self.all(*kind).filter(|live| live.namespace() == namespace).map(|live| live.value.clone()).collect()
            }
            // The model has no schemas.
            Question::Impact(_) => json!(marline_compat::Impact::default()),
            Question::Handshake(asked) => json!(match self.get(&asked.pod) {
                Some(pod) if listens(pod, self) =>
                    Served::Certificate(self.mounts.loadable(pod, self)[0].certificate()),
                Some(_) => Served::Refused,
                None => Served::Unknown,
            }),
            Question::TemplateAfter(asked) => self.template_after(asked).unwrap_or_default(),
            Question::Confirm(key) => {
                return self.get(key).map_or(Answer::Absent, |live| Answer::Objects(vec![live.clone().trimmed()]));
            }
            Question::ConfirmPods(_) => return Answer::Objects(self.list_watched(Kind::POD)),
        })
    }

    fn template_after(&self, DryRun { key, body, .. }: &DryRun) -> Option<Value> {
        let Stored { object: live, owners, .. } = self.objects.get(key)?;
        let mut after = live.value.clone();
        Owners::clone(owners).apply(names::MANAGER, &mut after, &serde_json::from_str(body).unwrap());
        let (before, after) = (&live["spec"]["template"], &after["spec"]["template"]);
        Some(if makes_the_same_pods(before, after) { before } else { after }.clone())
    }

    /// One request. An error is the server's refusal.
    pub fn send(
        &mut self,
        manager: &'static str,
        key: &Key,
        seen: Option<&Version>,
        action: &Action,
    ) -> Result<(), String> {
        let (live, owners) = self.objects.get(key).map(|stored| (stored.object.clone(), stored.owners.clone())).unzip();
        let version = live.as_deref().map(Version::of);
        if version.as_ref() != seen {
            return Err(format!("{key} is at {version:?}, but the write was planned against {seen:?}"));
        }
        let before = live.as_ref().map_or(&Value::Null, |live| &live.value);
        let (mut after, mut owners) = (before.clone(), owners.unwrap_or_default());
        match action {
            Action::Apply(body) => Rc::make_mut(&mut owners).apply(manager, &mut after, body),
            Action::Create(body) | Action::Replace(body) => after = body.clone(),
            Action::Merge(patch) => json_patch::merge(&mut after, patch),
            Action::Patch(operations) => {
                let patch: json_patch::Patch = serde_json::from_value(json!(operations)).unwrap();
                json_patch::patch(&mut after, &patch).map_err(|error| format!("cannot patch {key}: {error}"))?;
            }
            Action::Status(status) => after["status"] = status.clone(),
            Action::Migrate => after["status"]["storedVersions"] = json!([]),
            Action::MergeManagers => Rc::make_mut(&mut owners).merge(manager),
            Action::Delete => after["metadata"]["deletionTimestamp"] = json::time(self.now),
            Action::Orphan => {
                after["metadata"]["deletionTimestamp"] = json::time(self.now);
                after["metadata"]["finalizers"].list().push(ORPHAN_FINALIZER.into());
            }
        }
        if matches!(action, Action::Create(_) | Action::Replace(_) | Action::Merge(_) | Action::Patch(_)) {
            after["status"] = before["status"].clone();
            Rc::make_mut(&mut owners).update(manager, before, &after);
        }
        if key.kind == Kind::DEPLOYMENT && live.is_some() && after["spec"]["selector"] != before["spec"]["selector"] {
            return Err(format!("the selector of {key} is immutable"));
        }
        self.store(Object::at(key.clone(), after), owners);
        Ok(())
    }

    /// A write by one of Kubernetes' own controllers.
    pub fn put(&mut self, object: Object) {
        let owners = self.objects.get(&object.key).map(|stored| stored.owners.clone());
        self.store(object, owners.unwrap_or_default());
    }

    /// An object as another cluster had it, with `manager` owning every field.
    pub fn import(&mut self, manager: &'static str, object: Object) {
        let mut owners = Owners::default();
        owners.update(manager, &Value::Null, &object);
        self.store(object, owners.into());
    }

    pub fn remove(&mut self, key: &Key) {
        self.revision += 1;
        self.objects.remove(key);
        self.changed.insert(key.clone());
    }

    /// Equal for clusters that differ only in resource versions, and in times that are written but never read.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.now, &self.mounts).hash(&mut hasher);
        for (key, Stored { object, owners, .. }) in &self.objects {
            let mut value = object.value.clone();
            value["metadata"].remove("resourceVersion");
            if !matches!(key.kind, Kind::CSV | Kind::POD) {
                value["metadata"].remove("creationTimestamp");
            }
            if matches!(
                key.kind,
                Kind::CSV
                    | Kind::COPIED_CSV
                    | Kind::OPERATOR
                    | Kind::SUBSCRIPTION
                    | Kind::INSTALL_PLAN
                    | Kind::CATALOG_SOURCE
            ) {
                value["status"].keep(&["phase", "reason", "message"]);
            }
            (value, owners).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn store(&mut self, mut object: Object, owners: Rc<Owners>) {
        // A pod stays until its kubelet has stopped it.
        if object.is_deleting() && object["metadata"]["finalizers"].is_zero() && object.key.kind != Kind::POD {
            return self.remove(&object.key);
        }
        let live = self.share(&object.key);
        let before = live.as_ref().map_or(&Value::Null, |live| &live.value);
        self.set_metadata(&mut object, before);
        if object.key.kind == Kind::CRD {
            establish(&mut object.value);
        }
        if object.key.kind == Kind::SECRET && object["data"][CERTIFICATE] != before["data"][CERTIFICATE] {
            let is_in_use = self.all(Kind::POD).any(|pod| certificate_secret(pod) == object.key);
            self.mounts.deliver(&object, is_in_use, self.steady());
        }
        let mut life = live
            .as_ref()
            .map_or(Life { created: self.steady(), deleted: None, ready: None, annotated: self.steady() }, |live| {
                self.life(live)
            });
        life.deleted = life.deleted.or(object.is_deleting().then(|| self.steady()));
        life.ready = life.ready.or(object.holds("Ready").then(|| self.steady()));
        if object.annotations() != &before["metadata"]["annotations"] {
            life.annotated = self.steady();
        }
        object.managers.unmerged = owners.is_unmerged();
        object.managers.has_status = !object["status"].is_null();
        self.changed.insert(object.key.clone());
        self.objects.insert(object.key.clone(), Stored { object: object.into(), owners, life });
    }

    fn set_metadata(&mut self, object: &mut Object, before: &Value) {
        self.revision += 1;
        let old = &before["metadata"];
        let is_new_generation = before.is_null()
            || object["spec"] != before["spec"]
            || object.key.kind == Kind::DEPLOYMENT && object["metadata"]["annotations"] != old["annotations"];
        let metadata = &mut object.value["metadata"];
        metadata["resourceVersion"] = self.revision.to_string().into();
        metadata["generation"] = (old["generation"].number() + i64::from(is_new_generation)).into();
        if !before.is_null() {
            metadata["uid"] = old["uid"].clone();
            metadata["creationTimestamp"] = old["creationTimestamp"].clone();
        } else if metadata["uid"].is_null() {
            self.creations += 1;
            metadata["uid"] = format!("00000000-0000-0000-0000-{:012}", self.creations).into();
            metadata["creationTimestamp"] = json::time(self.now);
        }
    }
}

/// Whether it has the label that the controller's watch of its kind selects by, if there is one.
pub fn is_watched(object: &Object) -> bool {
    let selector = Source::of(object.key.kind).labels;
    selector.split_once('=').is_none_or(|(label, value)| object.label(label) == Some(value))
}

/// With as much of `managedFields` as planners read.
fn with_managers(live: &Object) -> Value {
    let mut whole = live.value.clone();
    if live.managers.unmerged {
        whole["metadata"]["managedFields"] = json!([{ "manager": names::MANAGER, "operation": "Update" }]);
    }
    whole
}

fn establish(crd: &mut Value) {
    let storage = json!(CrdSpec::of(&crd["spec"]).storage_version());
    let status = &mut crd["status"];
    status["conditions"] =
        json!([{ "type": "NamesAccepted", "status": "True" }, { "type": "Established", "status": "True" }]);
    if !status["storedVersions"].items().contains(&storage) {
        status["storedVersions"].list().push(storage);
    }
}
