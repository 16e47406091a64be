//! Turns a kubeconfig into a client's settings, as kubectl does.
//!
//! kube's own conversion is not used because of its proxies: it applies `NO_PROXY` to a `proxy-url`, knows no `*.`, and
//! fails if the list has an empty entry.

use std::fs;

use anyhow::{Context, Result, anyhow};
use kube::Config;
use kube::config::{Cluster, Kubeconfig};
use marline_catalog::proxy::{self, Proxies};
use marline_model::secret;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// The settings for the named context, or else for the current one.
pub fn config(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config> {
    let name = context.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty());
    let name = name.context("the kubeconfig has no current context; pass --context")?;
    let context = kubeconfig.contexts.into_iter().find(|each| each.name == name).and_then(|each| each.context);
    let context = context.with_context(|| format!("the kubeconfig has no context {name:?}"))?;
    let name = &context.cluster;
    let cluster = kubeconfig.clusters.into_iter().find(|each| each.name == *name).and_then(|each| each.cluster);
    let cluster = cluster.with_context(|| format!("the kubeconfig has no cluster {name:?}"))?;
    let user = kubeconfig.auth_infos.into_iter().find(|each| Some(&each.name) == context.user.as_ref());

    let server = cluster.server.as_deref().unwrap_or_default();
    let mut config = Config::new(server.parse().with_context(|| format!("the cluster {name:?} has no valid server"))?);
    config.default_namespace = context.namespace.filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into());
    config.auth_info = user.and_then(|user| user.auth_info).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into()?);
    }
    config.root_cert = authorities(&cluster).with_context(|| format!("cannot use the CA of the cluster {name:?}"))?;
    let proxy = match cluster.proxy_url.as_deref().filter(|url| !url.is_empty()) {
        Some(url) => Some(proxy::parse(url, "the kubeconfig's proxy-url")?),
        None => Proxies::from_environment()?.of(server).cloned(),
    };
    config.proxy_url = proxy.map(|url| url.as_str().parse()).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => secret::decode(&data.split_whitespace().collect::<String>().into()),
        (None, Some(file)) => fs::read(file).with_context(|| format!("cannot read {file}"))?,
        (None, None) => return Ok(None),
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|der| der.map(|der| der.to_vec()));
    let certificates = certificates.collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty());
    certificates.map(Some).context("it is not certificates in PEM")
}

/// Why no client can be made of the settings.
pub fn unusable(error: kube::Error) -> anyhow::Error {
    // The cause is of a type that rustls does not export, so it is recognised by its text.
    match format!("{error:?}").contains("UnsupportedCertVersion") {
        true => anyhow!(
            "the kubeconfig's client certificate is X.509 version 1, as MicroK8s makes them, and marline needs version \
             3; sign it again with an extension, such as extendedKeyUsage=clientAuth, or give the user a token"
        ),
        false => error.into(),
    }
}
