//! The certificates that kubelets have been given to mount.

use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use marline_model::{Key, Object, secret};
use marline_pki::store::{CERTIFICATE, KEY};
use serde_json::Value;

use crate::cluster::SETTLE;

#[derive(Hash)]
pub struct Mounted {
    secret: Key,
    /// By the steady clock.
    since: Timestamp,
    files: [Value; 2],
    pub authority_pem: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

/// Oldest first.
#[derive(Clone, Default, Hash)]
pub struct Mounts(Vec<Rc<Mounted>>);

impl Mounts {
    /// A Secret has a new certificate. A kubelet remembers earlier ones only while a pod has the Secret in use.
    pub fn deliver(&mut self, secret: &Object, is_in_use: bool, since: Timestamp) {
        let Some(serving) = secret::read(secret).and_then(|store| store.serving) else { return };
        self.0.retain(|mounted| is_in_use || mounted.secret != secret.key);
        self.0.push(Rc::new(Mounted {
            secret: secret.key.clone(),
            since,
            files: [CERTIFICATE, KEY].map(|file| secret["data"][file].clone()),
            authority_pem: serving.authority.pem(),
            not_before: serving.not_before,
            not_after: serving.not_after,
        }));
    }

    /// Whether a Secret holds a certificate and its key.
    pub fn is_usable(&self, secret: &Object) -> bool {
        let files = [CERTIFICATE, KEY].map(|file| &secret["data"][file]);
        self.0.iter().any(|mounted| mounted.files.each_ref() == files)
    }

    pub fn all(&self) -> impl Iterator<Item = &Mounted> {
        self.0.iter().map(|mounted| &**mounted)
    }

    /// Each certificate that a pod may have loaded from `secret`, when it was created or since.
    pub fn loadable(&self, secret: &Key, created: Timestamp) -> Vec<&Mounted> {
        let mut history: Vec<_> = self.all().filter(|mounted| mounted.secret == *secret).collect();
        let oldest = history.iter().rposition(|mounted| mounted.since <= created - SETTLE).unwrap_or(0);
        history.split_off(oldest)
    }
}
