//! A certificate Secret as an object.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use marline_pki::{Authority, SecretContent, ServiceName, Step, Store, store};
use serde_json::{Value, json};

use crate::json::Json;
use crate::{Object, names};

pub const TYPE: &str = "kubernetes.io/tls";

/// `None` for a Secret that is not named like a certificate's.
pub fn read(secret: &Object) -> Option<Store> {
    let service = ServiceName { name: names::service_of_secret(secret.name())?, namespace: secret.namespace() };
    Some(read_for(secret, service))
}

pub fn read_for(secret: &Object, service: ServiceName) -> Store {
    let annotations = secret["metadata"]["annotations"].entries();
    let content = SecretContent {
        data: secret["data"].entries().map(|(key, value)| (key.to_owned(), decode(value))).collect(),
        annotations: annotations.map(|(key, value)| (key.to_owned(), value.text().to_owned())).collect(),
    };
    Store::read(&content, service)
}

/// The step of the rotation that a Secret is in, given its CA hash and the pod template's. `None` for a TLS Secret that
/// a bundle ships under such a name.
pub fn rotation_step(store: &Store, secret_hash: Option<&str>, pod_hash: Option<&str>) -> Option<Step> {
    let pod_hash = pod_hash.filter(|hash| !hash.is_empty());
    pod_hash.or(secret_hash).map(|_| store.step(pod_hash == secret_hash))
}

/// The merge patch that makes a Secret hold `store`. A damaged certificate stays as it is until its successor is
/// served, and keys that are not marline's stay too.
pub fn patch(store: &Store) -> Value {
    let mut patch = json!({ "metadata": { "annotations": {} }, "data": {} });
    for key in store::TRANSIENT_KEYS {
        patch["data"][key] = Value::Null;
    }
    for key in store::TRANSIENT_ANNOTATIONS {
        patch["metadata"]["annotations"][key] = Value::Null;
    }
    let content = store.content();
    for (key, value) in content.data {
        patch["data"][key] = encode(&value);
    }
    patch["metadata"]["annotations"].extend(&json!(content.annotations));
    patch
}

pub fn ca_bundle(authorities: &[Authority]) -> Value {
    encode(Authority::bundle(authorities).as_bytes())
}

/// With a line after the certificates, which readers pass over. API servers keep a client for each distinct `caBundle`.
pub fn commented_ca_bundle(authorities: &[Authority], comment: Option<&str>) -> Value {
    encode((Authority::bundle(authorities) + &comment.map(comment_line).unwrap_or_default()).as_bytes())
}

pub fn has_comment(ca_bundle: &Value, comment: &str) -> bool {
    decode(ca_bundle).ends_with(comment_line(comment).as_bytes())
}

/// Whoever may edit a Service chooses the comment, and must not be able to add a certificate with it.
fn comment_line(comment: &str) -> String {
    format!("# reconnected {}\n", names::fnv(comment))
}

pub fn authorities(ca_bundle: &Value) -> Vec<Authority> {
    Authority::parse_bundle(&decode(ca_bundle))
}

pub fn encode(bytes: &[u8]) -> Value {
    STANDARD.encode(bytes).into()
}

pub fn decode(value: &Value) -> Vec<u8> {
    STANDARD.decode(value.text().replace(['\r', '\n'], "")).unwrap_or_default()
}
