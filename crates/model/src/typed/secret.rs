//! Secrets. Only those that hold a certificate are cached with their content.

use marline_pki::store::HASH_ANNOTATION;

use super::kinds::kind;
use crate::secret;

kind! {
    Secret = [SECRET] {
        type_: &str = type;
        is_immutable: bool = immutable;
    }
}

impl Secret {
    pub fn data(&self, key: &str) -> Vec<u8> {
        secret::decode(&self["data"][key])
    }

    /// The hash of the CA whose certificate it serves. Only marline's and OLM's have one.
    pub fn ca_hash(&self) -> Option<&str> {
        self.annotation(HASH_ANNOTATION)
    }
}
