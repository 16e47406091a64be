//! One binary for every program of the local cluster, so that building it builds them all.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use e2e::{Cluster, Options, bench, block_on, corpus, demo, real_node, sample_operator, soak, supervisor};

/// A real Kubernetes control plane on loopback.
#[derive(Parser)]
enum Command {
    /// Install the sample operator on a new cluster, use its webhooks, and rotate its CA under load
    Demo {
        /// Leave the cluster up until Ctrl-C, and print its kubeconfig
        #[arg(long)]
        keep: bool,
    },
    /// Start a cluster, print the path of its kubeconfig, and stay until Ctrl-C
    Up {
        /// How many API servers share the one etcd
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
        api_servers: u8,
    },
    /// Install the real bundles in MARLINE_CORPUS, and compare the results with OLM's
    Corpus(corpus::Args),
    /// Measure speed, requests and memory: every row of the table, or the one that is named
    Bench(bench::Args),
    /// Keep many operators rotating and upgrading under load, and kill marline now and then
    Soak(soak::Args),
    /// Rotate and upgrade under load on a real kubelet, kube-proxy and containerd. It needs root
    Node(real_node::Args),
    /// Run the sample operator, as the cluster's pods do
    SampleOperator(sample_operator::Args),
    /// Run a program until it ends or standard input closes
    #[command(hide = true)]
    Supervise(supervisor::Args),
    /// Remove a folder once standard input closes
    #[command(hide = true)]
    Sweep { folder: PathBuf },
}

fn main() -> Result<ExitCode> {
    // Dispatch `e2e marline ...` before clap runs, so that all flags, even `--help`, reach marline.
    if std::env::args_os().nth(1).is_some_and(|command| command == "marline") {
        return Ok(marline::run(std::env::args_os().skip(1)));
    }
    match Command::parse() {
        Command::Demo { keep } => block_on(demo::run(keep))??,
        Command::Bench(args) => bench::run_command(args)?,
        Command::Corpus(args) => block_on(corpus::run(args))??,
        Command::Node(args) => return real_node::run(args),
        Command::Soak(args) => block_on(soak::run(args))??,
        Command::Up { api_servers } => block_on(up(api_servers.into()))??,
        Command::SampleOperator(args) => block_on(sample_operator::run(args))??,
        Command::Supervise(args) => return block_on(supervisor::supervise(args))?,
        Command::Sweep { folder } => supervisor::sweep(&folder)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn up(api_servers: usize) -> Result<()> {
    let cluster = Cluster::start_with(Options { api_servers, ..Options::default() }).await?;
    println!("{}", cluster.kubeconfig().display());
    eprintln!("The cluster is up. Ctrl-C removes it.");
    Ok(tokio::signal::ctrl_c().await?)
}
