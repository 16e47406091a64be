//! Neither a bad CSV nor bulk work holds up an operator's rotation or repair.

use std::cell::Cell;

use e2e::{Cluster, Installed, Objects, PATIENCE, Request, eventually, kind};
use futures::future::join_all;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::support::*;

/// More than marline has workers, so that without a rule their copies would take them all.
const GLOBAL_OPERATORS: usize = 10;
const TENANTS: usize = 30;
/// Of 600, two for each copy. If copies held every worker, hundreds would be made before one was free.
const COPY_WRITES_THAT_MAY_COME_FIRST: usize = 100;

#[tokio::test]
async fn bad_csvs_and_bulk_work_hold_up_no_rotation_or_repair() {
    let (cluster, _controller) = start().await;
    let (operator, bad) = tokio::join!(install(&cluster, "healthy"), create_bad_csvs(&cluster));
    for csv in &bad {
        has_event(&cluster.namespaced(kind::EVENT, csv.name), csv.cause).await;
    }
    rotates_while_they_are_edited(&operator, &bad).await;
    for csv in &bad {
        csv.has_failed_for_its_cause(&cluster).await;
    }
    goes_ahead_of_copies(&operator).await;
}

/// In a namespace of the same name.
struct BadCsv {
    name: &'static str,
    /// What its status must name.
    cause: &'static str,
}

fn many(count: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..count).map(item).collect()
}

fn deployment(index: usize) -> Value {
    let labels = json!({ "app": format!("d{index}") });
    let pod = json!({ "containers": [{ "name": "main", "image": "example.com/plain" }] });
    let template = json!({ "metadata": { "labels": labels }, "spec": pod });
    json!({ "name": format!("d{index}"), "spec": { "selector": { "matchLabels": labels }, "template": template } })
}

