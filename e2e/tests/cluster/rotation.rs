//! Certificates are replaced under load, whatever happens to marline or to the Secret.

use std::time::Duration;

use e2e::{Cluster, Installed, PATIENCE, SampleBundle, ServingCert, eventually, kind};
use serde_json::{Value, json};

use crate::scenario::*;
use crate::support::*;

pub fn scenarios_with_kills<'a>(cluster: &'a Cluster, controller: &'a Killable) -> Scenarios<'a> {
    let mut all = scenarios![
        (cluster, controller),
        requested_and_unattended_rotations_fail_no_request,
        a_damaged_secret_fails_no_request
    ];
    all.extend(scenarios![cluster, a_rollout_that_never_ends_shows_in_status_and_holds_up_no_rotation]);
    all
}

pub async fn ca_bundles(operator: &Installed<'_>) -> Vec<Value> {
    let mut configs = vec![operator.crd().await.unwrap()["spec"]["conversion"]["webhook"].take()];
    for kind in [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS] {
        configs.extend(operator.labelled(kind).await.unwrap().iter().map(|live| live["webhooks"][0].clone()));
    }
    configs.iter().map(|config| config["clientConfig"]["caBundle"].clone()).collect()
}

async fn only_the_serving_ca_is_trusted(operator: &Installed<'_>) {
    let is_alone = async || {
        let serving = decode(&operator.secret().await.unwrap()["data"]["olmCAKey"]);
        ca_bundles(operator).await.iter().map(certificates_in).eq([&*serving; 3])
    };
    eventually("the old CA to be retired", PATIENCE, is_alone).await;
}

/// Runs `work`, and kills the controller about every two seconds.
async fn with_timed_kills<T>(controller: &Killable, work: impl Future<Output = T>) -> T {
    let kills = async {
        loop {
            for millis in [2300, 1700, 3100] {
                tokio::time::sleep(Duration::from_millis(millis)).await;
                controller.lock().await.restart().unwrap();
            }
        }
    };
    tokio::select! {
        result = work => result,
        never = kills => never,
    }
}

async fn requested_and_unattended_rotations_fail_no_request(cluster: &Cluster, controller: &Killable) {
    let operator = cluster.install(SampleBundle::new("rotating").reading_once().replicas(2), "rotating").await.unwrap();
    let traffic = operator.traffic().await.unwrap();

    with_timed_kills(controller, operator.rotate()).await.unwrap();
    let hash = with_timed_kills(controller, operator.rotate()).await.unwrap();
    // Nobody asks for the third, which falls due after 40 s.
    until(&operator.objects(kind::SECRET), &operator.secret_name(), PATIENCE, |secret| {
        secret["data"].as_object().unwrap().len() > 3
    })
    .await;
    with_timed_kills(controller, operator.rotated_from(&hash)).await.unwrap();

    only_the_serving_ca_is_trusted(&operator).await;
    traffic.stop().await.assert_flawless();
    let history = operator.csv().await.unwrap()["status"]["conditions"].take();
    assert_eq!(
        history.as_array().unwrap().iter().filter(|entry| entry["phase"] != "Installing").count(),
        1,
        "{history:#}"
    );
}

