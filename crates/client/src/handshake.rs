//! The certificate that a pod serves, seen through a port forward. That dials inside the pod, so it gets past any
//! NetworkPolicy and works from outside the cluster.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use marline_model::{Handshake, Served};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tracing::debug;

use crate::Api;

/// The operator's repairs wait meanwhile.
const TIMEOUT: Duration = Duration::from_secs(3);

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub(crate) async fn served(api: &Api, asked: &Handshake) -> Served {
    let Handshake { pod, port, host } = asked;
    let pods = kube::Api::<Pod>::namespaced(api.client(), &pod.namespace);
    let mut forwarder = None;
    let attempt = async {
        let forwarder = forwarder.insert(pods.portforward(&pod.name, &[*port]).await?);
        let (stream, error) = forwarder.take_stream(*port).zip(forwarder.take_error(*port)).ok_or("no such port")?;
        match shake_hands(stream, host).await {
            Ok(certificate) => Ok(Served::Certificate(certificate)),
            // The container runtime says why on a channel of its own.
            Err(failure) => match error.await {
                Some(why) if why.to_lowercase().contains("connection refused") => Ok(Served::Refused),
                why => Err(why.map_or(failure, Failure::from)),
            },
        }
    };
    let served = timeout(TIMEOUT, attempt).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    forwarder.inspect(|forwarder| forwarder.abort());
    served.inspect_err(|error| debug!("no handshake with port {port} of {pod}: {error}")).unwrap_or_default()
}

/// A new configuration has no session to resume, in which no certificate would be sent.
async fn shake_hands(stream: impl AsyncRead + AsyncWrite + Unpin, host: &str) -> Result<Vec<u8>, Failure> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyIssuer(provider)));
    let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let stream = connector.connect(ServerName::try_from(host.to_owned())?, stream).await?;
    Ok(stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("no certificate")?.to_vec())
}

/// Checks only that the pod has the certificate's key. Nothing is sent to it, and the caller judges the issuer.
#[derive(Debug)]
struct AnyIssuer(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyIssuer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
