//! `marline doctor`, on what marline made and on what OLM made.

use std::collections::BTreeSet;

use e2e::{Cluster, Installed, PATIENCE, SampleBundle, eventually, kind};

use serde_json::{Value, json};

use crate::support::*;

/// Each check as its kind's first letter and its reasons, such as `V:NoEndpoints`.
async fn doctor(cluster: &Cluster, flags: &[&str]) -> String {
    let output = cluster.marline(&[&["doctor", "-o", "json"], flags].concat()).await.unwrap();
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"));
    let checks = report["webhooks"].as_array().unwrap();
    let has_fault = checks.iter().any(|check| check["health"] == "fault")
        || report["problems"].as_array().unwrap().iter().any(|problem| problem["severity"] == "fault");
    assert_eq!(output.status.code(), Some(has_fault.into()), "{output:#?}");
    let describe = |check: &Value| {
        let reasons = check["problems"].as_array().unwrap().iter().map(|problem| problem["reason"].as_str().unwrap());
        let reasons: Vec<_> = reasons.collect();
        let state = if reasons.is_empty() { check["health"].as_str().unwrap().into() } else { reasons.join("+") };
        format!("{:.1}:{state}", check["kind"].as_str().unwrap())
    };
    checks.iter().map(describe).collect::<Vec<_>>().join(" ")
}

async fn comes_to_say(cluster: &Cluster, namespace: &str, expected: &str) {
    let look = async || {
        let said = doctor(cluster, &["-n", namespace]).await;
        anyhow::ensure!(said == expected, "it says {said}");
        Ok(())
    };
    eventually(expected, PATIENCE, look).await;
}

/// Returns the operator, and the CA that it had before.
pub async fn is_quiet_through_a_rotation(cluster: &Cluster) -> (Installed<'_>, Value) {
    const HEALTHY: &str = "M:ok V:ok C:ok A:ok";
    let operator = cluster.install(SampleBundle::new("sound").with_aggregated_api(), "sound").await.unwrap();
    comes_to_say(cluster, "sound", HEALTHY).await;
    let report = cluster.marline(&["doctor", "-n", "sound", "-o", "json"]).await.unwrap().succeeded().unwrap().stdout;
    for check in serde_json::from_str::<Value>(&report).unwrap()["webhooks"].as_array().unwrap() {
        assert_eq!((&check["served"][0]["expires"], &check["served"][0]["trusted"]), (&check["expires"], &json!(true)));
    }

    let mut steps = BTreeSet::new();
    let checking = async {
        loop {
            assert_eq!(doctor(cluster, &["-n", "sound"]).await, HEALTHY);
            let keys = operator.secret().await.unwrap()["data"].take();
            steps.extend(["next.crt", "previous-ca.crt"].into_iter().filter(|key| !keys[key].is_null()));
        }
    };
    let old_ca = operator.secret().await.unwrap()["data"]["olmCAKey"].take();
    tokio::select! {
        rotated = operator.rotate() => drop(rotated.unwrap()),
        never = checking => never,
    }
    assert_eq!(steps.len(), 2, "it did not run both before and after Serve");
    operator.quiet_for(REPAIR_TIME / 5).await.unwrap();
    (operator, old_ca)
}

/// With no controller, whose requests the audit log would have too.
pub async fn reads_nothing_twice(cluster: &Cluster) {
    let mark = cluster.audit().mark();
    let checks = doctor(cluster, &["--kubeconfig", cluster.marline_kubeconfig().to_str().unwrap()]).await;
    assert_eq!(checks.matches("V:").count(), 2, "{checks}");
    let mut reads = mark.reads().unwrap();
    reads.retain(|read| !read.resource.is_empty() && read.subresource.is_empty());
    assert_eq!(reads.iter().map(|read| &read.uri).collect::<BTreeSet<_>>().len(), reads.len(), "{reads:#?}");
    assert!(reads.iter().all(|read| !["fine", "sound"].contains(&&*read.namespace)), "one by one: {reads:#?}");
    assert!(mark.writes().unwrap().is_empty() && !reads.is_empty());
}

