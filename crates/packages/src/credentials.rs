//! The certificate that a replica serves and the client that it trusts. Both change without a restart.

use std::sync::Arc;

use marline_model::{Kind, Version};
use marline_pki::store::{CERTIFICATE, KEY};
use marline_pki::{SecretContent, Store};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;
use tracing::warn;

use crate::front_proxy::FrontProxy;
use crate::observed::Observed;

pub struct Credentials {
    pub tls: Arc<ServerConfig>,
    pub proxy: FrontProxy,
}

impl Credentials {
    /// When the Secret or the ConfigMap is lost or damaged, what it last held stays in use.
    pub async fn follow(mut observations: watch::Receiver<Observed>, sender: watch::Sender<Option<Arc<Self>>>) {
        let (mut versions, mut secret, mut proxy) = ([None, None], None, None);
        while observations.changed().await.is_ok() {
            let observed = observations.borrow_and_update();
            let latest = [Kind::SECRET, Kind::CONFIG_MAP].map(|kind| observed.the(kind).map(Version::of));
            if latest == versions {
                continue;
            }
            versions = latest;
            secret =
                Some(observed.store()).filter(|store| store.serving.is_some()).as_ref().map(Store::content).or(secret);
            proxy = observed.the(Kind::CONFIG_MAP).and_then(|live| FrontProxy::read(live)).or(proxy);
            match secret.as_ref().zip(proxy.clone()).map(|(secret, proxy)| Self::new(secret, proxy)) {
                Some(Ok(credentials)) => sender.send_modify(|held| *held = Some(Arc::new(credentials))),
                Some(Err(error)) => warn!("packagemanifests: cannot use the certificate: {error}"),
                None => {}
            }
        }
    }

    fn new(secret: &SecretContent, proxy: FrontProxy) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let data = |key| secret.data.get(key).map_or(&[][..], Vec::as_slice);
        let key = PrivateKeyDer::from_pem_slice(data(KEY)).map_err(|_| "its key cannot be read")?;
        let tls = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(proxy.verifier.clone())
            .with_single_cert(vec![CertificateDer::from_pem_slice(data(CERTIFICATE))?], key)?;
        Ok(Self { tls: tls.into(), proxy })
    }
}
