//! Which pods an API server may call: none that lacks the webhook or does not listen yet, and none that is told to
//! stop.
//!
//! A node routes to a pod for `--settle` after its Service has left it. An API server keeps a client for each distinct
//! `clientConfig`, for `--settle` after that has changed, and a client keeps each connection that it ever made.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use k8s_openapi::jiff::Timestamp;
use marline_model::json::Json;
use marline_model::{Key, Kind, Object};
use serde_json::Value;

use crate::cluster::{Cluster, SETTLE};
use crate::excuses::Excuses;
use crate::kubernetes::{is_ready, listens};
use crate::promises::{Feature, Registration};
use crate::{Checked, ensure};

#[derive(Clone)]
struct Client {
    holder: Key,
    service: Key,
    webhook: Feature,
    config: Rc<Value>,
    /// By the steady clock. `Timestamp::MAX` while it is registered.
    until: Timestamp,
    /// By UID.
    pods: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Calls {
    /// Until when each Service leads to each pod.
    routes: BTreeMap<(Key, String), Timestamp>,
    clients: Vec<Client>,
}

impl Calls {
    /// `declares` says whether a pod's release has a webhook.
    pub fn check(
        &mut self,
        registrations: &[Registration],
        declares: impl Fn(&Object, &Feature) -> bool,
        excuses: &Excuses,
        cluster: &Cluster,
    ) -> Checked {
        let now = cluster.steady();
        let pods: BTreeMap<&str, &Object> = cluster.all(Kind::POD).map(|pod| (pod.uid(), pod)).collect();
        self.follow_routes(&pods, cluster);
        self.follow_clients(registrations, now);
        let is_excused = excuses.pods || excuses.foreign_rollout;
        for client in &mut self.clients {
            // A pod closes its connections when it is told to stop.
            client
                .pods
                .retain(|uid| pods.get(uid.as_str()).is_some_and(|pod| client.until > now || !pod.is_deleting()));
            if client.until <= now {
                continue;
            }
            let routed = self.routes.keys().filter(|(service, _)| *service == client.service);
            client.pods.extend(routed.map(|(_, uid)| uid.clone()));
            for pod in client.pods.iter().map(|uid| pods[uid.as_str()]).filter(|_| !is_excused) {
                let (holder, name) = (&client.holder, pod.name());
                ensure!(!pod.is_deleting() || excuses.lost_drain, "drain: pod {name} stops while {holder} may call it");
                ensure!(
                    listens(pod, cluster) || excuses.lost_drain,
                    "drain: {holder} may call pod {name} before it listens"
                );
                ensure!(
                    declares(pod, &client.webhook) || excuses.lost_drain,
                    "drain: {holder} may call pod {name}, which lacks it"
                );
            }
            client.pods.retain(|uid| !pods[uid.as_str()].is_deleting());
        }
        self.clients.retain(|client| client.until > now || !client.pods.is_empty());
        Ok(())
    }

    fn follow_routes(&mut self, pods: &BTreeMap<&str, &Object>, cluster: &Cluster) {
        let now = cluster.steady();
        self.routes
            .retain(|(_, uid), until| *until > now && pods.get(uid.as_str()).is_some_and(|pod| !pod.is_deleting()));
        self.routes.values_mut().for_each(|until| *until = (now + SETTLE).min(*until));
        for service in cluster.all(Kind::SERVICE) {
            let selected =
                pods.iter().filter(|(_, pod)| is_ready(pod) && pod.labels().includes(&service["spec"]["selector"]));
            self.routes.extend(selected.map(|(uid, _)| ((service.key.clone(), uid.to_string()), Timestamp::MAX)));
        }
    }

    fn follow_clients(&mut self, registrations: &[Registration], now: Timestamp) {
        self.clients.iter_mut().for_each(|client| client.until = (now + SETTLE).min(client.until));
        for Registration { holder, service, config, webhook } in registrations {
            match self.clients.iter_mut().find(|client| client.holder == holder.key && *client.config == **config) {
                Some(client) => client.until = Timestamp::MAX,
                None => self.clients.push(Client {
                    holder: holder.key.clone(),
                    service: service.clone(),
                    webhook: webhook.clone(),
                    config: Value::clone(config).into(),
                    until: Timestamp::MAX,
                    pods: BTreeSet::new(),
                }),
            }
        }
    }
}
