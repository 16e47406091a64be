//! A few real bundles, each for an oddity. `e2e corpus` runs them all.

use e2e::corpus::{self, Args};

async fn run(upgrades: bool, only: &[&str]) {
    let corpus = std::env::var_os("MARLINE_CORPUS").expect("MARLINE_CORPUS is not set");
    corpus::run(Args { corpus: corpus.into(), upgrades, only: only.iter().map(ToString::to_string).collect() })
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs MARLINE_CORPUS"]
async fn untidy_bundles_install_as_they_do_with_olm() {
    let only = [
        "gitlab-runner-operator/1.15",
        "dynatrace-operator/0.8",
        "mongodb",
        "openebs",
        "service-binding-operator/0.9",
        "authorino-operator/0.9",
        "kernel-module",
    ];
    run(false, &only).await;
}

#[tokio::test]
#[ignore = "needs MARLINE_CORPUS and docker-registry"]
async fn real_upgrades_succeed_or_are_refused_for_a_true_reason() {
    run(true, &["flagsmith", "gitlab-runner", "intel-device", "kube-green"]).await;
}
