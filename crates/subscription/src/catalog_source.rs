//! A CatalogSource's status, and its image template.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_model::json::{self, Json};
use marline_model::status::{self, condition};
use marline_model::typed::CatalogSource;
use marline_model::{Action, Clock, ConditionType, Key, Plan, Question, Reason, View, Write};
use serde_json::{Value, json};

use crate::origin::{self, Origin, Place};
use crate::{Catalogs, LoadState, LoadedCatalog, generation};

const IMAGE_TEMPLATE: &str = "olm.catalogImageTemplate";
/// Most catalogs are read within this time, and their status is then written once.
const QUICK: SignedDuration = SignedDuration::from_secs(3);
const MAX_MESSAGE: usize = 2048;

pub fn plan(key: &Key, view: &View, catalogs: &Catalogs, clock: &Clock) -> Plan {
    let (mut plan, now) = (Plan::default(), clock.now());
    let (Some(source), Some(loaded)) = (view.find::<CatalogSource>(key), catalogs.loaded_catalogs.get(key)) else {
        return plan;
    };
    let mut conditions = Vec::new();
    if let Some(template) = source.annotation(IMAGE_TEMPLATE).filter(|template| !template.is_empty()) {
        let image = fill(template, view.ask(Question::ServerVersion).text());
        let is_filled = !image.contains(['{', '}']);
        let (reason, message) = match is_filled {
            true => (Reason::AllTemplatesResolved, "the image template is filled in".to_owned()),
            false => {
                (Reason::UnableToResolve, format!("{image} has a variable that is not known; correct {IMAGE_TEMPLATE}"))
            }
        };
        conditions.push(condition(source, ConditionType::TemplatesHaveResolved, is_filled, reason, &message, now));
        conditions.push(condition(source, ConditionType::ResolvedImage, is_filled, reason, &image, now));
        if is_filled && source.image() != image {
            plan.writes.push(Write::merge(source, json!({ "spec": { "image": image } })).about("spec.image"));
        }
    }

    // After a restart, the stored status is kept until the catalog has been tried again.
    let has_status = !source.state().is_empty();
    if loaded.state == LoadState::Loading && (has_status || !clock.has_passed(source.created() + QUICK)) {
        return plan;
    }
    let mut status = status_of(source, loaded, now);
    status["conditions"] = json!((!conditions.is_empty()).then_some(conditions));
    json::drop_nulls(&mut status);
    if let Some(status) = generation::changed_status(source, status, loaded.source.generation()) {
        let event = match loaded.state {
            LoadState::Failing { reason, .. } if source.reason() != reason.as_ref() => {
                Some(status::event(source, true, reason, status["message"].text(), now))
            }
            _ => None,
        };
        plan.status_writes.push(Write::to(source, Action::Status(status)).with_events(event));
    }
    plan
}

/// Timestamps are updated only when another field changes, so that a poll that finds nothing new writes nothing.
fn status_of(source: &CatalogSource, loaded: &LoadedCatalog, now: Timestamp) -> Value {
    let held =
        loaded.content.as_ref().map(|content| format!("{} packages at {}", content.packages().len(), loaded.revision));
    let bad_interval = origin::interval(source).and_then(Result::err);
    let (state, reason, message) = match &loaded.state {
        LoadState::Loading => (CatalogSource::CONNECTING, None, "reading the catalog".to_owned()),
        LoadState::Ready => {
            let reason = bad_interval.as_ref().map(|_| Reason::InvalidIntervalError);
            (
                CatalogSource::READY,
                reason,
                [held, loaded.flaw.clone(), bad_interval].into_iter().flatten().collect::<Vec<_>>().join("; "),
            )
        }
        LoadState::Failing { reason, message } => {
            let kept = held.map(|held| format!("; the last good content stays in use: {held}")).unwrap_or_default();
            (CatalogSource::FAILING, Some(*reason), status::shorten(message, MAX_MESSAGE) + &kept)
        }
    };
    let is_same = source.state() == state && source.message() == message;
    let time = |before: Option<Timestamp>| json::time(before.filter(|_| is_same).unwrap_or(now));

    let mut status = json!({
        "connectionState": { "lastObservedState": state, "lastConnect": time(source.last_connect()) },
        "reason": reason, "message": message,
    });
    // Scripts wait for `registryService`. marline runs no Service for a catalog, so it names none.
    if let Some(first_read) = source.first_read().or(loaded.content.as_ref().map(|_| now)) {
        status["registryService"]["createdAt"] = json::time(first_read);
    }
    match Origin::of(source) {
        Ok(Origin { place: Place::Address(address), .. }) => {
            status["connectionState"]["address"] = address.into();
            if let Some(service) = status.get_mut("registryService") {
                service["protocol"] = "grpc".into();
            }
        }
        Ok(Origin { place: Place::Image { .. }, interval: Some(_), .. }) => {
            status["latestImageRegistryPoll"] = time(source.last_poll());
        }
        Ok(Origin { place: Place::ConfigMap(name), .. }) if loaded.content.is_some() => {
            status["configMapReference"] = json!({
                "name": name, "namespace": source.namespace(), "resourceVersion": loaded.revision,
                "lastUpdateTime": time(source.config_map_updated()),
            });
        }
        _ => {}
    }
    status
}

fn fill(template: &str, server_version: &str) -> String {
    let numbers = server_version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit());
    let variables = ["{kube_major_version}", "{kube_minor_version}", "{kube_patch_version}"];
    variables.iter().zip(numbers).fold(template.to_owned(), |text, (variable, number)| text.replace(variable, number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_takes_the_servers_version_without_its_suffix() {
        let template = "a/b:v{kube_major_version}.{kube_minor_version}.{kube_patch_version}-{other}";
        assert_eq!(fill(template, "v1.30.14-eks-4f2"), "a/b:v1.30.14-{other}");
    }
}
