//! What someone else does to the operator's objects, and what that excuses.

use marline_pki::store::{AUTHORITY, CERTIFICATE, HASH_ANNOTATION, KEY, NEXT_KEY};
use marline_pki::{Generation, ServiceName};
use marline_plan::model::{Action, Kind, Object, Version};
use marline_plan::{names, secret};
use serde_json::{Value, json};

use super::events::Event;
use super::history::History;
use crate::Checked;
use crate::promises::registrations;
use crate::simulation::{Simulation, YEAR};

const MANAGER: &str = "kubectl";
/// "rubbish", in base64.
const RUBBISH: &str = "cnViYmlzaA==";

fn set(pointer: &str, value: impl Into<Value>) -> Action {
    Action::Patch(vec![Action::set(pointer, value)])
}

impl History<'_> {
    /// What an event could happen to.
    pub fn targets(&self, event: Event) -> Vec<&Object> {
        let cluster = &self.simulation.cluster;
        let all = |kinds: &[Kind]| kinds.iter().flat_map(|kind| cluster.all(*kind)).collect::<Vec<_>>();
        let mut targets = match event {
            Event::CaBundleDrift => registrations(cluster).iter().map(|registration| registration.holder).collect(),
            Event::SecretDrift | Event::RotationRequest => all(&[Kind::SECRET]),
            Event::ServiceDrift => all(&[Kind::SERVICE]),
            Event::DeploymentDrift => all(&[Kind::DEPLOYMENT]),
            Event::WebhookDrift => all(&Kind::ADMISSION),
            _ => all(&Kind::RBAC),
        };
        targets.retain(|object| object.key.kind != Kind::SECRET || object["type"] == secret::TYPE);
        targets.retain(|object| !object.is_deleting() && !self.installed().is_empty());
        targets
    }

    pub fn target(&mut self, event: Event) -> Object {
        let index = self.rng.usize(..self.targets(event).len());
        self.targets(event)[index].clone()
    }

    pub fn damage(&mut self, event: Event) -> Checked {
        let target = self.target(event);
        let (how, action) = match event {
            Event::CaBundleDrift => self.replace_ca_bundle(&target),
            _ if self.rng.bool() => ("is deleted", Action::Delete),
            Event::SecretDrift => {
                let file = self.rng.choice([CERTIFICATE, KEY, AUTHORITY, NEXT_KEY]).unwrap();
                let file = if target["data"][file].is_null() { CERTIFICATE } else { file };
                (file, Action::Merge(json!({ "data": { file: RUBBISH } })))
            }
            Event::ServiceDrift => ("selects other pods", set("/spec/selector", json!({ "app": "elsewhere" }))),
            Event::DeploymentDrift if self.rng.bool() => {
                ("gets another hash", set(&format!("/spec/template/metadata/annotations/{HASH_ANNOTATION}"), "0"))
            }
            Event::DeploymentDrift => ("gets other arguments", set("/spec/template/spec/containers/0/args", ["-v"])),
            Event::WebhookDrift if self.rng.bool() => ("loses its rules", set("/webhooks/0/rules", json!([]))),
            Event::WebhookDrift => {
                let never = json!([{ "name": "never", "expression": "false" }]);
                ("is switched off", set("/webhooks/0/matchConditions", never))
            }
            _ if target["roleRef"].is_object() => ("loses its subjects", set("/subjects", json!([]))),
            _ if target["aggregationRule"].is_object() => ("is deleted", Action::Delete),
            _ => ("loses its rules", set("/rules", json!([]))),
        };
        self.announce(event, format!("{}: {how}", target.key))?;

        let Simulation { cluster, promises, .. } = &mut self.simulation;
        let excuses = &mut promises.excuses;
        if event == Event::WebhookDrift && action == Action::Delete {
            let held = registrations(cluster).into_iter().filter(|live| live.holder.key == target.key);
            excuses.unregistered.extend(held.map(|live| live.webhook));
        }
        cluster.send(MANAGER, &target.key, Some(&Version::of(&target)), &action)?;
        match event {
            Event::ServiceDrift => {
                let selector = cluster.get(&target.key).map(|live| live["spec"]["selector"].clone());
                excuses.services.push((target.key.clone(), selector));
            }
            Event::DeploymentDrift => excuses.pods |= action == Action::Delete,
            Event::RbacDrift => excuses.rights |= grants_permissions(&target),
            _ => self.excuse_lost_authorities(),
        }
        self.simulation.promises.check(&self.simulation.cluster)
    }

    fn replace_ca_bundle(&mut self, holder: &Object) -> (&'static str, Action) {
        let (how, ca_bundle) = if self.rng.bool() {
            ("its caBundle is garbled", RUBBISH.into())
        } else {
            let service = ServiceName { name: "other", namespace: "other" };
            let foreign = Generation::issue(service, self.simulation.cluster.now, YEAR).unwrap();
            ("its caBundle holds a foreign CA", secret::ca_bundle(&[foreign.authority]))
        };
        self.simulation.promises.excuses.ca_bundles.push(ca_bundle.clone());
        let webhook = if holder.key.kind == Kind::CRD { "/spec/conversion/webhook" } else { "/webhooks/0" };
        (how, set(&format!("{webhook}/clientConfig/caBundle"), ca_bundle))
    }

    fn excuse_lost_authorities(&mut self) {
        let Simulation { cluster, promises, .. } = &mut self.simulation;
        let bundles = registrations(cluster).into_iter().flat_map(|live| secret::authorities(&live.config["caBundle"]));
        let stored = cluster.all(Kind::SECRET).filter_map(secret::read).flat_map(|store| store.authorities());
        let left: Vec<_> = bundles.chain(stored).map(|authority| authority.pem()).collect();
        let served = cluster.mounts.all().map(|mounted| mounted.authority_pem.clone());
        promises.excuses.lost.extend(served.filter(|pem| !left.contains(pem)));
    }
}

/// Whether a role or binding grants what a CSV's `permissions` ask for.
fn grants_permissions(object: &Object) -> bool {
    let owner = object.label(names::OWNER).unwrap_or_default();
    let is_a_csvs = object.labelled_owner().is_some_and(|owner| owner.kind == Kind::CSV);
    is_a_csvs && object.name() != owner && !object.name().contains("-service")
}