fn webhook(index: usize) -> Value {
    json!({
        "type": "ValidatingAdmissionWebhook", "generateName": format!("w{index}.example.com"),
        "deploymentName": format!("d{index}"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
    })
}

/// A CSV with nothing in it, for any targets.
fn empty_csv(name: &str) -> Value {
    let mut csv = without_permissions(without_webhooks(for_any_targets(name))).csv().clone();
    csv["metadata"] = json!({ "name": name });
    csv["spec"]["customresourcedefinitions"] = json!({});
    csv["spec"]["install"]["spec"]["deployments"] = json!([]);
    csv
}

/// The first is near the most that etcd stores. Planned in full, it would take minutes, and `product` hours.
fn bad_csvs() -> Vec<(BadCsv, Value)> {
    let bad = |name, cause, edit: &dyn Fn(&mut Value)| {
        let mut csv = empty_csv(name);
        edit(&mut csv["spec"]);
        (BadCsv { name, cause }, csv)
    };
    let with_pod = |spec: &mut Value, edit: &dyn Fn(&mut Value)| {
        let mut only = deployment(0);
        edit(&mut only["spec"]["template"]["spec"]);
        spec["install"]["spec"]["deployments"] = json!([only]);
    };
    let permission = |account: &str, rule: Value| json!({ "serviceAccountName": account, "rules": [rule] });
    vec![
        bad("served", "deployments", &|spec| {
            spec["install"]["spec"]["deployments"] = many(4000, deployment);
            spec["webhookdefinitions"] = many(4000, webhook);
        }),
        bad("hooks", "webhookdefinitions", &|spec| spec["webhookdefinitions"] = many(2000, webhook)),
        bad("accounts", "ermissions", &|spec| {
            spec["install"]["spec"]["permissions"] = many(2000, |index| permission(&format!("a{index}"), pod_rule(1)));
        }),
        bad("product", "ermissions", &|spec| {
            spec["install"]["spec"]["permissions"] = json!([permission("default", pod_rule(1000))]);
        }),
        bad("owner", "owned", &|spec| {
            let crd = |index| json!({ "name": format!("as.g{index}.example.com"), "kind": "A", "version": "v1" });
            spec["customresourcedefinitions"]["owned"] = many(5000, crd);
        }),
        bad("mounts", "volume", &|spec| {
            with_pod(spec, &|pod| {
                pod["volumes"] = many(10_000, |index| json!({ "name": format!("v{index}") }));
                pod["containers"][0]["volumeMounts"] = many(10_000, |_| json!({ "name": "none", "mountPath": "/" }));
            });
        }),
        bad("deep", "nested too deeply", &|spec| {
            with_pod(spec, &|pod| pod["x"] = (0..500).fold(json!(1), |inner, _| Value::Array(vec![inner])));
        }),
        bad("types", "containers", &|spec| with_pod(spec, &|pod| pod["containers"] = 7.into())),
    ]
}

/// The right to get one pod, with each part said `times` times.
fn pod_rule(times: usize) -> Value {
    let [verbs, groups, resources, names] = ["get", "", "pods", "a"].map(|word| vec![word; times]);
    json!({ "verbs": verbs, "apiGroups": groups, "resources": resources, "resourceNames": names })
}

async fn create_bad_csvs(cluster: &Cluster) -> Vec<BadCsv> {
    let create = async |(bad, csv): (BadCsv, Value)| {
        create_group(cluster, bad.name, "own", json!({ "targetNamespaces": [bad.name] })).await;
        grant(cluster, (bad.name, "default"), Some(bad.name), "pods", &json!([pod_rule(1)])).await;
        let request = http::Request::post(bad.url()).header("content-type", "application/json");
        cluster.client().request_text(request.body(csv.to_string().into_bytes()).unwrap()).await.unwrap();
        bad
    };
    join_all(bad_csvs().into_iter().map(create)).await
}

impl BadCsv {
    fn url(&self) -> String {
        format!("/apis/operators.coreos.com/v1alpha1/namespaces/{}/clusterserviceversions", self.name)
    }

    /// Only its metadata comes back, since the rest may be too deep for this client.
    async fn edit(&self, cluster: &Cluster, display_name: String) {
        let kind = GroupVersionKind::gvk("operators.coreos.com", "v1alpha1", "ClusterServiceVersion");
        let csvs =
            Api::<DynamicObject>::namespaced_with(cluster.client().clone(), self.name, &ApiResource::from_gvk(&kind));
        let patch = Patch::Merge(json!({ "spec": { "displayName": display_name } }));
        assert_eq!(
            csvs.patch_metadata(self.name, &PatchParams::default(), &patch).await.unwrap().name_any(),
            self.name
        );
    }

    async fn has_failed_for_its_cause(&self, cluster: &Cluster) {
        #[derive(serde::Deserialize)]
        struct OnlyStatus {
            status: Value,
        }
        let request = http::Request::get(format!("{}/{}", self.url(), self.name)).body(Vec::new()).unwrap();
        let OnlyStatus { status } = cluster.client().request(request).await.unwrap();
        let message = status["message"].as_str().unwrap();
        assert!(status["phase"] == "Failed" && message.contains(self.cause) && message.len() < 1000, "{status:#}");
    }
}

async fn rotates_while_they_are_edited(operator: &Installed<'_>, bad: &[BadCsv]) {
    let (cluster, has_rotated) = (operator.cluster, Cell::new(false));
    let mark = cluster.audit().mark();
    let rotate = async {
        operator.rotate().await.unwrap();
        has_rotated.set(true);
    };
    let edit = async {
        for (edits, csv) in bad.iter().cycle().enumerate() {
            if has_rotated.get() && edits >= bad.len() {
                return edits;
            }
            csv.edit(cluster, format!("edit {edits}")).await;
        }
        0
    };
    let ((), edits) = tokio::join!(rotate, edit);

    // An edit that changes nothing about the cause is worth one write, of `observedGeneration`. The healthy operator's
    // copies are not theirs.
    let mut requests = [mark.reads().unwrap(), mark.writes().unwrap()].concat();
    requests.retain(|request| bad.iter().any(|csv| csv.name == request.namespace && csv.name == request.name));
    assert!(requests.iter().all(|request| request.subresource == "status"), "{requests:#?}");
    assert!(requests.len() <= edits, "{} requests for {edits} edits", requests.len());
}

async fn goes_ahead_of_copies(operator: &Installed<'_>) {
    let cluster = operator.cluster;
    create_group(cluster, "global", "global", json!({})).await;
    join_all((0..TENANTS).map(async |index| cluster.create_namespace(&format!("tenant{index}")).await.unwrap())).await;
    let mark = cluster.audit().mark();
    let (csvs, bulk) = (cluster.namespaced(kind::CSV, "global"), |index| empty_csv(&format!("bulk{index}")));
    join_all((0..GLOBAL_OPERATORS).map(async |index| csvs.create(&bulk(index)).await.unwrap())).await;
    let is_copy = |write: &Request| write.name.starts_with("bulk") && write.namespace.starts_with("tenant");
    eventually("copying to begin", PATIENCE, async || mark.writes().unwrap().iter().any(is_copy)).await;

    // As marline's user, so that the audit log holds each cause in order with its effect.
    let client = cluster.marline_client().await.unwrap();
    let audited = |kind| Objects::new(&client, &kind, Some(&operator.namespace));
    let (secret, rotate) =
        (operator.secret_name(), json!({ "metadata": { "annotations": { "marline/rotate": "now" } } }));
    audited(kind::ROLE_BINDING).delete(&secret).await.unwrap();
    audited(kind::SECRET).patch(&secret, &rotate).await.unwrap();

    for resource in ["rolebindings", "secrets"] {
        let copies_between = async || {
            let writes = mark.writes().unwrap();
            let is_about_it = |write: &Request| write.resource == resource && write.name == secret;
            // The copies before the cause, before the effect, and after it. Without any after it, nothing is shown.
            let copies = writes.split(is_about_it).map(|part| part.iter().filter(|write| is_copy(write)).count());
            let copies: Vec<_> = copies.collect();
            anyhow::ensure!(copies.len() > 2 && copies[2..].iter().sum::<usize>() > 0, "the copies fell {copies:?}");
            Ok(copies[1])
        };
        let between = eventually(&format!("a write to {resource} amid the copies"), PATIENCE, copies_between).await;
        println!("{between} writes of copies came between the change to {resource} and marline's answer");
        assert!(between <= COPY_WRITES_THAT_MAY_COME_FIRST);
    }
}