async fn a_damaged_secret_fails_no_request(cluster: &Cluster, controller: &Killable) {
    let operator = install(cluster, "damaged").await;
    let (secrets, name) = (operator.objects(kind::SECRET), operator.secret_name());
    let traffic = operator.traffic().await.unwrap();
    let pods = operator.pod_uids().await.unwrap();
    let stranger = ServingCert::issue("damaged-operator-service.damaged.svc").unwrap();

    let damages = [
        None,
        Some(json!({ "tls.crt": encode("garbage"), "tls.key": encode("garbage"), "olmCAKey": encode("garbage") })),
        Some(json!({ "tls.key": encode(&stranger.key) })),
    ];
    // When marline is down at the time, it has no memory of the Secret either.
    for (damage, is_down) in
        damages.iter().map(|damage| (damage, false)).chain([(&damages[0], true), (&damages[1], true)])
    {
        let old = operator.ca_hash().await.unwrap();
        let mut controller = controller.lock().await;
        if is_down {
            controller.kill();
        }
        match damage {
            None => secrets.delete(&name).await.unwrap(),
            Some(data) => drop(secrets.patch(&name, &json!({ "data": data })).await.unwrap()),
        }
        if is_down {
            controller.restart().unwrap();
        }
        drop(controller);
        operator.rotated_from(&old).await.unwrap();
        only_the_serving_ca_is_trusted(&operator).await;
    }
    assert_eq!(operator.pod_uids().await.unwrap(), pods);
    traffic.stop().await.assert_flawless();
}

/// Installs an operator with a short-lived certificate, and leaves no controller running.
pub async fn left_to_expire(cluster: &Cluster) -> Installed<'_> {
    let _controller = cluster.start_controller(&[&FLAGS[..], &["--cert-validity=15s"]].concat()).unwrap();
    // A connection that is kept alive outlasts its certificate.
    cluster.install(SampleBundle::new("expiring").reading_once(), "expiring").await.unwrap()
}

async fn create_template(operator: &Installed<'_>) -> anyhow::Result<Value> {
    operator.templates("v1").dry_run().create(&operator.bundle.template("v1", "a", 1)).await
}

/// Returns the hash of the CA.
pub async fn has_expired(operator: &Installed<'_>) -> String {
    let is_refused = async || create_template(operator).await.is_err_and(|error| error.to_string().contains("expired"));
    eventually("the certificate to expire", PATIENCE, is_refused).await;
    operator.ca_hash().await.unwrap()
}

pub async fn an_expired_certificate_is_reissued_once_and_outlives_its_pods(operator: &Installed<'_>, expired: &str) {
    let reissued = operator.rotated_from(expired).await.unwrap();
    create_template(operator).await.unwrap();
    let rotate_at = operator.csv().await.unwrap()["status"]["certsRotateAt"].take();
    for pod in operator.objects(kind::POD).list().await.unwrap() {
        operator.objects(kind::POD).delete(name_of(&pod)).await.unwrap();
    }
    operator.quiet_for(Duration::from_secs(2)).await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    assert_eq!(operator.ca_hash().await.unwrap(), reissued);
    assert_eq!(operator.csv().await.unwrap()["status"]["certsRotateAt"], rotate_at);
}

async fn a_rollout_that_never_ends_shows_in_status_and_holds_up_no_rotation(cluster: &Cluster) {
    let operator = cluster.install(SampleBundle::new("stuck").reading_once(), "stuck").await.unwrap();
    let traffic = operator.traffic().await.unwrap();
    let (deployments, secrets) = (operator.objects(kind::DEPLOYMENT), operator.objects(kind::SECRET));
    deployments.patch("stuck-operator", &json!({ "spec": { "paused": true } })).await.unwrap();

    let first = operator.ca_hash().await.unwrap();
    for cas in [1, 2] {
        operator.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap();
        let keeps = |secret: &Value| {
            secret["data"].get("previous-ca.crt").is_some_and(|old| decode(old).matches("BEGIN").count() == cas)
        };
        until(&secrets, &operator.secret_name(), PATIENCE, keeps).await;
    }
    let shown = operator.shows("is paused").await.unwrap();
    assert!(shown.starts_with("Succeeded NeedsCertRotation") && shown.contains("expires at"), "{shown}");
    eventually("certs to show the step", PATIENCE, async || {
        cluster.marline(&["certs", "-n", "stuck"]).await.unwrap().stdout.contains("Roll")
    })
    .await;

    deployments.patch("stuck-operator", &json!({ "spec": { "paused": false } })).await.unwrap();
    operator.rotated_from(&first).await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    traffic.stop().await.assert_flawless();
}
