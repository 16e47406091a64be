//! marline stays up, and keeps its promise, when its own processes or the control plane fail during a rotation.

use std::time::{Duration, Instant};

use e2e::{
    Cluster, Installed, Kind, Marline, Objects, Options, Outage, PATIENCE, Request, SampleBundle, eventually, kind,
};
use serde_json::{Value, json};

use crate::support::*;

const WITH_LEASE: [&str; 1] = ["--settle=1s"];
const LEASE_TIME: Duration = Duration::from_secs(15);
/// For the polls and the log by which a test learns of a takeover.
const SLACK: Duration = Duration::from_secs(1);
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

pub async fn logs(controller: &Marline, text: &str) {
    eventually(&format!("marline to log {text:?}"), PATIENCE, async || controller.log().contains(text)).await;
}

async fn standby(cluster: &Cluster) -> Marline {
    let controller = cluster.start_controller(&WITH_LEASE).unwrap();
    logs(&controller, "standing by").await;
    controller
}

/// Returns the old CA's hash, once the new CA is staged and before it is served.
async fn begin_rotation(operator: &Installed<'_>) -> String {
    let old = operator.ca_hash().await.unwrap();
    operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
    let is_staged = |secret: &Value| secret["data"].as_object().unwrap().len() > 3;
    until(&operator.objects(kind::SECRET), &operator.secret_name(), PATIENCE, is_staged).await;
    old
}

