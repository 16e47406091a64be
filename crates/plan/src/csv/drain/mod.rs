//! Replaces the pods behind a Service so that none is called before it answers, and none stops while it is called.
//!
//! | Step | Writes | Ends when |
//! |---|---|---|
//! | Hold | the Service selects the old ReplicaSet alone; then the new template, [held](hold) | the new pods answer |
//! | Switch | the Deployment is paused, and the Service selects the new ReplicaSet | `--settle` has passed |
//! | Reconnect | a new comment into each `caBundle` | `--settle` has passed |
//! | Release | the Deployment's own strategy; when the old pods terminate, the plain selector | |
//!
//! If the new pods are lost, or rolled back, Switch and Reconnect lead back to the old ones, and so to Hold.
//!
//! A drain works from what is live, so it goes on, and a certificate can roll, while the CSV is blocked.

mod case;
pub mod hold;
mod listening;
mod pods;
mod route;
mod steps;
mod unregistering;

use std::collections::BTreeMap;

use k8s_openapi::jiff::SignedDuration;
use marline_model::json::Json;
use marline_model::typed::{Deployment, Service};
use marline_model::{DrainStep, Key, Write};
use marline_pki::store::HASH_ANNOTATION;
use serde_json::json;

use self::case::Case;
pub use self::listening::{are_listening, patience};
pub use self::route::{Route, add_port};
pub use self::steps::Start;
pub use self::unregistering::may_unregister;
use super::certificates::Certificates;
use super::observed::Observed;
use super::rollout::Rollout;
use super::step::Step;
use super::wanted::Wanted;

/// What the steps after this one have to keep to, for each Service.
pub struct Drains(BTreeMap<String, Decision>);

pub struct Decision {
    pub route: Route,
    pub start: Start,
    /// Its Deployment is to get another pod template.
    pub is_outdated: bool,
    /// The webhooks that its next pods lack have been gone for `--settle`.
    pub is_unregistered: bool,
    /// No drain is under way or about to begin.
    pub is_idle: bool,
    /// It would select pods that have no certificate for it, and is not pinned to its own yet.
    pub awaits_pin: Option<Key>,
    /// The pause or the release of its Deployment.
    patch: Option<Write>,
}

/// `active` is absent for a CSV that may roll out nothing but a certificate.
pub fn step(observed: &Observed, active: Option<(&Wanted, &Rollout)>, certificates: &Certificates) -> Drains {
    let decide = |service: &String| (service.clone(), Case::of(observed, service, active, certificates).decide());
    Drains(certificates.0.keys().map(decide).collect())
}

impl Drains {
    pub fn of(&self, service: &str) -> Option<&Decision> {
        self.0.get(service)
    }

    /// The first Service with its step, in the words of a status.
    pub fn describe(&self) -> Option<String> {
        let (service, step) = self.0.iter().find_map(|(service, it)| Some((service, it.route.drain.as_ref()?.step)))?;
        Some(format!("the drain of Service {service} is at {step}, and waits for {}", step.waits_for()))
    }

    /// Waits while an outgoing Service would select new pods.
    pub fn pins(&self, wanted: &Wanted) -> Step {
        let mut outgoing = self.0.iter().filter(|(service, _)| wanted.backend(service).is_none());
        Step::default().waiting_for(outgoing.find_map(|(_, decision)| decision.awaits_pin.as_ref()))
    }

    /// For the Services that nothing else writes whole.
    pub fn service_patches(&self, observed: &Observed) -> Vec<Write> {
        self.0.iter().filter_map(|(service, it)| it.route.patch(observed.local::<Service>(service)?)).collect()
    }

    pub fn deployment_patches(&self) -> Vec<Write> {
        self.0.values().filter_map(|decision| decision.patch.clone()).collect()
    }

    /// Roll: for each Deployment whose pod template has another CA's hash, a patch of that alone.
    pub fn template_patches(&self, observed: &Observed, certificates: &Certificates) -> Vec<Write> {
        let patch = |(service, decision): (&String, &Decision)| {
            let live: &Deployment = observed.deployment_behind(service).filter(|_| decision.patch.is_none())?;
            let template = json!({ "metadata": { "annotations": { HASH_ANNOTATION: certificates.roll(live)? } } });
            let mut patch = json!({ "spec": { "template": template } });
            match &decision.start {
                Start::Wait => return None,
                Start::Held if !live.is_held() => hold::add(&mut patch, live.spec(), None),
                Start::Held | Start::AsWritten(_) => {}
            }
            Some(Write::merge(live, patch).about(HASH_ANNOTATION).with_events(decision.start.event()))
        };
        self.0.iter().filter_map(patch).collect()
    }

    /// Whether API servers are sent to this release's pods alone, so that its definition of a webhook holds.
    pub fn are_new_pods_called(&self, observed: &Observed, rollout: &Rollout, service: &str) -> bool {
        match observed.local::<Service>(service).and_then(Service::drain) {
            Some(drain) => {
                matches!(drain.step, DrainStep::Reconnect | DrainStep::Release) && selects_new_pods(observed, service)
            }
            None => self.of(service).is_none_or(|it| it.is_idle) && rollout.is_established_behind(service),
        }
    }

    /// Whether no API server can reach the pods that a Service has left.
    pub fn are_old_pods_free(&self, observed: &Observed, rollout: &Rollout, service: &str) -> bool {
        match observed.local::<Service>(service).and_then(Service::drain) {
            Some(drain) => drain.step == DrainStep::Release,
            None => self.are_new_pods_called(observed, rollout, service),
        }
    }
}

/// Whether new connections have gone to this release's pods for a moment. No client can be kept from the old pods and
/// the new ones at once, so a webhook whose path changes moves then, and not a whole `--settle` later.
pub fn has_switched(observed: &Observed, service: &str) -> bool {
    let moment = observed.policy.settle().min(SignedDuration::from_secs(2));
    observed.local::<Service>(service).and_then(Service::drain).is_some_and(|drain| {
        drain.step == DrainStep::Switch
            && selects_new_pods(observed, service)
            && observed.clock.has_passed(drain.since + moment)
    })
}

fn selects_new_pods(observed: &Observed, service: &str) -> bool {
    let Some(live) = observed.local::<Service>(service) else { return false };
    let pods = observed.ready_pods(service);
    pods.iter().any(|pod| pod.csv_name() == observed.csv.name() && pod.labels().includes(live.selector()))
}
