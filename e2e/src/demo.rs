//! marline's main job from start to end, on a local cluster.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::sample_operator::MAX_REPLICAS;
use crate::{Cluster, SampleBundle};

const NAMESPACE: &str = "sample";

pub async fn run(keep: bool) -> Result<()> {
    step("Starting etcd, kube-apiserver, kube-controller-manager and marline controller");
    let cluster = Cluster::start().await?;
    let _controller = cluster.start_controller(&["--settle=1s"])?;

    step(&format!("marline install e2e/sample-operator/bundle -n {NAMESPACE} --wait"));
    let operator = cluster.operator(SampleBundle::new("sample"), NAMESPACE);
    print!("{}", operator.run_install(&["--wait"]).await?.succeeded()?.stdout);
    let traffic = operator.traffic().await?;

    step("Refused: a Template with too many replicas");
    let oversized = operator.templates("v1").create(&operator.bundle.template("v1", "huge", MAX_REPLICAS + 1)).await;
    let refusal = oversized.err().and_then(|error| match error.downcast() {
        Ok(kube::Error::Api(status)) => Some(status.message),
        _ => None,
    });
    ensure!(refusal.is_some(), "the validating webhook let it through");
    println!("{}", refusal.unwrap_or_default());

    step("Defaulted: a new Template gets its finalizer");
    let created = operator.templates("v1").create(&operator.bundle.template("v1", "web", 3)).await?;
    println!("finalizers: {}", created["metadata"]["finalizers"]);

    step("Converted: the same Template in both versions");
    let converted: Value = operator.templates("v1alpha1").get("web").await?;
    println!("v1:       {}\nv1alpha1: {}", created["spec"], converted["spec"]);

    step("marline certs rotate sample-operator, under load");
    let before = operator.ca_hash().await?;
    let after = operator.rotate().await?;
    let tally = traffic.stop().await;
    println!("CA {before:.12} was replaced by {after:.12}, and the pods were rolled");
    print!("{}", cluster.marline(&["certs"]).await?.succeeded()?.stdout);
    println!("{tally}");
    ensure!(tally.failed + tally.unchecked == 0, "requests went wrong: {:#?}", tally.errors);

    if keep {
        step("The cluster stays up until Ctrl-C");
        println!("export KUBECONFIG={}", cluster.kubeconfig().display());
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

fn step(title: &str) {
    println!("\n== {title}");
}
