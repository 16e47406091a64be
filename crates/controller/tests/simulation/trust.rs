//! Whether every API server would accept every certificate that a pod may serve.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use marline_model::json::Json;
use marline_model::{Key, Kind, Object, names, secret};
use serde_json::Value;

use crate::cluster::{Cluster, SETTLE};
use crate::excuses::Excuses;
use crate::kubernetes::certificate_secret;
use crate::promises::Registration;
use crate::{Checked, ensure};

struct Bundle {
    service: Key,
    encoded: Value,
    /// Each CA's PEM, with when the last API server will have loaded it. By the steady clock.
    loaded_at: BTreeMap<String, Timestamp>,
}

/// The `caBundle` of each object that has one.
#[derive(Clone, Default)]
pub struct Trust(BTreeMap<Key, Rc<Bundle>>);

impl Trust {
    pub fn follow(&mut self, registrations: &[Registration], excuses: &Excuses, cluster: &Cluster) {
        self.0.retain(|key, _| registrations.iter().any(|live| live.holder.key == *key));
        for Registration { holder, service, config, .. } in registrations {
            // An API server that has yet to see a new webhook, or a new Service, does not call that with older CAs.
            let before = self.0.get(&holder.key).filter(|before| before.service == *service);
            let encoded = &config["caBundle"];
            if before.is_some_and(|before| before.encoded == *encoded) {
                continue;
            }
            let is_repair = before.is_some_and(|before| excuses.ca_bundles.contains(&before.encoded));
            let is_behind = |pod: &Object| certificate_secret(pod).name == names::secret(&service.name);
            let loaded_at = |pem: &str| match before {
                None => Timestamp::MIN,
                // Requests fail until the repair has spread, and no write could hasten that.
                Some(_) if is_repair && cluster.mounts.all().any(|mounted| mounted.authority_pem == pem) => {
                    Timestamp::MIN
                }
                // So they do until a lost Deployment has pods again.
                Some(_) if excuses.pods && !cluster.all(Kind::POD).any(is_behind) => Timestamp::MIN,
                Some(before) => before.loaded_at.get(pem).copied().unwrap_or(cluster.steady() + SETTLE),
            };
            let text = String::from_utf8(secret::decode(encoded)).unwrap();
            let pems = text.split_inclusive("-----END CERTIFICATE-----\n");
            let loaded_at = pems.map(|pem| (pem.to_owned(), loaded_at(pem))).collect();
            let bundle = Bundle { service: service.clone(), encoded: encoded.clone(), loaded_at };
            self.0.insert(holder.key.clone(), bundle.into());
        }
    }

    pub fn check(&self, caller: &Registration, pod: &Object, excuses: &mut Excuses, cluster: &Cluster) -> Checked {
        let (holder, name) = (&caller.holder.key, pod.name());
        let bundle = &self.0[holder];
        let certificates = cluster.mounts.loadable(pod, cluster);
        ensure!(!certificates.is_empty(), "trust: pod {name} has no certificate");
        for certificate in certificates {
            if !(certificate.not_before..=certificate.not_after).contains(&cluster.now) {
                let warns = |csv: &Object| csv["status"]["message"].text().contains("has stalled");
                excuses.expiry |= excuses.broken_release && cluster.all(Kind::CSV).any(warns);
                ensure!(excuses.expiry, "expiry: pod {name} may serve a certificate that is not valid now");
                // No caBundle would make up for that.
                if certificate.not_after < cluster.now {
                    continue;
                }
            }
            if excuses.ca_bundles.contains(&bundle.encoded) || excuses.lost.contains(&certificate.authority_pem) {
                continue;
            }
            let loaded_at = (bundle.loaded_at.get(&certificate.authority_pem))
                .ok_or_else(|| format!("trust: {holder} lacks the CA of a certificate that pod {name} may serve"))?;
            ensure!(
                *loaded_at <= cluster.steady(),
                "trust: pod {name} may serve a certificate whose CA has been in {holder} for less than --settle"
            );
        }
        Ok(())
    }
}
