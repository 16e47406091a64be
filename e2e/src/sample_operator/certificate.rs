//! The serving certificate, from its files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

const RELOAD_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug)]
struct Loaded(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Loaded {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.0.read().ok().map(|loaded| loaded.clone())
    }
}

/// Serves `<stem>.crt` and `<stem>.key`. A reload passes over files that are no pair.
pub(super) fn acceptor(stem: PathBuf, reloads: bool) -> Result<TlsAcceptor> {
    let first = load(&stem).with_context(|| format!("cannot load {}.crt and its key", stem.display()))?;
    let loaded = Arc::new(Loaded(RwLock::new(first)));
    if reloads {
        tokio::spawn(reload_forever(stem, loaded.clone()));
    }
    let builder =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(loaded);
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

async fn reload_forever(stem: PathBuf, loaded: Arc<Loaded>) {
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        if let (Ok(latest), Ok(mut held)) = (load(&stem), loaded.0.write()) {
            *held = latest;
        }
    }
}

fn load(stem: &Path) -> Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_file_iter(stem.with_extension("crt"))?.collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_file(stem.with_extension("key"))?;
    Ok(CertifiedKey::from_der(chain, key, &default_provider())?.into())
}
