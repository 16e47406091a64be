//! What format 1 of marline (commit b451da4) began is finished. Pods must really have been started by it, so this runs
//! its binary, and is no part of `.ci/run`.

use std::process::Stdio;

use e2e::{Cluster, Installed, PATIENCE, SampleBundle, eventually, kind};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::*;

fn format_1(cluster: &Cluster) -> Command {
    let mut command = Command::new(std::env::var_os("MARLINE_FORMAT_1").expect("MARLINE_FORMAT_1 is not set"));
    command.env("KUBECONFIG", cluster.kubeconfig()).env_remove("HTTPS_PROXY").env_remove("https_proxy");
    command.kill_on_drop(true).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

async fn install_with_format_1(operator: &Installed<'_>) {
    let folder = operator.bundle.write().unwrap();
    let mut install = format_1(operator.cluster);
    assert!(install.args(["install", folder.as_str(), "-n", &operator.namespace]).status().await.unwrap().success());
}

/// Has format 1 upgrade to `next`, or else rotate, until it `is_midway`. Then this marline takes over.
async fn hand_over(cluster: &Cluster, name: &str, next: Option<SampleBundle>, is_midway: impl Fn(&Value) -> bool) {
    let old = format_1(cluster).arg("controller").args(["--settle=2s", "--leader-elect=false"]).spawn().unwrap();
    let first = cluster.operator(SampleBundle::new(name).reading_once(), name);
    install_with_format_1(&first).await;
    first.shows("Succeeded").await.unwrap();
    first.traffic().await.unwrap();
    let ca = first.ca_hash().await.unwrap();

    let next = next.map(|bundle| cluster.operator(bundle, name));
    match &next {
        Some(next) => install_with_format_1(next).await,
        None => drop(first.run(&["certs", "rotate"]).await.unwrap().succeeded().unwrap()),
    }
    let is_there = async || {
        let mut state = json!({ "secret": first.secret().await.unwrap() });
        for (field, kind) in
            [("deployments", kind::DEPLOYMENT), ("services", kind::SERVICE), ("sets", kind::REPLICA_SET)]
        {
            state[field] = first.objects(kind).list().await.unwrap().into();
        }
        is_midway(&state)
    };
    eventually(&format!("format 1 to be midway in {name}"), PATIENCE, is_there).await;
    drop(old);

    let _controller = cluster.start_controller(&[&FLAGS[..], &["--cert-validity=120s"]].concat()).unwrap();
    let last = next.as_ref().unwrap_or(&first);
    if next.is_none() {
        first.rotated_from(&ca).await.unwrap();
    }
    last.stands_alone().await.unwrap();
    let is_tidy = async || {
        let services = last.objects(kind::SERVICE).list().await.unwrap();
        services.len() == 1
            && services[0]["spec"]["selector"] == last.deployment().await.unwrap()["spec"]["selector"]["matchLabels"]
            && last.pod_uids().await.unwrap().len() == 1
    };
    eventually("one pod behind one plain Service", PATIENCE, is_tidy).await;
    let traffic = last.traffic().await.unwrap();
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    traffic.stop().await.assert_flawless();
    last.run(&["uninstall", "--delete-crds", "--yes"]).await.unwrap().succeeded().unwrap();
}

#[tokio::test]
#[ignore = "needs MARLINE_FORMAT_1"]
async fn rotations_and_upgrades_that_it_began_are_finished() {
    let cluster = &Cluster::start().await.unwrap();
    let has_two = |field: &'static str| move |state: &Value| state[field].as_array().unwrap().len() == 2;
    let has_key = |key: &'static str| move |state: &Value| state["secret"]["data"][key].is_string();
    hand_over(cluster, "trust", None, has_key("next.crt")).await;
    hand_over(cluster, "serve", None, has_key("previous-ca.crt")).await;
    hand_over(cluster, "roll", None, has_two("sets")).await;

    let next = |name| SampleBundle::new(name).version("1.1.0");
    hand_over(cluster, "rolling", Some(next("rolling")), has_two("sets")).await;
    hand_over(cluster, "orphaned", Some(next("orphaned").with_labels(&json!({ "app": "other" }))), has_two("sets"))
        .await;
    hand_over(cluster, "narrowed", Some(next("narrowed").with_deployment_named("renamed")), has_two("sets")).await;
    let is_unused = |state: &Value| state["deployments"].to_string().contains("marline/unused-since");
    hand_over(cluster, "unused", Some(next("unused").with_deployment_named("renamed")), is_unused).await;
}
