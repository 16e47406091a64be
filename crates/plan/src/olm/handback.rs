//! Leaves a cluster in a state from which OLM can carry on.

use marline_model::json::Json;
use marline_model::typed::{ClientConfig, Csv, Deployment, InstallPlan, Secret, Service, Subscription};
use marline_model::{Action, ConditionType, Index, Kind, Object, Problem, Reason, View, Write, names, secret};
use marline_pki::Step;
use serde_json::{Value, json};

use crate::Lineage;

/// What [`plan`] needs to have been listed.
pub const KINDS: [Kind; 7] = [
    Kind::CSV,
    Kind::SUBSCRIPTION,
    Kind::INSTALL_PLAN,
    Kind::SERVICE,
    Kind::DEPLOYMENT,
    Kind::SECRET,
    Kind::API_SERVICE,
];

/// OLM keeps a condition that it does not know, for good.
const OWN_CONDITIONS: [ConditionType; 2] = [ConditionType::Ready, ConditionType::UpgradeWithheld];
const OF_A_PLAN: [ConditionType; 2] = [ConditionType::InstallPlanPending, ConditionType::InstallPlanFailed];
/// On the Subscription that an InstallPlan made for a dependency.
const GENERATED_BY: &str = "olm.generated-by";

pub struct Handback {
    /// What marline has begun, and OLM would not finish without failing requests.
    pub under_way: Vec<Problem>,
    /// To be made in this order, once marline has stopped. After any of them, a new plan has the rest.
    pub writes: Vec<Write>,
    /// Whether OLM's Deployments and its package server all exist.
    pub is_olm_installed: bool,
}

pub fn plan(olm_namespace: &str, view: &View) -> Handback {
    let mut under_way = Vec::new();
    for csv in view.list::<Csv>("") {
        let lineage = Lineage::of(csv, view);
        if lineage.members[0].key == csv.key {
            under_way.extend(change(&lineage).or_else(|| drain(&lineage, view)).or_else(|| rotation(&lineage, view)));
        }
    }
    let mut plans = view.list::<InstallPlan>("");
    plans.retain(|plan| !plan.is_complete() && lacks_manifests(plan));
    let running = plans.iter().filter(|plan| plan.is_approved() && plan.obstacle().is_none());
    under_way.extend(running.map(|plan| Problem::new(Reason::Installing, &plan.key, "is being carried out", "")));

    let mut writes: Vec<_> = view.list("").into_iter().filter_map(|found| subscription(found, &plans, view)).collect();
    writes.extend(plans.iter().filter_map(|plan| Write::delete(plan)));
    let api_services = view.by_index(Kind::API_SERVICE, Index::All);
    writes.extend(api_services.into_iter().filter(|live| is_marlines(live)).filter_map(Write::delete));

    let olm = super::deployments(olm_namespace, view);
    let start = |live: &&Deployment| Write::merge(live, json!({ "spec": { "replicas": 1 } })).about("replicas: 1");
    writes.extend(olm.iter().filter(|live| live.spec().replicas() == Some(0)).map(start));
    let has_package_server = view.get(&Kind::CSV.key(olm_namespace, super::PACKAGE_SERVER)).is_some();
    Handback { under_way, writes, is_olm_installed: olm.len() == super::DEPLOYMENTS.len() && has_package_server }
}

/// An upgrade, a rollback or an uninstall.
fn change(lineage: &Lineage) -> Option<Problem> {
    if let Some(csv) = lineage.members.iter().find(|csv| csv.is_deleting()) {
        return Some(Problem::new(Reason::Deleting, &csv.key, "is being removed", ""));
    }
    let [old, .., new] = lineage.members[..] else { return None };
    let fix = format!("if that is stuck, run marline rollback {} -n {}", new.name(), new.namespace());
    Some(Problem::new(Reason::BeingReplaced, &old.key, format!("is being replaced by {}", new.name()), fix))
}