async fn takes_over(successor: &Marline, since: Instant) -> Duration {
    logs(successor, "leading as").await;
    since.elapsed()
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_ends_or_falls_silent() {
    let cluster = Cluster::start().await.unwrap();
    let mut first = cluster.start_controller(&WITH_LEASE).unwrap();
    let operator = install(&cluster, "elected").await;
    let traffic = operator.traffic().await.unwrap();

    let mut second = standby(&cluster).await;
    let old = begin_rotation(&operator).await;
    assert!(!second.log().contains("ClusterServiceVersion"), "the standby wrote: {}", second.log());
    let signalled = Instant::now();
    let (status, after_term) = tokio::join!(first.terminate(), takes_over(&second, signalled));
    assert!(status.unwrap().success() && after_term < SLACK, "{after_term:?}");

    // The same rotation is still under way. To a standby, a paused leader is the same as one that was killed.
    let mut third = standby(&cluster).await;
    cluster.quiet_for(Duration::from_millis(200)).await.unwrap();
    second.pause();
    assert!(operator.secret().await.unwrap()["data"].as_object().unwrap().len() > 3);
    let after_pause = takes_over(&third, Instant::now()).await;
    assert!(Duration::from_secs(10) < after_pause && after_pause < LEASE_TIME + SLACK, "{after_pause:?}");
    operator.rotated_from(&old).await.unwrap();
    cluster.quiet_for(Duration::from_secs(1)).await.unwrap();
    // The deposed leader wakes with a step overdue and a repair to make, and nobody else is left to write.
    third.kill();
    let roles = cluster.all(kind::CLUSTER_ROLE);
    roles.delete(name_of(&user_role(&operator).await)).await.unwrap();
    // Nor can it read the Lease at first, so that only its own clock can stop it.
    let rights = cluster.namespaced(kind::ROLE, "marline-system");
    let rules = rights.get("marline").await.unwrap()["rules"].take();
    rights.patch("marline", &json!({ "rules": [] })).await.unwrap();
    let leases = Objects::new(&cluster.marline_client().await.unwrap(), &kind::LEASE, Some("marline-system"));
    eventually("the Lease to be out of reach", PATIENCE, async || leases.get("marline").await.is_err()).await;
    let mark = cluster.audit().mark();
    second.resume();
    logs(&second, "writes nothing until it has renewed its Lease").await;
    rights.patch("marline", &json!({ "rules": rules })).await.unwrap();
    eventually("the deposed leader to exit", PATIENCE, async || !second.is_running()).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    let mut writes = mark.requests().unwrap();
    writes.retain(|request| !["get", "list", "watch"].contains(&request.verb.as_str()));
    assert_eq!(writes, []);
    assert!(second.log().contains("lost the Lease"), "{}", second.log());

    traffic.stop().await.assert_flawless();
    println!("took over {after_term:.2?} after SIGTERM,  {after_pause:.2?} after SIGSTOP");
}

/// Something that marline repairs, and that no webhook needs.
pub async fn user_role(operator: &Installed<'_>) -> Value {
    let name = format!("{}-v1-view", operator.bundle.crd_name());
    operator.cluster.all(kind::CLUSTER_ROLE).get(&name).await.unwrap()
}

#[tokio::test]
async fn rotations_outlast_a_broken_aggregated_api_rejections_restarts_and_expired_watches() {
    let cluster = Cluster::start_with(Options { api_servers: 2, ..Options::default() }).await.unwrap();
    let mut controller = cluster.start_controller(&WITH_LEASE).unwrap();
    break_discovery(&cluster).await;
    let operator = cluster.install(needing("outages", "apps", "Deployment"), "outages").await.unwrap();
    let traffic = operator.traffic().await.unwrap();

    rotate_while_rejected(&operator, &mut controller).await;

    let old = begin_rotation(&operator).await;
    let etcd = cluster.restart_etcd(Duration::from_millis(500)).await.unwrap();
    operator.rotated_from(&old).await.unwrap();

    let api_server = rotate_while_the_api_server_restarts(&operator).await;

    let (tally, excused) = traffic.stop_excusing(&[etcd, api_server]).await;
    println!("{excused} more failed for being sent to an API server that was down, or had no etcd");
    tally.assert_flawless();
    assert!(controller.is_running() && controller.log().contains("renewed the Lease again"), "{}", controller.log());
    let history = operator.csv().await.unwrap()["status"]["conditions"].take();
    let mut phases = history.as_array().unwrap().iter().skip_while(|entry| entry["phase"] != "Succeeded").peekable();
    assert!(phases.peek().is_some() && phases.all(|entry| entry["phase"] == "Succeeded"), "{history:#}");
}

/// An operator for which marline must ask discovery.
fn needing(name: &str, group: &str, kind: &str) -> SampleBundle {
    let apis = json!([{ "group": group, "version": "v1", "kind": kind }]);
    SampleBundle::new(name).edit_csv(|csv| csv["spec"]["nativeAPIs"] = apis)
}

/// Registers an aggregated API that nothing serves. Only an operator that needs it is held up.
async fn break_discovery(cluster: &Cluster) {
    let spec = json!({
        "group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": { "namespace": "default", "name": "nothing" },
    });
    let broken = json!({ "metadata": { "name": "v1.broken.example.com" }, "spec": spec });
    cluster.all(kind::API_SERVICE).create(&broken).await.unwrap();
    eventually("discovery to be partial", PATIENCE, async || {
        let answer = cluster.client().list_api_group_resources("broken.example.com/v1").await;
        matches!(answer, Err(kube::Error::Api(status)) if status.code == 503)
    })
    .await;

    create_group(cluster, "dependent", "dependent", json!({})).await;
    let dependent = apply_by_hand(cluster, needing("dependent", "broken.example.com", "Gadget"), "dependent").await;
    dependent.shows("does not serve Gadget").await.unwrap();
    dependent.objects(kind::CSV).delete(dependent.bundle.csv_name()).await.unwrap();
}

async fn rotate_while_rejected(operator: &Installed<'_>, controller: &mut Marline) {
    let cluster = operator.cluster;
    let is_rejected = |requests: Vec<Request>, uri: &str| {
        requests.iter().any(|request| request.code == 429 && request.uri.contains(uri))
    };
    throttle(cluster).await;
    let (old, mark) = (operator.ca_hash().await.unwrap(), cluster.audit().mark());

    // A request that comes alone is let through, so others of the same account keep the seat busy.
    let crds = Objects::new(&cluster.marline_client().await.unwrap(), &kind::CRD, None);
    let crowd = async || loop {
        if crds.list().await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let rotate = async {
        operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
        eventually("a write to be rejected", PATIENCE, async || is_rejected(mark.writes().unwrap(), "outages")).await;
    };
    tokio::select! {
        _ = async { tokio::join!(crowd(), crowd(), crowd()) } => {}
        () = rotate => {}
    }

    // A new process lists everything at once.
    controller.terminate().await.unwrap();
    controller.restart().unwrap();
    operator.rotated_from(&old).await.unwrap();
    assert!(is_rejected(mark.reads().unwrap(), "limit="));
    cluster.all(Kind::new(FLOW_CONTROL, "flowschemas")).delete("throttled").await.unwrap();
}

/// Has API Priority and Fairness give marline's account the fewest seats, and no queue.
async fn throttle(cluster: &Cluster) {
    let limited = json!({
        "nominalConcurrencyShares": 0, "lendablePercent": 0, "borrowingLimitPercent": 0,
        "limitResponse": { "type": "Reject" },
    });
    let metadata = json!({ "name": "throttled" });
    let object = |kind: &str, spec: Value| {
        json!({
            "apiVersion": FLOW_CONTROL, "kind": kind, "metadata": metadata, "spec": spec,
        })
    };
    cluster
        .apply(&object("PriorityLevelConfiguration", json!({ "type": "Limited", "limited": limited })))
        .await
        .unwrap();
    let rule = json!({
        "subjects": [{ "kind": "User", "user": { "name": e2e::MARLINE_USER } }],
        "resourceRules": [
            { "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true },
        ],
        "nonResourceRules": [{ "verbs": ["*"], "nonResourceURLs": ["*"] }],
    });
    let spec =
        json!({ "priorityLevelConfiguration": { "name": "throttled" }, "matchingPrecedence": 2, "rules": [rule] });
    cluster.apply(&object("FlowSchema", spec)).await.unwrap();
}

/// For longer than a leader may write unrenewed. Meanwhile a role goes, and so does the history that says so.
async fn rotate_while_the_api_server_restarts(operator: &Installed<'_>) -> Outage {
    let (cluster, role) = (operator.cluster, user_role(operator).await);
    let roles = Objects::new(&cluster.clients()[1], &kind::CLUSTER_ROLE, None);
    let old = begin_rotation(operator).await;
    let mark = cluster.audit().mark();
    let lose_history = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        roles.delete(name_of(&role)).await.unwrap();
        let later = roles.create(&json!({ "metadata": { "name": "later" } })).await.unwrap();
        cluster.compact_etcd(later["metadata"]["resourceVersion"].as_str().unwrap()).await.unwrap();
    };
    let (outage, ()) = tokio::join!(cluster.restart_api_server(Duration::from_secs(8)), lose_history);

    let since = role["metadata"]["resourceVersion"].as_str().unwrap();
    let watch = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles?watch=1&resourceVersion={since}");
    eventually("watches from before the outage to expire", PATIENCE, async || {
        let answer = cluster.client().request_text(http::Request::get(&watch).body(Vec::new()).unwrap()).await;
        answer.is_ok_and(|events| events.contains(r#""code":410"#))
    })
    .await;
    until(&roles, name_of(&role), PATIENCE, |_| true).await;
    assert!(mark.reads().unwrap().iter().any(|read| read.verb == "list" && read.resource == "clusterroles"));
    operator.rotated_from(&old).await.unwrap();
    outage.unwrap()
}
