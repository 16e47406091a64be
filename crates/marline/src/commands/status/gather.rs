//! The reads. What the caller may not read is noted, and left out.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;
use marline_client::Api;
use marline_model::typed::{Csv, Deployment, OperatorGroup, Pod};
use marline_model::{Clock, Key, Kind, View, names, text};
use marline_plan::{dependencies, pods};

use super::diagnosis::{Case, cause};
use super::operator::{Operator, declared_deployments, pods_of};
use crate::cluster::{self, explain};
use crate::commands::doctor;
use crate::inspect::{Controller, Observed, Read};

/// The Subscriptions and CSVs of a namespace, or of all.
pub async fn operators(api: &Api, namespace: &str) -> Result<Observed> {
    let mut observed = Observed::at(Timestamp::now());
    observed.read(api, [Read::all(Kind::SUBSCRIPTION, namespace), Read::csvs(namespace)]).await.map_err(explain)?;
    ensure!(
        observed.sees(Kind::CSV, namespace),
        "you may not list {}; name a namespace in which you may with -n",
        text::listing(observed.unseen()),
    );
    Ok(observed)
}

/// The lists that show which operators are well.
pub fn overview(namespace: &str) -> [Read; 2] {
    [Read::matching(Kind::DEPLOYMENT, namespace, cluster::managed()), Read::all(Kind::OPERATOR_GROUP, namespace)]
}

/// Enough to find the cause of each operator's trouble, apart from its webhooks. Only one that the lists show to have a
/// trouble costs requests of its own.
pub async fn for_all(api: &Api, observed: &mut Observed, namespace: &str) -> Result<()> {
    observed.read(api, overview(namespace)).await?;
    let global = if namespace.is_empty() { "" } else { names::CATALOG_NAMESPACE };
    observed.read_if_allowed(api, [namespace, global].map(|place| Read::all(Kind::CATALOG_SOURCE, place))).await?;
    let catalogs: Vec<_> = Operator::within(observed, namespace).iter().filter_map(Operator::catalog).collect();
    observed.read(api, catalogs.into_iter().map(Read::Get)).await?;
    surroundings(api, observed, namespace).await?;

    let has_trouble = |operator: &&Operator| {
        cause(&Case { operator, observed, controller: &Controller::Running, checks: &[] }).is_some()
    };
    let reads: Vec<_> = Operator::within(observed, namespace).iter().filter(has_trouble).flat_map(parts).collect();
    observed.read(api, reads).await?;
    mounts(api, observed).await
}

/// All about the one operator that `head` stands for.
pub async fn for_one(api: &Api, observed: &mut Observed, head: &Key) -> Result<()> {
    let namespace = &head.namespace;
    let mut reads = vec![Read::all(Kind::OPERATOR_GROUP, namespace)];
    let operator = Operator::with_head(head, observed)?;
    let csvs = &operator.lineage.members;
    let webhooks = Kind::ADMISSION.into_iter().filter(|_| csvs.iter().any(|csv| csv.webhooks().len() > 0));
    let apis = csvs.iter().any(|csv| csv.owned_api_services().len() > 0).then_some(Kind::API_SERVICE);
    let registrations: Vec<_> = webhooks.chain(apis).map(|kind| Read::all(kind, "")).collect();
    reads.extend((!registrations.is_empty()).then(|| Read::certificates(namespace)));
    reads.extend(registrations.into_iter().chain(parts(&operator)));

    observed.read(api, reads).await?;
    surroundings(api, observed, namespace).await?;
    doctor::read_backends(api, observed, namespace).await?;
    mounts(api, observed).await
}

/// What an operator's Subscription and CSVs point to.
fn parts(operator: &Operator) -> Vec<Read> {
    let csvs = &operator.lineage.members;
    let deployments = csvs.iter().flat_map(|csv| declared_deployments(csv));
    let keys = operator.catalog().into_iter().chain(operator.plan()).chain(operator.crds()).chain(deployments);
    keys.map(Read::Get).chain((!csvs.is_empty()).then(|| Read::all(Kind::POD, operator.namespace()))).collect()
}

/// What operators may depend on outside their namespace, each only if one does.
async fn surroundings(api: &Api, observed: &mut Observed, namespace: &str) -> Result<()> {
    if selects_namespaces(observed, namespace) && !observed.objects::<Csv>(namespace).is_empty() {
        observed.read(api, [Read::all(Kind::NAMESPACE, "")]).await?;
    }
    for read in [Read::csvs(""), Read::all(Kind::CRD, "")] {
        let is_in_need = |csv: &Csv| !dependencies::unprovided(csv, &observed.view()).is_empty();
        if observed.objects(namespace).into_iter().any(is_in_need) {
            observed.read_if_allowed(api, [read]).await?;
        }
    }
    Ok(())
}

pub fn selects_namespaces(observed: &Observed, namespace: &str) -> bool {
    observed.objects(namespace).into_iter().any(OperatorGroup::has_selector)
}

/// Whether what each waiting pod mounts exists.
async fn mounts(api: &Api, observed: &mut Observed) -> Result<()> {
    let with_pods = |live: &Deployment| {
        let waiting: Vec<Pod> = pods_of(live, observed).into_iter().filter(|pod| pod.is_starting()).cloned().collect();
        (!waiting.is_empty()).then(|| (live.clone(), waiting))
    };
    let waiting: Vec<_> = observed.objects("").into_iter().filter_map(with_pods).collect();
    if waiting.is_empty() {
        return Ok(());
    }
    let clock = Clock::at(api.now().await);
    let explain_pods = |view: &View| {
        for (deployment, own) in &waiting {
            pods::problem(deployment, &Vec::from_iter(own), view, &clock);
        }
    };
    Ok(observed.ask(api, explain_pods).await?)
}
