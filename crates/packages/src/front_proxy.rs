//! Who is asking. The API server authenticates a user, and passes the result on in headers, which count only on a
//! connection that shows the API server's client certificate.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderMap;
use marline_model::json::Json;
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde::Serialize;
use serde_json::Value;

/// What the ConfigMap `kube-system/extension-apiserver-authentication` says.
#[derive(Clone)]
pub struct FrontProxy {
    pub verifier: Arc<dyn ClientCertVerifier>,
    /// Empty for any that the CA signed.
    allowed_names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

/// In the shape of a SubjectAccessReview's spec.
#[derive(Debug, Serialize)]
pub struct User {
    pub user: String,
    uid: String,
    pub groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl FrontProxy {
    /// `None` without a CA, and for a list that cannot be read: taken for empty, it might allow every name.
    pub fn read(config_map: &Value) -> Option<Self> {
        let field = |name: &str| config_map["data"][format!("requestheader-{name}")].text();
        let list = |name| match field(name) {
            "" => Some(Vec::new()),
            text => serde_json::from_str::<Option<Vec<String>>>(text).ok().map(Option::unwrap_or_default),
        };
        let headers = |name| Some(list(name)?.iter().map(|header| header.trim().to_lowercase()).collect());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(field("client-ca-file").as_bytes()).map_while(Result::ok),
        );
        // A client without a certificate gets as far as a Status that says why it is refused.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
            .allow_unauthenticated();
        Some(Self {
            verifier: verifier.build().ok()?,
            allowed_names: list("allowed-names")?,
            user_headers: headers("username-headers")?,
            uid_headers: headers("uid-headers")?,
            group_headers: headers("group-headers")?,
            extra_prefixes: headers("extra-headers-prefix")?,
        })
    }

    /// The chain is verified for each request, since a connection can outlast a certificate or the trust in its CA.
    pub fn authenticate(&self, chain: &[CertificateDer], headers: &HeaderMap) -> Option<User> {
        let (leaf, intermediates) = chain.split_first()?;
        self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).ok()?;
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let name = leaf.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        if !self.allowed_names.is_empty() && !self.allowed_names.iter().any(|allowed| Some(allowed.as_str()) == name) {
            return None;
        }

        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            let values = names.iter().flat_map(|name| headers.get_all(name.as_str()));
            values.filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for prefix in &self.extra_prefixes {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(prefix.as_str()) {
                    extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(text(value));
                }
            }
        }
        Some(User {
            user: values(&self.user_headers).into_iter().next()?,
            uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(),
            groups: values(&self.group_headers),
            extra,
        })
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use serde_json::json;

    use super::*;

    /// A CA as PEM, and the chain of a client whose certificate it signed.
    fn client(name: &str) -> (String, [CertificateDer<'static>; 1]) {
        let (mut ca, mut leaf) = (CertificateParams::default(), CertificateParams::default());
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        leaf.distinguished_name.push(DnType::CommonName, name);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        (ca.pem(), [leaf.signed_by(&KeyPair::generate().unwrap(), &ca).unwrap().der().clone()])
    }

    fn proxy(ca: &str, allowed_names: &str) -> Option<FrontProxy> {
        FrontProxy::read(&json!({ "data": {
            "requestheader-client-ca-file": ca, "requestheader-allowed-names": allowed_names,
            "requestheader-username-headers": r#"["X-Other", "X-User"]"#, "requestheader-uid-headers": r#"["X-Uid"]"#,
            "requestheader-group-headers": r#"["X-Group"]"#, "requestheader-extra-headers-prefix": r#"["X-Extra-"]"#,
        } }))
    }

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.as_bytes().try_into().unwrap())).collect()
    }

    #[test]
    fn headers_count_only_from_a_certificate_with_the_right_ca_and_name() {
        let ((ca, chain), (_, strangers)) = (client("proxy"), client("proxy"));
        for (allowed, chain, is_trusted) in [
            (r#"["other", "proxy"]"#, &chain[..], true),
            ("[]", &chain, true),
            (r#"["other"]"#, &chain, false),
            ("[]", &strangers, false),
            ("[]", &[], false),
        ] {
            let user = proxy(&ca, allowed).unwrap().authenticate(chain, &headers(&[("x-user", "admin")]));
            assert_eq!(user.is_some(), is_trusted, "{allowed}");
        }
        assert!(proxy(&ca, "proxy").is_none() && proxy("", "[]").is_none());
    }

    #[test]
    fn a_user_is_read_from_the_headers_that_the_cluster_names() {
        let (ca, chain) = client("proxy");
        let user = |pairs| json!(proxy(&ca, "").unwrap().authenticate(&chain, &headers(pairs)));
        let all = [
            ("x-other", ""),
            ("x-user", "zoë"),
            ("x-uid", "7"),
            ("x-group", "a"),
            ("x-group", "b, c"),
            ("x-extra-example.com%2fscope", "read"),
            ("x-remote-group", "system:masters"),
        ];
        let extra = json!({ "example.com/scope": ["read"] });
        assert_eq!(user(&all), json!({ "user": "zoë", "uid": "7", "groups": ["a", "b, c"], "extra": extra }));
        assert_eq!(user(&all[2..]), Value::Null);
    }
}
