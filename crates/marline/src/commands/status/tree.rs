//! An operator's objects, each with its health.

use marline_model::text::{self, printable};
use marline_model::typed::{
    CatalogSource, Csv, Deployment, InstallPlan, InstallPlanPhase, OperatorGroup, Pod, Service, Subscription, Typed,
};
use marline_model::{ConditionType, Key, Kind, Object, Phase};
use marline_plan::pods::Fault;
use serde::Serialize;

use super::diagnosis::{Case, catalog_state, csv_health, group_fault, is_scaled_down};
use super::operator::{declared_deployments, pods_of};
use crate::inspect::{Health, Observed};

#[derive(Serialize)]
pub struct Node {
    kind: &'static str,
    namespace: Option<String>,
    name: String,
    health: Health,
    state: String,
    children: Vec<Node>,
}

impl Node {
    fn new(key: &Key, health: Health, state: impl Into<String>) -> Self {
        let namespace = key.kind.namespaced.then(|| key.namespace.clone());
        Self { kind: key.kind.name, namespace, name: key.name.clone(), health, state: state.into(), children: vec![] }
    }

    /// The node of an object that should exist.
    fn at<T: Typed>(key: &Key, observed: &Observed, absence: Health, describe: impl FnOnce(&T) -> Self) -> Self {
        match observed.find(key) {
            Some(object) => describe(object),
            None if observed.lacks(key) => Self::new(key, absence, "does not exist"),
            None => Self::new(key, Health::Unknown, "may not be read"),
        }
    }

    pub fn draw(&self) -> String {
        let mut text = String::new();
        self.draw_into(&mut text, "", "", None);
        text
    }

    fn draw_into(&self, text: &mut String, branch: &str, below: &str, home: Option<&String>) {
        let foreign = self.namespace.as_ref().filter(|namespace| Some(*namespace) != home);
        let namespace = foreign.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let line = printable(&format!("{} {namespace}{}: {}", self.kind, self.name, self.state));
        text.push_str(&format!("{} {branch}{line}\n", self.health.mark()));
        for (index, child) in self.children.iter().enumerate() {
            let (fork, stem) = if index + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let home = home.or(self.namespace.as_ref());
            child.draw_into(text, &format!("{below}{fork}"), &format!("{below}{stem}"), home);
        }
    }
}

pub fn grow(case: &Case) -> Node {
    let Case { operator, observed, .. } = *case;
    let mut csvs: Vec<Node> = operator.lineage.members.iter().map(|found| csv(found, case)).collect();
    let groups = groups(case);
    let Some(subscription) = operator.subscription else {
        let mut root = csvs.remove(0);
        root.children.splice(..0, groups);
        root.children.extend(csvs);
        return root;
    };

    let mut root = self::subscription(subscription);
    root.children.extend(operator.catalog().map(|key| Node::at(&key, observed, Health::Fault, catalog)));
    root.children.extend(groups);
    // Old InstallPlans are deleted, so one that is gone matters only while its CSV is awaited.
    let absence = if operator.awaited().is_some() { Health::Waiting } else { Health::Ok };
    root.children.extend(operator.plan().map(|key| Node::at(&key, observed, absence, plan)));
    root.children.extend(csvs);
    let awaited = operator.awaited().map(|name| Kind::CSV.key(operator.namespace(), name));
    root.children.extend(awaited.map(|key| Node::new(&key, Health::Waiting, "not created yet")));
    root
}

fn or<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.is_empty() { otherwise } else { text }
}

fn subscription(found: &Subscription) -> Node {
    let failures =
        [ConditionType::ResolutionFailed, ConditionType::BundleUnpackFailed, ConditionType::InstallPlanFailed];
    let failure = failures.iter().find(|type_| found.holds(type_)).map(AsRef::as_ref);
    let (state, ready) = (found.state(), found.condition(ConditionType::Ready));
    let health = match failure {
        Some(_) => Health::Fault,
        // OLM sets no Ready condition.
        None if ready.is_true() || !ready.exists() && state == Subscription::AT_LATEST => Health::Ok,
        None => Health::Waiting,
    };
    let state = failure.unwrap_or(or(state, or(ready.reason(), "no status")));
    let (package, channel) = (found.package(), found.channel().unwrap_or("(default)"));
    Node::new(&found.key, health, format!("{state}, package {package}, channel {channel}"))
}

