//! One CA with the one serving certificate that it signed.

use std::fmt;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use sha2::{Digest, Sha256};
use time::OffsetDateTime;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use crate::authority::{Authority, encode_pem};

/// `notBefore` is set this far in the past, so that an API server whose clock is behind accepts a new certificate at
/// once.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// The Service that a certificate is for.
#[derive(Clone, Copy, Debug)]
pub struct ServiceName<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
}

impl ServiceName<'_> {
    /// The DNS name that the API server verifies the certificate against.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    fn hosts(&self) -> Vec<String> {
        vec![format!("{}.{}", self.name, self.namespace), self.host(), format!("{}.cluster.local", self.host())]
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot issue a certificate for {host}: {cause}")]
pub struct IssueError {
    host: String,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Generation {
    pub authority: Authority,
    pub not_before: Timestamp,
    /// When the certificate or its CA expires, whichever comes first.
    pub not_after: Timestamp,
    pub(crate) certificate: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

impl Generation {
    pub fn issue(service: ServiceName, now: Timestamp, validity: SignedDuration) -> Result<Self, IssueError> {
        Self::sign(service, now, validity).map_err(|cause| IssueError { host: service.host(), cause })
    }

    fn sign(
        service: ServiceName,
        now: Timestamp,
        validity: SignedDuration,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let not_before = OffsetDateTime::from_unix_timestamp(now.checked_sub(BACKDATE)?.as_second())?;
        let not_after = OffsetDateTime::from_unix_timestamp(now.checked_add(validity)?.as_second())?;
        let describe = |mut params: CertificateParams, common_name: &str| {
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::CommonName, common_name);
            (params.not_before, params.not_after) = (not_before, not_after);
            params
        };

        // Two CAs in one bundle need distinct subjects, or a verifier may try only the wrong one.
        let ca_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let ca_name = format!("marline-{:.32x}", Sha256::digest(ca_key.public_key_raw()));
        let mut ca = describe(CertificateParams::default(), &ca_name);
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let ca_pem = ca.self_signed(&ca_key)?.pem();

        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut leaf = describe(CertificateParams::new(service.hosts())?, service.name);
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = encode_pem("CERTIFICATE", leaf.signed_by(&key, &Issuer::new(ca, ca_key))?.der());

        // OLM writes keys in SEC1 form (`EC PRIVATE KEY`), and an operator may rely on that, so convert from PKCS #8.
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der())?;
        let sec1 = encode_pem("EC PRIVATE KEY", pair.private_key().as_der()?.as_ref());

        Self::read(ca_pem.as_bytes(), certificate.as_bytes(), sec1.as_bytes(), service)
            .ok_or_else(|| "the new certificate does not verify".into())
    }

    /// Parses and verifies PEM data. Returns `None` unless a CA in `ca` signed the certificate, the key matches the
    /// certificate, and the certificate is for the Service's DNS name.
    pub fn read(ca: &[u8], certificate: &[u8], key: &[u8], service: ServiceName) -> Option<Self> {
        let leaf_pem = pem::parse(certificate).ok()?;
        let (_, leaf) = parse_x509_certificate(leaf_pem.contents()).ok()?;

        let key_pair = KeyPair::from_pem(str::from_utf8(key).ok()?).ok()?;
        let is_the_keys = leaf.public_key().subject_public_key.data == key_pair.public_key_raw();
        let host = service.host();
        let names = &leaf.subject_alternative_name().ok()??.value.general_names;
        if !is_the_keys || !names.contains(&GeneralName::DNSName(&host)) {
            return None;
        }

        let authority =
            Authority::parse_bundle(ca).into_iter().find(|authority| authority.has_signed(leaf_pem.contents()))?;
        Some(Self {
            not_before: Timestamp::from_second(leaf.validity().not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(leaf.validity().not_after.timestamp()).ok()?.min(authority.not_after),
            authority,
            certificate: certificate.to_vec(),
            key: key.to_vec(),
        })
    }

    pub fn issued_at(&self) -> Timestamp {
        let is_backdated = parse_x509_certificate(&self.authority.der)
            .is_ok_and(|(_, ca)| ca.subject().iter_common_name().any(|name| name.as_slice().starts_with(b"marline-")));
        if is_backdated { self.not_before + BACKDATE } else { self.not_before }
    }
}

/// Leaves the private key out.
impl fmt::Debug for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generation({:.8}, until {})", self.authority.hash(), self.not_after)
    }
}
