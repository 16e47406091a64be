//! Whether a webhook or an APIService that is not registered may be, for the first time or again.

use marline_model::json::Json;
use marline_model::typed::{Csv, Pod, PodTemplate, Service};

use super::drain;
use super::observed::Observed;
use super::rollout::Rollout;
use crate::pods::Fault;

/// Whether the Service has the port and a ready pod, and every pod that it may select is of a CSV that `declares` what
/// is to be registered under this `name`.
pub fn is_answered(
    observed: &Observed,
    rollout: &Rollout,
    service: &str,
    (name, port): (&str, i32),
    declares: impl Fn(&Csv) -> bool,
) -> bool {
    let Some(live) = observed.local::<Service>(service).filter(|live| live.port(port.into()).is_some()) else {
        return false;
    };
    let own = rollout.behind(service);
    let deployment = own.map_or_else(|| observed.deployment_behind(service), |own| own.live);
    let listens = || deployment.is_none_or(|it| drain::are_listening(observed, it, live, port.into()));
    if !rollout.traffic.is_between_releases() {
        let Some(own) = own else { return false };
        if let Some(drain) = live.drain() {
            // The CSV was edited in place, and the old pods may lack what it has gained.
            return drain.old_callers.iter().any(|caller| caller == name) && !observed.ready_pods(service).is_empty();
        }
        // Once anything is registered, a repair does not wait for the operator's other Deployments. Nor does it wait
        // for a rollout that is not coming, while older pods serve.
        let has_run = || !observed.registrations().is_empty() || observed.csv.has_succeeded();
        let serves = own.is_established() || rollout.is_stalled() && !observed.ready_pods(service).is_empty();
        return (rollout.is_established() || serves && has_run()) && deployment.is_some() && listens();
    }
    if rollout.traffic.are_old_pods_gone() {
        return listens();
    }
    let members = &observed.lineage.members;
    let answers = |pod: &PodTemplate| members.iter().any(|csv| csv.name() == pod.csv_name() && declares(csv));
    let is_stalled = |pod: &PodTemplate| rollout.is_stalled() && pod.csv_name() == observed.csv.name();
    // A pod that is starting will be called too, unless it cannot start.
    let is_harmless = |pod: &&Pod| {
        let is_out = pod.is_deleting() || !pod.is_ready() && (is_stalled(pod.template()) || Fault::of(pod).is_some());
        !pod.serves(service) || is_out || answers(pod.template())
    };
    let workloads = observed.workloads_behind(service);
    // Ready pods are not enough: those of a Deployment that has just been deleted are ready for a moment longer.
    workloads.iter().any(|workload| workload.is_serving())
        && declares(members[0])
        && observed.ready_pods(service).iter().any(|pod| pod.labels().includes(live.selector()))
        && workloads.iter().all(|workload| answers(workload.template()) || is_stalled(workload.template()))
        && observed.pods().unwrap_or_default().iter().all(is_harmless)
        && listens()
}