fn catalog(found: &CatalogSource) -> Node {
    let (health, state) = catalog_state(found);
    Node::new(&found.key, health, or(state, "no status"))
}

fn plan(found: &InstallPlan) -> Node {
    let health = match found.phase() {
        Some(InstallPlanPhase::Complete) => Health::Ok,
        Some(InstallPlanPhase::Failed) => Health::Fault,
        Some(InstallPlanPhase::RequiresApproval) => Health::Warning,
        Some(InstallPlanPhase::Installing) | None => Health::Waiting,
    };
    Node::new(&found.key, health, or(found.phase_text(), "no status"))
}

fn groups(case: &Case) -> Vec<Node> {
    let groups = case.observed.objects::<OperatorGroup>(case.operator.namespace());
    let health = if group_fault(case).is_some() { Health::Fault } else { Health::Ok };
    let describe = |group: &&OperatorGroup| {
        let state = match (group.lists_targets(), group.has_selector()) {
            (true, _) => format!("targets {}", text::listing(group.target_namespaces())),
            (false, true) => "targets namespaces by label".to_owned(),
            (false, false) => "targets all namespaces".to_owned(),
        };
        Node::new(&group.key, health, state)
    };
    groups.iter().map(describe).collect()
}

fn csv(found: &Csv, case: &Case) -> Node {
    let Case { operator, observed, checks, .. } = *case;
    let (phase, reason) = (found.phase_text(), found.reason_text());
    let state = if phase.is_empty() { "no status".into() } else { format!("{phase} ({reason})") };
    let health = csv_health(found);
    let mut node = Node::new(&found.key, health, state);

    let is_newest = operator.newest().is_some_and(|newest| newest.key == found.key);
    if is_newest {
        let missing = operator.crds().into_iter().filter(|key| observed.lacks(key));
        node.children.extend(missing.map(|key| Node::new(&key, Health::Fault, "does not exist")));
    }
    // In an upgrade, a Deployment is shown under the CSV that its owner labels name.
    for key in declared_deployments(found) {
        let owner =
            observed.get(&key).and_then(Object::labelled_owner).filter(|owner| operator.lineage.contains(owner));
        if owner.map_or(is_newest, |owner| owner == found.key) {
            let absence = if found.is_in(Phase::Succeeded) { Health::Fault } else { Health::Waiting };
            node.children.push(Node::at(&key, observed, absence, |live| deployment(found, live, observed)));
        }
    }
    node.children.extend(checks.iter().filter(|check| check.operator.as_deref() == Some(found.name())).map(|check| {
        let faults = check.problems.iter().map(|problem| problem.reason.clone());
        let state = faults.chain([check.summary()]).collect::<Vec<_>>().join(", ");
        Node { kind: check.kind, namespace: None, name: check.title(), health: check.health, state, children: vec![] }
    }));
    node
}

fn deployment(csv: &Csv, live: &Deployment, observed: &Observed) -> Node {
    let (ready, wanted) = (live.ready_replicas(), live.spec().replicas().unwrap_or_default());
    let children: Vec<_> = pods_of(live, observed).into_iter().map(pod).collect();
    let service = live.template().service().map(|name| Kind::SERVICE.key(live.namespace(), name));
    let step = service.and_then(|key| observed.find::<Service>(&key)?.drain()).map(|drain| drain.step);
    let health = match () {
        () if live.replica_failure().is_some() || children.iter().any(|pod| pod.health == Health::Fault) => {
            Health::Fault
        }
        () if is_scaled_down(csv, live) => Health::Fault,
        () if ready < wanted || step.is_some() => Health::Waiting,
        () => Health::Ok,
    };
    let drain =
        step.map(|step| format!("; its drain is at {step}, and waits for {}", step.waits_for())).unwrap_or_default();
    Node { children, ..Node::new(&live.key, health, format!("{ready} of {wanted} ready{drain}")) }
}

fn pod(live: &Pod) -> Node {
    let (health, state) = match Fault::of(live) {
        _ if live.is_deleting() => (Health::Waiting, "terminating".into()),
        _ if live.is_ready() => (Health::Ok, "ready".into()),
        Some(fault) => (Health::Fault, fault.detail),
        None => (Health::Waiting, format!("{}, not ready", live.phase())),
    };
    Node::new(&live.key, health, state)
}