/// OLM would have the Service select all pods at once, and stop the old ones while they are called.
fn drain(lineage: &Lineage, view: &View) -> Option<Problem> {
    let is_pinned = |live: &&Service| live.drain().is_some() || live.annotation(names::UNREGISTERED_SINCE).is_some();
    let is_held = |live: &&Deployment| live.is_held() || live.annotation(names::UNUSED_SINCE).is_some();
    let pinned = lineage.list(view).into_iter().find(is_pinned).map(|live| &live.key);
    let key = pinned.or_else(|| lineage.list(view).into_iter().find(is_held).map(|live| &live.key))?;
    Some(Problem::new(Reason::InstallWaiting, key, "is in a rollout", see_status(lineage)))
}

/// OLM puts one CA into each `caBundle`, and a pod may still serve a certificate of the other.
fn rotation(lineage: &Lineage, view: &View) -> Option<Problem> {
    lineage.list::<Secret>(view).into_iter().find_map(|live| {
        secret::rotation_step(&view.store(live)?, live.ca_hash(), None).filter(|step| *step != Step::Settled)?;
        Some(Problem::new(Reason::NeedsCertRotation, &live.key, "is in a rotation", see_status(lineage)))
    })
}

fn see_status(lineage: &Lineage) -> String {
    let csv = lineage.members[0];
    format!("if that is stuck, marline status {} -n {} says why", csv.name(), csv.namespace())
}

/// OLM applies the manifest of each step. Most are empty in an InstallPlan that marline has made or previewed.
fn lacks_manifests(plan: &InstallPlan) -> bool {
    let is_own = plan.annotations().entries().any(|(key, _)| key.starts_with("marline/"));
    is_own || plan.condition(ConditionType::Previewed).exists()
}

/// OLM takes over no APIService that lacks a CSV's labels.
fn is_marlines(api_service: &Object) -> bool {
    ClientConfig::of(&api_service["spec"]).service_namespace() == names::SYSTEM_NAMESPACE
        && api_service.labelled_owner().is_none()
}

/// `deleted` are the InstallPlans that go. The approval is written first, since the status is what shows the need.
fn subscription(live: &Subscription, deleted: &[&InstallPlan], view: &View) -> Option<Write> {
    let is_its_plan =
        |plan: &&&InstallPlan| plan.namespace() == live.namespace() && live.install_plan_name() == Some(plan.name());
    let plan = deleted.iter().find(is_its_plan);
    let status = status(live, plan.is_some());
    let status = (status != *live.status()).then_some(Action::Status(status));

    // OLM knows no version range, and no upgrade that waits because it would lose data or was rolled back. One Manual
    // Subscription holds its whole namespace there.
    let is_held = || view.list(live.namespace()).into_iter().any(Subscription::is_manual);
    let waits = plan.is_some_and(|plan| !plan.is_approved()) && !is_held();
    if !live.is_manual() && (waits || live.annotation(names::VERSION_RANGE).is_some()) {
        let manual = Write::merge(live, json!({ "spec": { "installPlanApproval": "Manual" } }));
        return Some(Write { then: status, ..manual.about("installPlanApproval: Manual") });
    }
    status.map(|status| Write::to(live, status))
}

fn status(live: &Subscription, loses_plan: bool) -> Value {
    let mut status = live.status().clone();
    let is_stale = |condition: &Value| {
        let mut stale = OWN_CONDITIONS.iter().chain(OF_A_PLAN.iter().filter(|_| loses_plan));
        stale.any(|type_| condition["type"] == type_.as_ref())
    };
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.retain(|condition| !is_stale(condition));
    }
    if !loses_plan {
        return status;
    }
    // OLM makes a new InstallPlan only when `currentCSV` changes.
    let mut dropped = vec!["state", "currentCSV"];
    // Without a reference, OLM would go back to the InstallPlan that generated the Subscription.
    if live.annotation(GENERATED_BY).is_none() {
        dropped.extend(["installPlanRef", "installplan"]);
    }
    dropped.into_iter().for_each(|field| drop(status.remove(field)));
    if let Some(installed) = live.installed_csv() {
        status.extend(&json!({ "state": Subscription::AT_LATEST, "currentCSV": installed }));
    }
    status
}
