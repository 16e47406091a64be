//! What is left of OLM after a takeover, and can go.
//!
//! OLM's manifests also hold the CRDs and the namespaces `olm` and `operators`, and with those every operator would go.

use std::collections::BTreeSet;

use marline_model::json::Json;
use marline_model::typed::{Binding, CatalogSource, Deployment, Pod};
use marline_model::{Index, Kind, Object, Problem, Question, Reason, View, Write};

/// What [`plan`] needs to have been listed.
pub const KINDS: [Kind; 3] = [Kind::CATALOG_SOURCE, Kind::CLUSTER_ROLE_BINDING, Kind::ROLE_BINDING];

pub(super) const JOB: Kind = Kind { name: "Job", api_version: "batch/v1", plural: "jobs", namespaced: true };
const ACCOUNT: &str = "olm-operator-serviceaccount";
const ROLE: &str = "system:controller:operator-lifecycle-manager";

/// The deletions, or why it is too early for them.
pub fn plan(namespace: &str, view: &View) -> Result<Vec<Write>, Problem> {
    let deployments = super::deployments(namespace, view);
    let has_pods = |live: &&&Deployment| live.spec().replicas() != Some(0) || live.replicas() > 0;
    if let Some(live) = deployments.iter().find(has_pods) {
        let fix = format!("take over first: kubectl -n {namespace} scale deployment {} --replicas=0", live.name());
        return Err(Problem::new(Reason::OwnerConflict, &live.key, "still runs", fix));
    }

    let mut going = Vec::from_iter(super::read(&Kind::CSV.key(namespace, super::PACKAGE_SERVER), view));
    going.extend(deployments.into_iter().map(|live| &**live));
    going.extend(rights(namespace, view));
    going.extend(super::read(&Kind::SERVICE_ACCOUNT.key(namespace, ACCOUNT), view));
    let mut writes: Vec<_> = going.into_iter().filter_map(Write::delete).collect();

    let catalogs = view.list::<CatalogSource>("");
    for namespace in catalogs.iter().map(|catalog| catalog.namespace()).collect::<BTreeSet<_>>() {
        let pods = view.pods(namespace).into_iter().flatten().filter(|pod| is_idle_catalog_server(pod, &catalogs));
        writes.extend(pods.filter_map(|pod| Write::delete(pod)));
        let jobs = view.ask(Question::List(JOB, namespace.into())).items().iter();
        let jobs = jobs.map(|job| Object::new(JOB, job.clone())).filter(is_unpack_job);
        writes.extend(jobs.filter_map(|job| Write::delete(&job)));
    }
    Ok(writes)
}

/// The bindings for OLM's account alone, and OLM's ClusterRole unless another binding has it. Those of the package
/// server go with its CSV.
fn rights<'a>(namespace: &str, view: &View<'a>) -> Vec<&'a Object> {
    let is_olms = |binding: &Binding| {
        binding.key.kind == Kind::CLUSTER_ROLE_BINDING
            && binding.labelled_owner().is_none()
            && binding.subjects().len() > 0
            && binding.service_accounts().all(|account| account == Some((namespace, ACCOUNT)))
    };
    let bindings = view.select::<Binding>(Index::Binds(namespace.into())).into_iter().filter(|found| is_olms(found));
    let is_unused = view.select(Index::BindsClusterRole(ROLE.into())).into_iter().all(is_olms);
    let role = super::read(&Kind::CLUSTER_ROLE.named(ROLE), view).filter(|_| is_unused);
    bindings.map(|binding| &**binding).chain(role).collect()
}

/// marline reads a catalog's image itself. But a CatalogSource may have the address of another's Service.
fn is_idle_catalog_server(pod: &Pod, catalogs: &[&CatalogSource]) -> bool {
    let Some(owner) = pod.owners().find(|owner| owner.kind() == Kind::CATALOG_SOURCE.name) else { return false };
    let service = owner.name().replace('.', "-");
    let dials_it = |catalog: &&CatalogSource| catalog.address().split(['.', ':']).next() == Some(&service);
    !catalogs.iter().any(dials_it)
}

/// Such a Job belongs to the ConfigMap that it fills, which is named by a digest. Only newer ones have a label.
fn is_unpack_job(job: &Object) -> bool {
    let is_digest = |name: &str| name.len() == 63 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    job.owners().any(|owner| owner.kind() == Kind::CONFIG_MAP.name && is_digest(owner.name()))
}
