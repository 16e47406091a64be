//! The keys, tokens and policies that all API servers of a cluster share.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::NodeKind;
use crate::real_node::{NODE_ADDRESS, NODE_NAME};
use crate::workdir::Workdir;
use crate::{ControllerIdentity, MARLINE_USER, ServingCert};

/// From the block that RFC 2544 reserves for tests. Only the node gives these addresses a meaning.
const SERVICE_RANGE: &str = "198.18.0.0/16";
const KUBERNETES_SERVICE: &str = "198.18.0.1";
const FRONT_PROXY: &str = "front-proxy-client";

pub(super) struct SharedConfig {
    pub api_server_flags: Vec<String>,
    pub ca_file: PathBuf,
    pub signing_key_file: PathBuf,
    pub tokens: Tokens,
}

impl SharedConfig {
    pub fn write(dir: &Workdir, identity: ControllerIdentity, node: NodeKind) -> Result<Self> {
        let serving = ServingCert::issue_for("127.0.0.1", &[KUBERNETES_SERVICE])?;
        let front_proxy = ServingCert::issue(FRONT_PROXY)?;
        let signing_key = KeyPair::generate()?;
        let tokens = Tokens::generate()?;

        let mut api_server_flags = vec![
            "--authorization-mode=Node,RBAC".to_owned(),
            "--allow-privileged".to_owned(),
            // OpenShift has the second by default.
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement".to_owned(),
            "--service-account-issuer=https://kubernetes.default.svc".to_owned(),
            "--requestheader-username-headers=X-Remote-User".to_owned(),
            "--requestheader-group-headers=X-Remote-Group".to_owned(),
            "--requestheader-extra-headers-prefix=X-Remote-Extra-".to_owned(),
            format!("--requestheader-allowed-names={FRONT_PROXY}"),
            format!("--service-cluster-ip-range={SERVICE_RANGE}"),
        ];
        api_server_flags.extend(match node {
            NodeKind::StandIn => {
                ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
                    .map(String::from)
                    .to_vec()
            }
            // All addresses are those of the node's own network namespace.
            NodeKind::Real => vec![
                format!("--advertise-address={NODE_ADDRESS}"),
                "--kubelet-preferred-address-types=InternalIP".to_owned(),
            ],
        });
        let mut file_flag = |flag: &str, content: &str| -> Result<PathBuf> {
            let path = dir.write(flag, content)?;
            api_server_flags.push(format!("--{flag}={}", path.display()));
            Ok(path)
        };
        file_flag("tls-cert-file", &serving.cert)?;
        file_flag("tls-private-key-file", &serving.key)?;
        file_flag("requestheader-client-ca-file", &front_proxy.ca)?;
        file_flag("proxy-client-cert-file", &front_proxy.cert)?;
        file_flag("proxy-client-key-file", &front_proxy.key)?;
        file_flag("token-auth-file", &tokens.to_csv(identity))?;
        file_flag("audit-policy-file", &audit_policy().to_string())?;
        file_flag("kubelet-client-certificate", &serving.cert)?;
        file_flag("kubelet-client-key", &serving.key)?;
        if node == NodeKind::StandIn {
            file_flag("egress-selector-config-file", &egress_selector(&dir.tunnel_socket()).to_string())?;
        }
        file_flag("service-account-key-file", &signing_key.public_key_pem())?;
        let signing_key_file = file_flag("service-account-signing-key-file", &signing_key.serialize_pem())?;
        let ca_file = file_flag("client-ca-file", &serving.ca)?;

        Ok(Self { api_server_flags, ca_file, signing_key_file, tokens })
    }
}

pub(crate) struct Tokens {
    pub admin: String,
    pub marline: String,
    pub controller_manager: String,
    pub kubelet: String,
    pub proxy: String,
    pub scheduler: String,
}

impl Tokens {
    fn generate() -> Result<Self> {
        Ok(Self {
            admin: random_token()?,
            marline: random_token()?,
            controller_manager: random_token()?,
            kubelet: random_token()?,
            proxy: random_token()?,
            scheduler: random_token()?,
        })
    }

    fn to_csv(&self, identity: ControllerIdentity) -> String {
        let manager_groups = match identity {
            ControllerIdentity::ServiceAccounts => "system:authenticated",
            ControllerIdentity::OwnName => "system:masters",
        };
        [
            (&self.admin, "admin", "system:masters"),
            (&self.marline, MARLINE_USER, "system:serviceaccounts,system:serviceaccounts:marline-system"),
            (&self.controller_manager, "system:kube-controller-manager", manager_groups),
            (&self.kubelet, &format!("system:node:{NODE_NAME}"), "system:nodes"),
            (&self.proxy, "system:kube-proxy", "system:authenticated"),
            (&self.scheduler, "system:kube-scheduler", "system:authenticated"),
        ]
        .map(|(token, user, groups)| format!("{token},{user},{user},\"{groups}\"\n"))
        .concat()
    }
}

/// Unguessable, since every user of this machine can reach a loopback port.
fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut bytes).map_err(|_| anyhow!("the system gave no random bytes"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            // One entry per request: a watch when it starts, all others when they end.
            {"level": "Metadata", "users": [MARLINE_USER], "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Metadata", "users": [MARLINE_USER]},
        ],
    })
}

/// Sends every connection to a webhook, an aggregated API or a pod through the tunnel.
fn egress_selector(socket: &Path) -> Value {
    json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{
            "name": "cluster",
            "connection": {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": socket}}},
        }],
    })
}
