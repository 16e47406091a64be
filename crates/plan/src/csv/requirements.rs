//! What must exist before a CSV is installed: a Kubernetes version, CRDs, APIs, accounts and their rights.

use marline_model::text;
use std::collections::BTreeMap;

use bundle_schema::api::{CrdDescription, DependentStatus, RequirementStatus};
use bundle_schema::{Version, parse_version};
use serde_json::{Value, json};

use super::grants::Grants;
use crate::json::Json;
use crate::model::{Index, Kind, Object, Question, View};
use crate::names;
use crate::render::{Release, apis, permissions};

const PRESENT: &str = "Present";
const NOT_PRESENT: &str = "NotPresent";
const NOT_SATISFIED: &str = "PresentNotSatisfied";

#[derive(Default)]
pub struct Requirements {
    pub entries: Vec<RequirementStatus>,
    /// A sentence for each entry that is not met.
    pub unmet: Vec<String>,
    pub needs_polling: bool,
}

pub fn check(release: &Release, view: &View) -> Requirements {
    let spec = &release.csv.spec;
    let mut found = Requirements::default();
    if !spec.min_kube_version.is_empty() {
        found.server_version(release, view);
    }
    let crds = spec.customresourcedefinitions.required.iter().chain(&spec.customresourcedefinitions.owned);
    for crd in crds.map(|crd| (&crd.name, crd)).collect::<BTreeMap<_, _>>().into_values() {
        found.crd(crd, view);
    }
    for api in &spec.apiservicedefinitions.required {
        let key = apis::api_service_key(api);
        let is_down = view.get(&key).is_some_and(|live| !live.holds("Available"));
        let is_served = !is_down && serves(&api.group, &api.version, &api.kind, view);
        found.api(entry(Kind::API_SERVICE, &key.name), is_served, &api.kind);
    }
    for api in &spec.apiservicedefinitions.owned {
        let entry = entry(Kind::API_SERVICE, &apis::api_service_key(api).name);
        found.entries.push(RequirementStatus { status: "DeploymentFound".into(), ..entry });
    }
    for api in &spec.native_apis {
        let (group, version, kind) = (api.group.clone(), api.version.clone(), api.kind.clone());
        let entry =
            RequirementStatus { name: format!("{version}.{group}"), group, version, kind, ..Default::default() };
        found.api(entry, serves(&api.group, &api.version, &api.kind, view), &api.kind);
    }
    for account in permissions::accounts(&release.csv) {
        found.account(release, account, view);
    }
    let writer = release.membership.account.as_ref().map(|name| Kind::SERVICE_ACCOUNT.key(release.namespace(), name));
    if let Some(key) = writer.filter(|key| view.get(key).is_none()) {
        found.unmet.push(format!("{key}, which the OperatorGroup writes as, does not exist; create it"));
    }
    found
}

/// Whether the cluster has an API. Discovery is asked only for what is not a CRD.
pub fn serves(group: &str, version: &str, kind: &str, view: &View) -> bool {
    let crds = view.by_index(Kind::CRD, Index::ApiGroup(group.into()));
    if let Some(crd) = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == kind) {
        return crd.holds("Established") && has_version(crd, version);
    }
    let api_version = if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") };
    let question = Question::Serves(api_version, kind.into());
    *view.ask(question.clone()) == true || *view.ask_afresh(question) == true
}

/// A version that an uninstall switched off comes back with its owner.
fn has_version(crd: &Object, version: &str) -> bool {
    marline_compat::is_served(&crd["spec"], version)
        || crd.annotation(names::UNSERVED_VERSIONS).is_some_and(|off| off.split(',').any(|name| name == version))
}

fn entry(kind: Kind, name: &str) -> RequirementStatus {
    let version = kind.version().into();
    RequirementStatus {
        group: kind.group().into(),
        version,
        kind: kind.name.into(),
        name: name.into(),
        ..Default::default()
    }
}

impl Requirements {
    fn add(&mut self, entry: RequirementStatus, status: &str, message: String) {
        if status != PRESENT {
            self.unmet.push(message.clone());
        }
        self.entries.push(RequirementStatus { status: status.into(), message, ..entry });
    }

