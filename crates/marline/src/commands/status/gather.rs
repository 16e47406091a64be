//! The reads. What the caller may not read is noted, and left out.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::core::params::ListParams;
use marline_client::{Api, olm};
use marline_model::typed::{Deployment, OperatorGroup, Pod};
use marline_model::{Clock, Key, Kind, View, names, text};
use marline_plan::pods;

use super::controller::Controller;
use super::operator::{Operator, declared_deployments};
use crate::cluster::{self, explain};
use crate::commands::doctor;
use crate::inspect::Observed;

/// The Subscriptions and CSVs of a namespace, or of all.
pub async fn operators(api: &Api, namespace: &str) -> Result<Observed> {
    let mut observed = Observed::at(Timestamp::now());
    observed.list(api, Kind::SUBSCRIPTION, namespace, ListParams::default()).await.map_err(explain)?;
    observed.list_csvs(api, namespace).await.map_err(explain)?;
    ensure!(
        observed.sees(Kind::CSV, namespace),
        "you may not list {}; name a namespace in which you may with -n",
        text::listing(observed.unseen()),
    );
    Ok(observed)
}

pub async fn for_table(api: &Api, observed: &mut Observed, namespace: &str) -> Result<Controller> {
    let operators = Operator::all(observed);
    let pending = operators.iter().filter(|operator| operator.awaited().is_some());
    let plans: Vec<Key> = pending.filter_map(Operator::plan).collect();
    for plan in &plans {
        observed.read(api, plan).await?;
    }
    certificates(api, observed, namespace).await?;
    Ok(controller(api, observed).await)
}

/// What one operator's Subscription and CSVs point to.
pub struct Wanted {
    namespace: String,
    objects: Vec<Key>,
    has_csv: bool,
    /// The kinds of registration that it declares.
    registrations: Vec<Kind>,
}

impl Wanted {
    pub fn by(operator: &Operator) -> Self {
        let csvs = &operator.lineage.members;
        let mut objects: Vec<Key> = operator.catalog().into_iter().chain(operator.plan()).collect();
        objects.extend(operator.crds());
        objects.extend(csvs.iter().flat_map(|csv| declared_deployments(csv)));
        let mut registrations = Vec::new();
        if csvs.iter().any(|csv| csv.webhooks().len() > 0) {
            registrations.extend(Kind::ADMISSION);
        }
        if csvs.iter().any(|csv| csv.owned_api_services().len() > 0) {
            registrations.push(Kind::API_SERVICE);
        }
        Self { namespace: operator.namespace().into(), objects, has_csv: !csvs.is_empty(), registrations }
    }
}

pub async fn for_detail(api: &Api, observed: &mut Observed, wanted: &Wanted) -> Result<Controller> {
    let namespace = &wanted.namespace;
    observed.list(api, Kind::OPERATOR_GROUP, namespace, ListParams::default()).await?;
    for key in &wanted.objects {
        observed.read(api, key).await?;
    }
    if wanted.has_csv {
        if selects_namespaces(observed, namespace) {
            observed.list(api, Kind::NAMESPACE, "", ListParams::default()).await?;
        }
        observed.list(api, Kind::POD, namespace, ListParams::default()).await?;
        if !wanted.registrations.is_empty() {
            certificates(api, observed, namespace).await?;
        }
        for kind in &wanted.registrations {
            observed.list(api, *kind, "", ListParams::default()).await?;
        }
        doctor::read_backends(api, observed, namespace).await?;
    }
    let controller = controller(api, observed).await;
    // Whether what a waiting pod mounts exists.
    let (now, pods) = (observed.now, observed.objects::<Pod>(namespace).into_iter().cloned().collect::<Vec<_>>());
    let explain_pods = |view: &View| {
        for deployment in view.list::<Deployment>(namespace) {
            let own: Vec<_> = pods.iter().filter(|pod| deployment.has_pod(pod)).collect();
            pods::problem(deployment, &own, view, &Clock::at(now));
        }
    };
    observed.ask(api, explain_pods).await?;
    Ok(controller)
}

pub fn selects_namespaces(observed: &Observed, namespace: &str) -> bool {
    observed.objects(namespace).into_iter().any(OperatorGroup::has_selector)
}

async fn certificates(api: &Api, observed: &mut Observed, namespace: &str) -> Result<()> {
    Ok(observed.list(api, Kind::SECRET, namespace, cluster::certificate_secrets()).await?)
}

/// Few users may read these, and the rest of the answer does not depend on them.
async fn controller(api: &Api, observed: &mut Observed) -> Controller {
    observed.finish(api).await;
    let lease = api.get(&Kind::LEASE.key(names::SYSTEM_NAMESPACE, names::MANAGER)).await.unwrap_or_default();
    match Controller::holding(lease.as_ref(), observed.now) {
        Controller::Running => Controller::Running,
        _ if !olm::running(api).await.unwrap_or_default().is_empty() => Controller::Olm,
        other => other,
    }
}
