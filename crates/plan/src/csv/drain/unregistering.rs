//! API servers get `--settle` to see that a webhook is gone, before they reach pods that lack it.
//!
//! The Service is marked before the webhook is deleted, and gets the time after that. So a kill loses no wait.

use bundle_schema::api::WebhookDescription;
use marline_model::typed::{Caller, Service, Typed, WebhookConfiguration};
use marline_model::{Kind, Object, names};
use marline_render::{Release, admission, apis};

use crate::csv::observed::Observed;
use crate::csv::webhooks;

const PENDING: &str = "pending";

/// The Deployment that is to answer a caller, if the release has it at all.
pub fn deployment_for<'a>(release: &'a Release, caller: &Caller) -> Option<&'a str> {
    let Caller { object, .. } = caller;
    let is_it = |own: &&WebhookDescription| {
        admission::kind(own) == object.key.kind && own.generate_name == caller.webhook
            || webhooks::is_renamed_to(WebhookConfiguration::of(object), own)
    };
    Some(match object.key.kind {
        Kind::CRD => &release.conversions().into_iter().find(|(crd, _)| *crd == object.name())?.1.deployment_name,
        Kind::API_SERVICE => {
            let mut owned = release.csv.spec.apiservicedefinitions.owned.iter();
            &owned.find(|api| apis::api_service_key(api) == object.key)?.deployment_name
        }
        _ => &release.admission_webhooks().find(is_it)?.deployment_name,
    })
}

/// Whether a webhook configuration or an APIService that is to go may be deleted now.
pub fn may_unregister(observed: &Observed, release: &Release, live: &Object) -> bool {
    Caller::within(live).iter().filter(|caller| is_dropped(release, caller)).all(|caller| {
        let name = caller.config.service_name();
        let service = observed.local::<Service>(name).filter(|_| observed.services().contains(name));
        service.is_none_or(|service| service.annotation(names::UNREGISTERED_SINCE) == Some(PENDING))
    })
}

/// A dropped conversion does not count, since it stays for as long as the old pods do.
fn is_dropped(release: &Release, caller: &Caller) -> bool {
    caller.object.key.kind != Kind::CRD && deployment_for(release, caller).is_none()
}

/// The value for the Service's annotation. `None` once there is nothing to wait for.
pub fn since(observed: &Observed, release: Option<&Release>, live: &Service) -> Option<String> {
    if release.is_some_and(|release| observed.callers(live.name()).iter().any(|caller| is_dropped(release, caller))) {
        return Some(PENDING.into());
    }
    let held = live.annotation(names::UNREGISTERED_SINCE)?;
    match live.time_annotation(names::UNREGISTERED_SINCE).filter(|since| *since <= observed.now()) {
        Some(since) => (!observed.clock.has_passed(since + observed.policy.settle())).then(|| held.into()),
        None => Some(observed.now().to_string()),
    }
}
