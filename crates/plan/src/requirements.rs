//! What must exist before a CSV is installed: a Kubernetes version, CRDs, APIs, ServiceAccounts and their permissions.

use std::collections::BTreeMap;

use bundle_schema::api::{CrdDescription, DependentStatus, RequirementStatus};
use bundle_schema::{Version, parse_version};
use marline_model::json::Json;
use marline_model::typed::Crd;
use marline_model::{Index, Kind, Problem, Question, Reason, View, text};
use marline_render::{Release, apis, permissions};
use serde_json::{Value, json};

use crate::rbac::Allowed;

const PRESENT: &str = "Present";
const NOT_PRESENT: &str = "NotPresent";
const NOT_SATISFIED: &str = "PresentNotSatisfied";

#[derive(Default)]
pub struct Requirements {
    pub entries: Vec<RequirementStatus>,
    pub unmet: Vec<Problem>,
    /// What is missing may come with no watch event.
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
        found.unmet.push(unmet(format!("{key}, which the OperatorGroup writes as,"), "does not exist", "create it"));
    }
    found
}

/// Whether the cluster has an API. Discovery is asked only for what is not a CRD.
pub fn serves(group: &str, version: &str, kind: &str, view: &View) -> bool {
    let crds = view.select::<Crd>(Index::ApiGroup(group.into()));
    if let Some(crd) = crds.iter().find(|crd| crd.kind_name() == kind) {
        return crd.established().is_true() && has_version(crd, version);
    }
    let api_version = if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") };
    let question = Question::Serves(api_version, kind.into());
    *view.ask(question.clone()) == true || *view.ask_afresh(question) == true
}

/// A vendor's suffix to the server's version does not count, and a version that cannot be read rules nothing out.
pub fn meets_min_kube_version(server: &str, minimum: &str) -> bool {
    match (parse_version(server), parse_version(minimum)) {
        (Ok(server), Ok(minimum)) => Version::new(server.major, server.minor, server.patch) >= minimum,
        _ => true,
    }
}

/// A version that an uninstall switched off comes back with its owner.
fn has_version(crd: &Crd, version: &str) -> bool {
    crd.spec().serves(version) || crd.is_switched_off(version)
}

fn unmet(object: impl ToString, cause: impl Into<String>, fix: &str) -> Problem {
    Problem::new(Reason::RequirementsNotMet, object, cause, fix)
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
    fn met(&mut self, entry: RequirementStatus, message: String) {
        self.entries.push(RequirementStatus { status: PRESENT.into(), message, ..entry });
    }

    fn not_met(&mut self, entry: RequirementStatus, status: &str, problem: Problem) {
        self.entries.push(RequirementStatus { status: status.into(), message: problem.to_string(), ..entry });
        self.unmet.push(problem);
    }

    fn server_version(&mut self, release: &Release, view: &View) {
        let minimum = &release.csv.spec.min_kube_version;
        let is_enough = |server: &Value| meets_min_kube_version(server.text(), minimum);
        let entry = entry(Kind::CSV, release.name());
        if is_enough(view.ask(Question::ServerVersion)) || is_enough(view.ask_afresh(Question::ServerVersion)) {
            return self.met(entry, format!("the server meets minKubeVersion {minimum}"));
        }
        self.needs_polling = true;
        let server = view.ask(Question::ServerVersion).text();
        self.not_met(
            entry,
            NOT_SATISFIED,
            unmet("minKubeVersion", format!("is {minimum} and the server is {server}"), "upgrade Kubernetes"),
        );
    }

    fn crd(&mut self, wanted: &CrdDescription, view: &View) {
        let CrdDescription { name, version, .. } = wanted;
        let entry = entry(Kind::CRD, name);
        let object = format!("CRD {name}");
        let Some(crd) = view.find::<Crd>(&Kind::CRD.named(name)) else {
            return self.not_met(entry, NOT_PRESENT, unmet(object, "is not present", "install it"));
        };
        if !has_version(crd, version) {
            return self.not_met(
                entry,
                NOT_PRESENT,
                unmet(object, format!("does not serve version {version}"), "install a CRD that does"),
            );
        }
        // A placeholder caBundle keeps a CRD from being established, and replacing it is part of the install.
        let awaits_certificate = crd.established().reason() == "InvalidCABundle";
        let decisive = if crd.names_accepted().is_true() { crd.established() } else { crd.names_accepted() };
        if !crd.names_accepted().is_true() || !decisive.is_true() && !awaits_certificate {
            return self.not_met(
                entry,
                "PresentNotAvailable",
                unmet(object, format!("is not established: {}", decisive.message()), "see its status"),
            );
        }
        self.met(RequirementStatus { uuid: crd.uid().into(), ..entry }, "CRD is present".into());
    }

    fn api(&mut self, entry: RequirementStatus, is_served: bool, kind: &str) {
        self.needs_polling |= !is_served;
        let api = format!("{kind} of {}", entry.name.trim_end_matches('.'));
        if is_served {
            self.met(entry, format!("the cluster serves {api}"));
        } else {
            self.not_met(
                entry,
                NOT_PRESENT,
                unmet("the cluster", format!("does not serve {api}"), "install what provides it"),
            );
        }
    }

    fn account(&mut self, release: &Release, account: &str, view: &View) {
        let key = Kind::SERVICE_ACCOUNT.key(release.namespace(), account);
        let mut entry = entry(Kind::SERVICE_ACCOUNT, account);
        if view.get(&key).is_none() {
            return self.not_met(entry, NOT_PRESENT, unmet(key, "does not exist", "create it, or run marline install"));
        }

        let grants = Allowed::of(release.namespace(), account, view);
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
            return self.met(entry, String::new());
        }
        self.not_met(
            entry,
            NOT_SATISFIED,
            unmet(key, format!("lacks {}", text::listing(missing)), "grant that, or run marline install"),
        );
    }
}
