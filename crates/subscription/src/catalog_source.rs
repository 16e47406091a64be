//! A CatalogSource's status, and its image template.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use marline_plan::json::{self, Json};
use marline_plan::model::{Action, Key, Object, Question, View, Write};
use marline_plan::status::{self, condition};
use serde_json::{Value, json};

use crate::origin::{self, Origin, Place};
use crate::{Catalogs, Health, LoadedCatalog, Work};

const IMAGE_TEMPLATE: &str = "olm.catalogImageTemplate";
/// Most catalogs are read within this time, and their status is then written once.
const QUICK: SignedDuration = SignedDuration::from_secs(3);
const MAX_MESSAGE: usize = 2048;

pub fn plan(key: &Key, view: &View, catalogs: &Catalogs, now: Timestamp) -> Work {
    let mut work = Work::default();
    let (Some(source), Some(loaded)) = (view.get(key), catalogs.loaded_catalogs.get(key)) else { return work };
    let mut conditions = Vec::new();
    if let Some(template) = source.annotation(IMAGE_TEMPLATE).filter(|template| !template.is_empty()) {
        let image = fill(template, view.ask(Question::ServerVersion).text());
        let is_filled = !image.contains(['{', '}']);
        let (reason, message) = match is_filled {
            true => ("AllTemplatesResolved", "the image template is filled in".to_owned()),
            false => ("UnableToResolve", format!("{image} has a variable that is not known; correct {IMAGE_TEMPLATE}")),
        };
        conditions.push(condition(source, "TemplatesHaveResolved", is_filled, reason, &message, now));
        conditions.push(condition(source, "ResolvedImage", is_filled, reason, &image, now));
        if is_filled && source["spec"]["image"] != image {
            work.plan.writes.push(Write::merge(source, json!({ "spec": { "image": image } })).about("spec.image"));
        }
    }

    // What was said before a restart stands until the catalog has been tried again.
    let has_status = !source["status"]["connectionState"].is_null();
    if loaded.health == Health::Loading && (has_status || !work.plan.has_come(source.created() + QUICK, now)) {
        return work;
    }
    let mut status = status_of(source, loaded, now);
    status["conditions"] = json!((!conditions.is_empty()).then_some(conditions));
    json::drop_nulls(&mut status);
    if status != source["status"] {
        let is_news = matches!(loaded.health, Health::Failing { .. }) && status["reason"] != source["status"]["reason"];
        let event =
            is_news.then(|| status::event(source, true, status["reason"].text(), status["message"].text(), now));
        work.reports.push(Write::to(source, Action::Status(status)).with_events(event));
    }
    work
}

/// Times move only with the rest, so that a poll that finds nothing new writes nothing.
fn status_of(source: &Object, loaded: &LoadedCatalog, now: Timestamp) -> Value {
    let old = &source["status"];
    let held =
        loaded.content.as_ref().map(|content| format!("{} packages at {}", content.packages().len(), loaded.revision));
    let bad_interval = origin::interval(source).and_then(Result::err);
    let (state, reason, message) = match &loaded.health {
        Health::Loading => ("CONNECTING", None, "reading the catalog".to_owned()),
        Health::Ready => {
            let reason = bad_interval.as_ref().map(|_| "InvalidIntervalError");
            (
                "READY",
                reason,
                [held, loaded.flaw.clone(), bad_interval].into_iter().flatten().collect::<Vec<_>>().join("; "),
            )
        }
        Health::Failing { reason, message } => {
            let kept = held.map(|held| format!("; the last good content stays in use: {held}")).unwrap_or_default();
            ("TRANSIENT_FAILURE", Some(*reason), status::shorten(message, MAX_MESSAGE) + &kept)
        }
    };
    let is_same = old["connectionState"]["lastObservedState"] == state && old["message"] == message;
    let time = |before: &Value| if is_same && !before.is_null() { before.clone() } else { json::time(now) };

    let mut status = json!({
        "connectionState": { "lastObservedState": state, "lastConnect": time(&old["connectionState"]["lastConnect"]) },
        "reason": reason, "message": message,
    });
    match Origin::of(source) {
        Ok(Origin { place: Place::Address(address), .. }) => status["connectionState"]["address"] = address.into(),
        Ok(Origin { place: Place::Image { .. }, interval: Some(_), .. }) => {
            status["latestImageRegistryPoll"] = time(&old["latestImageRegistryPoll"]);
        }
        Ok(Origin { place: Place::ConfigMap(name), .. }) if loaded.content.is_some() => {
            status["configMapReference"] = json!({
                "name": name, "namespace": source.namespace(), "resourceVersion": loaded.revision,
                "lastUpdateTime": time(&old["configMapReference"]["lastUpdateTime"]),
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
