//! Joins the rotation to objects: the Secret, everything that holds its `caBundle`, and the pod template.
//!
//! It works from what is live and not from the CSV's spec, so certificates go on rotating whatever else is wrong.

use std::collections::{BTreeMap, BTreeSet};

use marline_pki::store::HASH_ANNOTATION;
use marline_pki::{Authority, Change, Published, Seen, ServiceName, Store};
use serde_json::{Value, json};

use super::callers::ClientConfig;
use super::{Pass, ownership, pods};
use crate::json::{self, Json};
use crate::model::{Action, Kind, Object, Write};
use crate::render::backend;
use crate::{names, record, secret, status};

/// By the name of their Service.
pub type Certificates = BTreeMap<String, Certificate>;

pub struct Certificate {
    pub store: Store,
    pub published: Option<Published>,
    /// Why the rotation is not getting on.
    pub stall: Option<String>,
}

impl Certificate {
    pub fn ca_bundle(&self) -> Option<Value> {
        self.published.as_ref().map(|published| secret::ca_bundle(&published.authorities))
    }
}

impl<'a> Pass<'a, '_> {
    /// The Services that the lineage has a certificate for, or pods or a Role that expect one.
    pub(super) fn live_services(&self) -> BTreeSet<String> {
        let secrets = self
            .lineage
            .objects(Kind::SECRET, self.view)
            .into_iter()
            .filter(|secret| secret.annotation(HASH_ANNOTATION).is_some());
        let deployments = self.lineage.objects(Kind::DEPLOYMENT, self.view).into_iter();
        let mounted = deployments
            .filter_map(|deployment| pods::certificate_of(&deployment["spec"]["template"]))
            .filter(|(_, hash)| !hash.is_empty());
        let mut secrets: BTreeSet<_> = secrets.map(Object::name).chain(mounted.map(|(secret, _)| secret)).collect();
        // The Role that reads a Secret has its name, and tells of the other parts if someone deletes the Secret. It is
        // made on a CSV's word, so it gives no claim to a Secret that is there.
        let is_users = |name| {
            self.view.get(&Kind::SECRET.key(self.namespace(), name)).is_some_and(|secret| !self.lineage.owns(secret))
        };
        let is_bundled = |role: &Object| {
            self.lineage
                .members
                .iter()
                .any(|csv| record::objects(csv, self.view).is_some_and(|listed| listed.contains(&role.key)))
        };
        for role in self.lineage.objects(Kind::ROLE, self.view) {
            let is_reader = role["rules"][0]["resourceNames"][0] == role.name();
            if is_reader
                && !secrets.contains(role.name())
                && role.annotation(names::INTENT).is_some()
                && !is_bundled(role)
                && !is_users(role.name())
            {
                secrets.insert(role.name());
            }
        }
        secrets.into_iter().filter_map(names::service_of_secret).map(String::from).collect()
    }

    /// The lineage's Deployments and orphaned ReplicaSets whose pods mount a Service's certificate.
    pub(super) fn mounting_workloads(&self, service: &str) -> Vec<&'a Object> {
        let mut workloads = Kind::WORKLOADS.map(|kind| self.lineage.objects(kind, self.view)).concat();
        workloads.retain(|workload| pods::serves(&workload["spec"]["template"], service));
        workloads
    }

    fn mounting_deployment(&self, service: &str) -> Option<&'a Object> {
        self.lineage
            .objects(Kind::DEPLOYMENT, self.view)
            .into_iter()
            .find(|live| pods::serves(&live["spec"]["template"], service))
    }

    /// The CA hash of each pod behind a Service.
    pub(super) fn pod_hashes(&self, service: &str) -> Option<Vec<String>> {
        let pods = pods::running(self.namespace(), self.view)?.into_iter().filter(|pod| pods::serves(pod, service));
        let hashes = pods.filter_map(|pod| pods::certificate_of(pod)).map(|(_, hash)| hash.to_owned());
        Some(hashes.filter(|hash| !hash.is_empty()).collect())
    }

    /// Takes the next step of each Service's rotation that changes its Secret.
    pub(super) fn rotate(&mut self, services: BTreeSet<String>) -> Certificates {
        services
            .into_iter()
            .filter_map(|service| self.rotate_one(&service).map(|certificate| (service, certificate)))
            .collect()
    }

    fn rotate_one(&mut self, service: &str) -> Option<Certificate> {
        let key = Kind::SECRET.key(self.namespace(), &names::secret(service));
        let live = self.view.get(&key);
        if let Some(live) = live {
            if live.is_deleting() || ownership::foreign_owner(live, &self.lineage, self.view).is_some() {
                return None;
            }
            if live["type"] != secret::TYPE || live["immutable"] == true {
                self.write(Write::delete(live));
                return None;
            }
        }

        let store = live.and_then(|live| self.view.store(live)).unwrap_or_default();
        let client_configs = self.client_configs(service);
        // Nearly always a caBundle holds just what the Secret does, and need not be parsed.
        let known = store.authorities();
        let as_known = secret::ca_bundle(&known);
        let read = |bundle: &Value| if *bundle == as_known { known.clone() } else { secret::authorities(bundle) };
        let bundles: Vec<_> =
            client_configs.iter().map(|client_config| read(&client_config.config["caBundle"])).collect();
        let deployment = self.mounting_deployment(service);
        let seen = Seen {
            service: ServiceName { name: service, namespace: &key.namespace },
            bundles: &bundles,
            template: deployment.and_then(|live| pods::certificate_of(&live["spec"]["template"])).map(|(_, hash)| hash),
            pods: &|| self.pod_hashes(service),
            remembered: self.view.remembered(&key),
        };
        let mut next = match marline_pki::advance(&store, &seen, self.policy, self.now) {
            Ok(next) => next,
            Err(error) => return Some(Certificate { store, published: None, stall: Some(error.to_string()) }),
        };

        // A roll may take a pinned Service's pods away a moment before it can follow them, so it waits. But not for
        // ever: a certificate that expires fails every request.
        let last_moment = store.previous.iter().map(|old| old.not_after() - self.policy.validity() / 12).min();
        if let (Some(published), Some(hash)) = (&mut next.published, seen.template)
            && self.is_pinned(service)
            && last_moment.is_none_or(|at| self.now < at)
        {
            next.wake_at = next.wake_at.into_iter().chain(last_moment).min();
            published.pod_hash = hash.into();
        }
        if next.confirm {
            let objects = client_configs.iter().map(|client_config| client_config.object).chain(live).chain(deployment);
            objects.for_each(|object| self.view.confirm(&object.key));
            if !matches!(next.write, Some((Change::Serve, _))) {
                self.confirm_pods();
            }
        }
        next.wake_at.into_iter().for_each(|at| self.plan.wake(at));
        let write = match (live, next.write) {
            (None, Some((_, store))) => {
                let mut secret = self.owner.refer(key, backend::secret_body());
                let content = secret::patch(&store);
                secret.value["data"].extend(&content["data"]);
                secret.value["metadata"]["annotations"] = content["metadata"]["annotations"].clone();
                json::drop_nulls(&mut secret.value);
                Some(Write::create(secret))
            }
            (Some(live), Some((change, store))) => Some(self.change_secret(live, change, &store)),
            (Some(live), None) => self.repair_secret(live, &store),
            (None, None) => None,
        };
        self.write(write);
        let stall = self.stall(service, &store, &client_configs, &bundles);
        Some(Certificate { store, published: next.published, stall })
    }

    fn change_secret(&self, live: &Object, change: Change, store: &Store) -> Write {
        let mut patch = secret::patch(store);
        patch["metadata"].extend(&ownership::claim(live, &self.owner).unwrap_or_default());
        let news = match change {
            Change::Recover => Some((
                true,
                "CertificateRecovered",
                "had lost a certificate that pods depend on, and is being restored",
            )),
            Change::Retire => Some((false, "CertificateRotated", "holds a new certificate, and the old CA is retired")),
            _ => None,
        };
        let event = news.map(|(is_warning, reason, what)| {
            status::event(self.csv, is_warning, reason, &format!("{} {what}", live.key), self.now)
        });
        Write::merge(live, patch).with_events(event)
    }

    fn repair_secret(&self, live: &Object, store: &Store) -> Option<Write> {
        let mut metadata = ownership::claim(live, &self.owner).unwrap_or_default();
        let hash = store.serving.as_ref().map(|serving| serving.authority.hash());
        if hash.is_some() && live.annotation(HASH_ANNOTATION) != hash {
            metadata["annotations"] = json!({ HASH_ANNOTATION: hash });
        }
        (!metadata.is_null()).then(|| Write::merge(live, json!({ "metadata": metadata })).about("metadata"))
    }

    fn stall(
        &mut self,
        service: &str,
        store: &Store,
        client_configs: &[ClientConfig],
        bundles: &[Vec<Authority>],
    ) -> Option<String> {
        if let Some(staged) = store.staged.as_ref().filter(|_| store.trusted_since.is_none())
            && let Some((client_config, _)) =
                client_configs.iter().zip(bundles).find(|(_, held)| !held.contains(&staged.authority))
        {
            return Some(format!(
                "the rotation for Service {service} waits until {} trusts the new CA",
                client_config.object.key
            ));
        }
        let oldest = store.previous.iter().map(Authority::not_after).min()?;
        let current = store.serving.as_ref()?.authority.hash();
        // A rollout that outlasts a whole rotation stays stalled.
        if store.previous.len() == 1 && !self.plan.has_come(self.policy.stalled_at(store.served_since?), self.now) {
            return None;
        }
        let is_older = |pod: &&Object| {
            pods::serves(pod, service) && pods::certificate_of(pod).is_some_and(|(_, hash)| hash != current)
        };
        let old = pods::running(self.namespace(), self.view)?.into_iter().find(is_older)?;
        Some(format!(
            "the certificate rotation for Service {service} has stalled: pod {} may serve a \
             certificate that expires at {oldest:.0}; \
             make its rollout finish before then",
            old.name(),
        ))
    }

    /// Trust and Roll, for whatever no other write of this plan brings up to date.
    pub(super) fn publish(&mut self, certificates: &Certificates) {
        for (service, certificate) in certificates {
            let (Some(published), Some(ca_bundle)) = (&certificate.published, certificate.ca_bundle()) else {
                continue;
            };
            for client_config in self.client_configs(service) {
                if client_config.config["caBundle"] != ca_bundle {
                    let operation = Action::set(&format!("{}/caBundle", client_config.pointer), ca_bundle.clone());
                    self.plan
                        .back_up(Write::to(client_config.object, Action::Patch(vec![operation])).about("caBundle"));
                }
            }
            if let Some(live) = self.mounting_deployment(service).filter(|live| !live.is_deleting())
                && live["spec"]["template"]["metadata"]["annotations"][HASH_ANNOTATION] != published.pod_hash
            {
                let template = json!({ "metadata": {
                    "labels": { names::SERVICE_LABEL: service }, "annotations": { HASH_ANNOTATION: published.pod_hash },
                } });
                self.plan
                    .back_up(Write::merge(live, json!({ "spec": { "template": template } })).about(HASH_ANNOTATION));
            }
        }
    }

    /// The `caBundle` for a new registration, which must hold the CA of all that a pod may serve.
    pub(super) fn covering_bundle(&self, service: &str, certificates: &Certificates) -> Option<Value> {
        let certificate = certificates.get(service)?;
        let template =
            self.mounting_deployment(service).and_then(|live| pods::certificate_of(&live["spec"]["template"]));
        let knows_template = template.is_none_or(|(_, hash)| certificate.store.knows(hash));
        let is_settled = certificate.store.served_since.is_none();
        let knows_pods =
            || self.pod_hashes(service).is_some_and(|hashes| hashes.iter().all(|hash| certificate.store.knows(hash)));
        certificate.ca_bundle().filter(|_| knows_template && (is_settled || knows_pods()))
    }
}
