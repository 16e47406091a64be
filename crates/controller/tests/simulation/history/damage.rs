//! What someone else does to the operator's objects, and what that excuses.

use marline_model::{Action, Kind, Object, Version, names, secret};
use marline_pki::store::{AUTHORITY, CERTIFICATE, HASH_ANNOTATION, KEY, NEXT_KEY, ROTATE_REQUEST};
use marline_pki::{Generation, ServiceName};
use serde_json::{Value, json};

use super::event::Harm::{self, *};
use crate::Checked;
use crate::cluster::Cluster;
use crate::promises::registrations;
use crate::simulation::{Simulation, YEAR};

const MANAGER: &str = "kubectl";
/// "rubbish", in base64.
const RUBBISH: &str = "cnViYmlzaA==";

/// What it could be done to.
pub fn targets(cluster: &Cluster, harm: Harm) -> Vec<&Object> {
    let all = |kinds: &[Kind]| kinds.iter().flat_map(|kind| cluster.all(*kind)).collect::<Vec<_>>();
    let mut targets = match harm {
        GarbleCaBundle | ForeignCaBundle => {
            registrations(cluster).iter().map(|registration| registration.holder).collect()
        }
        DeleteSecret | GarbleCertificate | GarbleKey | GarbleAuthority | GarbleNextKey | RequestRotation => {
            all(&[Kind::SECRET])
        }
        DeleteService | ChangeSelector => all(&[Kind::SERVICE]),
        DeleteDeployment | ChangeHash | ChangeArguments => all(&[Kind::DEPLOYMENT]),
        DeleteWebhook | EmptyWebhookRules | SwitchWebhookOff => all(&Kind::ADMISSION),
        DeleteRbac | EmptyRbac => all(&Kind::RBAC),
    };
    targets
        .retain(|object| !object.is_deleting() && (object.key.kind != Kind::SECRET || object["type"] == secret::TYPE));
    targets.retain(|object| harm != GarbleNextKey || object["data"][NEXT_KEY].is_string());
    targets
}

pub fn inflict(simulation: &mut Simulation, harm: Harm, which: usize) -> Checked {
    let Simulation { cluster, promises, journal, .. } = simulation;
    let (targets, excuses) = (targets(cluster, harm), &mut promises.excuses);
    let target = targets[which % targets.len()].clone();
    journal.push(cluster.now, format!("{MANAGER}: damage {}", target.key))?;
    let set = |pointer: &str, value: Value| Action::Patch(vec![Action::set(pointer, value)]);
    let garble = |file: &str| Action::Merge(json!({ "data": { file: RUBBISH } }));
    let action = match harm {
        GarbleCaBundle | ForeignCaBundle => {
            let foreign =
                || Generation::issue(ServiceName { name: "other", namespace: "other" }, cluster.now, YEAR).unwrap();
            let ca_bundle =
                if harm == GarbleCaBundle { RUBBISH.into() } else { secret::ca_bundle(&[foreign().authority]) };
            excuses.ca_bundles.push(ca_bundle.clone());
            let webhook = if target.key.kind == Kind::CRD { "/spec/conversion/webhook" } else { "/webhooks/0" };
            set(&format!("{webhook}/clientConfig/caBundle"), ca_bundle)
        }
        GarbleCertificate => garble(CERTIFICATE),
        GarbleKey => garble(KEY),
        GarbleAuthority => garble(AUTHORITY),
        GarbleNextKey => garble(NEXT_KEY),
        RequestRotation => Action::Merge(json!({ "metadata": { "annotations": { ROTATE_REQUEST: "now" } } })),
        ChangeSelector => set("/spec/selector", json!({ "app": "elsewhere" })),
        ChangeHash => set(&format!("/spec/template/metadata/annotations/{HASH_ANNOTATION}"), json!("0")),
        ChangeArguments => set("/spec/template/spec/containers/0/args", json!(["-v"])),
        EmptyWebhookRules => set("/webhooks/0/rules", json!([])),
        SwitchWebhookOff => set("/webhooks/0/matchConditions", json!([{ "name": "never", "expression": "false" }])),
        EmptyRbac if target["roleRef"].is_object() => set("/subjects", json!([])),
        // Kubernetes would fill in an aggregated role's rules again.
        EmptyRbac if !target["aggregationRule"].is_object() => set("/rules", json!([])),
        DeleteSecret | DeleteService | DeleteDeployment | DeleteWebhook | DeleteRbac | EmptyRbac => Action::Delete,
    };
    if harm == DeleteWebhook {
        let held = registrations(cluster).into_iter().filter(|live| live.holder.key == target.key);
        excuses.unregistered.extend(held.map(|live| live.webhook));
    }
    cluster.send(MANAGER, &target.key, Some(&Version::of(&target)), &action)?;
    match harm {
        DeleteService | ChangeSelector => {
            let selector = cluster.get(&target.key).map(|live| live["spec"]["selector"].clone());
            excuses.services.push((target.key.clone(), selector));
            excuses.lost_drain |= harm == DeleteService && target.annotation(names::DRAIN).is_some();
        }
        DeleteDeployment => excuses.pods = true,
        ChangeHash | ChangeArguments => excuses.foreign_rollout = true,
        DeleteRbac | EmptyRbac => excuses.rights |= grants_permissions(&target),
        RequestRotation => {}
        _ => excuses.lost.extend(lost_authorities(cluster)),
    }
    promises.check(cluster)
}

/// The CAs of certificates that pods may serve, and that are left neither in a Secret nor in a `caBundle`.
fn lost_authorities(cluster: &Cluster) -> Vec<String> {
    let bundles = registrations(cluster).into_iter().flat_map(|live| secret::authorities(&live.config["caBundle"]));
    let stored = cluster.all(Kind::SECRET).filter_map(secret::read).flat_map(|store| store.authorities());
    let left: Vec<_> = bundles.chain(stored).map(|authority| authority.pem()).collect();
    cluster.mounts.all().map(|mounted| mounted.authority_pem.clone()).filter(|pem| !left.contains(pem)).collect()
}

/// Whether a role or binding grants what a CSV's `permissions` ask for.
fn grants_permissions(object: &Object) -> bool {
    let owner = object.label(names::OWNER).unwrap_or_default();
    let is_a_csvs = object.labelled_owner().is_some_and(|owner| owner.kind == Kind::CSV);
    is_a_csvs && object.name() != owner && !object.name().contains("-service")
}
