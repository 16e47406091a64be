//! The certificates that kubelets have been given to mount.

use std::rc::Rc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::Json;
use marline_model::{Key, Object, secret};
use marline_pki::store::{CERTIFICATE, KEY};
use serde_json::Value;

use crate::cluster::{Cluster, SETTLE};
use crate::kubernetes::certificate_secret;
use crate::releases::READ_ONCE;

/// How far a kubelet's watch of a Secret is behind its watch of a pod.
const KUBELET_LAG: SignedDuration = SignedDuration::from_secs(3);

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

impl Mounted {
    /// In DER.
    pub fn certificate(&self) -> Vec<u8> {
        let pem = String::from_utf8(secret::decode(&self.files[0])).unwrap();
        secret::decode(&pem.lines().filter(|line| !line.starts_with('-')).collect::<String>().into())
    }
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

    /// Each certificate that a pod may serve, if its kubelet is as slow as it may be. The first is the one that it
    /// does.
    pub fn loadable(&self, pod: &Object, cluster: &Cluster) -> Vec<&Mounted> {
        let (life, secret) = (cluster.life(pod), certificate_secret(pod));
        let mut as_of = life.created - SETTLE;
        if pod["spec"]["containers"][0]["args"].texts().all(|argument| argument != READ_ONCE)
            && life.annotated > life.created
        {
            as_of = as_of.max(life.annotated - KUBELET_LAG);
        }
        let mut history: Vec<_> = self.all().filter(|mounted| mounted.secret == secret).collect();
        let oldest = history.iter().rposition(|mounted| mounted.since <= as_of).unwrap_or(0);
        history.split_off(oldest)
    }
}