    fn server_version(&mut self, release: &Release, view: &View) {
        let minimum = &release.csv.spec.min_kube_version;
        let is_enough = |server: &Value| match (parse_version(server.text()), parse_version(minimum)) {
            (Ok(server), Ok(minimum)) => Version::new(server.major, server.minor, server.patch) >= minimum,
            _ => true,
        };
        let entry = entry(Kind::CSV, release.name());
        if is_enough(view.ask(Question::ServerVersion)) || is_enough(view.ask_afresh(Question::ServerVersion)) {
            return self.add(entry, PRESENT, format!("the server meets minKubeVersion {minimum}"));
        }
        self.needs_polling = true;
        let server = view.ask(Question::ServerVersion).text();
        self.add(
            entry,
            NOT_SATISFIED,
            format!("minKubeVersion is {minimum} and the server is {server}; upgrade Kubernetes"),
        );
    }

    fn crd(&mut self, wanted: &CrdDescription, view: &View) {
        let CrdDescription { name, version, .. } = wanted;
        let entry = entry(Kind::CRD, name);
        let Some(crd) = view.get(&Kind::CRD.named(name)) else {
            return self.add(entry, NOT_PRESENT, format!("CRD {name} is not present; install it"));
        };
        if !has_version(crd, version) {
            return self.add(
                entry,
                NOT_PRESENT,
                format!("CRD {name} does not serve version {version}; install a CRD that does"),
            );
        }
        // A placeholder caBundle keeps a CRD from being established, and replacing it is part of the install.
        let awaits_certificate = crd.condition("Established")["reason"] == "InvalidCABundle";
        if !crd.holds("NamesAccepted") || !crd.holds("Established") && !awaits_certificate {
            let why =
                crd.condition(if crd.holds("NamesAccepted") { "Established" } else { "NamesAccepted" })["message"]
                    .text();
            return self.add(
                entry,
                "PresentNotAvailable",
                format!("CRD {name} is not established: {why}; see its status"),
            );
        }
        self.add(RequirementStatus { uuid: crd.uid().into(), ..entry }, PRESENT, "CRD is present".into());
    }

    fn api(&mut self, entry: RequirementStatus, is_served: bool, kind: &str) {
        self.needs_polling |= !is_served;
        let api = format!("{kind} of {}", entry.name.trim_end_matches('.'));
        if is_served {
            self.add(entry, PRESENT, format!("the cluster serves {api}"));
        } else {
            self.add(entry, NOT_PRESENT, format!("the cluster does not serve {api}; install what provides it"));
        }
    }

    fn account(&mut self, release: &Release, account: &str, view: &View) {
        let key = Kind::SERVICE_ACCOUNT.key(release.namespace(), account);
        let mut entry = entry(Kind::SERVICE_ACCOUNT, account);
        if view.get(&key).is_none() {
            return self.add(entry, NOT_PRESENT, format!("{key} does not exist; create it, or run marline install"));
        }

        let grants = Grants::of(release.namespace(), account, view);
        let install = &release.csv.spec.install.spec;
        let mut missing = Vec::new();
        for (scope, namespace, list) in
            [("namespaced", release.namespace(), &install.permissions), ("cluster", "", &install.cluster_permissions)]
        {
            for rule in list
                .iter()
                .filter(|permission| permissions::grantee(permission) == account)
                .flat_map(|permission| &permission.rules)
            {
                let message = format!("{scope} rule:{}", json!(rule));
                let is_granted = grants.cover(rule, namespace);
                missing.extend((!is_granted).then(|| message.clone()));
                entry.dependents.push(DependentStatus {
                    group: Kind::ROLE.group().into(),
                    version: "v1".into(),
                    kind: "PolicyRule".into(),
                    status: if is_granted { "Satisfied" } else { "NotSatisfied" }.into(),
                    message,
                    ..Default::default()
                });
            }
        }
        if missing.is_empty() {
            return self.add(entry, PRESENT, String::new());
        }
        self.add(
            entry,
            NOT_SATISFIED,
            format!("{key} lacks {}; grant that, or run marline install", text::listing(missing)),
        );
    }
}
