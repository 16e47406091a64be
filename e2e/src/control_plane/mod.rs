//! etcd, the API servers and the controller manager.

mod access;
mod config;
mod daemon;
pub(crate) mod etcd;
mod seed;

use std::path::PathBuf;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Api;

pub(crate) use self::access::Access;
use self::config::{SharedConfig, Tokens};
pub(crate) use self::daemon::Daemon;
use crate::programs::Programs;
use crate::workdir::Workdir;
use crate::{ControllerIdentity, Options, manifests, probe};

const CONTROLLERS: &str = "deployment,replicaset,garbagecollector,namespace,serviceaccount,serviceaccount-token,\
                           clusterrole-aggregation,endpoint,endpointslice";

/// What a cluster starts with, beyond Kubernetes' own objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Nothing,
    CrdsAndRbac,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NodeKind {
    StandIn,
    Real,
}

/// Fields are dropped in order, so each program ends before the one that it depends on.
pub(crate) struct ControlPlane {
    pub controller_manager: Daemon,
    pub api_servers: Vec<ApiServer>,
    pub etcd: Daemon,
    pub etcd_port: u16,
    pub marline: Access,
    pub tokens: Tokens,
}

pub(crate) struct ApiServer {
    pub daemon: Daemon,
    pub admin: Access,
    pub audit_log: PathBuf,
}

impl ControlPlane {
    pub async fn start(
        programs: &Programs,
        dir: &Workdir,
        options: &Options,
        contents: Contents,
        node: NodeKind,
    ) -> Result<Self> {
        let config = SharedConfig::write(dir, options.controller_identity, node)?;
        let launcher = Launcher { programs, dir, config, node };

        let (etcd, etcd_port) = launcher.etcd().await?;
        let needs_manifests = contents == Contents::CrdsAndRbac && !seed::plant(etcd_port).await?;
        let api_servers = (0..options.api_servers).map(|index| launcher.api_server(index, etcd_port));
        let api_servers = try_join_all(api_servers).await?;
        let admin = &api_servers[0].admin;
        if needs_manifests {
            // The garbage collector looks for new kinds only every 30 s, so these must precede it.
            manifests::apply(&admin.client().await?).await?;
            seed::remember(etcd_port).await?;
        }
        let controller_manager =
            launcher.controller_manager(last_admin(&api_servers), options.controller_identity).await?;

        let marline = admin.with_token(&launcher.config.tokens.marline);
        Ok(Self { controller_manager, api_servers, etcd, etcd_port, marline, tokens: launcher.config.tokens })
    }

    /// The administrator's way to the first API server.
    pub fn admin(&self) -> &Access {
        &self.api_servers[0].admin
    }

    /// The same to the last, which the controller manager and the node use. So they work on while marline's is down.
    pub fn last_admin(&self) -> &Access {
        last_admin(&self.api_servers)
    }
}

fn last_admin(api_servers: &[ApiServer]) -> &Access {
    &api_servers[api_servers.len() - 1].admin
}

struct Launcher<'a> {
    programs: &'a Programs,
    dir: &'a Workdir,
    config: SharedConfig,
    node: NodeKind,
}

impl Launcher<'_> {
    async fn etcd(&self) -> Result<(Daemon, u16)> {
        let flags = |port| {
            vec![
                format!("--data-dir={}", self.dir.path().join("etcd").display()),
                format!("--listen-client-urls=http://127.0.0.1:{port}"),
                format!("--advertise-client-urls=http://127.0.0.1:{port}"),
                "--listen-peer-urls=http://127.0.0.1:0".to_owned(),
                // Even a lone member waits out an election before it serves.
                "--heartbeat-interval=20".to_owned(),
                "--election-timeout=100".to_owned(),
            ]
        };
        let is_healthy = async |port| probe::http_get(port, "/health").await;
        Daemon::listen(&self.programs.etcd, flags, &self.dir.log("etcd"), is_healthy).await
    }

    async fn api_server(&self, index: usize, etcd_port: u16) -> Result<ApiServer> {
        let audit_log = self.dir.path().join(format!("audit-{index}.jsonl"));
        let flags = |port| {
            let own = [
                format!("--secure-port={port}"),
                format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
                format!("--audit-log-path={}", audit_log.display()),
                // In megabytes. A benchmark's log can pass the default, at which it would be rotated.
                "--audit-log-maxsize=4096".to_owned(),
            ];
            [&self.config.api_server_flags[..], &own].concat()
        };
        let admin =
            |port| Access { port, ca_file: self.config.ca_file.clone(), token: self.config.tokens.admin.clone() };
        let is_ready = async |port| admin(port).readiness().await;
        let log = self.dir.log(&format!("kube-apiserver-{index}"));
        let (daemon, port) = Daemon::listen(&self.programs.api_server, flags, &log, is_ready).await?;
        Ok(ApiServer { daemon, admin: admin(port), audit_log })
    }

    async fn controller_manager(&self, admin: &Access, identity: ControllerIdentity) -> Result<Daemon> {
        let kubeconfig = self.dir.path().join("controller-manager.kubeconfig");
        admin.with_token(&self.config.tokens.controller_manager).write_kubeconfig(&kubeconfig)?;
        let flags = [
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--controllers={}", if self.node == NodeKind::Real { "*" } else { CONTROLLERS }),
            format!("--use-service-account-credentials={}", identity == ControllerIdentity::ServiceAccounts),
            format!("--service-account-private-key-file={}", self.config.signing_key_file.display()),
            format!("--root-ca-file={}", self.config.ca_file.display()),
            "--leader-elect=false".to_owned(),
            "--secure-port=0".to_owned(),
            "--kube-api-qps=1000".to_owned(),
            "--kube-api-burst=2000".to_owned(),
        ];
        let accounts = Api::<ServiceAccount>::namespaced(admin.client().await?, "default");
        let is_working = async || accounts.get("default").await;
        let log = self.dir.log("kube-controller-manager");
        Daemon::start(&self.programs.controller_manager, &flags, &log, is_working).await
    }
}
