//! Certificates are replaced under load, whatever happens to marline or to the Secret.

use std::time::Duration;

use e2e::{Cluster, Installed, Marline, Options, PATIENCE, ServingCert, eventually, kind};
use serde_json::{Value, json};

use crate::support::*;

pub async fn ca_bundles(operator: &Installed<'_>) -> Vec<Value> {
    let mut configs = vec![operator.crd().await.unwrap()["spec"]["conversion"]["webhook"].take()];
    for kind in [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS] {
        configs.extend(operator.labelled(kind).await.unwrap().iter().map(|live| live["webhooks"][0].clone()));
    }
    configs.iter().map(|config| config["clientConfig"]["caBundle"].clone()).collect()
}

async fn only_the_serving_ca_is_trusted(operator: &Installed<'_>) {
    let is_alone =
        async || ca_bundles(operator).await == vec![operator.secret().await.unwrap()["data"]["olmCAKey"].clone(); 3];
    eventually("the old CA to be retired", PATIENCE, is_alone).await;
}

/// Runs `work`, and kills the controller about every two seconds.
async fn with_timed_kills<T>(controller: &mut Marline, work: impl Future<Output = T>) -> T {
    let kills = async {
        loop {
            for millis in [2300, 1700, 3100] {
                tokio::time::sleep(Duration::from_millis(millis)).await;
                controller.restart().unwrap();
            }
        }
    };
    tokio::select! {
        result = work => result,
        never = kills => never,
    }
}

#[tokio::test]
async fn requested_and_unattended_rotations_fail_no_request_with_two_api_servers_and_marline_killed() {
    let options = Options { api_servers: 2, restart_every: Some(Duration::from_secs(4)), ..Options::default() };
    let (cluster, mut controller) = start_with(options, &["--cert-validity=60s"]).await;
    let operator = install(&cluster, "rotating").await;
    let traffic = operator.traffic().await.unwrap();

    with_timed_kills(&mut controller, operator.rotate()).await.unwrap();
    let hash = with_timed_kills(&mut controller, operator.rotate()).await.unwrap();
    // Nobody asks for the third. It takes 40 s to fall due, which is time for two other scenarios.
    let mut others = scenarios![&cluster, a_rollout_that_never_ends_shows_in_status_and_holds_up_no_rotation];
    others.push((
        "a_damaged_secret_fails_no_request",
        Box::pin(a_damaged_secret_fails_no_request(&cluster, &mut controller)),
    ));
    share_cluster(others).await;
    with_timed_kills(&mut controller, operator.rotated_from(&hash)).await.unwrap();

    only_the_serving_ca_is_trusted(&operator).await;
    traffic.stop().await.assert_flawless();
    let history = operator.csv().await.unwrap()["status"]["conditions"].take();
    assert_eq!(
        history.as_array().unwrap().iter().filter(|entry| entry["phase"] != "Installing").count(),
        1,
        "{history:#}"
    );
}

async fn a_damaged_secret_fails_no_request(cluster: &Cluster, controller: &mut Marline) {
    let operator = install(cluster, "damaged").await;
    let (secrets, name) = (operator.objects(kind::SECRET), operator.secret_name());
    let traffic = operator.traffic().await.unwrap();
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
        operator.rotated_from(&old).await.unwrap();
        only_the_serving_ca_is_trusted(&operator).await;
    }
    traffic.stop().await.assert_flawless();
}

#[tokio::test]
async fn a_good_certificate_outlives_its_pods_and_an_expired_one_is_reissued_once() {
    let (cluster, mut controller) = start_with(Options::default(), &["--cert-validity=15s"]).await;
    let operator = install(&cluster, "expiring").await;
    controller.kill();
    let expired = operator.ca_hash().await.unwrap();
    let create = async || operator.templates("v1").dry_run().create(&operator.bundle.template("v1", "a", 1)).await;
    eventually("the certificate to expire", PATIENCE, async || {
        create().await.is_err_and(|error| error.to_string().contains("expired"))
    })
    .await;

    let _controller = cluster.start_controller(&FLAGS).unwrap();
    let reissued = operator.rotated_from(&expired).await.unwrap();
    create().await.unwrap();
    let rotate_at = operator.csv().await.unwrap()["status"]["certsRotateAt"].take();
    for pod in operator.objects(kind::POD).list().await.unwrap() {
        operator.objects(kind::POD).delete(name_of(&pod)).await.unwrap();
    }
    cluster.quiet_for(Duration::from_secs(2)).await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    assert_eq!(operator.ca_hash().await.unwrap(), reissued);
    assert_eq!(operator.csv().await.unwrap()["status"]["certsRotateAt"], rotate_at);
}

async fn a_rollout_that_never_ends_shows_in_status_and_holds_up_no_rotation(cluster: &Cluster) {
    let operator = install(cluster, "stuck").await;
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
    let shown = operator.shows("Succeeded NeedsCertRotation").await.unwrap();
    assert!(shown.contains("expires at") && shown.contains("paused"), "{shown}");
    eventually("certs to show the step", PATIENCE, async || {
        cluster.marline(&["certs"]).await.unwrap().stdout.contains("Roll")
    })
    .await;

    deployments.patch("stuck-operator", &json!({ "spec": { "paused": false } })).await.unwrap();
    operator.rotated_from(&first).await.unwrap();
    operator.shows("Succeeded InstallSucceeded").await.unwrap();
    traffic.stop().await.assert_flawless();
}