/// With no controller to repair them.
pub async fn finds_each_fault(operator: &Installed<'_>, old_ca: Value) {
    let cluster = operator.cluster;
    let stranger = cluster
        .marline(&["doctor", "--kubeconfig", &kubeconfig_of(cluster, "system:serviceaccount:default:nobody")])
        .await;
    assert_refused(&stranger.unwrap(), &["nothing can be checked"]);

    let validating = operator.labelled(kind::VALIDATING_WEBHOOKS).await.unwrap().remove(0);
    let stale = json!([{ "op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": old_ca }]);
    cluster.all(kind::VALIDATING_WEBHOOKS).patch(name_of(&validating), &stale).await.unwrap();
    assert_eq!(doctor(cluster, &["-n", "sound"]).await, "M:ok V:CABundleMismatch C:ok A:ok");
    assert!(doctor(cluster, &[]).await.contains("V:CABundleMismatch"));
    let template = operator.bundle.template("v1", "web", 1);
    let refusal = async || operator.templates("v1").dry_run().create(&template).await.err();
    let refusal = eventually("the API server to agree", PATIENCE, refusal).await;
    assert!(refusal.to_string().contains("unknown authority"), "{refusal}");
    let text = cluster.marline(&["doctor", "-n", "sound"]).await.unwrap();
    println!("{}", text.stdout);
    assert_refused(&text, &["1 of 4"]);
    assert!(text.stdout.contains("does not verify the certificate in Secret sound/"), "{}", text.stdout);
    assert_eq!(doctor(cluster, &["-n", "default"]).await, "");

    // As after an edit whose pods never start.
    operator
        .objects(kind::CSV)
        .patch_status(operator.bundle.csv_name(), &json!({ "phase": "Installing" }))
        .await
        .unwrap();
    cluster.all(kind::VALIDATING_WEBHOOKS).delete(name_of(&validating)).await.unwrap();
    operator.objects(kind::DEPLOYMENT).patch("sound-operator", &json!({ "spec": { "replicas": 0 } })).await.unwrap();
    comes_to_say(cluster, "sound", "M:NoEndpoints C:NoEndpoints A:NoEndpoints V:NotRegistered").await;

    // As when an admin is in a hurry.
    let csvs = operator.objects(kind::CSV);
    csvs.patch(operator.bundle.csv_name(), &json!({ "metadata": { "finalizers": null } })).await.unwrap();
    csvs.delete(operator.bundle.csv_name()).await.unwrap();
    operator.objects(kind::SERVICE).delete(&operator.service_name()).await.ok();
    comes_to_say(cluster, "sound", "C:Orphaned M:Orphaned A:Orphaned").await;
}

/// While OLM runs, and with a certificate near its end.
pub async fn checks_what_olm_made(operator: &Installed<'_>) {
    let (cluster, namespace) = (operator.cluster, operator.namespace.as_str());

    comes_to_say(cluster, namespace, "M:CertificateExpiring V:CertificateExpiring C:CertificateExpiring").await;
    let tree = cluster.marline(&["status", &operator.bundle.package()]).await.unwrap().stdout;
    let parts = ["OLM is running", "CertificateExpiring", "olm/gone does not exist (NoCatalogSource)"];
    assert!(parts.iter().all(|part| tree.contains(part)), "{tree}");

    let set_key = async |key: Value| {
        operator
            .objects(kind::SECRET)
            .patch(&operator.secret_name(), &json!({ "data": { "tls.key": key } }))
            .await
            .unwrap()
    };
    let key = operator.secret().await.unwrap()["data"]["tls.key"].take();
    set_key(encode("no key").into()).await;
    assert_eq!(doctor(cluster, &["-n", namespace]).await, "M:NoCertificate V:NoCertificate C:NoCertificate");
    set_key(key).await;
}
